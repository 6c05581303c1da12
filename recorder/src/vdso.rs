//! Keeps the guest out of the vDSO, and finds the function that the runtime uses.
//!
//! Its code reads a page that the kernel changes all the time. Dropping it from the initial stack
//! hides it from the C library, but some programs find it through `/proc/self/auxv`. For those,
//! its symbols are pointed at stubs that make the system call instead.

use anyhow::Result;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian, elf};
use retake_trace_format::Range;
use retake_tracee::{Error, Stopped};

const CALLS: [(&str, i64); 5] = [
    ("clock_gettime", libc::SYS_clock_gettime),
    ("clock_getres", libc::SYS_clock_getres),
    ("gettimeofday", libc::SYS_gettimeofday),
    ("time", libc::SYS_time),
    ("getcpu", libc::SYS_getcpu),
];
const STUB_SIZE: usize = 8;

pub struct Vdso {
    /// As the guest sees it.
    pub bytes: Vec<u8>,
    /// The offsets of the words that differ from the kernel's.
    changed_words: Vec<usize>,
    /// An offset.
    pub clock_gettime: Option<u64>,
}

impl Vdso {
    /// Every process of one kernel has the same.
    pub fn disguise(original: &[u8]) -> Result<Self> {
        let header = elf::FileHeader64::<LittleEndian>::parse(original)?;
        let sections = header.sections(LittleEndian, original)?;
        let symbols = sections.symbols(LittleEndian, original, elf::SHT_DYNSYM)?;
        let table = sections.section(symbols.section())?.sh_offset(LittleEndian) as usize;
        // The section headers come last in the file, and padding fills the rest of its page.
        let file_end = header.e_shoff(LittleEndian) as usize
            + sections.len() * size_of::<elf::SectionHeader64<LittleEndian>>();
        let stubs = original.len() - CALLS.len() * STUB_SIZE;

        let (mut bytes, mut clock_gettime) = (original.to_vec(), None);
        for (index, symbol) in
            symbols.iter().enumerate().filter(|(_, symbol)| symbol.st_size(LittleEndian) != 0)
        {
            let name = symbols.symbol_name(LittleEndian, symbol)?;
            let name = name.strip_prefix(b"__vdso_").unwrap_or(name);
            if name == b"clock_gettime" {
                clock_gettime = Some(symbol.st_value(LittleEndian));
            }
            let entry = table + index * size_of_val(symbol);
            match CALLS
                .iter()
                .position(|(known, _)| known.as_bytes() == name)
                .filter(|_| file_end <= stubs)
            {
                Some(call) => {
                    let (stub, [a, b, c, d]) =
                        (stubs + call * STUB_SIZE, (CALLS[call].1 as u32).to_le_bytes());
                    // mov eax, number; syscall; ret
                    bytes[stub..][..STUB_SIZE]
                        .copy_from_slice(&[0xb8, a, b, c, d, 0x0f, 0x05, 0xc3]);
                    bytes[entry + 8..][..8].copy_from_slice(&stub.to_le_bytes());
                }
                // Without a name it cannot be found, and its users fall back.
                None => bytes[entry..][..4].fill(0),
            }
        }
        let changed_words = (0..bytes.len())
            .step_by(8)
            .filter(|at| bytes[*at..][..8] != original[*at..][..8])
            .collect();
        Ok(Self { bytes, changed_words, clock_gettime })
    }

    pub fn apply(&self, tracee: &mut Stopped, address: u64) -> Result<(), Error> {
        self.changed_words
            .iter()
            .try_for_each(|at| tracee.poke(address + *at as u64, &self.bytes[*at..][..8]))
    }
}

/// `stack` is what exec has put there: the arguments, the environment and the auxiliary vector.
pub fn drop_from_stack(tracee: &mut Stopped, stack: Range) -> Result<(), Error> {
    let mut bytes = vec![0; stack.length as usize];
    tracee.read(stack.start, &mut bytes)?;
    let mut words = bytes
        .as_chunks()
        .0
        .iter()
        .map(|word| u64::from_le_bytes(*word))
        .zip((stack.start..).step_by(8))
        .skip(1);
    for _list in ["arguments", "environment"] {
        words.find(|(pointer, _)| *pointer == 0);
    }
    match words
        .step_by(2)
        .take_while(|(key, _)| *key != libc::AT_NULL)
        .find(|(key, _)| *key == libc::AT_SYSINFO_EHDR)
    {
        Some((_, address)) => tracee.write(address, &libc::AT_IGNORE.to_le_bytes()),
        None => Ok(()),
    }
}
