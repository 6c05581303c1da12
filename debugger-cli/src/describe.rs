//! One line of text for each thing that a log holds.

use retake_syscalls::{Printed, signal_name};
use retake_trace_format::index::{Ending, Notice};
use retake_trace_format::record::{
    Call, Effect, EventKind, Instruction, Mapping, Protection, Range, Record, Stream,
};

/// How many bytes of data are shown.
const PREVIEW: usize = 32;

/// Leaves out the record's position and digest.
pub fn record(record: &Record<'_>) -> String {
    match *record {
        Record::Event(ref it) => event(&it.kind),
        Record::Effect(ref it) => effect(it),
        Record::Release { number, .. } => format!("release {number}"),
        Record::Acquire { source, release, .. } => {
            format!("acquire release {release} of task {source}")
        }
        Record::Output { stream, length, .. } => {
            let stream = if stream == Stream::Stdout { "output" } else { "error" };
            format!("{length} bytes to standard {stream}")
        }
        Record::Waiting { call, .. } => format!("waiting in {}", bare_call(call, None)),
    }
}

pub fn event(kind: &EventKind<'_>) -> String {
    match *kind {
        EventKind::Syscall { call, result } => bare_call(call, Some(result)),
        EventKind::Enter { call } => format!("entering {}", bare_call(call, None)),
        EventKind::Start { registers } => format!("start at {:#x}", registers.pc),
        EventKind::Spawn { task, space } => format!("create task {task} in address space {space}"),
        EventKind::Instruction { name, .. } => instruction(name).into(),
        EventKind::Signal { info, fatal } => {
            format!("{}{}", siginfo(info), if fatal { " (fatal)" } else { "" })
        }
        EventKind::Heartbeat { wall_time } => {
            format!("running at {}", crate::text::time(wall_time))
        }
        EventKind::Exit { status, group: true } => format!("exit_group({status}) = ?"),
        EventKind::Exit { status, group: false } => format!("exit({status}) = ?"),
        EventKind::Load => "find shared memory changed".into(),
        EventKind::Keyframe { .. } => "take a snapshot".into(),
    }
}

/// A call without what its pointers lead to.
pub fn bare_call(call: Call, result: Option<i64>) -> String {
    let Call { number, arguments } = call;
    let (argument_bytes, written_at) = (&|_| None, &|_| None);
    Printed { number: number.into(), arguments, result, argument_bytes, written_at }.to_string()
}

fn instruction(name: Instruction) -> &'static str {
    match name {
        Instruction::Cpuid => "cpuid",
        Instruction::Xgetbv => "xgetbv",
        Instruction::Rdtsc => "rdtsc",
        Instruction::Rdtscp => "rdtscp",
        Instruction::Rdpid => "rdpid",
        Instruction::Rdrand => "rdrand",
        Instruction::Rdseed => "rdseed",
        Instruction::Lsl => "lsl",
        Instruction::Pushf => "pushf",
        Instruction::Lahf => "lahf",
        Instruction::Estimate => "reciprocal estimate",
        Instruction::Int80 => "int 0x80",
    }
}

pub fn effect(effect: &Effect<'_>) -> String {
    match *effect {
        Effect::Write { address, bytes } => format!("store {} at {address:#x}", data(bytes)),
        Effect::Register { register, value } => format!("{register:?}={value:#x}").to_lowercase(),
        Effect::Flags { value } => format!("flags={value:#x}"),
        Effect::Registers { registers } => format!("set all registers, pc={:#x}", registers.pc),
        Effect::Vector { index, bytes } => {
            let digits = bytes.iter().take(PREVIEW).rev().map(|byte| format!("{byte:02x}"));
            let width = if bytes.len() > 16 { 'y' } else { 'x' };
            format!("{width}mm{index}=0x{}", digits.collect::<String>())
        }
        Effect::ResetVectors => "reset the vector state".into(),
        Effect::LoadVectors { address, components } => {
            format!("load vector components {components:#x} from {address:#x}")
        }
        Effect::Map { range, mapping } => format!("map {} {}", span(range), backing(mapping)),
        Effect::Unmap { range } => format!("unmap {}", span(range)),
        Effect::Protect { range, protection } => {
            format!("protect {} {}", span(range), rights(protection))
        }
        Effect::Move { range, to } => format!("move {} to {to:#x}", span(range)),
        Effect::Discard { range } => format!("discard {}", span(range)),
        Effect::Sent { range, digest, .. } => {
            format!("send {} bytes from {:#x}, digest {digest:016x}", range.length, range.start)
        }
        Effect::Stage { bytes } => format!("stage {} as output", data(bytes)),
        Effect::MemoryDigest { range, digest } => {
            format!("memory {} has digest {digest:016x}", span(range))
        }
        Effect::VectorDigest { components, digest } => {
            format!("vector components {components:#x} have digest {digest:016x}")
        }
        Effect::NativeEstimates => "stop logging reciprocal estimates".into(),
        Effect::Argument { index, bytes } => format!("argument {index} is {}", data(bytes)),
    }
}

fn data(bytes: &[u8]) -> String {
    match bytes.split_at_checked(PREVIEW) {
        Some((start, [_, ..])) => {
            format!("\"{}\"... ({} bytes)", start.escape_ascii(), bytes.len())
        }
        _ => format!("\"{}\"", bytes.escape_ascii()),
    }
}

fn span(range: Range) -> String {
    format!("{:#x}-{:#x}", range.start, range.end())
}

