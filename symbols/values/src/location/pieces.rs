//! Splits a location into its pieces, so that one which is lost leaves the others.

use crate::Result;
use retake_symbols::gimli::{Expression, Operation, Reader as _};
use retake_symbols::{Die, Reader};

/// Positions and widths are in bits.
pub struct Piece {
    /// Empty for a piece that is optimised out.
    pub expression: Expression<Reader>,
    pub start: u64,
    /// `None` if it is the whole variable.
    pub width: Option<u64>,
    /// Of the register or the memory that holds it.
    pub skipped: u64,
}

pub fn split(expression: &Expression<Reader>, die: &Die) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    let (mut rest, mut start) = (expression.0.clone(), 0u64);
    let (mut current, mut length) = (rest.clone(), 0);
    while !rest.is_empty() {
        match Operation::parse(&mut rest, die.unit().encoding())? {
            Operation::Piece { size_in_bits, bit_offset } => {
                let expression = Expression(current.split(length)?);
                pieces.push(Piece {
                    expression,
                    start,
                    width: Some(size_in_bits),
                    skipped: bit_offset.unwrap_or(0),
                });
                start = start.saturating_add(size_in_bits);
                (current, length) = (rest.clone(), 0);
            }
            // A remark on the location before it.
            Operation::Uninitialized => {}
            _ => length = current.len() - rest.len(),
        }
    }
    if pieces.is_empty() {
        pieces.push(Piece {
            expression: Expression(current.split(length)?),
            start,
            width: None,
            skipped: 0,
        });
    }
    Ok(pieces)
}
