//! Walks the elements of containers, in their order.
//!
//! The links come from the program's memory, so every walk is bounded whatever they say.

use super::{Collection, Entry};
use crate::types::{Member, Position, Type};
use crate::{Context, Result, Value};
use std::ops::ControlFlow;

/// Of the nodes that one walk visits.
const MAX_VISITS: u64 = 1_000_000;
/// A balanced tree of any size is less deep.
const MAX_HEIGHT: usize = 128;
/// Of the slots of a hash table that are read at once.
const SLOTS: u64 = 4096;

pub(super) enum Storage {
    /// From this first one on.
    Contiguous(Value),
    Listed(Vec<Value>),
    Bits {
        start: u64,
    },
    /// `std::deque`: an array of pointers to blocks.
    Blocks {
        map: u64,
        per_block: u64,
        skipped: u64,
    },
    Ring {
        start: u64,
        head: u64,
        capacity: u64,
    },
    /// Each node has the address of the next at `link`, and its element at `offset`.
    Chain {
        first: u64,
        link: u64,
        offset: u64,
    },
    /// libstdc++'s red-black tree.
    Tree {
        root: u64,
        offset: u64,
    },
    /// hashbrown's: elements lie below the control bytes, in reverse.
    Swiss {
        control: u64,
        slots: u64,
    },
    BTree {
        root: u64,
        height: u64,
        leaf: Type,
        mapped: Type,
    },
}

pub type Visitor<'v> = &'v mut dyn FnMut(&mut Context, Entry) -> Result<ControlFlow<()>>;

pub(super) fn halves(pair: &Type) -> Option<[&Member; 2]> {
    let mut fields = pair.members().iter().filter(|member| !member.is_base && !member.is_static());
    Some([fields.next()?, fields.next()?])
}

struct Walk<'w, 'c, 'v> {
    context: &'w mut Context<'c>,
    collection: &'w Collection,
    visitor: Visitor<'v>,
    start: u64,
    index: u64,
    visits: u64,
    is_done: bool,
}

impl Context<'_> {
    /// From the element at `start` on, until the visitor breaks.
    pub(crate) fn walk(
        &mut self,
        collection: &Collection,
        start: u64,
        visitor: Visitor,
    ) -> Result<()> {
        let is_done = start >= collection.length;
        let mut walk =
            Walk { context: self, collection, visitor, start, index: 0, visits: 0, is_done };
        if !is_done {
            walk.all()?;
        }
        if !walk.is_done {
            fail!(
                "corrupt container: it ends after {} of its {} elements",
                walk.index,
                collection.length
            );
        }
        Ok(())
    }

    pub(crate) fn nth(&mut self, collection: &Collection, index: u64) -> Result<Value> {
        let mut found = None;
        self.walk(collection, index, &mut |_, entry| {
            found = Some(entry.value);
            Ok(ControlFlow::Break(()))
        })?;
        match found {
            Some(value) => Ok(value),
            None => fail!("Index {index} is out of bounds: the length is {}.", collection.length),
        }
    }
}

