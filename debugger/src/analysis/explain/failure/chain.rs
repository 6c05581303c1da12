//! Asks `why`, and turns its answers into claims.

use super::symptom::Symptom;
use crate::Error;
use crate::analysis::explain::sites::is_own;
use crate::analysis::explain::{Claim, Explanation, Inquiry, Section};
use crate::analysis::why::{Bounds, Chain, Input, Limit, Link, Origin, Question, Role};
use crate::timeline::Moment;
use crate::waits::name_of_call;
use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory, OpAccess, Register};
use retake_trace_format::Gpr;
use retake_trace_format::record::Call;

pub const MAX_LINKS: usize = 10;
/// What is wrong with memory can lie further from the symptom than a reader would follow.
const ASKED_LINKS: usize = 24;
/// Of a question that follows up a diagnosis.
const FOLLOW_UP: Bounds = Bounds { links: 8, instructions: 30_000_000 };

/// How containers with no elements are shown.
const EMPTY: [&str; 2] = ["of length 0, capacity 0", "with 0 elements"];

/// A chain that leads to one of the claims of a diagnosis.
pub struct Lead {
    pub chain: Chain,
    /// Of that claim.
    pub to: Moment,
}

pub fn own_links(chain: &Chain) -> impl Iterator<Item = &Link> {
    chain.links.iter().filter(|it| it.line.as_ref().is_some_and(is_own))
}

pub fn values_of(link: &Link) -> Option<String> {
    // A nameless address or bit pattern tells the reader nothing.
    let values = link.values.iter().filter_map(|it| match &it.name {
        Some(name) => Some(format!("{name} = {}", it.text)),
        None => Some(it.text.clone()).filter(|text| !text.starts_with("0x")),
    });
    Some(values.collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty())
}

fn words_for(input: Input) -> String {
    match input {
        Input::Syscall(number) => {
            format!("the system call {}", name_of_call(Call { number, ..Call::default() }))
        }
        Input::Instruction(name) => format!("the instruction {name}"),
        Input::Signal => "a signal".into(),
        Input::SharedMemory => "memory that another process wrote".into(),
        Input::MappedFile => "a mapped file".into(),
        Input::Arguments => "the command line".into(),
        Input::Environment => "the environment".into(),
        Input::Startup => "what the kernel gave the program at its start".into(),
    }
}

/// The nearest that went straight into the symptom, or into one link.
fn input_of(chain: &Chain, link: Option<usize>) -> Option<Input> {
    let mut ends =
        chain.ends.iter().filter(|it| if link.is_some() { it.link == link } else { it.is_direct });
    ends.find_map(|end| match end.origin {
        Origin::Input(input) if !is_plumbing(end.origin) => Some(input),
        _ => None,
    })
}

/// What the libraries need of the kernel to have threads, memory and hash tables at all.
fn is_plumbing(origin: Origin) -> bool {
    let calls =
        [libc::SYS_mmap, libc::SYS_brk, libc::SYS_clone, libc::SYS_prlimit64, libc::SYS_getrandom];
    matches!(origin, Origin::Input(Input::Syscall(number)) if calls.contains(&number.into()))
}

pub fn summary(chain: &Chain) -> String {
    let input =
        input_of(chain, None).map(|it| format!(" Some of that came from {}.", words_for(it)));
    format!(
        "The fault is probably on one of the lines below, which made the values and decisions that \
         led to the failure.{}",
        input.unwrap_or_default()
    )
}

pub fn without_cause(chain: &Chain, has_lines: bool) -> String {
    let input = input_of(chain, None).map(|it| format!(" It depends on {}.", words_for(it)));
    match has_lines {
        true => format!(
            "No cause was found: none of your other lines could be shown to have led to the failure.{}",
            input.unwrap_or_default()
        ),
        false => "No cause was found. The failure is in code that has no debug information, or is \
                 not yours; if you can, build it with -g and record again."
            .into(),
    }
}

