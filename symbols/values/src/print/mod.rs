//! Shows values as gdb does.
//!
//! A part that cannot be read is shown as an error in its place. The work and the output of one
//! rendering are bounded, whatever the value's size and whatever its pointers say.

mod records;
mod scalars;
mod sequences;
mod text;

pub use text::harmless;

use crate::library::{Shape, View};
use crate::types::{Kind, Type};
use crate::value::Contents;
use crate::{Context, Result, Value};

/// Of one array, container or string.
const MAX_ELEMENTS: u64 = 200;
/// A longer run of equal elements is shown once.
const MAX_REPEATS: u64 = 10;
const MAX_DEPTH: usize = 20;
const MAX_OUTPUT: usize = 64 * 1024;
/// Of the bytes that are compared to find runs.
const MAX_SCANNED: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// One of `x o t d u c a f s z`.
    pub format: Option<char>,
    /// Aggregates become `...`, for the line of a frame.
    pub is_brief: bool,
    /// Library types are shown as the structs that they are.
    pub is_raw: bool,
    /// As in `info locals`: a pointer has no `(T *)` before it.
    pub is_nested: bool,
}

struct Printer<'p, 'c> {
    context: &'p mut Context<'c>,
    style: Style,
    out: String,
    depth: usize,
    scanned: u64,
    /// The values around this one that were reached through a pointer, to notice cycles.
    followed: Vec<(u64, Option<u64>)>,
    /// Whether this is inside a static member, whose own static members are left out.
    is_in_static: bool,
}

impl Context<'_> {
    /// As gdb's `print` shows it, after `$1 = `.
    pub fn render(&mut self, value: &Value, style: Style) -> String {
        let style = Style { format: style.format.filter(|format| *format != 's'), ..style };
        let mut printer = Printer {
            context: self,
            style,
            out: String::new(),
            depth: 0,
            scanned: 0,
            followed: Vec::new(),
            is_in_static: false,
        };
        if has_prefix(value, style) {
            printer.out = format!("({}) ", value.ty);
        }
        printer.value(value);
        harmless(&printer.out)
    }
}

fn has_prefix(value: &Value, style: Style) -> bool {
    let is_c_string = matches!(value.ty.kind(), Kind::Pointer(target) if is_plain_char(target));
    let is_shown =
        value.is_available() && !style.is_nested && !style.is_brief && style.format.is_none();
    is_shown && value.ty.pointee().is_some() && !is_c_string && (style.is_raw || !value.ty.is_box())
}

fn is_plain_char(ty: &Type) -> bool {
    match ty.kind() {
        Kind::Qualified(_, inner) => is_plain_char(inner),
        _ => {
            matches!(ty.name(), Some("char" | "wchar_t" | "char16_t" | "char32_t")) && !ty.is_rust()
        }
    }
}

impl Printer<'_, '_> {
    fn write(&mut self, text: impl AsRef<str>) {
        self.out.push_str(text.as_ref());
    }

    fn end_with(&mut self, text: impl AsRef<str>) -> Result<()> {
        self.write(text);
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.out.len() > MAX_OUTPUT
    }

    fn value(&mut self, value: &Value) {
        if self.depth >= MAX_DEPTH
            && !value.ty.is_integral()
            && !value.ty.is_float()
            && !self.is_plain_pointer(value)
        {
            return self.write("{...}");
        }
        self.depth += 1;
        if let Err(error) = self.readable(value) {
            self.write(format!("<error: {error}>"));
        }
        self.depth -= 1;
    }

    fn is_plain_pointer(&self, value: &Value) -> bool {
        value.ty.is_pointer() && (self.style.is_raw || !value.ty.is_box())
    }

