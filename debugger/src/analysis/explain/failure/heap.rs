//! A block that is used outside its life or its bounds, or freed wrongly.

use super::census::{Census, HEADER, Release, Sighting, Trespass, padded_end};
use super::chain::Lead;
use super::diagnosis::Diagnosis;
use super::survey::Survey;
use super::symptom::Symptom;
use crate::Error;
use crate::analysis::allocator::Block;
use crate::analysis::explain::sites::Site;
use crate::analysis::explain::{Cause, Claim, Inquiry};
use crate::analysis::why::{Chain, Hop, Origin, Question};
use crate::timeline::Moment;
use retake_trace_format::{Gpr, Range};

/// Of the nearest hops through live blocks. Each takes further searches.
const MAX_SUSPECTS: usize = 3;
/// Parts of the names of functions that move a container's contents to a larger block.
const GROWERS: [&str; 6] = ["realloc", "grow", "reserve", "rehash", "resize", "_M_mutate"];

fn claim_of_free(site: &Site, again: &str) -> Claim {
    let why = if site.is_within(&GROWERS) { ", to move its contents to another" } else { "" };
    site.claim(format!("frees it{again}{why}"))
}

/// A destructor has to free what it owns, so the fault is where it was called.
fn caller_of_destructor(site: &Site) -> Option<Claim> {
    let is_destructor = |name: &str| name.contains('~') || name.ends_with("::drop");
    let count =
        site.frames.iter().take_while(|it| it.name.as_deref().is_some_and(is_destructor)).count();
    site.callers().into_iter().nth(count.checked_sub(1)?)
}

impl Inquiry<'_, '_> {
    pub(super) fn misuse_of_heap(
        &mut self,
        symptom: &Symptom,
        chain: &Chain,
        survey: &Survey,
    ) -> Result<Option<Diagnosis>, Error> {
        let census = &survey.census;
        let failing = census.last_release.filter(|_| survey.allocator_reads.is_some());
        for release in
            failing.filter(Release::is_repeated).into_iter().chain(census.repeated_release)
        {
            // The allocator itself frees the blocks that a thread has cached, as that ends.
            if Some(release.moment) == failing.map(|it| it.moment)
                || self.site_at(release.moment)?.line().is_some()
            {
                return self.double_free(release).map(Some);
            }
        }
        let is_invalid = |it: &Release| {
            it.block.map_or(!census.is_incomplete, |block| block.range.start != it.pointer)
        };
        if let Some(release) = failing.filter(is_invalid) {
            return self.invalid_free(release).map(Some);
        }
        let seen = |hop: &Hop| {
            census.sightings.iter().find(|it| (it.read, it.range) == (hop.read.moment, hop.range))
        };
        let unmapped = symptom.address.and_then(|address| {
            let block = census.allocator.heap.block_at(address).filter(|it| it.freed.is_some())?;
            Some(Trespass { moment: symptom.place.moment, block, writes: false })
        });
        let of_allocator = census.bad_writes(survey.allocator_reads.as_deref().unwrap_or_default());
        let of_chain = chain
            .hops
            .iter()
            .filter_map(seen)
            .chain(&census.sightings)
            .filter_map(|it| it.trespass);
        if let Some(trespass) = unmapped.into_iter().chain(of_allocator).chain(of_chain).next() {
            let mut diagnosis = self.trespass(trespass)?;
            if survey.allocator_reads.is_some() {
                diagnosis.summary +=
                    " That damaged the allocator's own data, which it noticed only later.";
            }
            return Ok(Some(diagnosis));
        }
        let live = chain
            .hops
            .iter()
            .filter_map(|hop| Some((hop, seen(hop).filter(|it| it.holder.is_some())?)));
        for (hop, sighting) in live.take(MAX_SUSPECTS) {
            if let Some(trespass) = self.overrun_into(hop, sighting, census)? {
                return self.trespass(trespass).map(Some);
            } else if let Some(trespass) = self.stale_pointer(hop, sighting)? {
                let mut diagnosis = self.trespass(trespass)?;
                diagnosis.summary += " Its memory had been given to another block by then.";
                return Ok(Some(diagnosis));
            }
        }
        Ok(None)
    }

    pub(super) fn allocation(&mut self, block: Block) -> Result<Claim, Error> {
        let text = format!("allocates a block of {} bytes", block.range.length);
        Ok(self.site_at(block.allocated)?.claim(text))
    }

    /// A free often has a function to itself, so the fault is as likely to be in the way there.
    fn way_to(&mut self, site: &Site) -> Result<Lead, Error> {
        self.lead(site.moment, &Question::Branch, site.moment)
    }

    fn double_free(&mut self, release: Release) -> Result<Diagnosis, Error> {
        let (mut claims, mut leads, mut callers) = (Vec::new(), Vec::new(), Vec::new());
        claims.extend(release.block.map(|it| self.allocation(it)).transpose()?);
        if let Some(first) = release.block.and_then(|it| it.freed) {
            let first = self.site_at(first)?;
            claims.push(claim_of_free(&first, ""));
            callers.extend(caller_of_destructor(&first));
            leads.push(self.way_to(&first)?);
        }
        let again = self.site_at(release.moment)?;
        claims.push(claim_of_free(&again, " again"));
        callers.extend(caller_of_destructor(&again));
        leads.push(self.lead(release.moment, &Question::Register(Gpr::Rdi), again.moment)?);
        leads.push(self.way_to(&again)?);
        let summary = "A double free: one block of memory was freed twice.";
        Ok(Diagnosis { leads, callers, ..Diagnosis::new(Cause::DoubleFree, summary, claims) })
    }

