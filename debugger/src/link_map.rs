//! The dynamic loader's list of libraries, and the thread-local variables of each.

use crate::{Debugger, Error, Image};
use object::{Object, ObjectSymbol, ReadCache};
use retake_trace_format::TaskId;

/// A list that is longer has a loop in it.
const MAX_LIBRARIES: usize = 8192;
const MAX_DYNAMIC_SECTION: u64 = 64 << 10;
const DT_DEBUG: u64 = 21;

#[derive(Clone, Debug)]
pub struct Library {
    pub image: Image,
    /// The address of its `struct link_map`.
    pub link_map: u64,
    pub dynamic_section: u64,
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect()
}

impl Debugger<'_> {
    /// In the loader's order, with the executable first. Empty until the loader has made its list.
    pub fn libraries(&mut self) -> Result<Vec<Library>, Error> {
        let Some(dynamic) = self.executable()?.and_then(|it| it.dynamic_section()) else {
            return Ok(Vec::new());
        };
        let entries = words(&self.read(dynamic.start, dynamic.length.min(MAX_DYNAMIC_SECTION))?);
        let debug =
            entries.as_chunks().0.iter().find(|[tag, _]| *tag == DT_DEBUG).map_or(0, |[_, at]| *at);
        let (images, mut libraries) = (self.images()?, Vec::new());
        let mut link_map = self.read_word(debug.wrapping_add(8))?.unwrap_or(0);
        for _ in 0..MAX_LIBRARIES {
            let [_, _, dynamic_section, next] = words(&self.read(link_map, 32)?)[..] else { break };
            let is_it = |image: &&Image| {
                image.dynamic_section().is_some_and(|it| it.start == dynamic_section)
            };
            libraries.extend(images.iter().find(is_it).map(|image| Library {
                image: image.clone(),
                link_map,
                dynamic_section,
            }));
            link_map = next;
        }
        Ok(libraries)
    }

    /// Where the thread-local variables of the image with this bias begin. `None` if the task has
    /// none yet.
    pub fn thread_local_base(&mut self, task: TaskId, bias: u64) -> Result<Option<u64>, Error> {
        let pointer = self.state(task)?.registers.fs_base;
        if let Some(executable) = self.executable()?.filter(|it| it.bias == bias) {
            return Ok(executable.thread_local_distance().and_then(|it| pointer.checked_sub(it)));
        }
        let mut libraries = self.libraries()?;
        libraries.retain(|it| it.image.thread_local_distance().is_some());
        let Some(index) = libraries.iter().position(|it| it.image.bias == bias) else {
            return Ok(None);
        };
        let link_map = libraries[index].link_map;
        if let Some(distance @ 1..=0xffff_ffff) = self.glibc_field(link_map, "l_tls_offset")? {
            return Ok(pointer.checked_sub(distance));
        }
        // Numbers are given in order, but glibc uses those of unloaded libraries again.
        let number = self.glibc_field(link_map, "l_tls_modid")?.unwrap_or(index as u64 + 1);
        let is_musl =
            self.loader()?.is_some_and(|it| it.file.path.windows(4).any(|part| part == b"musl"));
        let Some(table) = self.read_word(pointer.wrapping_add(8))? else { return Ok(None) };
        let (length, stride) = if is_musl { (table, 8) } else { (table.wrapping_sub(16), 16) };
        if self.read_word(length)? < Some(number) {
            return Ok(None);
        }
        let block = self.read_word(table.wrapping_add(number.wrapping_mul(stride)))?;
        Ok(block.filter(|block| !matches!(*block, 0 | u64::MAX)))
    }

    /// A private field of `struct link_map`. Since 2.34, glibc exports their offsets.
    fn glibc_field(&mut self, link_map: u64, field: &str) -> Result<Option<u64>, Error> {
        let is_libc = |image: &Image| image.file.path.ends_with(b"/libc.so.6");
        let Some(libc) = self.images()?.into_iter().find(is_libc) else { return Ok(None) };
        let (data, name) = (
            ReadCache::new(self.trace.open_file(libc.file.id)?),
            format!("_thread_db_link_map_{field}"),
        );
        let symbol = object::File::parse(&data).ok().and_then(|file| {
            file.dynamic_symbols().find(|it| it.name() == Ok(&name)).map(|it| it.address())
        });
        let Some(symbol) = symbol else { return Ok(None) };
        // Three words: the size in bits, a count, and the offset.
        let offset = self.read(symbol.wrapping_add(libc.bias).wrapping_add(8), 4)?.try_into();
        offset.map_or(Ok(None), |it| {
            self.read_word(link_map.wrapping_add(u32::from_le_bytes(it).into()))
        })
    }
}
