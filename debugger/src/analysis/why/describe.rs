//! Visits what the walk has found, to give it names and values.

use super::atlas::SiteId;
use super::chain::{Chain, End, Hop, Link, NamedValue, Origin, Symptom, Touch, Unwritten};
use super::findings::{Candidate, Ending, Product};
use super::flows::{Home, Part, VECTORS};
use super::naming::{Namer, source_of};
use super::walk::Walk;
use super::wants::Visit;
use crate::Error;
use crate::source::Session;
use crate::timeline::{Moment, Place, TaskState};
use retake_symbols::Line;
use retake_trace_format::Range;
use retake_values::Value;
use std::cmp::Reverse;

/// Of the ends in memory that nobody had written, the nearest get a name.
const MAX_NAMED_ENDS: usize = 4;
/// Where the SSE registers lie in an `xsave` image.
const XMM: usize = 160;

/// Calls `look` at the moment of each visit, in the order of time, and returns in their own order.
fn at_each<T>(
    session: &mut Session,
    visits: &[Visit],
    mut look: impl FnMut(&mut Session, usize) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let (trace, mut found) = (session.debugger.trace(), Vec::new());
    let mut order: Vec<_> = (0..visits.len()).collect();
    order.sort_by_key(|index| Reverse(visits[*index].age));
    let space_of = |index: &usize| trace.task(visits[*index].moment.task).map(|it| it.space);
    for indices in order.chunk_by(|one, next| space_of(one) == space_of(next)) {
        let first = visits[indices[0]].moment;
        let space = space_of(&indices[0]).ok_or(Error::NoMoment(first))?;
        session.visit(crate::process_of_moment(trace, first)?, space, |session| {
            indices.iter().try_for_each(|index| {
                session.go_quietly_to_moment(visits[*index].moment)?;
                look(session, *index).map(|it| found.push((*index, it)))
            })
        })?;
    }
    found.sort_by_key(|(index, _)| *index);
    Ok(found.into_iter().map(|(_, it)| it).collect())
}

/// Small numbers in decimal, and what looks like an address or a pattern in hexadecimal.
fn raw(bytes: &[u8], may_be_float: bool) -> Option<NamedValue> {
    let is_ordinary = |value: &f64| may_be_float && (1e-30..1e30).contains(&value.abs());
    let double = bytes.first_chunk().map(|it| f64::from_le_bytes(*it)).filter(is_ordinary);
    let single =
        bytes.try_into().ok().map(f32::from_le_bytes).filter(|it| is_ordinary(&f64::from(*it)));
    let unsigned =
        bytes.iter().take(16).rev().fold(0u128, |all, byte| all << 8 | u128::from(*byte));
    let unused = 128 - 8 * bytes.len().clamp(1, 16) as u32;
    let signed =
        if bytes.len() < 4 { unsigned as i128 } else { (unsigned << unused) as i128 >> unused };
    let text = match (double.filter(|_| bytes.len() == 8), single) {
        _ if bytes.is_empty() => return None,
        (Some(value), _) => value.to_string(),
        (_, Some(value)) => value.to_string(),
        _ if signed.unsigned_abs() <= 1 << 31 => signed.to_string(),
        _ => format!("{unsigned:#x}"),
    };
    Some(NamedValue { name: None, text })
}

fn bytes_of(state: &TaskState, part: Part) -> Vec<u8> {
    let whole = match part.home {
        Home::Register(number @ ..VECTORS) => {
            state.registers.gpr[usize::from(number)].to_le_bytes().into()
        }
        Home::Register(number @ VECTORS..32) => {
            let own = state.vectors.iter().skip(XMM + 16 * usize::from(number - VECTORS));
            own.take(16).copied().collect()
        }
        _ => Vec::new(),
    };
    let first = part.bytes.trailing_zeros() as usize;
    whole.into_iter().skip(first).take(part.size()).collect()
}