pub fn limit(chain: &Chain) -> Option<String> {
    let is_cut =
        |origin| matches!(origin, Origin::Limit(Limit::Work | Limit::Breadth | Limit::X87));
    let is_cut = chain.ends.iter().any(|it| it.is_direct && is_cut(it.origin));
    is_cut.then(|| "Some values were not followed all the way to their origins.".into())
}

/// `fed` is the claim for which it did that.
fn words_for_link(link: &Link, fed: &str) -> String {
    match link.role {
        Role::Symptom => format!("comes to {fed}"),
        _ if link.is_declaration => format!("declares a variable that {fed} uses"),
        Role::Value if link.is_copy => format!("passes a value on to {fed}"),
        Role::Value => format!("makes a value for {fed}"),
        Role::Address => format!("makes an address, index or size for {fed}"),
        Role::Control if link.is_copy => format!("makes the call that leads to {fed}"),
        Role::Control => format!("decides that {fed} runs"),
    }
}

impl Inquiry<'_, '_> {
    fn ask(&mut self, question: &Question, bounds: Bounds) -> Result<Chain, Error> {
        const STAGE: &str = "following the values back";
        self.stage(STAGE);
        self.session.why(question, bounds, &mut |done, total| (self.progress)(STAGE, done, total))
    }

    /// A status is often a constant far from the fault, and an error message then the better start.
    pub(super) fn chain_behind(&mut self, symptom: &Symptom) -> Result<Chain, Error> {
        let bounds = Bounds { links: ASKED_LINKS, ..Bounds::default() };
        let has_values = |chain: &Chain| own_links(chain).count() > 1;
        if symptom.is_refused_allocation()
            && let Some(of_size) = self.chain_of_refused_size(symptom, bounds)?
        {
            return Ok(of_size);
        }
        self.go_to_symptom(symptom)?;
        let of_symptom = self.ask(&Question::Symptom, bounds)?;
        let Some(output) = symptom.output.clone().filter(|_| !has_values(&of_symptom)) else {
            return Ok(of_symptom);
        };
        match self.ask(&Question::Output(output), bounds) {
            Ok(of_output) if has_values(&of_output) => Ok(of_output),
            Ok(_) | Err(Error::Failed(_)) => Ok(of_symptom),
            Err(error) => Err(error),
        }
    }

    /// The allocator's refusal says nothing, but a size that is absurd was made somewhere.
    fn chain_of_refused_size(
        &mut self,
        symptom: &Symptom,
        bounds: Bounds,
    ) -> Result<Option<Chain>, Error> {
        const ABSURD: u64 = 1 << 32;
        self.go_to_symptom(symptom)?;
        // The symptom lies at the user's call, so the last `operator new` is yet to come.
        let entries = self.session.program()?.symbols_named("_Znwm");
        let trail = self.trail_ahead(symptom.site.task())?;
        let is_call = |at: &Moment| entries.iter().any(|it| it.range.start == at.position.pc);
        let Some(call) = trail.iter().map(|it| it.run().moment(0)).rfind(is_call) else {
            return Ok(None);
        };
        self.go_to(call)?;
        let is_absurd = self.session.debugger.state(call.task)?.registers[Gpr::Rdi] >= ABSURD;
        is_absurd.then(|| self.ask(&Question::Register(Gpr::Rdi), bounds)).transpose()
    }

    /// Asks at `moment`, on behalf of the claim at `to`.
    pub(super) fn lead(
        &mut self,
        moment: Moment,
        question: &Question,
        to: Moment,
    ) -> Result<Lead, Error> {
        self.go_to(moment)?;
        Ok(Lead { chain: self.ask(question, FOLLOW_UP)?, to })
    }

    pub(super) fn instruction_at(&mut self, pc: u64) -> Instruction {
        const LONGEST: usize = 15;
        Decoder::with_ip(64, &self.session.read(pc, LONGEST), pc, DecoderOptions::NONE).decode()
    }

