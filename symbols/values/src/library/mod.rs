//! What the types of libstdc++ and of Rust's standard library mean, behind their members.
//!
//! A type is recognised by its name and read by the names of its members. One that does not have
//! the expected members is left to be shown as the plain struct that it is.

mod cpp;
mod rust;
mod storage;

pub use rust::is_rust_wrapper;

use crate::types::Type;
use crate::{Context, Error, Result, Value};
use storage::Storage;

/// No real container has more elements than there are addresses.
pub const MAX_LENGTH: u64 = 1 << 47;

pub enum View {
    Text(Text),
    Collection(Collection),
    /// A smart pointer, or an iterator, which has no title and is shown as its element.
    Pointer {
        title: String,
        pointer: Value,
    },
    /// It holds or leads to at most one value.
    Wrapper {
        title: String,
        inner: Option<Value>,
        shape: Shape,
        extras: Vec<(&'static str, Value)>,
        is_optional: bool,
    },
}

/// The text around what a wrapper holds.
#[derive(PartialEq, Eq)]
pub struct Shape(pub &'static str, pub &'static str);

impl Shape {
    /// Only the title is shown.
    pub const HIDDEN: Self = Self("", "...");
}

pub struct Text {
    /// Only its place counts.
    pub start: Value,
    pub unit: Type,
    pub length: u64,
}

pub struct Collection {
    pub title: String,
    pub length: u64,
    pub capacity: Option<u64>,
    pub is_map: bool,
    /// Whether it is shown as `[0] = a, [1] = b`.
    pub is_numbered: bool,
    /// Of what the storage holds: for a map, a pair.
    stored: Type,
    storage: Storage,
}

pub struct Entry {
    pub key: Option<Value>,
    pub value: Value,
}

/// Why a value has no view.
enum NoView {
    /// It is not laid out as expected.
    Unfamiliar,
    Failed(Error),
}

impl From<Error> for NoView {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

type Viewed<T = View> = Result<T, NoView>;

fn expected<T>(part: Option<T>) -> Viewed<T> {
    part.ok_or(NoView::Unfamiliar)
}

fn plausible(length: u64) -> Result<u64> {
    if length > MAX_LENGTH {
        fail!("corrupt or not yet initialised: its length is {length}");
    }
    Ok(length)
}

/// Whether it is `a<..>` itself, and not a type within that, such as `a<..>::b<..>`.
fn is_template_itself(name: &str) -> bool {
    let mut depth = 0;
    let closes = |(_, character): &(usize, char)| {
        depth += i32::from(*character == '<') - i32::from(*character == '>');
        depth == 0 && *character == '>'
    };
    name.char_indices().find(closes).is_some_and(|(index, _)| index + 1 == name.len())
}

impl View {
    pub fn length(&self) -> Option<u64> {
        match self {
            Self::Text(text) => Some(text.length),
            Self::Collection(collection) => Some(collection.length),
            _ => None,
        }
    }

    /// The first element, if all are contiguous.
    pub fn first(&self) -> Option<Value> {
        match self {
            Self::Text(text) => Some(text.start.with_type(text.unit.clone())),
            Self::Collection(collection) => collection.first().cloned(),
            _ => None,
        }
    }

    /// Of what it leads to.
    pub fn address(&self) -> Option<u64> {
        match self {
            Self::Pointer { pointer, .. } => {
                Some(crate::value::integer_from(pointer.held()?.0) as u64)
            }
            Self::Wrapper { inner, .. } => inner.as_ref()?.address,
            _ => self.first()?.address,
        }
    }

    fn wrapper(title: String, inner: Value, shape: Shape) -> Self {
        Self::Wrapper { title, inner: Some(inner), shape, extras: Vec::new(), is_optional: false }
    }
}

impl Collection {
    fn new(title: String, length: u64, stored: &Type, storage: Storage) -> Result<Self> {
        let (length, stored) = (plausible(length)?, stored.clone());
        Ok(Self {
            title,
            length,
            capacity: None,
            is_map: false,
            is_numbered: false,
            stored,
            storage,
        })
    }

    pub fn first(&self) -> Option<&Value> {
        if let Storage::Contiguous(first) = &self.storage { Some(first) } else { None }
    }

    /// The type of its elements, or of a map's values, if they all have the same.
    pub fn element(&self) -> Option<Type> {
        match &self.storage {
            Storage::Listed(_) => None,
            Storage::BTree { mapped, .. } if self.is_map => Some(mapped.clone()),
            _ if self.is_map => storage::halves(&self.stored).map(|[_, second]| second.ty.clone()),
            _ => Some(self.stored.clone()),
        }
    }
}

impl Context<'_> {
    pub(crate) fn view(&mut self, value: &Value) -> Result<Option<View>> {
        let Some(name) = value.ty.bare().name().filter(|_| value.ty.is_record()) else {
            return Ok(None);
        };
        match if value.ty.is_rust() {
            self.rust_view(value, name)
        } else {
            self.cpp_view(value, name)
        } {
            Ok(view) => Ok(Some(view)),
            Err(NoView::Unfamiliar) => Ok(None),
            Err(NoView::Failed(error)) => Err(error),
        }
    }

    /// The nearest member of this name, at any depth.
    fn nested(&mut self, value: &Value, name: &str) -> Viewed<Value> {
        Ok(self.along(value, &expected(value.ty.path_to_nested(name))?)?)
    }

    /// The number or pointer inside any wrappers.
    fn unwrapped(&mut self, value: &Value) -> Viewed<Value> {
        if value.ty.is_scalar() {
            return Ok(value.clone());
        }
        let path = value.ty.search(
            |member| !member.is_static(),
            |member| !member.is_static() && member.ty.is_scalar(),
        );
        Ok(self.along(value, &expected(path)?)?)
    }

    fn nested_word(&mut self, value: &Value, name: &str) -> Viewed<u64> {
        let member = self.nested(value, name)?;
        let scalar = self.unwrapped(&member)?;
        Ok(self.word_of(&scalar)?)
    }
}
