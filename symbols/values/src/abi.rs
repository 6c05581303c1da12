//! Where values cross a call: the System V classification, and what is certain of Rust's.

use crate::Value;
use crate::registers::{DWARF_ST0, DWARF_XMM0};
use crate::types::{Count, FloatFormat, Kind, Position, Type};
use crate::value::Held;
use retake_symbols::Frame;
use retake_symbols::gimli::{self, AttributeValue};
use retake_trace_format::Gpr;

/// Of the parts of one type that are looked at. A damaged type can contain itself.
const MAX_PARTS: u32 = 256;

/// Of eight bytes of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Padding,
    Integer,
    Vector,
    /// The upper half of the vector register before it.
    VectorUp,
    X87,
}

pub enum Passing {
    Registers(Vec<Class>),
    Memory,
    Uncertain,
}

/// The scalars of a value, each with its offset in bytes.
type Leaves = Vec<(u64, Type)>;

pub fn passing(ty: &Type) -> Passing {
    let Some(size) = ty.known_size().filter(|_| !matches!(ty.shape(), Kind::Void)) else {
        return if let Kind::Void = ty.shape() {
            Passing::Registers(Vec::new())
        } else {
            Passing::Uncertain
        };
    };
    if ty.is_rust() && !ty.is_scalar() {
        return rust_passing(ty, size);
    }
    if is_simd(ty) {
        return if size == 16 {
            Passing::Registers(vec![Class::Vector, Class::VectorUp])
        } else {
            Passing::Uncertain
        };
    }
    if size > 16 {
        return if ty.is_record() { Passing::Memory } else { Passing::Uncertain };
    }
    if !is_trivially_passed(ty, &mut { MAX_PARTS }) {
        return Passing::Memory;
    }
    let mut leaves = Vec::new();
    if gather(ty, 0, &mut leaves, &mut { MAX_PARTS }).is_none() {
        return Passing::Uncertain;
    }
    let mut classes = vec![Class::Padding; size.div_ceil(8) as usize];
    for (offset, leaf) in &leaves {
        let own: &[Class] = match (leaf.shape(), leaf.known_size()) {
            _ if offset % leaf.alignment() != 0 => return Passing::Memory,
            (Kind::Float(FloatFormat::Extended), _) if leaves.len() > 1 => return Passing::Memory,
            (Kind::Float(FloatFormat::Extended), _) => &[Class::X87, Class::Padding],
            (Kind::Float(FloatFormat::Quad), _) if leaves.len() > 1 => return Passing::Uncertain,
            (Kind::Float(FloatFormat::Quad), _) => &[Class::Vector, Class::VectorUp],
            (Kind::Float(_), _) => &[Class::Vector],
            (_, Some(16)) => &[Class::Integer; 2],
            _ => &[Class::Integer],
        };
        for (class, own) in classes.iter_mut().skip((offset / 8) as usize).zip(own) {
            if *class != Class::Integer {
                *class = *own;
            }
        }
    }
    Passing::Registers(classes)
}

/// Rust's own convention is unspecified. These cases are the same in it and in `extern "C"`.
fn rust_passing(ty: &Type, size: u64) -> Passing {
    let mut leaves = Vec::new();
    let is_known = gather(ty, 0, &mut leaves, &mut { MAX_PARTS }).is_some();
    let is_word = |leaf: &Type| leaf.known_size() == Some(8) && !leaf.is_float();
    match size {
        0 => Passing::Registers(Vec::new()),
        // Two 128-bit numbers, or a tag and one, can come back in registers.
        17..=32 if ty.alignment() > 8 => Passing::Uncertain,
        17.. => Passing::Memory,
        _ if !is_known || leaves.iter().any(|(_, leaf)| leaf.is_float()) => Passing::Uncertain,
        // An array is returned in memory or in registers, depending on rustc's version.
        9.. if matches!(ty.shape(), Kind::Array { .. }) => Passing::Uncertain,
        16 if is_pair(ty, &leaves) => Passing::Registers(vec![Class::Integer; 2]),
        ..=8 if leaves
            .iter()
            .all(|(offset, leaf)| *offset == 0 && leaf.known_size() == Some(size)) =>
        {
            Passing::Registers(vec![Class::Integer])
        }
        8 if leaves.iter().all(|(_, leaf)| is_word(leaf)) => {
            Passing::Registers(vec![Class::Integer])
        }
        _ => Passing::Uncertain,
    }
}

/// Whether it is one scalar in each of its two words, whichever variant it holds.
fn is_pair(ty: &Type, leaves: &Leaves) -> bool {
    let sizes_at = |start: u64| {
        let mut sizes: Vec<_> = leaves
            .iter()
            .filter(|(offset, _)| *offset == start)
            .map(|(_, leaf)| leaf.known_size())
            .collect();
        sizes.dedup();
        sizes.len()
    };
    let has_array =
        ty.search(|_| true, |member| matches!(member.ty.shape(), Kind::Array { .. })).is_some();
    !has_array
        && leaves.iter().all(|(offset, _)| offset % 8 == 0)
        && sizes_at(0) == 1
        && sizes_at(8) == 1
}