/// The session stands just before the candidate's instruction, and may be left just after it.
fn values(
    session: &mut Session,
    candidate: &Candidate,
    line: Option<&Line>,
    is_of_library: bool,
) -> Result<Vec<NamedValue>, Error> {
    let (task, pc) = (candidate.visit.moment.task, candidate.visit.moment.position.pc);
    let Some(namer) = Namer::new(session, task, line)? else { return Ok(Vec::new()) };
    let in_memory = |session: &mut Session, range: Range, is_store: bool| {
        // A container or a string makes no sense while a library's function is changing it.
        let is_midway = is_store && is_of_library && session.read(pc, 2) != [0x0f, 0x05];
        let is_changing = |value: &Value| {
            is_midway && (value.is_of_library() || value.address().is_some_and(|it| it.length > 16))
        };
        let named = namer.at(session, range, !is_midway).filter(|(_, value)| !is_changing(value));
        if is_store {
            session.advance_quietly()?;
        }
        let named = named.and_then(|(name, value)| {
            Some(NamedValue { name: Some(name), text: namer.text(session, &value)? })
        });
        let symbol = session.program()?.symbol_at(range.start).filter(|it| it.range == range);
        let bytes = session.read(range.start, range.length.min(16) as usize);
        let unnamed =
            raw(&bytes, false).map(|it| NamedValue { name: symbol.map(|it| it.name), ..it });
        Ok(named.or(unnamed).into_iter().collect())
    };
    match candidate.product {
        Product::Stored(range) => in_memory(session, range, true),
        Product::Loaded(range) | Product::Declared(range) => in_memory(session, range, false),
        Product::Operands => Ok(namer.operands(session)),
        Product::Nothing => Ok(Vec::new()),
        Product::Register(part) => {
            session.advance_quietly()?;
            let state = session.debugger.timeline.view().state(task)?;
            let bytes = state.map_or(Vec::new(), |state| bytes_of(&state, part));
            let named =
                Namer::new(session, task, line)?.and_then(|it| it.assigned(session, &bytes));
            let is_vector = matches!(part.home, Home::Register(VECTORS..));
            Ok(named.or(raw(&bytes, is_vector)).into_iter().collect())
        }
    }
}

/// Names the variables that nobody had written, and lists the declarations of the local ones.
fn name_ends(
    session: &mut Session,
    walk: &mut Walk,
    ends: &mut [(Ending, Option<String>)],
) -> Result<(), Error> {
    let is_nameable = |ending: &Ending| {
        matches!(ending.origin, Origin::Unwritten(_) | Origin::Initial | Origin::Freed)
    };
    let chosen = ends.iter_mut().filter(|(ending, _)| is_nameable(ending));
    let mut chosen: Vec<_> = chosen
        .filter_map(|(ending, name)| Some((ending.read?, ending, name)))
        .take(MAX_NAMED_ENDS)
        .collect();
    let visits: Vec<_> = chosen.iter().map(|(read, ..)| read.visit).collect();
    at_each(session, &visits, |session, index| {
        let (read, ending, name) = &mut chosen[index];
        let site = read.visit.site.map(|site| walk.atlas.site(site).clone());
        let line = site.as_ref().and_then(|it| it.line.as_ref());
        let Some(namer) = Namer::new(session, read.visit.moment.task, line)? else { return Ok(()) };
        let symbol = session.program()?.symbol_at(read.range.start).map(|it| it.name);
        **name = namer.at(session, read.range, false).map(|(name, _)| name).or(symbol);
        if ending.origin == Origin::Unwritten(Unwritten::Stack)
            && let Some(line) = name.as_ref().and_then(|name| namer.declaration(session, name))
        {
            let (function, pc) = site.map_or((None, 0), |it| (it.function, it.pc));
            let visit = Visit { site: walk.atlas.declaring(line, function, pc), ..read.visit };
            ending.want = walk.findings.arrive(
                ending.want,
                visit,
                Product::Declared(read.range),
                false,
                false,
            );
        }
        Ok(())
    })?;
    Ok(())
}

