//! The headers of an ELF file, and the contents of its sections.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, elf};
use retake_trace_format::Range;

use crate::bytes::{self, Reader};

const FILE_SIZE_LIMIT: u64 = 16 << 30;
const SECTION_SIZE_LIMIT: u64 = 4 << 30;
/// A section may unpack to this size whatever its own, and beyond it by [`EXPANSION_LIMIT`].
const FREE_EXPANSION: u64 = 64 << 20;
const EXPANSION_LIMIT: u64 = 200;

pub struct Section {
    pub name: Reader,
    pub header: elf::SectionHeader64<LE>,
}

impl Section {
    pub fn range(&self) -> Range {
        Range::new(self.header.sh_addr(LE), self.header.sh_size(LE))
    }

    pub fn is_code(&self) -> bool {
        self.header.sh_flags(LE).contains(elf::SHF_EXECINSTR)
    }

    pub fn is_loaded(&self) -> bool {
        self.header.sh_flags(LE).contains(elf::SHF_ALLOC)
    }

    fn is_named(&self, name: &str) -> bool {
        let own = self.name.bytes();
        let packed = own.strip_prefix(b".zdebug");
        own == name.as_bytes()
            || packed.is_some() && packed == name.as_bytes().strip_prefix(b".debug")
    }
}

pub struct Elf {
    pub bytes: Reader,
    pub sections: Vec<Section>,
    segments: Vec<elf::ProgramHeader64<LE>>,
}

impl Elf {
    pub fn open(path: &Path) -> Option<Self> {
        Self::read(&bytes::open_regular(path, FILE_SIZE_LIMIT).ok()?.0).ok()
    }

    pub fn read(file: &File) -> Result<Self, String> {
        let bytes = bytes::map(file).map_err(|error| error.to_string())?;
        let data = bytes.bytes();
        let header = elf::FileHeader64::<LE>::parse(data)
            .ok()
            .filter(|header| header.is_little_endian() && header.e_machine(LE) == elf::EM_X86_64)
            .ok_or("it is not an ELF file for x86-64")?;
        let segments = header.program_headers(LE, data).unwrap_or_default().to_vec();
        // A program runs without section headers, so damage to them is no reason to refuse it.
        let headers = header.section_headers(LE, data).unwrap_or_default();
        let names = header.shstrndx(LE, data).ok().and_then(|index| {
            let (offset, length) = headers.get(index as usize)?.file_range(LE)?;
            bytes::part(&bytes, offset, length.min(1 << 24))
        });
        let names = names.unwrap_or_else(bytes::empty);
        let sections = headers.iter().map(|&header| {
            let start = (header.sh_name(LE) as usize).min(names.len());
            let longest = &names.bytes()[start..names.len().min(start + 64)];
            Section { name: names.range(start..start + bytes::string_at(longest, 0).len()), header }
        });
        Ok(Self { sections: sections.collect(), segments, bytes })
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.is_named(name))
    }

    /// The section as it is in the file.
    pub fn stored(&self, section: &Section) -> Option<Reader> {
        let (offset, length) = section.header.file_range(LE)?;
        bytes::part(&self.bytes, offset, length)
    }

    pub fn has_debug_information(&self) -> bool {
        self.section(".debug_info").is_some_and(|it| it.header.file_range(LE).is_some())
    }

    /// All sections of this name, unpacked and joined: a `.dwo` has one for each type unit.
    pub fn contents(&self, name: &str) -> Result<Reader, String> {
        let named = self.sections.iter().filter(|section| section.is_named(name));
        let mut parts = Vec::new();
        let (mut stored_size, mut size) = (0, 0);
        for section in named.filter(|section| section.header.file_range(LE).is_some()) {
            let stored = self.stored(section).ok_or(format!("{name} lies outside the file"))?;
            stored_size += stored.len();
            if stored_size > self.bytes.len() {
                return Err(format!("the sections named {name} overlap"));
            }
            let limit = (stored_size as u64 * EXPANSION_LIMIT)
                .clamp(FREE_EXPANSION, SECTION_SIZE_LIMIT)
                .saturating_sub(size);
            let part = unpack(section, stored, limit).map_err(|why| format!("{name} {why}"))?;
            size += part.len() as u64;
            parts.push(part);
        }
        Ok(match &parts[..] {
            [only] => only.clone(),
            _ => bytes::owned(parts.iter().map(Reader::bytes).collect::<Vec<_>>().concat()),
        })
    }

    fn loads(&self) -> impl Iterator<Item = &elf::ProgramHeader64<LE>> {
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
    }

    pub fn is_loaded_at(&self, address: u64) -> bool {
        self.loads().any(|segment| range_of(segment).contains(address))
    }

    pub fn address_of_offset(&self, offset: u64) -> Option<u64> {
        let segment = self
            .loads()
            .find(|it| Range::new(it.p_offset(LE), it.p_filesz(LE)).contains(offset))?;
        Some(segment.p_vaddr(LE).wrapping_add(offset - segment.p_offset(LE)))
    }

    pub fn offset_of_address(&self, address: u64) -> Option<u64> {
        let segment = self.loads().find(|segment| range_of(segment).contains(address))?;
        Some(segment.p_offset(LE).wrapping_add(address - segment.p_vaddr(LE)))
    }

    /// Where the instructions are. Sections are more exact than segments, which can hold address 0.
    pub fn code_ranges(&self) -> Vec<Range> {
        if self.sections.is_empty() {
            let code = self.loads().filter(|segment| segment.p_flags(LE).contains(elf::PF_X));
            return code.map(range_of).collect();
        }
        self.sections.iter().filter(|section| section.is_code()).map(Section::range).collect()
    }

    /// What is loaded from this address to the end of its segment.
    pub fn loaded_from(&self, address: u64) -> Option<Reader> {
        let segment = self.loads().find(|segment| range_of(segment).contains(address))?;
        let skipped = address - segment.p_vaddr(LE);
        let (offset, length) = segment.file_range(LE);
        bytes::part(&self.bytes, offset.checked_add(skipped)?, length.checked_sub(skipped)?)
    }

    /// As much of `range` as one segment holds.
    pub fn loaded(&self, range: Range) -> Reader {
        let rest = self.loaded_from(range.start).unwrap_or_else(bytes::empty);
        rest.range_to(..rest.len().min(range.length as usize))
    }

    pub fn unwind_header_address(&self) -> Option<u64> {
        let segment = self.segments.iter().find(|it| it.p_type(LE) == elf::PT_GNU_EH_FRAME)?;
        Some(segment.p_vaddr(LE))
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.sections.iter().find_map(|section| {
            let mut notes = section.header.notes(LE, self.bytes.bytes()).ok()??;
            std::iter::from_fn(|| notes.next().ok()?)
                .find(|note| note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
                .map(|note| note.desc())
        })
    }
}