impl Walk<'_, '_, '_> {
    fn all(&mut self) -> Result<()> {
        match &self.collection.storage {
            &Storage::Chain { first, link, offset } => {
                let mut node = first;
                while node != 0 && !self.is_done {
                    self.stored_at(node.wrapping_add(offset))?;
                    node = self.context.word_at(node.wrapping_add(link))?;
                }
                Ok(())
            }
            &Storage::Tree { root, offset } => self.tree(root, offset),
            &Storage::Swiss { control, slots } => self.swiss(control, slots),
            Storage::BTree { root, height, leaf, mapped } if *height < MAX_HEIGHT as u64 => {
                self.btree(*root, *height, leaf, mapped)
            }
            Storage::BTree { .. } => Ok(()),
            _ => {
                self.index = self.start;
                while !self.is_done {
                    let value = self.indexed()?;
                    self.visit(Entry { key: None, value })?;
                }
                Ok(())
            }
        }
    }

    fn indexed(&mut self) -> Result<Value> {
        let (index, ty) = (self.index, &self.collection.stored);
        let size = ty.size()?;
        let at = |start: u64, index: u64| {
            Value::at(ty.clone(), start.wrapping_add(index.wrapping_mul(size)))
        };
        Ok(match self.collection.storage {
            Storage::Contiguous(ref first) => first.part(ty.clone(), index.wrapping_mul(size)),
            Storage::Listed(ref values) => values[index as usize].clone(),
            Storage::Bits { start } => at(start, 0).bit_field(ty.clone(), index, 1),
            Storage::Blocks { map, per_block, skipped } => {
                let slot = index.wrapping_add(skipped);
                at(
                    self.context.word_at(map.wrapping_add((slot / per_block).wrapping_mul(8)))?,
                    slot % per_block,
                )
            }
            Storage::Ring { start, head, capacity } => {
                at(start, head.wrapping_add(index) % capacity.max(1))
            }
            _ => fail!("The container has no order by position."),
        })
    }

    fn count_visit(&mut self) -> Result<()> {
        self.visits += 1;
        if self.visits > MAX_VISITS {
            fail!("Gave up after {MAX_VISITS} nodes of the container.");
        }
        Ok(())
    }

    fn visit(&mut self, entry: Entry) -> Result<()> {
        self.count_visit()?;
        let is_broken = self.index >= self.start && (self.visitor)(self.context, entry)?.is_break();
        self.index += 1;
        self.is_done = is_broken || self.index == self.collection.length;
        Ok(())
    }

    fn stored_at(&mut self, address: u64) -> Result<()> {
        let stored = Value::at(self.collection.stored.clone(), address);
        let entry = match halves(&self.collection.stored).filter(|_| self.collection.is_map) {
            Some([key, value]) => Entry {
                key: Some(self.context.member(&stored, key)?),
                value: self.context.member(&stored, value)?,
            },
            None => Entry { key: None, value: stored },
        };
        self.visit(entry)
    }

    fn tree(&mut self, root: u64, offset: u64) -> Result<()> {
        const LEFT: u64 = 16;
        const RIGHT: u64 = 24;
        let (mut ancestors, mut node) = (Vec::new(), root);
        while !self.is_done && ancestors.len() < MAX_HEIGHT {
            if node != 0 {
                ancestors.push(node);
                node = self.context.word_at(node.wrapping_add(LEFT))?;
                continue;
            }
            let Some(parent) = ancestors.pop() else { break };
            self.stored_at(parent.wrapping_add(offset))?;
            node = self.context.word_at(parent.wrapping_add(RIGHT))?;
        }
        Ok(())
    }

    fn swiss(&mut self, control: u64, slots: u64) -> Result<()> {
        const IS_FREE: u8 = 0x80;
        let size = self.collection.stored.size()?;
        for first in (0..slots.min(MAX_VISITS * 64)).step_by(SLOTS as usize) {
            let bytes = self.context.read(control.wrapping_add(first), SLOTS.min(slots - first))?;
            for (slot, _) in (first..).zip(bytes).filter(|(_, byte)| byte & IS_FREE == 0) {
                self.stored_at(control.wrapping_sub((slot + 1).wrapping_mul(size)))?;
                if self.is_done {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn btree(&mut self, node: u64, height: u64, leaf: &Type, mapped: &Type) -> Result<()> {
        const CAPACITY: u8 = 11;
        self.count_visit()?;
        let field = |name| match leaf.path_to_member(name).as_deref() {
            Some([Member { position: Position::Bytes(offset), .. }]) => {
                Ok(node.wrapping_add(*offset))
            }
            _ => Err(crate::Error::new(
                "The nodes of this BTreeMap are laid out in an unfamiliar way.",
            )),
        };
        let length = self.context.read(field("len")?, 1)?[0].min(CAPACITY).into();
        // An internal node is a leaf, and then its edges.
        let edges = node.wrapping_add(leaf.size()?);
        let nth = |start: u64, ty: &Type, index: u64| {
            Ok::<_, crate::Error>(Value::at(
                ty.clone(),
                start.wrapping_add(index.wrapping_mul(ty.size()?)),
            ))
        };
        for index in 0..=length {
            if height > 0 && !self.is_done {
                let child = self.context.word_at(edges.wrapping_add(index * 8))?;
                self.btree(child, height - 1, leaf, mapped)?;
            }
            if index < length && !self.is_done {
                let key = nth(field("keys")?, &self.collection.stored, index)?;
                self.visit(match self.collection.is_map {
                    true => Entry { key: Some(key), value: nth(field("vals")?, mapped, index)? },
                    false => Entry { key: None, value: key },
                })?;
            }
        }
        Ok(())
    }
}
