//! The special instructions whose results follow from the guest's own state, and so need no log.

use crate::machine::Machine;
use crate::vectors::{self, BadImage, Vectors};
use crate::{layout, memory, sys};
use retake_trace_format::{Gpr, Range};
use retake_translator::special::{self, Layout, Segment, Special};

/// The instruction faults, and has changed no register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Access { range: Range, write: bool },
    GeneralProtection,
}

/// The instruction at which `machine` stopped with [`crate::Stop::Special`] or
/// [`crate::Stop::After`], and its length.
pub fn decode(machine: &Machine) -> (Special, u8) {
    let mut code = [0; 15];
    let length = memory::read_prefix(machine.registers().pc, &mut code);
    special::decode(&code[..length], machine.registers())
}

/// Carries `special` out, except for advancing pc. Returns `None` if it is of another kind.
/// `components` is the XCR0 that the guest was shown.
pub fn run(machine: &mut Machine, special: Special, components: u64) -> Option<Result<(), Fault>> {
    let registers = machine.registers_mut();
    let requested = registers[Gpr::Rax] & components;
    Some(match special {
        Special::Popf { size } => pop_flags(machine, size),
        Special::ReadBase(segment, destination) => {
            let base = if segment == Segment::Fs { registers.fs_base } else { registers.gs_base };
            registers[destination.register] = destination.merge(registers, base);
            Ok(())
        }
        Special::WriteBase(_, base) if base >= layout::USER_END => Err(Fault::GeneralProtection),
        Special::WriteBase(Segment::Fs, base) => {
            registers.fs_base = base;
            sys::set_fs_base(base);
            Ok(())
        }
        Special::WriteBase(Segment::Gs, base) => {
            registers.gs_base = base;
            Ok(())
        }
        Special::SaveVectors { address, layout: Layout::Legacy } => {
            save_vectors(machine, address, vectors::X87 | vectors::SSE, Layout::Legacy)
        }
        Special::SaveVectors { address, layout } => {
            save_vectors(machine, address, requested, layout)
        }
        Special::LoadVectors { address } => load_vectors(machine, address, requested),
        Special::StoredPointers { address, length } => {
            // The instruction has just written these bytes.
            let _ = memory::write(address, &[0; 16][..length.into()]);
            Ok(())
        }
        _ => return None,
    })
}

fn pop_flags(machine: &mut Machine, size: u8) -> Result<(), Fault> {
    let registers = machine.registers_mut();
    let range = Range::new(registers[Gpr::Rsp], size.into());
    let mut flags = registers.flags.to_le_bytes();
    memory::read(range.start, &mut flags[..size.into()])
        .map_err(|_| Fault::Access { range, write: false })?;
    registers.set_flags(u64::from_le_bytes(flags));
    registers[Gpr::Rsp] = range.end();
    Ok(())
}

fn save_vectors(
    machine: &Machine,
    address: u64,
    components: u64,
    layout: Layout,
) -> Result<(), Fault> {
    if !address.is_multiple_of(if layout == Layout::Legacy { 16 } else { 64 }) {
        return Err(Fault::GeneralProtection);
    }
    let range = Range::new(address, vectors::size(components) as u64);
    Vectors::capture(machine)
        .store(address, components, layout)
        .map_err(|_| Fault::Access { range, write: true })
}

fn load_vectors(machine: &mut Machine, address: u64, components: u64) -> Result<(), Fault> {
    if !address.is_multiple_of(64) {
        return Err(Fault::GeneralProtection);
    }
    let range = Range::new(address, vectors::size(components) as u64);
    let mut state = Vectors::capture(machine);
    state.load(address, components, true).map_err(|problem| match problem {
        BadImage::Inaccessible => Fault::Access { range, write: false },
        BadImage::Invalid => Fault::GeneralProtection,
    })?;
    state.restore(machine);
    Ok(())
}
