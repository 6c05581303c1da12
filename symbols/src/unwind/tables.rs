//! Call frame information: `.eh_frame` with its search table, and `.debug_frame`.

use std::cell::{OnceCell, RefCell};

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EvaluationResult,
    FrameDescriptionEntry, ParsedEhFrameHdr, Register, RegisterRule, Section, UnwindContext,
    UnwindExpression, UnwindSection, UnwindTableRow, Value,
};
use retake_trace_format::Range;

use super::{BY_DWARF_NUMBER, CfaRule, Frame, read_word, unreadable};
use crate::Memory;
use crate::bytes::{self, Reader};
use crate::dwarf::RangeMap;
use crate::elf::Elf;
use crate::module::Module;
use crate::program::Loaded;

const OPERATION_LIMIT: u32 = 1000;

type Description = FrameDescriptionEntry<Reader>;

pub struct Tables {
    bases: BaseAddresses,
    eh_frame: EhFrame<Reader>,
    header: Option<ParsedEhFrameHdr<Reader>>,
    /// All of `.eh_frame`, for a file with no search table.
    sorted: OnceCell<RangeMap<Description>>,
    debug_frame: OnceCell<(DebugFrame<Reader>, RangeMap<Description>)>,
    context: RefCell<UnwindContext<usize>>,
}

impl Tables {
    pub fn new(elf: &Elf) -> Self {
        let mut bases = BaseAddresses::default();
        let header = elf.unwind_header_address().and_then(|address| {
            bases = bases.clone().set_eh_frame_hdr(address);
            EhFrameHdr::from(elf.loaded_from(address)?).parse(&bases, 8).ok()
        });
        let range = elf.section(".eh_frame").map(|section| section.range()).or_else(|| {
            Some(Range::between(header.as_ref()?.eh_frame_ptr().direct().ok()?, u64::MAX))
        });
        let mut eh_frame = EhFrame::from(range.map_or_else(bytes::empty, |it| elf.loaded(it)));
        eh_frame.set_address_size(8);
        Self {
            bases: bases.set_eh_frame(range.unwrap_or_default().start),
            eh_frame,
            header,
            sorted: OnceCell::new(),
            debug_frame: OnceCell::new(),
            context: RefCell::default(),
        }
    }

    fn read_all<S: UnwindSection<Reader>>(&self, section: &S) -> RangeMap<Description> {
        let mut entries = section.entries(&self.bases);
        let descriptions = std::iter::from_fn(|| entries.next().ok()?).filter_map(|it| match it {
            CieOrFde::Fde(partial) => partial.parse(S::cie_from_offset).ok(),
            CieOrFde::Cie(_) => None,
        });
        let kept = descriptions.filter(|description| description.initial_address() != 0);
        RangeMap::new(kept.map(|description| (range_of(&description), description)).collect())
    }

    fn in_eh_frame(&self, address: u64) -> Option<Description> {
        let Some((header, table)) = self.header.as_ref().and_then(|it| Some((it, it.table()?)))
        else {
            let sorted = self.sorted.get_or_init(|| self.read_all(&self.eh_frame));
            return sorted.at(address).next().cloned();
        };
        let found = table.lookup(address, &self.bases).ok()?.direct().ok()?;
        let offset = found.checked_sub(header.eh_frame_ptr().direct().ok()?)? as usize;
        let description =
            self.eh_frame.fde_from_offset(&self.bases, offset.into(), EhFrame::cie_from_offset);
        description.ok().filter(|description| description.contains(address))
    }

    fn debug_frame(&self, module: &Module) -> &(DebugFrame<Reader>, RangeMap<Description>) {
        self.debug_frame.get_or_init(|| {
            let contents = module.debug_elf().contents(".debug_frame");
            let mut section = DebugFrame::from(contents.unwrap_or_else(|_| bytes::empty()));
            section.set_address_size(8);
            let descriptions = self.read_all(&section);
            (section, descriptions)
        })
    }

    /// The file addresses of the function that holds one.
    pub fn function_at(&self, module: &Module, address: u64) -> Option<Range> {
        let in_debug_frame = || self.debug_frame(module).1.at(address).next().map(range_of);
        self.in_eh_frame(address).as_ref().map(range_of).or_else(in_debug_frame)
    }

