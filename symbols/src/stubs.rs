//! Names the stubs of the procedure linkage table, by the slot through which each one jumps.

use std::collections::HashMap;

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use object::read::elf::{Rela, SectionHeader};
use object::{LittleEndian as LE, elf};
use retake_trace_format::Range;

use crate::elf::{Elf, Section};
use crate::names::LENGTH_LIMIT;
use crate::symbols::Table;

const LONGEST_STUB: u64 = 16;
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

pub enum Target {
    Named(Vec<u8>),
    /// The file address of an IFUNC resolver.
    ResolvedBy(u64),
}

pub fn sections(elf: &Elf) -> impl Iterator<Item = &Section> {
    [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(|name| elf.section(name))
}

pub fn find(elf: &Elf) -> Vec<(Range, Target)> {
    let mut by_slot: HashMap<u64, Range> =
        sections(elf).flat_map(|section| jumps(elf, section)).collect();
    let mut stubs = Vec::new();
    for section in [".rela.plt", ".rela.iplt", ".rela.dyn"].map(|name| elf.section(name)) {
        let Some(section) = section.filter(|_| !by_slot.is_empty()) else { continue };
        let Ok(Some((relocations, _))) = section.header.rela(LE, elf.bytes.bytes()) else {
            continue;
        };
        let table = elf.sections.get(section.header.sh_link(LE) as usize);
        let table = table.and_then(|table| Table::read(elf, table));
        for relocation in relocations {
            let kind = relocation.r_type(LE, false);
            if kind == elf::R_X86_64_RELATIVE {
                continue;
            }
            let Some(range) = by_slot.remove(&relocation.r_offset(LE)) else { continue };
            let name = table.as_ref().and_then(|it| it.name(relocation.r_sym(LE, false) as usize));
            if kind == elf::R_X86_64_IRELATIVE {
                stubs.push((range, Target::ResolvedBy(relocation.r_addend(LE) as u64)));
            } else if let Some(name) = name.filter(|name| (1..LENGTH_LIMIT).contains(&name.len())) {
                stubs.push((range, Target::Named(name.to_vec())));
            }
        }
    }
    stubs
}

/// Each slot that the section jumps through, with the stub that does so.
fn jumps(elf: &Elf, section: &Section) -> Vec<(u64, Range)> {
    let whole = section.range();
    let code = elf.loaded(whole);
    let mut jumps: Vec<(u64, Range)> = Vec::new();
    for jump in Decoder::with_ip(64, &code, whole.start, DecoderOptions::NONE) {
        if jump.flow_control() != FlowControl::IndirectBranch || !jump.is_ip_rel_memory_operand() {
            continue;
        }
        let offset = jump.ip().wrapping_sub(whole.start);
        let aligned = offset - offset % LONGEST_STUB;
        let is_marked = code.get(aligned as usize..).is_some_and(|it| it.starts_with(ENDBR64));
        let start = whole.start.wrapping_add(if is_marked { aligned } else { offset });
        if let Some((_, previous)) = jumps.last_mut() {
            *previous = previous.intersection(Range::between(0, start));
        }
        let stub = Range::new(start, LONGEST_STUB).intersection(whole);
        jumps.push((jump.ip_rel_memory_address(), stub));
    }
    jumps
}