fn rights(protection: Protection) -> String {
    let letter = |(bit, letter)| if protection.0 & bit != 0 { letter } else { '-' };
    [(1, 'r'), (2, 'w'), (4, 'x')].into_iter().map(letter).collect()
}

fn backing(mapping: Mapping) -> String {
    let sharing = if mapping.shared { 's' } else { 'p' };
    let source = match mapping.file {
        Some(file) => format!("from file {} at {:#x}", file.id, file.offset),
        None if mapping.grows_down => "as a stack".into(),
        None => "as zeros".into(),
    };
    format!("{}{sharing} {source}", rights(mapping.protection))
}

/// Such as `SIGSEGV`, or `signal 40` for one without a name.
pub fn notice(notice: &Notice) -> String {
    let process = notice.pid.map_or(String::new(), |pid| format!("process {pid}: "));
    process + &crate::text::escaped(&notice.message)
}

pub fn signal(number: i32) -> String {
    signal_name(number).map_or_else(|| format!("signal {number}"), String::from)
}

pub fn ending(ending: Ending) -> String {
    match ending {
        Ending::Exited { status } => format!("exited with {status}"),
        Ending::Signalled { signal: number, core_dumped } => {
            let core = if core_dumped { " (core dumped)" } else { "" };
            format!("killed by {}{core}", signal(number))
        }
        Ending::LetGo => "ran on, unrecorded".into(),
    }
}

/// The signal of a `siginfo_t`, with its cause and its sender or address.
pub fn siginfo(info: &[u8]) -> String {
    const SI_KERNEL: i32 = 0x80;
    const SI_TIMER: i32 = -2;
    const SI_SIGIO: i32 = -5;
    // A writer may drop the zeros at the end.
    let word = |at: usize| {
        u64::from_le_bytes(std::array::from_fn(|index| info.get(at + index).copied().unwrap_or(0)))
    };
    let int = |at| word(at) as i32;
    let (name, code) = (signal(int(0)), int(8));
    let sender = || format!(", si_pid={}, si_uid={}", int(16), int(20) as u32);
    let fields = match (name.as_str(), code) {
        (_, SI_KERNEL | SI_TIMER | SI_SIGIO) => String::new(),
        (_, ..=0) => sender(),
        ("SIGCHLD", _) => format!("{}, si_status={}", sender(), int(24)),
        ("SIGILL" | "SIGTRAP" | "SIGBUS" | "SIGFPE" | "SIGSEGV", _) => {
            format!(", si_addr={:#x}", word(16))
        }
        _ => String::new(),
    };
    let cause = match code {
        SI_KERNEL => Some("SI_KERNEL"),
        ..=0 => SENT_CAUSES.split(' ').nth(code.unsigned_abs() as usize),
        _ => (KERNEL_CAUSES.iter().find(|(signal, _)| *signal == name))
            .and_then(|(_, causes)| causes.split(' ').nth(code as usize - 1)),
    };
    format!("{name} {{si_code={}{fields}}}", cause.map_or_else(|| code.to_string(), String::from))
}

/// The values of `si_code` from 0 down.
const SENT_CAUSES: &str = "SI_USER SI_QUEUE SI_TIMER SI_MESGQ SI_ASYNCIO SI_SIGIO SI_TKILL";

/// The values from 1 up, which differ by signal.
const KERNEL_CAUSES: [(&str, &str); 7] = [
    ("SIGILL", "ILL_ILLOPC ILL_ILLOPN ILL_ILLADR ILL_ILLTRP ILL_PRVOPC ILL_PRVREG"),
    ("SIGTRAP", "TRAP_BRKPT TRAP_TRACE"),
    ("SIGBUS", "BUS_ADRALN BUS_ADRERR BUS_OBJERR"),
    ("SIGFPE", "FPE_INTDIV FPE_INTOVF FPE_FLTDIV FPE_FLTOVF FPE_FLTUND FPE_FLTRES FPE_FLTINV"),
    ("SIGSEGV", "SEGV_MAPERR SEGV_ACCERR"),
    ("SIGCHLD", "CLD_EXITED CLD_KILLED CLD_DUMPED CLD_TRAPPED CLD_STOPPED CLD_CONTINUED"),
    ("SIGSYS", "SYS_SECCOMP"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_names_its_cause_and_source() {
        for (ints, expected) in [
            (&[11, 0, 1, 0, 8][..], "SIGSEGV {si_code=SEGV_MAPERR, si_addr=0x8}"),
            (&[11, 0, -6, 0, 9, 5], "SIGSEGV {si_code=SI_TKILL, si_pid=9, si_uid=5}"),
            (
                &[17, 0, 1, 0, 9, 5, 2],
                "SIGCHLD {si_code=CLD_EXITED, si_pid=9, si_uid=5, si_status=2}",
            ),
            (&[14, 0, 0x80], "SIGALRM {si_code=SI_KERNEL}"),
            (&[-1, 0, i32::MIN], "signal -1 {si_code=-2147483648, si_pid=0, si_uid=0}"),
        ] {
            let bytes: Vec<u8> = ints.iter().flat_map(|int| int.to_le_bytes()).collect();
            assert_eq!(siginfo(&bytes), expected);
        }
    }

    #[test]
    fn data_is_escaped_and_bounded() {
        let write = |bytes| record(&Record::Effect(Effect::Write { address: 16, bytes }));
        assert_eq!(write(b"\x1b\""), r#"store "\x1b\"" at 0x10"#);
        assert_eq!(
            write(&[b'a'; 99]),
            format!("store \"{}\"... (99 bytes) at 0x10", "a".repeat(32))
        );
    }
}
