//! Hides the vDSO's functions from the guest, and finds the one that the runtime uses.
//!
//! They read a page that the kernel changes all the time. Programs find the vDSO in several
//! ways, such as `/proc/self/auxv`, so dropping it from the initial stack would not do. Instead
//! its functions lose their names, and every user falls back to system calls.

use anyhow::{Context, Result};
use object::elf::SHT_DYNSYM;
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian, elf};

pub struct Vdso {
    /// As the guest sees it.
    pub bytes: Vec<u8>,
    /// The offsets of the words that differ from the kernel's.
    pub changed_words: Vec<usize>,
    /// An offset.
    pub clock_gettime: Option<u64>,
}

impl Vdso {
    /// Every process of one kernel has the same.
    pub fn disguise(original: &[u8]) -> Result<Self> {
        let header = elf::FileHeader64::<LittleEndian>::parse(original)?;
        let sections = header.sections(LittleEndian, original)?;
        let symbols = sections.symbols(LittleEndian, original, SHT_DYNSYM)?;
        let names = sections.section(symbols.string_section())?.sh_offset(LittleEndian) as usize;
        let mut vdso =
            Self { bytes: original.to_vec(), changed_words: Vec::new(), clock_gettime: None };
        for symbol in symbols.iter().filter(|symbol| symbol.st_size(LittleEndian) != 0) {
            let name = symbols.symbol_name(LittleEndian, symbol)?;
            if name == b"__vdso_clock_gettime" {
                vdso.clock_gettime = Some(symbol.st_value(LittleEndian));
            }
            // A short name is often the tail of a long one, so one change to the end hides both.
            let last = names + symbol.st_name(LittleEndian) as usize + name.len().saturating_sub(1);
            *vdso.bytes.get_mut(last).context("a name lies outside it")? = b'?';
            vdso.changed_words.push(last & !7);
        }
        vdso.changed_words.sort_unstable();
        vdso.changed_words.dedup();
        Ok(vdso)
    }
}