    /// The registers from which the instruction at `moment` makes the address that it writes to, or
    /// else reads from. The base comes first.
    pub(super) fn address_registers(
        &mut self,
        moment: Moment,
        writes: bool,
    ) -> Result<Vec<Gpr>, Error> {
        self.go_to(moment)?;
        let (instruction, mut factory) =
            (self.instruction_at(moment.position.pc), InstructionInfoFactory::new());
        let mut used = factory
            .info(&instruction)
            .used_memory()
            .iter()
            .filter(|it| it.base() != Register::RSP || it.index() != Register::None);
        let used =
            used.find(|it| matches!(it.access(), OpAccess::Read | OpAccess::CondRead) != writes);
        let registers = used.into_iter().flat_map(|it| [it.base(), it.index()]);
        let registers = registers.filter(|it| it.is_gpr64() && *it != Register::RSP);
        Ok(registers.filter_map(|it| Gpr::ALL.get(it.number()).copied()).collect())
    }

    pub(super) fn claim_of(&self, link: &Link, text: impl Into<String>) -> Claim {
        Claim {
            function: link.function.clone(),
            line: link.line.clone().filter(is_own),
            values: values_of(link),
            ..self.bare_site(link.place.moment).claim(text)
        }
    }

    /// Its distance from the symptom, and more if lines of its kind are seldom at fault.
    fn unlikeliness(&self, chain: &Chain, index: usize) -> u32 {
        const OF_KIND: u32 = 12;
        let link = &chain.links[index];
        let mut ends = chain.ends.iter().filter(|it| it.link == Some(index));
        let only_locates =
            link.role == Role::Address && ends.any(|it| it.origin == Origin::Allocation);
        // The compiler writes constructors, and files them under the head of their class.
        let text = link.line.as_ref().map(|it| self.source_text(it, 0)).unwrap_or_default();
        let is_generated = ["class ", "struct "].iter().any(|it| text.starts_with(it))
            && text.ends_with('{')
            && !text.contains('(');
        let is_empty =
            link.values.iter().any(|it| EMPTY.iter().any(|words| it.text.contains(words)));
        let is_declared_empty = is_empty && !text.contains('(');
        link.distance
            + OF_KIND * (2 * u32::from(only_locates) + u32::from(is_generated || is_declared_empty))
    }

    /// Adds a section with the likeliest `limit` lines of `leads` that have not been named yet.
    pub(super) fn add_leads(
        &self,
        explanation: &mut Explanation,
        title: &str,
        leads: &[Lead],
        limit: usize,
    ) {
        let links =
            leads.iter().flat_map(|lead| (0..lead.chain.links.len()).map(move |it| (lead, it)));
        let mut links: Vec<_> = links.collect();
        // The line that starts a thread has a part in all that it does, through its stack.
        links.retain(|(Lead { chain, .. }, index)| {
            chain.links[*index].role == Role::Value
                || !chain.ends.iter().any(|it| it.link == Some(*index) && is_plumbing(it.origin))
        });
        links.sort_by_cached_key(|(lead, index)| self.unlikeliness(&lead.chain, *index));
        let mut claims: Vec<Claim> = Vec::new();
        for (Lead { chain, to }, index) in links {
            let (link, named) = (&chain.links[index], || explanation.claims().chain(&claims));
            if claims.len() == limit
                || !link.line.as_ref().is_some_and(is_own)
                || named().any(|it| it.line == link.line)
            {
                continue;
            }
            // It is said to serve the next line towards the root that the reader has seen.
            let root = named().enumerate().filter(|(_, it)| it.moment == *to).last();
            let way = std::iter::successors(link.feeds, |it| chain.links[*it].feeds);
            let way = way.take(chain.links.len()).map(|it| &chain.links[it].line);
            let mut way =
                way.filter(|line| line.is_some() && root.is_none_or(|(_, it)| it.line != **line));
            let fed = way.find_map(|line| named().position(|it| it.line == *line));
            let fed = fed.or(root.map(|it| it.0)).unwrap_or(0);
            let text = words_for_link(link, &format!("#{}", fed + 1));
            let input = input_of(chain, Some(index))
                .map(|it| format!(", with input from {}", words_for(it)));
            claims.push(self.claim_of(link, text + &input.unwrap_or_default()));
        }
        explanation.sections.push(Section::new(title, claims));
    }
}
