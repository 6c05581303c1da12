//! Rust's standard library, with the titles that rust-gdb gives.

use super::storage::Storage;
use super::{Collection, NoView, Shape, Text, View, Viewed, expected, plausible};
use crate::types::{Origin, Type};
use crate::{Context, Value, Variable};
use retake_symbols::gimli;

const VALUE: Shape = Shape(" = {value = ", "}");
const BARE: Shape = Shape("", "");

/// The name without its path and its generic arguments, if the type is the standard library's.
fn short_name(name: &str) -> Option<&str> {
    let path = name.split('<').next()?;
    let is_standard =
        ["core::", "alloc::", "std::", "hashbrown::"].iter().any(|prefix| path.starts_with(prefix));
    path.rsplit("::").next().filter(|_| is_standard)
}

/// Whether it stands for its first generic argument.
pub fn is_rust_wrapper(ty: &Type) -> bool {
    let wrappers = [
        "Rc",
        "Arc",
        "Cell",
        "RefCell",
        "Mutex",
        "RwLock",
        "Ref",
        "RefMut",
        "MutexGuard",
        "RwLockReadGuard",
        "RwLockWriteGuard",
        "ManuallyDrop",
        "UnsafeCell",
        "Pin",
    ];
    ty.name().and_then(short_name).is_some_and(|name| wrappers.contains(&name))
}