    fn invalid_free(&mut self, release: Release) -> Result<Diagnosis, Error> {
        let what = match release.block {
            Some(block) => {
                format!("points {} bytes into a block", release.pointer - block.range.start)
            }
            None => "did not come from the allocator".into(),
        };
        let site = self.site_at(release.moment)?;
        let leads = vec![self.lead(release.moment, &Question::Register(Gpr::Rdi), site.moment)?];
        let mut claims = Vec::from_iter(release.block.map(|it| self.allocation(it)).transpose()?);
        claims.push(site.claim(format!("frees a pointer that {what}")));
        let summary = format!("An invalid free: the pointer {what}.");
        Ok(Diagnosis { leads, ..Diagnosis::new(Cause::InvalidFree, summary, claims) })
    }

    /// What made the address of an access.
    pub(super) fn leads_of_address(
        &mut self,
        access: Moment,
        writes: bool,
        to: Moment,
    ) -> Result<Vec<Lead>, Error> {
        let registers = self.address_registers(access, writes)?;
        registers.into_iter().map(|it| self.lead(access, &Question::Register(it), to)).collect()
    }

    fn trespass(
        &mut self,
        Trespass { moment, block, writes }: Trespass,
    ) -> Result<Diagnosis, Error> {
        let (site, allocation) = (self.site_at(moment)?, self.allocation(block)?);
        let mut leads = self.leads_of_address(moment, writes, site.moment)?;
        let Some(freed) = block.freed else {
            let (verb, past) = if writes { ("writes", "wrote") } else { ("reads", "read") };
            leads.push(self.way_to(&site)?);
            leads.push(self.lead(
                block.allocated,
                &Question::Register(Gpr::Rdi),
                allocation.moment,
            )?);
            let summary = format!(
                "A buffer overrun: {} {past} past the end of a block of {} bytes.",
                site.actor, block.range.length
            );
            let claims = vec![allocation, site.claim(format!("{verb} past its end"))];
            return Ok(Diagnosis { leads, ..Diagnosis::new(Cause::Overrun, summary, claims) });
        };
        let free = self.site_at(freed)?;
        leads.insert(0, self.way_to(&free)?);
        let callers = Vec::from_iter(caller_of_destructor(&free));
        let (verb, past) = if writes { ("writes to", "wrote to") } else { ("uses", "used") };
        let summary = format!(
            "A use after free: {} {past} a block of memory that had been freed.",
            site.actor
        );
        let claims =
            vec![allocation, claim_of_free(&free, ""), site.claim(format!("{verb} it afterwards"))];
        Ok(Diagnosis { leads, callers, ..Diagnosis::new(Cause::UseAfterFree, summary, claims) })
    }

    /// A write in a live block has run out of the one below, if its line overwrote the size between.
    fn overrun_into(
        &mut self,
        hop: &Hop,
        sighting: &Sighting,
        census: &Census,
    ) -> Result<Option<Trespass>, Error> {
        let Some((write, holder)) =
            hop.write.filter(|it| self.is_here(it.moment)).zip(sighting.holder)
        else {
            return Ok(None);
        };
        let below = census.allocator.heap.block_at_or_below(holder.range.start.saturating_sub(1));
        let Some(below) = below.filter(|it| it.freed.is_none()) else { return Ok(None) };
        let header = Range::new(holder.range.start.wrapping_sub(HEADER), HEADER);
        // Other allocators may keep nothing between their blocks.
        if padded_end(&below) != header.start {
            return Ok(None);
        }
        self.go_to(holder.allocated)?;
        let birth = self.place();
        let writer = self.site_at(write.moment)?;
        self.go_to(hop.read.moment)?;
        let Some(change) = self.go_back_to_change(header)?.filter(|it| it.place > birth) else {
            return Ok(None);
        };
        let moment = change.place.moment;
        let is_same = !self.is_in_allocator(moment.task, &census.allocator)?
            && self.glance_at(moment.task)?.line() == writer.line();
        Ok(is_same.then_some(Trespass { moment, block: below, writes: true }))
    }

    /// An access of a live block is wrong too, if its pointer was made for the one there before.
    fn stale_pointer(&mut self, hop: &Hop, sighting: &Sighting) -> Result<Option<Trespass>, Error> {
        let Some((block, freed)) = sighting.former.and_then(|it| Some((it, it.freed?))) else {
            return Ok(None);
        };
        self.go_to(block.allocated)?;
        let birth = self.place();
        self.go_to(freed)?;
        let life = birth..self.place();
        let write = hop.write.filter(|it| self.is_here(it.moment)).map(|it| (it.moment, true));
        for (moment, writes) in [(hop.read.moment, false)].into_iter().chain(write) {
            let Some(&base) = self.address_registers(moment, writes)?.first() else { continue };
            if self.place() < life.end {
                continue;
            }
            let chain = self.lead(moment, &Question::Register(base), moment)?.chain;
            let mut origins =
                chain.ends.iter().filter(|it| it.is_direct && it.origin == Origin::Allocation);
            let made = origins.next().and_then(|it| it.link).map(|it| chain.links[it].place);
            if let Some(made) = made.filter(|it| {
                self.is_here(it.moment) && life.contains(it) && origins.next().is_none()
            }) && self.site_at(made.moment)?.moment == self.site_at(block.allocated)?.moment
            {
                return Ok(Some(Trespass { moment, block, writes }));
            }
        }
        Ok(None)
    }
}
