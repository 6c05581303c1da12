//! Turns an instruction that cannot complete into the signal that it would raise natively.

use crate::mailbox::Fault;
use crate::task::Task;
use retake_runtime::signals::Info;
use retake_runtime::{emulate, layout, memory};
use retake_trace_format::{PAGE, Protection, Range};

const SEGV_MAPERR: i32 = 1;
const SEGV_ACCERR: i32 = 2;

const VSYSCALL_PAGE: Range = Range::new(0xffff_ffff_ff60_0000, PAGE);

const BREAKPOINT_TRAP: u64 = 3;
const PROTECTION_TRAP: u64 = 13;
pub(super) const PAGE_TRAP: u64 = 14;

/// The bits of a page fault's error code.
const PRESENT: u64 = 1;
const WRITE: u64 = 2;
const USER: u64 = 4;
const FETCH: u64 = 16;

impl Task {
    /// A signal that is already queued comes first, and the instruction then faults again.
    fn raise(&mut self, fault: &Fault, skipped: u8) {
        if self.hold_signals() {
            self.force(fault, skipped);
        }
    }

    pub fn raise_fault(&mut self, info: Info, trap: u64, error: u64) {
        self.raise(&Fault { info, trap, error }, 0);
    }

    pub fn processor_fault(&mut self) {
        let mut fault = self.mailbox.fault();
        if matches!(fault.info.signal, libc::SIGILL | libc::SIGFPE) {
            fault.info.address = self.machine.registers().pc;
        } else if layout::RESERVED.contains(fault.info.address) {
            fault.info.code = SEGV_MAPERR;
        }
        self.raise(&fault, 0);
    }

    pub fn trap(&mut self, code: i32, address: u64, length: u8) {
        let info = Info::fault(libc::SIGTRAP, code, address);
        self.raise(&Fault { info, trap: BREAKPOINT_TRAP, error: 0 }, length);
    }

    pub fn fetch_fault(&mut self, address: u64) {
        if VSYSCALL_PAGE.contains(address) {
            self.notice(
                "unsupported-instruction",
                format_args!(
                    "a call to the vsyscall page cannot be recorded, so it raised SIGSEGV"
                ),
            );
        }
        if !self.follow_stack(address) {
            self.page_fault(address, FETCH, Protection::executable);
        }
    }

    pub fn emulated_fault(&mut self, fault: emulate::Fault) {
        let emulate::Fault::Access { range, write } = fault else { return self.protection_fault() };
        let allows = if write { Protection::writable } else { Protection::readable };
        self.follow_stack(range.start);
        let regions = self.space().engine.regions();
        let is_bad = |part: &Range| {
            !regions.at(part.start).is_some_and(|(_, region)| allows(region.protection))
                || memory::read(part.start, &mut [0]).is_err()
        };
        let address = memory::pages(range).find(is_bad).unwrap_or(range).start;
        if write {
            self.signals.spoiled.push(range);
        }
        self.page_fault(address, if write { WRITE } else { 0 }, allows);
    }

    fn protection_fault(&mut self) {
        self.raise_fault(Info::fault(libc::SIGSEGV, libc::SI_KERNEL, 0), PROTECTION_TRAP, 0);
    }

    fn page_fault(&mut self, address: u64, access: u64, allows: fn(Protection) -> bool) {
        let is_canonical = matches!(address as i64 >> 47, 0 | -1);
        let (signal, code, present) = match self.space().engine.regions().at(address) {
            None if !is_canonical => return self.protection_fault(),
            None => (libc::SIGSEGV, SEGV_MAPERR, 0),
            Some((_, region)) if allows(region.protection) => (libc::SIGBUS, libc::BUS_ADRERR, 0),
            Some((_, region)) => {
                (libc::SIGSEGV, SEGV_ACCERR, u64::from(region.protection.readable()) * PRESENT)
            }
        };
        self.raise_fault(Info::fault(signal, code, address), PAGE_TRAP, USER | access | present);
    }
}
