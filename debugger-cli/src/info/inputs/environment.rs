//! The environment of a program, from the stack with which it starts.

/// The kernel allows arguments and environment 6 MiB together, and their pointers count.
const SIZE_LIMIT: u64 = 8 << 20;
const WORD: usize = size_of::<u64>();

/// What lies above the first stack pointer.
pub struct FirstStack {
    pointer: u64,
    bytes: Vec<u8>,
}

impl FirstStack {
    pub fn new(pointer: u64) -> Self {
        Self { pointer, bytes: Vec::new() }
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        let below = self.pointer.saturating_sub(address) as usize;
        let offset = address.saturating_sub(self.pointer);
        if let Some(bytes) = bytes.get(below..).filter(|_| offset < SIZE_LIMIT) {
            let place = offset as usize..offset as usize + bytes.len();
            self.bytes.resize(self.bytes.len().max(place.end), 0);
            self.bytes[place].copy_from_slice(bytes);
        }
    }

    /// An entry with no `=` has no name, and may be all secret.
    pub fn variable_names(&self) -> impl Iterator<Item = &[u8]> {
        let mut words = self.bytes.as_chunks::<WORD>().0.iter().map(|it| u64::from_le_bytes(*it));
        let arguments = words.next().unwrap_or(0) as usize;
        let pointers = words.skip(arguments.saturating_add(1)).take_while(|it| *it != 0);
        // The kernel lays the strings out in order, so no byte needs a second look.
        let mut next = 0;
        pointers.filter_map(move |pointer| {
            let offset = pointer.checked_sub(self.pointer)? as usize;
            let rest = self.bytes.get(offset..).filter(|_| offset >= next)?;
            let name = rest.split(|byte| b"=\0".contains(byte)).next()?;
            next = offset + name.len() + 1;
            (rest.get(name.len()) == Some(&b'=')).then_some(name)
        })
    }
}
