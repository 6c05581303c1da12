//! The flows of SSE and AVX instructions. Compilers and `memcpy` carry unrelated values side by
//! side in one register, so the common moves keep them apart.

use super::flows::{Flow, Home, Kind, Operands, Part, Spread, VECTORS, X87};
use iced_x86::Instruction;

/// In lower case, and the same for both encodings.
fn name(instruction: &Instruction) -> String {
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    name.strip_prefix('v').unwrap_or(&name).into()
}

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

pub fn is_loose(instruction: &Instruction) -> bool {
    starts_with_any(&name(instruction), &["pmovmskb", "pcmpistr", "pcmpestr", "kmov", "kortest"])
}

fn is_vector(part: Part) -> bool {
    matches!(part.home, Home::Register(VECTORS..X87))
}

/// Of the elements that the last letters of an integer instruction's name stand for.
fn integer_size(name: &str) -> Option<usize> {
    Some(1 << "bwdq".find(name.chars().last()?)?)
}

/// Likewise for floating point, with whether only the lowest element counts.
fn float_size(name: &str) -> Option<(usize, bool)> {
    let endings = [("ss", (4, true)), ("sd", (8, true)), ("ps", (4, false)), ("pd", (8, false))];
    let found = endings.into_iter().find(|(ending, _)| name.ends_with(ending));
    found.map(|(_, size)| size).filter(|_| !name.starts_with('p'))
}

pub fn of(operands: &Operands, target: Part) -> Option<(Kind, Vec<Flow>)> {
    let instruction = operands.instruction;
    let sources: Vec<_> =
        (0..instruction.op_count()).filter_map(|it| operands.source(it)).collect();
    if !sources.iter().copied().any(is_vector) || instruction.has_op_mask() {
        return None;
    }
    // An older encoding's target is also its first source.
    let (first, last) = (sources[sources.len().saturating_sub(2)], *sources.last()?);
    let immediate = instruction.try_immediate(instruction.op_count() - 1).unwrap_or(0) as usize;
    let name = name(instruction);
    match moves(&name, target, [first, last], immediate) {
        Some(flows) => Some((Kind::Copy, flows)),
        None => Some((Kind::Work, arithmetic(&name, operands, target, [first, last])?)),
    }
}

fn moves(
    name: &str,
    target: Part,
    [first, last]: [Part; 2],
    immediate: usize,
) -> Option<Vec<Flow>> {
    let piece = |to: usize, source: Part, from: usize, size: usize| {
        Flow::copy(target.slice(to, size), [source.slice(from, size)])
    };
    let inserted = |offset: usize, size: usize| {
        let after = offset + size;
        vec![
            piece(0, first, 0, offset),
            piece(offset, last, 0, size),
            piece(after, first, after, 64),
        ]
    };
    let (is_store, is_load) = (!is_vector(target), !is_vector(last));
    let zeros = |offset| Flow { is_filler: true, ..Flow::copy(target.slice(offset, 64), None) };
    let low = |size| vec![piece(0, last, 0, size), zeros(size)];
    let lanes = || (0..target.size()).step_by(16);
    let interleaved = |start: usize, size: usize| {
        let offsets = lanes().flat_map(|lane| (0..8).step_by(size).map(move |at| (lane, at)));
        let pair = |(lane, at): (usize, usize)| {
            let (to, from) = (lane + 2 * at, lane + start + at);
            [piece(to, first, from, size), piece(to + size, last, from, size)]
        };
        offsets.flat_map(pair).collect()
    };
    let broadcast =
        |size| (0..target.size()).step_by(size).map(|to| piece(to, last, 0, size)).collect();
    let mut flows: Vec<_> = match name {
        _ if starts_with_any(name, &["movap", "movup", "movdq", "movnt", "lddqu"]) => low(64),
        "movd" => low(4),
        "movq" => low(8),
        "movss" | "movsd" if is_store || is_load => low(float_size(name)?.0),
        "movss" | "movsd" => inserted(0, float_size(name)?.0),
        "movlps" | "movlpd" if is_store => low(8),
        "movlps" | "movlpd" => inserted(0, 8),
        "movhps" | "movhpd" if is_store => vec![piece(0, last, 8, 8)],
        "movhps" | "movhpd" | "movlhps" => inserted(8, 8),
        "movhlps" => vec![piece(0, last, 8, 8), piece(8, first, 8, 8)],
        "unpcklpd" | "punpcklqdq" => interleaved(0, 8),
        "unpckhpd" | "punpckhqdq" => interleaved(8, 8),
        "unpcklps" | "punpckldq" => interleaved(0, 4),
        "unpckhps" | "punpckhdq" => interleaved(8, 4),
        "punpcklwd" => interleaved(0, 2),
        "punpcklbw" => interleaved(0, 1),
        "pshufd" => {
            let from = |to: usize| to / 16 * 16 + 4 * (immediate >> (to % 16 / 2) & 3);
            (0..target.size()).step_by(4).map(|to| piece(to, last, from(to), 4)).collect()
        }
        "shufpd" if target.size() == 16 => {
            vec![piece(0, first, 8 * (immediate & 1), 8), piece(8, last, 4 * (immediate & 2), 8)]
        }
        "psrldq" if target.size() == 16 && immediate < 16 => {
            vec![piece(0, last, immediate, 16 - immediate), zeros(16 - immediate)]
        }
        "inserti128" | "insertf128" => inserted(16 * (immediate & 1), 16),
        "extracti128" | "extractf128" => vec![piece(0, last, 16 * (immediate & 1), 16)],
        _ if name.starts_with("pinsr") => {
            inserted(integer_size(name)? * immediate % 16, integer_size(name)?)
        }
        _ if name.starts_with("pextr") => {
            vec![piece(0, last, integer_size(name)? * immediate % 16, integer_size(name)?)]
        }
        _ if name.starts_with("pbroadcast") => broadcast(integer_size(name)?),
        _ if name.starts_with("broadcasts") => broadcast(float_size(name)?.0),
        _ => return None,
    };
    flows.retain(|flow| flow.to.bytes != 0);
    Some(flows)
}

