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
    let values = link.values.iter().map(|it| match &it.name {
        Some(name) => format!("{name} = {}", it.text),
        None => it.text.clone(),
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
    ends.find_map(|end| if let Origin::Input(input) = end.origin { Some(input) } else { None })
}

pub fn summary(chain: &Chain) -> String {
    let input = input_of(chain, None).map(|it| format!(" Part of it came from {}.", words_for(it)));
    format!(
        "The failure follows from the values and decisions on the lines below, so the fault is \
         probably on one of them.{}",
        input.unwrap_or_default()
    )
}

pub fn without_cause(chain: &Chain, symptom: &Symptom) -> String {
    let input = input_of(chain, None).map(|it| format!(" It depends on {}.", words_for(it)));
    match symptom.claim.line {
        Some(_) => format!(
            "No cause was found beyond the line that failed: no other line of yours feeds it.{}",
            input.unwrap_or_default()
        ),
        None => "No cause was found. The failure is in code that has no debug information, or is \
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
        self.go_to_symptom(symptom)?;
        let of_symptom = self.ask(&Question::Symptom, bounds)?;
        let Some(output) = symptom.output.clone().filter(|_| !has_values(&of_symptom)) else {
            return Ok(of_symptom);
        };
        let of_output = self.ask(&Question::Output(output), bounds)?;
        Ok(if has_values(&of_output) { of_output } else { of_symptom })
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

    /// Adds a section with the nearest `limit` lines of `leads` that have not been named yet.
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
        links.sort_by_key(|(lead, index)| lead.chain.links[*index].distance);
        let mut lines: Vec<_> = explanation.claims().map(|it| it.line.clone()).collect();
        let first = lines.len();
        links.retain(|(lead, index)| {
            let line = &lead.chain.links[*index].line;
            let is_new = line.as_ref().is_some_and(is_own)
                && !lines.contains(line)
                && lines.len() < first + limit;
            lines.extend(is_new.then(|| line.clone()));
            is_new
        });
        let claim = |&(Lead { chain, to }, index): &(&Lead, usize)| {
            let link = &chain.links[index];
            let way = std::iter::successors(link.feeds, |it| chain.links[*it].feeds)
                .take(chain.links.len());
            let mut way =
                way.map(|it| &chain.links[it].line).filter(|it| it.is_some() && **it != link.line);
            let fed = way.find_map(|line| lines.iter().position(|it| it == line));
            let fed = fed.or_else(|| explanation.claims().position(|it| it.moment == *to));
            let text = words_for_link(link, &format!("#{}", fed.unwrap_or(0) + 1));
            let input = input_of(chain, Some(index))
                .map(|it| format!(", with input from {}", words_for(it)));
            self.claim_of(link, text + &input.unwrap_or_default())
        };
        let section = Section::new(title, links.iter().map(claim).collect());
        explanation.sections.push(section);
    }
}