fn is_simd(ty: &Type) -> bool {
    ty.bare().die().is_some_and(|die| die.flag(gimli::DW_AT_GNU_vector))
}

fn gather(ty: &Type, offset: u64, leaves: &mut Leaves, budget: &mut u32) -> Option<()> {
    *budget = budget.checked_sub(1)?;
    match ty.shape() {
        _ if is_simd(ty) => return None,
        Kind::Array { element, count } => {
            for index in 0..if let Count::Fixed(count) = count { *count } else { 0 } {
                gather(
                    element,
                    offset.checked_add(index.checked_mul(element.known_size()?)?)?,
                    leaves,
                    budget,
                )?;
            }
        }
        Kind::Complex(half) => leaves.extend([
            (offset, half.clone()),
            (offset.checked_add(half.known_size()?)?, half.clone()),
        ]),
        Kind::Record(_) => {
            let layout = ty.layout()?;
            let cases = layout.variants.iter().flat_map(|variants| {
                variants.discriminant.iter().chain(variants.cases.iter().map(|(_, case)| case))
            });
            for member in layout.members.iter().chain(cases) {
                match member.position {
                    Position::Bytes(start) => {
                        gather(&member.ty, offset.checked_add(start)?, leaves, budget)?
                    }
                    Position::Bits { offset: start, width } => {
                        for bit in [start, start.checked_add(width - 1)?] {
                            leaves.push((offset.checked_add(bit / 8)?, Type::char()));
                        }
                    }
                    Position::Computed(_) => return None,
                    Position::Static => {}
                }
            }
        }
        Kind::Void => {}
        Kind::Damaged => return None,
        _ => leaves.push((offset, ty.clone())),
    }
    Some(())
}

/// A C++ class that runs code to be copied or destroyed always has an address.
fn is_trivially_passed(ty: &Type, budget: &mut u32) -> bool {
    *budget = budget.saturating_sub(1);
    if let Kind::Array { element, .. } = ty.shape() {
        return is_trivially_passed(element, budget);
    }
    let Some(die) =
        ty.layout().and_then(|layout| Some(&layout.origin.as_ref()?.die)).filter(|_| *budget > 0)
    else {
        return true;
    };
    if let Some(AttributeValue::CallingConvention(convention)) =
        die.attribute(gimli::DW_AT_calling_convention)
    {
        return convention == gimli::DW_CC_pass_by_value;
    }
    let class = die.name().unwrap_or_default();
    let class = class.split('<').next().unwrap_or_default();
    let (mut copiers, mut deleted) = (0, 0);
    for method in ty.methods() {
        let (name, function) = (method.die.name().unwrap_or_default(), method.as_type());
        let takes_own = |parameter: &Type| {
            parameter.is_reference()
                && parameter.pointee().is_some_and(|other| other.is_same_record(ty))
        };
        let is_copier = name == class
            && function.signature().is_some_and(
                |signature| matches!(&signature.parameters[..], [_, only] if takes_own(only)),
            );
        let is_deleted = method.die.flag(gimli::DW_AT_deleted);
        let is_defaulted = method.die.unsigned(gimli::DW_AT_defaulted)
            == Some(gimli::DW_DEFAULTED_in_class.0.into());
        let is_written = !is_deleted && !is_defaulted && !method.die.flag(gimli::DW_AT_artificial);
        if method.die.attribute(gimli::DW_AT_virtuality).is_some()
            || (is_written && (is_copier || name.starts_with('~')))
        {
            return false;
        }
        copiers += u32::from(is_copier);
        deleted += u32::from(is_copier && is_deleted);
    }
    (copiers == 0 || deleted < copiers)
        && ty.members().iter().all(|member| match member.position {
            Position::Computed(_) => false,
            Position::Static => true,
            _ => is_trivially_passed(&member.ty, budget),
        })
}

/// The result of a call, in the frame just after it. `None` for `void`, or if it is not certain.
pub fn result_in(frame: &Frame, ty: &Type) -> Option<Value> {
    let classes = match passing(ty) {
        Passing::Registers(classes) if !classes.is_empty() => classes,
        Passing::Memory => return Some(Value::at(ty.clone(), frame.gpr[Gpr::Rax as usize]?)),
        _ => return None,
    };
    let (mut integers, mut vectors) = ([Gpr::Rax, Gpr::Rdx].into_iter(), DWARF_XMM0..);
    let mut bytes = Vec::new();
    for (index, class) in classes.iter().enumerate() {
        let register = match class {
            Class::Integer => frame.gpr[integers.next()? as usize]?.to_le_bytes().into(),
            Class::Vector => frame.dwarf_register(vectors.next()?)?,
            Class::X87 => frame.dwarf_register(DWARF_ST0)?,
            // The rest of the register before it stays.
            Class::VectorUp | Class::Padding => continue,
        };
        bytes.resize(index * 8, 0);
        bytes.extend(register);
    }
    bytes.resize(classes.len() * 8, 0);
    let known = vec![0xff; bytes.len()];
    Some(Value::from_held(ty.clone(), Held { bytes, known, implicit_pointers: Vec::new() }))
}
