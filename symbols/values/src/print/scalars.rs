//! Numbers, characters, enums and pointers, plain or in a format.

use super::{Printer, text};
use crate::types::{FloatFormat, Kind, Type};
use crate::value::extend;
use crate::{Result, Value, floats};

#[rustfmt::skip]
const FLAGS: [(u32, &str); 16] = [
    (0, "CF"), (2, "PF"), (4, "AF"), (6, "ZF"), (7, "SF"), (8, "TF"), (9, "IF"), (10, "DF"),
    (11, "OF"), (14, "NT"), (16, "RF"), (17, "VM"), (18, "AC"), (19, "VIF"), (20, "VIP"), (21, "ID"),
];

fn decimal(number: i128, is_signed: bool) -> String {
    if is_signed { number.to_string() } else { (number as u128).to_string() }
}

impl Printer<'_, '_> {
    pub(super) fn scalar(&mut self, value: &Value) -> Result<()> {
        let ty = &value.ty;
        if ty.is_function() {
            let address = self.symbolic(value.address.unwrap_or(0));
            return self.end_with(format!("{{{ty}}} {address}"));
        }
        if let Kind::Complex(half) = ty.shape() {
            self.value(&value.part(half.clone(), 0));
            self.write(" + ");
            self.value(&value.part(half.clone(), half.size()?));
            return self.end_with("i");
        }
        let number = self.context.integer_of(value)?;
        let text = match (self.style.format, ty.shape()) {
            (None | Some('f'), Kind::Float(format)) => floats::decimal(*format, number as u128),
            (Some(format), Kind::Float(_)) => {
                let whole = self.context.float_of(value)? as i128;
                self.formatted(format, whole, &Type::integer(8, true, false))?
            }
            (Some(format), _) => self.formatted(format, number, ty)?,
            (_, Kind::Bool) if matches!(number, 0 | 1) => (number == 1).to_string(),
            (_, Kind::Character { .. }) => format!("{number} {}", text::character(number, ty)),
            (_, Kind::Enum { enumerators, .. }) => enumerator(ty, enumerators, number),
            (_, Kind::Flags) => {
                let set = FLAGS.iter().filter(|(bit, _)| number >> bit & 1 != 0);
                format!("[ {}]", set.map(|(_, name)| format!("{name} ")).collect::<String>())
            }
            (_, Kind::Pointer(target)) => {
                self.pointer(number as u64, target);
                return Ok(());
            }
            (_, Kind::MemberPointer(member)) if member.is_function() => {
                self.symbolic(number as u64)
            }
            (_, Kind::MemberPointer(_)) if number as i64 == -1 => "NULL".into(),
            (_, Kind::Undescribed { .. }) => ty.to_string(),
            _ => decimal(number, ty.is_signed()),
        };
        self.end_with(text)
    }

    fn pointer(&mut self, address: u64, target: &Type) {
        let text = self.symbolic(address);
        self.write(text);
        if address != 0 && text::is_textual(target) {
            self.write(" ");
            self.terminated_text(address, target);
        }
    }

    /// With the symbol that it lies in, if any.
    fn symbolic(&self, address: u64) -> String {
        match self.context.program.symbol_at(address).filter(|_| address != 0) {
            Some(symbol) if symbol.range.start == address => {
                format!("{address:#x} <{}>", symbol.name)
            }
            Some(symbol) => format!(
                "{address:#x} <{}+{}>",
                symbol.name,
                address.wrapping_sub(symbol.range.start)
            ),
            None => format!("{address:#x}"),
        }
    }

    fn formatted(&self, format: char, number: i128, ty: &Type) -> Result<String> {
        let bits = ty.size()?.min(16) * 8;
        let unsigned = extend(number, bits, false) as u128;
        Ok(match format {
            'x' => format!("{unsigned:#x}"),
            'z' => format!("0x{unsigned:0digits$x}", digits = bits as usize / 4),
            'o' if unsigned == 0 => "0".into(),
            'o' => format!("0{unsigned:o}"),
            't' => format!("{unsigned:b}"),
            'd' => extend(number, bits, true).to_string(),
            'u' => unsigned.to_string(),
            'a' => self.symbolic(number as u64),
            'c' => {
                let byte = extend(number, 8, ty.is_signed());
                format!("{byte} {}", text::character(byte, &Type::char()))
            }
            'f' if bits == 32 => floats::decimal(FloatFormat::Single, unsigned),
            'f' if bits == 64 => floats::decimal(FloatFormat::Double, unsigned),
            'f' => decimal(number, ty.is_signed()),
            _ => fail!("Undefined output format \"{format}\"."),
        })
    }
}

fn enumerator(ty: &Type, enumerators: &[(String, i128)], number: i128) -> String {
    let bare = ty.bare();
    let is_scoped = bare.is_rust()
        || bare.die().is_some_and(|die| die.flag(retake_symbols::gimli::DW_AT_enum_class));
    let scope = match is_scoped {
        true => bare.name(),
        false => bare.name().and_then(|name| Some(name.rsplit_once("::")?.0)),
    };
    let qualified =
        |name: &String| scope.map_or_else(|| name.clone(), |scope| format!("{scope}::{name}"));
    if let Some((name, _)) = enumerators.iter().find(|(_, value)| *value == number) {
        return qualified(name);
    }
    let are_flags = enumerators.iter().all(|(_, value)| *value >= 0 && value.count_ones() <= 1);
    if !are_flags || number <= 0 || enumerators.is_empty() {
        return decimal(number, ty.is_signed());
    }
    let (mut names, mut rest) = (Vec::new(), number);
    for (name, flag) in enumerators {
        if rest & flag != 0 {
            names.push(qualified(name));
            rest &= !flag;
        }
    }
    names.extend((rest != 0).then(|| format!("unknown: {rest:#x}")));
    format!("({})", names.join(" | "))
}
