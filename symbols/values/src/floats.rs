//! The floating-point formats of x86-64, and their decimal form as gdb writes it.

use crate::types::FloatFormat;

enum Magnitude {
    /// `mantissa` times two to the power of `exponent`.
    Finite {
        mantissa: u128,
        exponent: i32,
    },
    Infinite,
    NotANumber(u128),
}

/// The widths of the exponent and the stored mantissa.
fn widths(format: FloatFormat) -> (u32, u32) {
    match format {
        FloatFormat::Half => (5, 10),
        FloatFormat::Single => (8, 23),
        FloatFormat::Double => (11, 52),
        FloatFormat::Extended => (15, 64),
        FloatFormat::Quad => (15, 112),
    }
}

/// Also whether it is negative.
fn split(format: FloatFormat, bits: u128) -> (bool, Magnitude) {
    let (exponent_width, width) = widths(format);
    let stored = bits & ((1 << width) - 1);
    let all_ones = (1 << exponent_width) - 1;
    let biased = (bits >> width) as i32 & all_ones;
    // Only the x87 format stores the bit before the point.
    let point = width - u32::from(format == FloatFormat::Extended);
    let magnitude = if biased != all_ones {
        let mantissa = if biased == 0 || point < width { stored } else { stored | 1 << width };
        Magnitude::Finite { mantissa, exponent: biased.max(1) - all_ones / 2 - point as i32 }
    } else if stored & ((1 << point) - 1) == 0 {
        Magnitude::Infinite
    } else {
        Magnitude::NotANumber(stored)
    };
    (bits >> (width + exponent_width) & 1 != 0, magnitude)
}

pub fn decode(format: FloatFormat, bits: u128) -> f64 {
    let (is_negative, magnitude) = split(format, bits);
    let value = match magnitude {
        Magnitude::Finite { mantissa: 0, .. } => 0.0,
        // In two steps, as the power alone can be out of range when the product is not.
        Magnitude::Finite { mantissa, exponent } => {
            mantissa as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2)
        }
        Magnitude::Infinite => f64::INFINITY,
        Magnitude::NotANumber(_) => f64::NAN,
    };
    if is_negative { -value } else { value }
}

pub fn encode(format: FloatFormat, value: f64) -> u128 {
    match format {
        FloatFormat::Single => return (value as f32).to_bits().into(),
        FloatFormat::Double => return value.to_bits().into(),
        _ => {}
    }
    let (exponent_width, width) = widths(format);
    let point = width - u32::from(format == FloatFormat::Extended);
    let all_ones = (1 << exponent_width) - 1;
    let (is_negative, magnitude) = split(FloatFormat::Double, value.to_bits().into());
    let (biased, mantissa) = match magnitude {
        Magnitude::Finite { mantissa: 0, .. } => (0, 0),
        Magnitude::Finite { mantissa, exponent } => {
            let biased = exponent + mantissa.ilog2() as i32 + all_ones / 2;
            let aligned = mantissa << mantissa.leading_zeros() >> (127 - point);
            match biased {
                ..=0 => (0, aligned.unbounded_shr((1 - biased) as u32)),
                _ if biased >= all_ones => (all_ones, 1 << point),
                _ => (biased, aligned),
            }
        }
        Magnitude::Infinite => (all_ones, 1 << point),
        Magnitude::NotANumber(_) => (all_ones, 3 << (point - 1)),
    };
    let sign = u128::from(is_negative) << (width + exponent_width);
    sign | (biased as u128) << width | mantissa & ((1 << width) - 1)
}

/// As `%g` would, with enough digits to tell the format's values apart.
pub fn decimal(format: FloatFormat, bits: u128) -> String {
    let precision = match format {
        FloatFormat::Half => 5,
        FloatFormat::Single => 9,
        FloatFormat::Double => 17,
        FloatFormat::Extended => 21,
        FloatFormat::Quad => 36,
    };
    let (is_negative, magnitude) = split(format, bits);
    let text = match magnitude {
        Magnitude::Finite { mantissa: 0, .. } => "0".into(),
        Magnitude::Finite { mantissa, exponent } => {
            let (digits, power) = exact_digits(mantissa, exponent);
            let (digits, power) = rounded(digits, power, precision);
            laid_out(&digits, power, precision)
        }
        Magnitude::Infinite => "inf".into(),
        Magnitude::NotANumber(payload) => format!("nan({payload:#x})"),
    };
    if is_negative { format!("-{text}") } else { text }
}

/// All decimal digits, and the power of ten of the first.
fn exact_digits(mantissa: u128, exponent: i32) -> (Vec<u8>, i32) {
    const BASE: u64 = 1_000_000_000;
    let mut limbs: Vec<u64> = (0..5)
        .map(|limb| (mantissa / u128::from(BASE).pow(limb) % u128::from(BASE)) as u64)
        .collect();
    // Halving is multiplying by five and moving the point.
    let factor: u64 = if exponent < 0 { 5 } else { 2 };
    let mut left = exponent.unsigned_abs();
    while left > 0 {
        let step = left.min(12);
        let mut carry = 0;
        for limb in &mut limbs {
            let product = *limb * factor.pow(step) + carry;
            (*limb, carry) = (product % BASE, product / BASE);
        }
        limbs.extend((carry > 0).then_some(carry));
        left -= step;
    }
    let text: String = limbs.iter().rev().map(|limb| format!("{limb:09}")).collect();
    let digits = text.trim_start_matches('0');
    (digits.into(), digits.len() as i32 - 1 + exponent.min(0))
}

/// To the nearest, with ties to even, and without trailing zeros.
fn rounded(mut digits: Vec<u8>, mut power: i32, precision: usize) -> (String, i32) {
    if digits.len() > precision {
        let rest = digits.split_off(precision);
        let is_tie = rest[0] == b'5' && rest[1..].iter().all(|digit| *digit == b'0');
        if rest[0] >= b'5' && (!is_tie || digits[precision - 1] % 2 == 1) {
            while digits.pop_if(|digit| *digit == b'9').is_some() {}
            match digits.last_mut() {
                Some(digit) => *digit += 1,
                None => (digits, power) = (vec![b'1'], power + 1),
            }
        }
    }
    (String::from_utf8_lossy(&digits).trim_end_matches('0').into(), power)
}

fn laid_out(digits: &str, power: i32, precision: usize) -> String {
    let with_point = |whole: usize| match digits.split_at_checked(whole) {
        Some((before, after)) if !after.is_empty() => format!("{before}.{after}"),
        _ => format!("{digits:0<whole$}"),
    };
    match power {
        -4..0 => format!("0.{}{digits}", "0".repeat((-power - 1) as usize)),
        0.. if (power as usize) < precision => with_point(power as usize + 1),
        _ => format!("{}e{power:+03}", with_point(1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_survive_printing_and_the_wider_formats() {
        let mut random = fastrand::Rng::with_seed(1);
        let doubles = std::iter::repeat_with(|| f64::from_bits(random.u64(..)));
        for value in doubles.filter(|value| value.is_finite()).take(2000).chain([0.0, 5e-324, 1e17])
        {
            let text = decimal(FloatFormat::Double, value.to_bits().into());
            assert_eq!(text.parse(), Ok(value), "{text}");
            for format in [FloatFormat::Double, FloatFormat::Extended, FloatFormat::Quad] {
                assert_eq!(decode(format, encode(format, value)), value);
            }
        }
    }
}