    fn readable(&mut self, value: &Value) -> Result<()> {
        let marker = match &value.contents {
            Contents::Failed(error) => return Err(error.clone()),
            Contents::NotSaved => "<not saved>",
            _ if value.is_void() => {
                if value.ty.is_rust() {
                    "()"
                } else {
                    "void"
                }
            }
            _ if !value.is_available() => "<optimized out>",
            _ if value.implicit_pointer().is_some() && self.is_plain_pointer(value) => {
                "<synthetic pointer>"
            }
            _ if value.ty.is_scalar()
                && !value.is_whole()
                && value.implicit_pointer().is_none() =>
            {
                "<optimized out>"
            }
            _ => return self.available(value),
        };
        self.write(marker);
        Ok(())
    }

    fn available(&mut self, value: &Value) -> Result<()> {
        match value.ty.shape() {
            Kind::Reference(_) => self.reference(value),
            Kind::Pointer(_) if !self.is_plain_pointer(value) && !self.style.is_brief => {
                let inner = self.context.follow(value)?;
                self.write("Box(");
                self.behind_pointer(&inner);
                self.write(")");
                Ok(())
            }
            Kind::Record(_) | Kind::Array { .. } => self.aggregate(value),
            Kind::Damaged => fail!("the debug information of its type is damaged"),
            _ => self.scalar(value),
        }
    }

    fn reference(&mut self, value: &Value) -> Result<()> {
        let referent = self.context.follow(value)?;
        let is_elided = self.style.is_brief
            && !referent.ty.is_scalar()
            && !matches!(self.context.view(&referent), Ok(Some(_)));
        match referent.address {
            _ if is_elided || self.style.format.is_some() => {}
            _ if referent.ty.is_record()
                && !self.style.is_raw
                && matches!(self.context.view(&referent), Ok(Some(_))) => {}
            Some(address) => self.write(format!("@{address:#x}: ")),
            None => self.write("<synthetic pointer>: "),
        }
        self.behind_pointer(&referent);
        Ok(())
    }

    fn behind_pointer(&mut self, value: &Value) {
        let Some(place) = value
            .address
            .map(|address| (address, value.ty.known_size()))
            .filter(|_| value.ty.is_record())
        else {
            return self.value(value);
        };
        if self.followed.contains(&place) {
            return self.write("<cycle>");
        }
        self.followed.push(place);
        self.value(value);
        self.followed.pop();
    }

    fn aggregate(&mut self, value: &Value) -> Result<()> {
        let view = match self.context.view(value) {
            _ if self.style.is_raw => None,
            // What is left of a container that is partly optimised out shows in its members.
            Err(_) if !value.is_whole() => None,
            view => view?,
        };
        match view {
            Some(View::Text(text)) => self.counted_text(&text),
            Some(View::Collection(collection)) if !collection.title.is_empty() => {
                self.collection(&collection)
            }
            Some(View::Pointer { title, pointer }) if title.is_empty() => {
                let element = self.context.follow(&pointer)?;
                if element.address == Some(0) {
                    return self.end_with("non-dereferenceable iterator");
                }
                self.behind_pointer(&element);
                Ok(())
            }
            Some(View::Pointer { title, pointer }) => {
                self.write(title);
                let shape =
                    if value.ty.is_rust() { Shape("(", ")") } else { Shape(" = {get() = ", "}") };
                self.enclosed(&shape, |printer| printer.value(&pointer));
                Ok(())
            }
            Some(View::Wrapper { title, inner, shape, extras, .. }) => {
                self.write(title);
                if let Some(inner) = inner.filter(|_| shape != Shape::HIDDEN) {
                    self.enclosed(&shape, |printer| {
                        if inner.address == value.address {
                            printer.value(&inner)
                        } else {
                            printer.behind_pointer(&inner)
                        }
                        for (label, extra) in &extras {
                            printer.write(format!(", {label} = "));
                            printer.value(extra);
                        }
                    });
                }
                Ok(())
            }
            _ if self.style.is_brief => self.end_with("..."),
            _ if value.ty.is_record() => self.record(value),
            _ => self.array(value),
        }
    }

    fn enclosed(&mut self, Shape(before, after): &Shape, inside: impl FnOnce(&mut Self)) {
        if self.style.is_brief && before.starts_with(" =") {
            return self.write(" = {...}");
        }
        self.write(before);
        inside(self);
        self.write(after);
    }
}
