//! libstdc++, with the titles that its pretty-printers give in gdb.

use super::storage::Storage;
use super::{Collection, NoView, Shape, Text, View, Viewed, expected, plausible};
use crate::syntax::Expression;
use crate::types::{Count, Kind, Type};
use crate::{Context, Value};

/// The links before the element, in the nodes of each container.
const CHAIN_NODE: u64 = 8;
const LIST_NODE: u64 = 16;
const TREE_NODE: u64 = 32;
/// Of a deque's blocks.
const BLOCK_SIZE: u64 = 512;

fn counted(template: &str, length: u64) -> String {
    format!("std::{template} with {length} element{}", if length == 1 { "" } else { "s" })
}

/// A template argument, as the name spells it.
fn spelled_argument(name: &str, index: usize) -> &str {
    let arguments = name.split_once('<').map_or("", |(_, arguments)| arguments);
    let mut depth = 0;
    let ends_one = |character| {
        depth += i32::from("<(".contains(character)) - i32::from(">)".contains(character));
        depth < 0 || (depth == 0 && character == ',')
    };
    arguments.split(ends_one).nth(index).unwrap_or_default().trim()
}

impl Context<'_> {
    pub(super) fn cpp_view(&mut self, value: &Value, name: &str) -> Viewed {
        if name.starts_with("__gnu_cxx::__normal_iterator<") && super::is_template_itself(name) {
            return self.iterator(value, "_M_current", None);
        }
        let unqualified = expected(name.strip_prefix("std::"))?.trim_start_matches("__cxx11::");
        let (template, _) = expected(
            unqualified.split_once('<').filter(|_| super::is_template_itself(unqualified)),
        )?;
        let argument = spelled_argument(name, 0);
        let collection = match template {
            "basic_string" if name.starts_with("std::__cxx11::") => {
                return self.string(value, argument, [0, 8]);
            }
            "basic_string_view" => return self.string(value, argument, [8, 0]),
            "unique_ptr" => return self.unique_pointer(value, argument),
            "shared_ptr" | "weak_ptr" => {
                return self.shared_pointer(value, &format!("std::{template}<{argument}>"));
            }
            "_Deque_iterator" => return self.iterator(value, "_M_cur", None),
            "_List_iterator" | "_List_const_iterator" => {
                return self.iterator(value, "_M_node", Some(LIST_NODE));
            }
            "_Rb_tree_iterator" | "_Rb_tree_const_iterator" => {
                return self.iterator(value, "_M_node", Some(TREE_NODE));
            }
            "__detail::_Node_iterator" | "__detail::_Node_const_iterator" => {
                return self.iterator(value, "_M_cur", Some(CHAIN_NODE));
            }
            "initializer_list" => self.span(value, template, ["_M_array", "_M_len"])?,
            "span" => self.span(value, template, ["_M_ptr", "_M_extent_value"])?,
            "optional" => return self.optional(value, name),
            "variant" => return self.variant(value, name),
            "atomic" => {
                let inner = self
                    .nested(value, "_M_i")
                    .or_else(|_| self.nested(value, "_M_p"))
                    .or_else(|_| self.nested(value, "_M_fp"))?;
                return Ok(View::wrapper(
                    format!("std::atomic<{argument}>"),
                    inner,
                    Shape(" = { ", " }"),
                ));
            }
            "reference_wrapper" => {
                let pointer = self.nested(value, "_M_data")?;
                return Ok(View::wrapper(
                    format!("std::reference_wrapper<{argument}>"),
                    self.follow(&pointer)?,
                    Shape(" = { ", " }"),
                ));
            }
            "stack" | "queue" | "priority_queue" => {
                let inner = self.nested(value, "c")?;
                let Some(View::Collection(inner)) = self.view(&inner)? else {
                    return Err(NoView::Unfamiliar);
                };
                Collection { title: format!("std::{template} wrapping: {}", inner.title), ..inner }
            }
            "vector" if argument == "bool" => self.bit_vector(value)?,
            "vector" => self.vector(value)?,
            "array" => {
                let elements = self.nested(value, "_M_elems")?;
                let Kind::Array { element, count: Count::Fixed(count) } = elements.ty.shape()
                else {
                    return Err(NoView::Unfamiliar);
                };
                // It has no title, as gdb shows the plain struct.
                Collection::new(
                    String::new(),
                    *count,
                    element,
                    Storage::Contiguous(elements.part(element.clone(), 0)),
                )?
            }
            "deque" => self.deque(value)?,
            "list" | "forward_list" => self.list(value, template)?,
            "map" | "multimap" | "set" | "multiset" => self.ordered(value, template)?,
            "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset" => {
                self.unordered(value, template)?
            }
            "tuple" => self.tuple(value)?,
            _ => return Err(NoView::Unfamiliar),
        };
        Ok(View::Collection(collection))
    }

    /// gcc leaves out the arguments of some templates, but the name has them too.
    fn template_argument(&self, value: &Value, index: usize) -> Viewed<Type> {
        if let Some(argument) = value.ty.argument(index) {
            return Ok(argument.clone());
        }
        let spelled = spelled_argument(expected(value.ty.bare().name())?, index);
        match self.parse_type_or_expression(spelled) {
            Ok(Expression::Type(name)) => expected(self.resolve(&name).ok()),
            _ => Err(NoView::Unfamiliar),
        }
    }

    /// By offsets, which the ABI fixes: clang leaves out the members of `std::string`.
    fn string(&mut self, value: &Value, unit: &str, [data, length]: [u64; 2]) -> Viewed {
        let unit = match unit {
            "char" | "char8_t" => Type::char(),
            "char16_t" => Type::named(unit, Kind::Character { is_signed: false }, 2),
            "char32_t" | "wchar_t" => Type::named(unit, Kind::Character { is_signed: false }, 4),
            _ => return Err(NoView::Unfamiliar),
        };
        let length = self.word_of(&value.part(Type::integer(8, false, false), length))?;
        let start = self.follow(&value.part(unit.pointer(), data))?;
        Ok(View::Text(Text { start, unit, length: plausible(length)? }))
    }

    fn vector(&mut self, value: &Value) -> Viewed<Collection> {
        let start = self.nested(value, "_M_start")?;
        expected(start.ty.pointee())?;
        let first = self.follow(&start)?;
        let (size, start) = (first.ty.size()?.max(1), self.word_of(&start)?);
        let length = self.nested_word(value, "_M_finish")?.wrapping_sub(start) / size;
        let capacity = match self.nested_word(value, "_M_end_of_storage") {
            Ok(end) => Some(end.wrapping_sub(start) / size),
            Err(_) => None,
        };
        let shown = capacity.map_or("<optimized out>".into(), |capacity| capacity.to_string());
        let title = format!("std::vector of length {length}, capacity {shown}");
        Ok(Collection {
            capacity,
            ..Collection::new(title, length, &first.ty.clone(), Storage::Contiguous(first))?
        })
    }

    fn span(
        &mut self,
        value: &Value,
        template: &str,
        [start, length]: [&str; 2],
    ) -> Viewed<Collection> {
        let start = self.nested(value, start)?;
        let (first, length) = (self.follow(&start)?, self.nested_word(value, length)?);
        Ok(Collection::new(
            format!("std::{template} of length {length}"),
            length,
            &first.ty.clone(),
            Storage::Contiguous(first),
        )?)
    }

    /// `member` points to the element, or to a node that has it after this many bytes of `links`.
    fn iterator(&mut self, value: &Value, member: &str, links: Option<u64>) -> Viewed {
        let pointer = self.nested(value, member)?;
        let address = self.word_of(&pointer)?;
        let element = match links {
            Some(_) => self.template_argument(value, 0)?,
            None => expected(pointer.ty.pointee())?.clone(),
        };
        let offset = links
            .filter(|_| address != 0)
            .map_or(0, |links| links.next_multiple_of(element.alignment()));
        let pointer = Value::from_integer(element.pointer(), address.wrapping_add(offset).into());
        Ok(View::Pointer { title: String::new(), pointer })
    }

    fn bit_vector(&mut self, value: &Value) -> Viewed<Collection> {
        let (start, finish) = (self.nested(value, "_M_start")?, self.nested(value, "_M_finish")?);
        let start = self.nested_word(&start, "_M_p")?;
        let bits_to = |end: u64| end.wrapping_sub(start).saturating_mul(8);
        let length = bits_to(self.nested_word(&finish, "_M_p")?)
            .saturating_add(self.nested_word(&finish, "_M_offset")?);
        let capacity = bits_to(self.nested_word(value, "_M_end_of_storage")?);
        let title = format!("std::vector<bool> of length {length}, capacity {capacity}");
        Ok(Collection {
            capacity: Some(capacity),
            ..Collection::new(title, length, &Type::bool(), Storage::Bits { start })?
        })
    }

    fn deque(&mut self, value: &Value) -> Viewed<Collection> {
        let element = &self.template_argument(value, 0)?;
        let size = element.size()?.max(1);
        let per_block = (BLOCK_SIZE / size).max(1);
        let mut place = |name| -> Viewed<(u64, u64)> {
            let iterator = self.nested(value, name)?;
            let within = self
                .nested_word(&iterator, "_M_cur")?
                .wrapping_sub(self.nested_word(&iterator, "_M_first")?);
            Ok((self.nested_word(&iterator, "_M_node")?, within / size))
        };
        let ((map, skipped), (last, used)) = (place("_M_start")?, place("_M_finish")?);
        let length = (last.wrapping_sub(map) / 8)
            .wrapping_mul(per_block)
            .wrapping_add(used)
            .wrapping_sub(skipped);
        Ok(Collection::new(
            counted("deque", length),
            length,
            element,
            Storage::Blocks { map, per_block, skipped },
        )?)
    }

    fn list(&mut self, value: &Value, template: &str) -> Viewed<Collection> {
        const MAX_COUNTED: u64 = 100_000;
        let element = &self.template_argument(value, 0)?;
        let first = self.nested_word(value, "_M_next")?;
        let (title, links, length) = if template == "list" {
            ("std::__cxx11::list", LIST_NODE, self.nested_word(value, "_M_size")?)
        } else {
            let (mut node, mut length) = (first, 0);
            while node != 0 {
                if length == MAX_COUNTED {
                    fail!("The list has more than {MAX_COUNTED} nodes, or a cycle.");
                }
                (node, length) = (self.word_at(node)?, length + 1);
            }
            ("std::forward_list", CHAIN_NODE, length)
        };
        let title = format!("{}{title}", if length == 0 { "empty " } else { "" });
        let storage =
            Storage::Chain { first, link: 0, offset: links.next_multiple_of(element.alignment()) };
        Ok(Collection { is_numbered: true, ..Collection::new(title, length, element, storage)? })
    }

    fn ordered(&mut self, value: &Value, template: &str) -> Viewed<Collection> {
        let tree = self.nested(value, "_M_t")?;
        let stored = &self.template_argument(&tree, 1)?;
        let storage = Storage::Tree {
            root: self.nested_word(&tree, "_M_parent")?,
            offset: TREE_NODE.next_multiple_of(stored.alignment()),
        };
        associative(template, self.nested_word(&tree, "_M_node_count")?, stored, storage)
    }

    fn unordered(&mut self, value: &Value, template: &str) -> Viewed<Collection> {
        let table = self.nested(value, "_M_h")?;
        let stored = &self.template_argument(&table, 1)?;
        let storage = Storage::Chain {
            first: self.nested_word(&table, "_M_before_begin")?,
            link: 0,
            offset: CHAIN_NODE.next_multiple_of(stored.alignment()),
        };
        associative(template, self.nested_word(&table, "_M_element_count")?, stored, storage)
    }

    /// Each `_Tuple_impl` has the rest as one base, and a `_Head_base` with its element as another.
    fn tuple(&mut self, value: &Value) -> Viewed<Collection> {
        const MAX_ELEMENTS: usize = 256;
        let mut base = |value: &Value, prefix: &str| {
            let is_wanted = |member: &&crate::types::Member| {
                member.ty.bare().name().is_some_and(|name| name.starts_with(prefix))
            };
            self.member(
                value,
                value.ty.members().iter().filter(|member| member.is_base).find(is_wanted)?,
            )
            .ok()
        };
        let (mut heads, mut level) = (Vec::new(), value.clone());
        while let Some(next) =
            base(&level, "std::_Tuple_impl<").filter(|_| heads.len() < MAX_ELEMENTS)
        {
            heads.push(expected(base(&next, "std::_Head_base<"))?);
            level = next;
        }
        let element = |head: &Value| Ok(self.member(head, expected(head.ty.members().first())?)?);
        let elements = heads.iter().map(element).collect::<Viewed<Vec<_>>>()?;
        let title = if elements.is_empty() { "empty std::tuple" } else { "std::tuple containing" };
        let collection = Collection::new(
            title.into(),
            elements.len() as u64,
            &Type::void(),
            Storage::Listed(elements),
        )?;
        Ok(Collection { is_numbered: true, ..collection })
    }

    fn unique_pointer(&mut self, value: &Value, argument: &str) -> Viewed {
        let is_pointer = |member: &crate::types::Member| {
            member.name.as_deref() == Some("_M_head_impl")
                && member.ty.pointee().is_some_and(|target| !target.is_function())
        };
        let pointer = self
            .along(value, &expected(value.ty.search(|member| !member.is_static(), is_pointer))?)?;
        Ok(View::Pointer {
            title: format!("std::unique_ptr<{argument}>"),
            pointer: self.detach(&pointer),
        })
    }

    fn shared_pointer(&mut self, value: &Value, name: &str) -> Viewed {
        /// Where the control block has its two counts, after its table of virtual functions.
        const COUNTS: u64 = 8;
        let pointer = self.nested(value, "_M_ptr")?;
        let counts = self.nested_word(value, "_M_pi").and_then(|block| match block {
            0 => Ok(None),
            _ => Ok(Some(self.word_at(block.wrapping_add(COUNTS))?)),
        });
        let state = match counts
            .map(|counts| counts.map(|counts| (counts as i32, (counts >> 32) as i32)))
        {
            Ok(None) => "empty".into(),
            Ok(Some((0, weak))) => format!("expired, weak count {weak}"),
            // The owners together hold one weak reference.
            Ok(Some((owners, weak))) => {
                format!("use count {owners}, weak count {}", weak.wrapping_sub(1))
            }
            Err(_) => "counts unavailable".into(),
        };
        Ok(View::Pointer { title: format!("{name} ({state})"), pointer: self.detach(&pointer) })
    }

    fn optional(&mut self, value: &Value, name: &str) -> Viewed {
        let is_engaged = self.nested_word(value, "_M_engaged")? != 0;
        let inner = if is_engaged { Some(self.nested(value, "_M_value")?) } else { None };
        let title = format!("{name}{}", if is_engaged { "" } else { " [no contained value]" });
        Ok(View::Wrapper {
            title,
            inner,
            shape: Shape(" = {[contained value] = ", "}"),
            extras: Vec::new(),
            is_optional: true,
        })
    }

    /// The alternatives are a union of the first and of a union of the rest.
    fn variant(&mut self, value: &Value, name: &str) -> Viewed {
        let (index, mut alternatives) =
            (self.nested_word(value, "_M_index")?, self.nested(value, "_M_u")?);
        for _ in 0..index.min(256) {
            alternatives =
                self.along(&alternatives, &expected(alternatives.ty.path_to_member("_M_rest"))?)?;
        }
        let first = self.nested(&alternatives, "_M_first")?;
        let inner = first.part(expected(first.ty.argument(0))?.clone(), 0);
        Ok(View::wrapper(format!("{name} [index {index}]"), inner, Shape(" = {", "}")))
    }
}

fn associative(template: &str, length: u64, stored: &Type, storage: Storage) -> Viewed<Collection> {
    let is_map = template.ends_with("map");
    Ok(Collection {
        is_map,
        is_numbered: !is_map,
        ..Collection::new(counted(template, length), length, stored, storage)?
    })
}
