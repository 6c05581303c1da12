//! Expressions as trees. One grammar serves C, C++ and Rust, so that a C cast works in any frame.

mod lexer;
mod parser;
mod type_names;

pub use lexer::is_word_part;

use crate::{Context, Result};
use parser::Parser;

#[derive(Clone, Debug)]
pub enum Expression {
    Integer {
        value: u128,
        size: u64,
        is_signed: bool,
    },
    Float {
        value: f64,
        size: u64,
    },
    Character(u32),
    Byte(u8),
    Text(Vec<u8>),
    Bool(bool),
    Null,
    Name(String),
    InFile {
        file: String,
        name: String,
    },
    /// A register or a convenience variable, without its `$`.
    Dollar(String),
    Unary(Unary, Box<Expression>),
    Binary(Operator, Box<Expression>, Box<Expression>),
    /// `&&`, or else `||`.
    Logical {
        is_and: bool,
        left: Box<Expression>,
        right: Box<Expression>,
    },
    Conditional(Box<[Expression; 3]>),
    Repeat(Box<Expression>, Box<Expression>),
    Sequence(Box<Expression>, Box<Expression>),
    Assign(Option<Operator>, Box<Expression>, Box<Expression>),
    /// With `.` or `->`: as in gdb, either follows a pointer.
    Member(Box<Expression>, String),
    Index(Box<Expression>, Box<Expression>),
    Slice {
        whole: Box<Expression>,
        start: Option<Box<Expression>>,
        end: Option<Box<Expression>>,
        is_inclusive: bool,
    },
    Call(Box<Expression>, Vec<Expression>),
    Cast(TypeName, Box<Expression>),
    /// A cast that does not adjust a pointer for a base class.
    Reinterpret(TypeName, Box<Expression>),
    SizeOf(Box<Expression>),
    AlignOf(Box<Expression>),
    /// The operand of `sizeof` or `whatis`.
    Type(TypeName),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    Negate,
    Plus,
    Not,
    Complement,
    Contents,
    Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Xor,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Debug)]
pub struct TypeName {
    pub base: Base,
    /// From the base outwards.
    pub derivations: Vec<Derivation>,
}

#[derive(Clone, Debug)]
pub enum Base {
    Keywords(Vec<&'static str>),
    RustChar,
    Named { keyword: Option<&'static str>, name: String },
}

#[derive(Clone, Debug)]
pub enum Derivation {
    Qualifier(&'static str),
    Pointer,
    Reference,
    Array(Option<u64>),
    Function(Vec<TypeName>),
}

impl Operator {
    pub fn is_comparison(self) -> bool {
        self.accepts(std::cmp::Ordering::Equal).is_some()
    }

    /// `None` if it is no comparison.
    pub fn accepts(self, order: std::cmp::Ordering) -> Option<bool> {
        Some(match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
            _ => return None,
        })
    }
}

impl Expression {
    /// Each node, before its operands.
    pub fn visit(&self, visitor: &mut dyn FnMut(&Expression)) {
        use Expression::*;
        visitor(self);
        let operands: Vec<&Expression> = match self {
            Unary(_, operand)
            | Member(operand, _)
            | Cast(_, operand)
            | Reinterpret(_, operand)
            | SizeOf(operand)
            | AlignOf(operand) => vec![operand],
            Binary(_, left, right)
            | Logical { left, right, .. }
            | Repeat(left, right)
            | Sequence(left, right)
            | Assign(_, left, right)
            | Index(left, right) => vec![left, right],
            Conditional(parts) => parts.iter().collect(),
            Slice { whole, start, end, .. } => {
                [Some(&**whole), start.as_deref(), end.as_deref()].into_iter().flatten().collect()
            }
            Call(function, arguments) => std::iter::once(&**function).chain(arguments).collect(),
            _ => Vec::new(),
        };
        for operand in operands {
            operand.visit(visitor);
        }
    }
}

impl Context<'_> {
    pub(crate) fn parse(&self, text: &str) -> Result<Expression> {
        Parser::new(self, text)?.whole(false)
    }

    pub(crate) fn parse_type_or_expression(&self, text: &str) -> Result<Expression> {
        Parser::new(self, text)?.whole(true)
    }
}