pub fn chain(
    session: &mut Session,
    mut walk: Walk,
    symptom: Symptom,
    moment: Moment,
    wanted_links: usize,
) -> Result<Chain, Error> {
    let is_listed = |listed: &[Candidate], site: Option<SiteId>| {
        site.is_none_or(|site| listed.iter().any(|it| it.site == site))
    };
    // Compilers file the moves of a prologue or an epilogue under a brace.
    let is_brace = |site: SiteId| {
        let line = walk.atlas.site(site).line.as_ref();
        line.and_then(|line| source_of(session, line))
            .is_some_and(|it| matches!(it.trim(), "{" | "}"))
    };
    let is_move = |it: &Candidate| matches!(it.product, Product::Register(_) | Product::Loaded(_));
    let braces = walk.findings.candidates.values().filter(|it| is_move(it) && is_brace(it.site));
    let mut braces: Vec<_> = braces.map(|it| it.site).collect();
    if braces.len() == walk.findings.candidates.len() {
        braces.clear();
    }
    let nearest = |walk: &Walk| {
        walk.findings
            .ranked()
            .into_iter()
            .filter(|it| !braces.contains(&it.site))
            .take(wanted_links)
            .collect::<Vec<_>>()
    };
    let listed = nearest(&walk);
    let mut ends: Vec<_> = walk.findings.ends.values().map(|it| (*it, None)).collect();
    ends.retain(|(it, _)| {
        is_listed(&listed, it.want.site) || matches!(it.origin, Origin::Limit(_))
    });
    ends.retain(|(it, _)| match it.origin {
        Origin::Allocation if it.want.is_direct => true,
        Origin::Constant | Origin::Allocation => walk.findings.is_on_first_way(&it.want),
        _ => true,
    });
    ends.sort_by_key(|(it, _)| {
        (it.want.cost, it.want.path, it.read.map(|read| read.visit.age), it.origin)
    });
    name_ends(session, &mut walk, &mut ends)?;

    let listed = nearest(&walk);
    let is_of_library =
        |it: &Candidate| !walk.atlas.is_own_instruction(it.visit.moment.position.pc);
    let are_of_library: Vec<_> = listed.iter().map(is_of_library).collect();
    let candidates = &walk.findings.candidates;
    let link_of = |site: Option<SiteId>| listed.iter().position(|it| Some(it.site) == site);
    // A line that is not listed stands for the next one towards the symptom.
    let nearest_link = |site: Option<SiteId>| {
        let way = std::iter::successors(site, |site| candidates.get(site)?.want.site);
        way.take(candidates.len()).find_map(|site| link_of(Some(site)))
    };
    let visits: Vec<_> = listed.iter().map(|it| it.visit).collect();
    let seen: Vec<(Place, _)> = at_each(session, &visits, |session, index| {
        let (place, line) =
            (session.debugger.timeline.place(), &walk.atlas.site(listed[index].site).line);
        Ok((place, values(session, &listed[index], line.as_ref(), are_of_library[index])?))
    })?;
    let link = |(index, (candidate, (place, values))): (usize, (&Candidate, _))| {
        let site = walk.atlas.site(candidate.site).clone();
        Link {
            line: site.line,
            function: site.function,
            pc: site.pc,
            place,
            values,
            role: candidate.want.role,
            feeds: nearest_link(candidate.want.site).filter(|other| *other != index),
            distance: candidate.rank.into(),
            is_direct: candidate.want.is_direct,
            is_copy: candidate.is_copy,
            is_declaration: matches!(candidate.product, Product::Declared(_)),
        }
    };
    let touch =
        |visit: Visit| Touch { moment: visit.moment, age: visit.age, link: link_of(visit.site) };
    let mut hops: Vec<_> = (walk.findings.hops.values())
        .map(|(piece, write)| Hop {
            range: piece.range(),
            read: touch(piece.read.visit),
            write: write.map(touch),
            distance: piece.want.cost.into(),
            is_direct: piece.want.is_direct,
        })
        .collect();
    hops.sort_by_key(|hop| (hop.distance, hop.read.age, hop.write.map(|it| it.age)));
    let end = |(Ending { origin, want, read }, name)| End {
        origin,
        link: nearest_link(want.site),
        distance: want.cost.into(),
        is_direct: want.is_direct,
        read: read.map(|read| (read.range, touch(read.visit))),
        name,
    };
    Ok(Chain {
        symptom,
        moment,
        links: listed.iter().zip(seen).enumerate().map(link).collect(),
        hops,
        ends: ends.into_iter().map(end).collect(),
        has_more: walk.findings.has_more || candidates.len() > listed.len(),
    })
}
