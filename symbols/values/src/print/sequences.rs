//! Arrays and containers.

use super::text::{MAX_UNITS, is_textual};
use super::{MAX_ELEMENTS, MAX_REPEATS, MAX_SCANNED, Printer};
use crate::library::Collection;
use crate::types::{Count, Kind, Type};
use crate::{Result, Value};
use std::ops::ControlFlow;

/// Of the bytes that are read at once to find where a run ends.
const CHUNK: u64 = 64 * 1024;

impl Printer<'_, '_> {
    pub(super) fn array(&mut self, array: &Value) -> Result<()> {
        let Kind::Array { element, count } = array.ty.shape() else { return Ok(()) };
        let count = match (count, array.address) {
            (Count::Fixed(count @ 1..), _) => *count,
            (Count::Fixed(0), _) if array.ty.is_rust() => 0,
            (Count::Variable(_), _) => fail!("the length of the array is optimized out"),
            // As in gdb, a flexible array is shown as the address of its first element.
            (_, Some(address)) => {
                return self.scalar(&Value::from_integer(element.pointer(), address.into()));
            }
            (_, None) => 0,
        };
        if is_textual(element) && self.style.format.is_none() && array.is_whole() {
            return self.character_array(array, element, count);
        }
        let (open, close) = if array.ty.is_rust() { ("[", "]") } else { ("{", "}") };
        let size = element.size()?;
        self.context.check(array)?;
        self.write(open);
        let (mut index, mut shown) = (0, 0);
        while index < count && shown < MAX_ELEMENTS && !self.is_full() {
            self.write(if index > 0 { ", " } else { "" });
            let item = array.part(element.clone(), index.wrapping_mul(size));
            self.value(&item);
            if self.context.check(&item).is_err() {
                index += 1;
                break;
            }
            let run = self.run_length(&item, size, count - index);
            if run > MAX_REPEATS {
                self.write(format!(" <repeats {run} times>"));
                (index, shown) = (index + run, shown + MAX_REPEATS);
            } else {
                (index, shown) = (index + 1, shown + 1);
            }
        }
        self.write(if index < count { "..." } else { "" });
        self.end_with(close)
    }

    fn character_array(&mut self, array: &Value, unit: &Type, count: u64) -> Result<()> {
        let (length, size) = (count.min(MAX_UNITS), unit.size()? as usize);
        let bytes = self.context.bytes_of(&array.part(unit.array(length), 0))?;
        let terminator = vec![0; if length == count { size } else { 0 }];
        self.quoted(bytes.strip_suffix(&terminator[..]).unwrap_or(&bytes), unit, length < count);
        Ok(())
    }

    /// How many elements from `first` on are the same, of at most `limit`.
    fn run_length(&mut self, first: &Value, size: u64, limit: u64) -> u64 {
        if size == 0 {
            return limit;
        }
        if limit <= MAX_REPEATS || size > CHUNK {
            return 1;
        }
        if first.held().is_some() {
            let is_same = |index: &u64| {
                first.part(first.ty.clone(), index.wrapping_mul(size)).held() == first.held()
            };
            return 1 + (1..limit).take_while(is_same).count() as u64;
        }
        let Some((address, Ok(pattern))) =
            first.address.map(|address| (address, self.context.read(address, size)))
        else {
            return 1;
        };
        let mut run = 1;
        while run < limit && self.scanned < MAX_SCANNED {
            // Doubling reads little for a short run, and seldom for a long one.
            let count = run.min(limit - run).min(CHUNK / size);
            let bytes = self.context.read_some(address.wrapping_add(run * size), count * size);
            let same = bytes.chunks_exact(size as usize).take_while(|item| *item == pattern).count()
                as u64;
            (run, self.scanned) = (run + same, self.scanned + count * size);
            if same < count {
                break;
            }
        }
        run
    }

    pub(super) fn collection(&mut self, collection: &Collection) -> Result<()> {
        self.write(&collection.title);
        if collection.length == 0 {
            return Ok(());
        }
        if self.style.is_brief {
            return self.end_with(" = {...}");
        }
        let mut entries = Vec::new();
        let walked = self.context.walk(collection, 0, &mut |context, entry| {
            context.check(&entry.value)?;
            entries.push(entry);
            Ok(if entries.len() as u64 == MAX_ELEMENTS {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        });
        self.write(" = {");
        let mut shown = 0;
        for entry in &entries {
            if self.is_full() {
                break;
            }
            self.write(if shown > 0 { ", " } else { "" });
            if let Some(key) = &entry.key {
                self.write("[");
                self.value(key);
                self.write("] = ");
            } else if collection.is_numbered {
                self.write(format!("[{shown}] = "));
            }
            self.value(&entry.value);
            shown += 1;
        }
        match walked {
            Err(error) => {
                self.write(format!("{}<error: {error}>", if shown > 0 { ", " } else { "" }))
            }
            Ok(()) => self.write(if shown < collection.length { "..." } else { "" }),
        }
        self.end_with("}")
    }
}