fn arithmetic(
    name: &str,
    operands: &Operands,
    target: Part,
    [first, last]: [Part; 2],
) -> Option<Vec<Flow>> {
    const BITWISE: [&str; 6] = ["pand", "por", "pxor", "and", "or", "xor"];
    const INTEGER: [&str; 6] = ["padd", "psub", "pcmpeq", "pcmpgt", "pmin", "pmax"];
    const FLOAT: [&str; 11] =
        ["add", "sub", "mul", "div", "min", "max", "sqrt", "cmp", "round", "fm", "fnm"];
    let in_lanes = |size| Some(vec![Flow::new(target, operands.inputs(), Spread::Lanes(size))]);
    let lowest = |size: usize, parts: &[Part]| -> Vec<_> {
        parts.iter().map(|part| part.slice(0, size)).collect()
    };
    if name.starts_with("pcmpeq") && first == last {
        return Some(vec![Flow::copy(target, None)]);
    } else if name.contains("maskmov") && !is_vector(target) {
        let size = if name.ends_with(['s', 'd']) && name != "maskmovpd" { 4 } else { 8 };
        return Some(vec![Flow::new(target, [target, first, last], Spread::Lanes(size))]);
    } else if starts_with_any(name, &BITWISE) {
        return in_lanes(1);
    } else if starts_with_any(name, &INTEGER) {
        return in_lanes(integer_size(name)?);
    } else if starts_with_any(name, &["cvts", "cvtts"]) {
        let source = last.slice(0, operands.instruction.memory_size().size());
        let result = target.slice(0, float_size(name).map_or(8, |(size, _)| size));
        let rest = Flow::copy(target.slice(result.size(), 16), [first.slice(result.size(), 16)]);
        let converted = Flow::new(result, [source], Spread::Whole);
        return Some([converted].into_iter().chain(is_vector(target).then_some(rest)).collect());
    }
    match float_size(name)? {
        (size, true) if name.contains("comis") => {
            let flags = Part::flags(operands.instruction.rflags_modified())?;
            Some(vec![Flow::new(flags, lowest(size, &[first, last]), Spread::Whole)])
        }
        _ if !starts_with_any(name, &FLOAT) => None,
        (size, false) => in_lanes(size),
        (size, true) => {
            let is_unary = starts_with_any(name, &["sqrt", "round"]);
            let kept = if name.starts_with('f') { target } else { first };
            let inputs = if is_unary { vec![last] } else { operands.inputs() };
            Some(vec![
                Flow::new(target.slice(0, size), lowest(size, &inputs), Spread::Whole),
                Flow::copy(target.slice(size, 16), [kept.slice(size, 16)]),
            ])
        }
    }
}