impl Context<'_> {
    pub(super) fn rust_view(&mut self, value: &Value, name: &str) -> Viewed {
        if is_slice(&value.ty) {
            return self.rust_slice(value, name);
        }
        if let [pointer, vtable] = value.ty.members()
            && pointer.label() == "pointer"
            && vtable.label() == "vtable"
        {
            return self.trait_object(value, name);
        }
        let short = expected(short_name(name).filter(|_| value.ty.variants().is_none()))?;
        let argument = |index| expected(value.ty.argument(index));
        let collection = match short {
            "String" | "OsString" | "PathBuf" | "CString" => return self.owned_text(value, short),
            "Rc" | "Arc" | "Weak" => return self.counted(value, short),
            "Cell" | "UnsafeCell" | "ManuallyDrop" => {
                return Ok(View::wrapper(short.into(), self.held_in(value)?, VALUE));
            }
            "Mutex" | "RwLock" => {
                let cell = self.nested(value, "data")?;
                return Ok(View::wrapper(short.into(), self.held_in(&cell)?, VALUE));
            }
            "MutexGuard" | "RwLockWriteGuard" => {
                let lock = self.nested(value, "lock")?;
                let lock = self.follow(&lock)?;
                let cell = self.nested(&lock, "data")?;
                return Ok(View::wrapper(short.into(), self.held_in(&cell)?, VALUE));
            }
            "RefCell" => {
                let borrow =
                    self.nested(value, "borrow").and_then(|borrow| self.unwrapped(&borrow))?;
                let title = match self.integer_of(&borrow)? {
                    count @ 0.. => format!("RefCell(borrow={count})"),
                    count => format!("RefCell(borrow_mut={})", -count),
                };
                let cell = self.nested(value, "value")?;
                return Ok(with_extras(title, self.held_in(&cell)?, vec![("borrow", borrow)]));
            }
            "NonNull" => {
                let pointer = expected(
                    self.nested(value, "pointer").ok().filter(|pointer| pointer.ty.is_pointer()),
                )?;
                return Ok(View::Pointer { title: short.into(), pointer: self.detach(&pointer) });
            }
            "Ref" | "RefMut" | "RwLockReadGuard" => {
                let pointer =
                    self.nested(value, if short == "RwLockReadGuard" { "data" } else { "value" })?;
                let pointer = self.nested(&pointer, "pointer")?;
                expected(pointer.ty.pointee())?;
                return Ok(View::wrapper(short.into(), self.follow(&pointer)?, VALUE));
            }
            "Pin" => {
                return Ok(View::wrapper(
                    "Pin".into(),
                    self.member(value, expected(value.ty.members().first())?)?,
                    Shape("(", ")"),
                ));
            }
            "NonZero" | "Nanoseconds" => {
                return Ok(View::wrapper(String::new(), self.unwrapped(value)?, BARE));
            }
            _ if short.starts_with("Atomic") && name.starts_with("core::sync::atomic::") => {
                let inner = self.unwrapped(value)?;
                let is_bool = short == "AtomicBool" || name.ends_with("<bool>");
                let inner = if is_bool { inner.with_type(Type::bool()) } else { inner };
                return Ok(View::wrapper(
                    name.trim_start_matches("core::sync::atomic::").into(),
                    inner,
                    Shape("(", ")"),
                ));
            }
            "Vec" => {
                let (element, length) = (argument(0)?, self.nested_word(value, "len")?);
                let first = Value::at(element.clone(), self.nested_word(value, "ptr")?);
                let capacity = self.nested_word(value, "cap").ok();
                Collection {
                    capacity,
                    ..sized(short, length, element, Storage::Contiguous(first))?
                }
            }
            "VecDeque" => {
                let capacity = self.nested_word(value, "cap")?;
                let storage = Storage::Ring {
                    start: self.nested_word(value, "ptr")?,
                    head: self.nested_word(value, "head")?,
                    capacity,
                };
                Collection {
                    capacity: Some(capacity),
                    ..sized(short, self.nested_word(value, "len")?, argument(0)?, storage)?
                }
            }
            "BinaryHeap" => {
                let data = self.nested(value, "data")?;
                let Some(View::Collection(data)) = self.view(&data)? else {
                    return Err(NoView::Unfamiliar);
                };
                Collection { title: format!("BinaryHeap(size={})", data.length), ..data }
            }
            "HashMap" | "HashSet" => self.hash_table(value, short)?,
            "BTreeMap" => self.btree(value, short)?,
            "BTreeSet" => self.nested(value, "map").and_then(|map| self.btree(&map, short))?,
            _ => return Err(NoView::Unfamiliar),
        };
        Ok(View::Collection(collection))
    }

    /// What a transparent wrapper holds.
    fn held_in(&mut self, value: &Value) -> Viewed<Value> {
        Ok(value.part(expected(value.ty.argument(0))?.clone(), 0))
    }

    fn rust_slice(&mut self, value: &Value, name: &str) -> Viewed {
        let pointer = self.nested(value, "data_ptr")?;
        let (first, length) = (self.follow(&pointer)?, self.nested_word(value, "length")?);
        let target = name
            .strip_prefix("alloc::boxed::Box<")
            .map_or(name, |inner| inner.split(',').next().unwrap_or(inner));
        let target = ["&mut ", "&", "*const ", "*mut "]
            .iter()
            .find_map(|prefix| target.strip_prefix(prefix))
            .unwrap_or(target);
        if matches!(short_name(target), Some("Path" | "OsStr" | "CStr")) || target == "str" {
            return text(first, length.saturating_sub(target.ends_with("CStr").into()));
        }
        // Otherwise it leads to a struct whose last field has no fixed size.
        expected(target.starts_with('[').then_some(()))?;
        Ok(View::Collection(sized(name, length, &first.ty.clone(), Storage::Contiguous(first))?))
    }

    /// rustc describes each vtable as a variable, whose type names the type that it is for.
    fn trait_object(&mut self, value: &Value, name: &str) -> Viewed {
        let target = name
            .trim_start_matches("alloc::boxed::Box<")
            .trim_start_matches(['&', '('])
            .trim_start_matches("mut ");
        expected(target.trim_start_matches('(').strip_prefix("dyn "))?;
        let (pointer, vtable) =
            (self.nested_word(value, "pointer")?, self.nested_word(value, "vtable")?);
        let scope = expected(self.scopes.last())?;
        let root = expected(scope.die().at(scope.die().unit().header.root_offset()))?;
        let concrete = root
            .children()
            .into_iter()
            .filter(|die| die.tag() == gimli::DW_TAG_variable)
            .find_map(|die| {
                let concrete =
                    die.reference(gimli::DW_AT_type)?.reference(gimli::DW_AT_containing_type)?;
                (self.value_here(&Variable::new(die, scope.bias())).address == Some(vtable))
                    .then_some(concrete)
            });
        let ty = Origin::new(expected(concrete)?, self.program).as_type();
        Ok(View::wrapper(name.into(), Value::at(ty, pointer), VALUE))
    }

    fn owned_text(&mut self, value: &Value, short: &str) -> Viewed {
        let (data, length) =
            if short == "CString" { ("data_ptr", "length") } else { ("ptr", "len") };
        let length = self.nested_word(value, length)?.saturating_sub((short == "CString").into());
        text(Value::at(Type::char(), self.nested_word(value, data)?), length)
    }

    fn counted(&mut self, value: &Value, short: &str) -> Viewed {
        let pointer = self.nested(value, "pointer")?;
        let length =
            if is_slice(&pointer.ty) { Some(self.nested_word(&pointer, "length")?) } else { None };
        let thin = if length.is_some() { self.nested(&pointer, "data_ptr")? } else { pointer };
        // Only the vtable knows where a trait object lies in its allocation.
        expected(thin.ty.pointee())?;
        let shared = self.follow(&thin)?;
        if shared.address == Some(u64::MAX) {
            return Ok(View::Wrapper {
                title: "Weak(dangling)".into(),
                inner: None,
                shape: BARE,
                extras: Vec::new(),
                is_optional: false,
            });
        }
        let strong = self.nested_word(&shared, "strong")?;
        // The owners together hold one weak reference.
        let weak = self.nested_word(&shared, "weak")?.saturating_sub((strong > 0).into());
        let title = format!("{short}(strong={strong}, weak={weak})");
        let mut inner = self.member(
            &shared,
            expected(
                shared
                    .ty
                    .members()
                    .iter()
                    .find(|member| matches!(member.name.as_deref(), Some("value" | "data"))),
            )?,
        )?;
        if let Some(length) = length {
            let is_text =
                value.ty.name().is_some_and(|name| name.contains(&format!("{short}<str")));
            if is_text {
                return text(inner, length);
            }
            inner = inner.with_type(inner.ty.array(plausible(length)?));
        }
        let count = |count: u64| Value::from_integer(Type::integer(8, false, true), count.into());
        Ok(match short {
            // Following it would mostly lead round a cycle.
            "Weak" => View::Wrapper {
                title,
                inner: Some(inner).filter(|_| strong > 0),
                shape: Shape::HIDDEN,
                extras: Vec::new(),
                is_optional: false,
            },
            _ => with_extras(title, inner, vec![("strong", count(strong)), ("weak", count(weak))]),
        })
    }

    fn hash_table(&mut self, value: &Value, short: &str) -> Viewed<Collection> {
        let table = self.nested(value, "table")?;
        let pair = expected(table.ty.argument(0))?;
        let storage = Storage::Swiss {
            control: self.nested_word(&table, "ctrl")?,
            slots: self.nested_word(&table, "bucket_mask")?.saturating_add(1),
        };
        let is_map = short == "HashMap";
        // A set's pair is its element and nothing.
        let stored = if is_map { pair } else { &expected(pair.members().first())?.ty };
        Ok(Collection {
            is_map,
            ..sized(short, self.nested_word(&table, "items")?, stored, storage)?
        })
    }

    fn btree(&mut self, map: &Value, short: &str) -> Viewed<Collection> {
        let (key, mapped) = (expected(map.ty.argument(0))?, expected(map.ty.argument(1))?.clone());
        let (length, root) = (self.nested_word(map, "length")?, self.nested(map, "root")?);
        let cases = &expected(root.ty.variants())?.cases;
        let some = expected(cases.iter().find_map(|(_, case)| case.ty.members().first()))?;

        let root = self.member(&root, some)?;
        let node = self.nested(&root, "node").and_then(|node| self.unwrapped(&node))?;
        let leaf = expected(node.ty.pointee())?.clone();
        let (root, height) = if length == 0 {
            (0, 0)
        } else {
            (self.word_of(&node)?, self.nested_word(&root, "height")?)
        };
        Ok(Collection {
            is_map: short == "BTreeMap",
            ..sized(short, length, key, Storage::BTree { root, height, leaf, mapped })?
        })
    }
}

/// Whether it is a pointer that carries a length.
fn is_slice(ty: &Type) -> bool {
    matches!(ty.members(), [data, length] if data.label() == "data_ptr" && length.label() == "length")
}

fn text(start: Value, length: u64) -> Viewed {
    Ok(View::Text(Text { start, unit: Type::char(), length: plausible(length)? }))
}

fn sized(name: &str, length: u64, stored: &Type, storage: Storage) -> Viewed<Collection> {
    Ok(Collection::new(format!("{name}(size={length})"), length, stored, storage)?)
}

fn with_extras(title: String, inner: Value, extras: Vec<(&'static str, Value)>) -> View {
    View::Wrapper { title, inner: Some(inner), shape: VALUE, extras, is_optional: false }
}