fn range_of(segment: &elf::ProgramHeader64<LE>) -> Range {
    Range::new(segment.p_vaddr(LE), segment.p_memsz(LE))
}

fn unpack(section: &Section, stored: Reader, limit: u64) -> Result<Reader, String> {
    let short = || "is cut short".to_owned();
    let (method, size, packed) = if section.header.sh_flags(LE).contains(elf::SHF_COMPRESSED) {
        let (header, packed) = stored.bytes().split_first_chunk::<24>().ok_or_else(short)?;
        let (words, _) = header.as_chunks::<8>();
        (u64::from_le_bytes(words[0]) as u32, u64::from_le_bytes(words[1]), packed)
    } else if section.name.starts_with(b".zdebug") && stored.starts_with(b"ZLIB") {
        let (size, packed) = stored.bytes()[4..].split_first_chunk().ok_or_else(short)?;
        (1, u64::from_be_bytes(*size), packed)
    } else {
        return Ok(stored);
    };
    let mut unpacked = Vec::new();
    if size > limit || unpacked.try_reserve_exact(size as usize).is_err() {
        return Err(format!("would unpack to {size} bytes, which is too many"));
    }
    let result = match method {
        1 => flate2::bufread::ZlibDecoder::new(packed).take(size).read_to_end(&mut unpacked),
        2 => zstd::Decoder::with_buffer(packed)
            .and_then(|decoder| decoder.take(size).read_to_end(&mut unpacked)),
        _ => return Err(format!("is compressed by unknown method {method}")),
    };
    match result {
        Ok(length) if length as u64 == size => Ok(bytes::owned(unpacked)),
        Ok(_) => Err(short()),
        Err(error) => Err(format!("cannot be unpacked: {error}")),
    }
}