    pub(super) fn rules_at(&self, loaded: &Loaded, pc: u64) -> Option<Rules<'_>> {
        let address = loaded.file_address(pc);
        match self.in_eh_frame(address) {
            Some(description) => self.rules(&self.eh_frame, &description, loaded, address),
            None => {
                let (section, descriptions) = self.debug_frame(&loaded.module);
                self.rules(section, descriptions.at(address).next()?, loaded, address)
            }
        }
    }

    fn rules<'a>(
        &self,
        section: &'a (impl UnwindSection<Reader> + Section<Reader>),
        description: &Description,
        loaded: &Loaded,
        address: u64,
    ) -> Option<Rules<'a>> {
        let context = &mut self.context.borrow_mut();
        let row = description.unwind_info_for_address(section, &self.bases, context, address);
        Some(Rules {
            row: Box::new(row.ok()?.clone()),
            section: section.reader(),
            encoding: description.cie().encoding(),
            return_register: description.cie().return_address_register(),
            is_signal_frame: description.is_signal_trampoline(),
            bias: loaded.bias,
        })
    }
}

fn range_of(description: &Description) -> Range {
    Range::new(description.initial_address(), description.len())
}

/// The row of the table for one address.
pub(super) struct Rules<'a> {
    row: Box<UnwindTableRow<usize>>,
    section: &'a Reader,
    encoding: gimli::Encoding,
    return_register: Register,
    is_signal_frame: bool,
    bias: u64,
}

impl Rules<'_> {
    pub fn cfa_rule(&self) -> Option<CfaRule> {
        let gimli::CfaRule::RegisterAndOffset { register, offset } = *self.row.cfa() else {
            return None;
        };
        let Range { start, length } =
            Range::between(self.row.start_address(), self.row.end_address());
        let register = *BY_DWARF_NUMBER.get(usize::from(register.0))?;
        Some(CfaRule { range: Range::new(start.wrapping_add(self.bias), length), register, offset })
    }

    pub fn cfa(&self, frame: &Frame, memory: &mut dyn Memory) -> Option<u64> {
        match *self.row.cfa() {
            gimli::CfaRule::RegisterAndOffset { register, offset } => {
                Some(frame.integer_register(register.0.into())?.wrapping_add_signed(offset))
            }
            gimli::CfaRule::Expression(expression) => {
                self.evaluate(expression, None, frame, memory)
            }
        }
    }

    pub fn caller(&self, frame: &Frame, memory: &mut dyn Memory) -> Result<Option<Frame>, String> {
        let rule = self.row.register(self.return_register);
        let Some(rule) = rule.filter(|rule| *rule != RegisterRule::Undefined) else {
            return Ok(None);
        };
        let cfa =
            self.cfa(frame, memory).ok_or("the frame's address depends on a lost register")?;
        let pc = self.recover(self.return_register, &rule, cfa, frame, memory);
        let mut caller =
            frame.returning_to(pc.ok_or_else(|| unreadable(cfa.wrapping_sub(8)))?, cfa);
        caller.is_exact = self.is_signal_frame;
        for (register, rule) in self.row.registers() {
            if let Some(&general) = BY_DWARF_NUMBER.get(usize::from(register.0)) {
                caller.gpr[general as usize] = self.recover(*register, rule, cfa, frame, memory);
            }
        }
        Ok(Some(caller))
    }

    fn recover(
        &self,
        register: Register,
        rule: &RegisterRule<usize>,
        cfa: u64,
        frame: &Frame,
        memory: &mut dyn Memory,
    ) -> Option<u64> {
        match *rule {
            RegisterRule::Undefined | RegisterRule::Architectural => None,
            RegisterRule::SameValue => frame.integer_register(register.0.into()),
            RegisterRule::Register(other) => frame.integer_register(other.0.into()),
            RegisterRule::Constant(value) => Some(value),
            RegisterRule::Offset(offset) => read_word(memory, cfa.wrapping_add_signed(offset)),
            RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValExpression(it) => self.evaluate(it, Some(cfa), frame, memory),
            RegisterRule::Expression(expression) => {
                let address = self.evaluate(expression, Some(cfa), frame, memory)?;
                read_word(memory, address)
            }
        }
    }

    fn evaluate(
        &self,
        expression: UnwindExpression<usize>,
        cfa: Option<u64>,
        frame: &Frame,
        memory: &mut dyn Memory,
    ) -> Option<u64> {
        let code = bytes::part(self.section, expression.offset as u64, expression.length as u64)?;
        let mut evaluation = gimli::Expression(code).evaluation(self.encoding);
        evaluation.set_max_iterations(OPERATION_LIMIT);
        cfa.into_iter().for_each(|cfa| evaluation.set_initial_value(cfa));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return evaluation.value_result()?.to_u64(!0).ok(),
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = frame.integer_register(register.0.into())?;
                    evaluation.resume_with_register(Value::Generic(value))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = read_word(memory, address)? & u64::MAX >> (64 - 8 * size);
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                EvaluationResult::RequiresRelocatedAddress(address) => {
                    evaluation.resume_with_relocated_address(address.wrapping_add(self.bias))
                }
                _ => return None,
            };
        }
    }
}
