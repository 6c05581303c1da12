//! Parses expressions by precedence climbing.

use super::lexer::{Token, tokens};
use super::{Derivation, Expression, Operator, Unary};
use crate::{Context, Error, Result};

const MAX_NESTING: usize = 100;
const SOURCE_EXTENSIONS: [&str; 7] = ["c", "cc", "cpp", "cxx", "h", "hpp", "rs"];

pub struct Parser<'p, 'c> {
    pub(super) context: &'p Context<'c>,
    pub(super) text: &'p str,
    pub(super) tokens: Vec<(Token, std::ops::Range<usize>)>,
    pub(super) next: usize,
    nesting: usize,
}

enum Infix {
    Binary(Operator),
    Logical { is_and: bool },
    Repeat,
}

/// A higher level binds more tightly.
fn infix(punctuation: &str, is_rust: bool) -> Option<(u8, Infix)> {
    use Operator::*;
    // Rust's bitwise operators bind more tightly than its comparisons.
    let bitwise = if is_rust { 8 } else { 3 };
    let (level, operator) = match punctuation {
        "||" => return Some((1, Infix::Logical { is_and: false })),
        "&&" => return Some((2, Infix::Logical { is_and: true })),
        "@" => return Some((12, Infix::Repeat)),
        "|" => (bitwise, Or),
        "^" => (bitwise + 1, Xor),
        "&" => (bitwise + 2, And),
        "==" => (6, Equal),
        "!=" => (6, NotEqual),
        "<" => (7, Less),
        "<=" => (7, LessOrEqual),
        ">" => (7, Greater),
        ">=" => (7, GreaterOrEqual),
        "<<" => (11, ShiftLeft),
        ">>" => (11, ShiftRight),
        "+" => (13, Add),
        "-" => (13, Subtract),
        "*" => (14, Multiply),
        "/" => (14, Divide),
        "%" => (14, Remainder),
        _ => return None,
    };
    Some((level, Infix::Binary(operator)))
}

impl<'p, 'c> Parser<'p, 'c> {
    pub fn new(context: &'p Context<'c>, text: &'p str) -> Result<Self> {
        Ok(Self { context, text, tokens: tokens(text, context.is_rust())?, next: 0, nesting: 0 })
    }

    pub fn whole(mut self, may_be_type: bool) -> Result<Expression> {
        if self.tokens.is_empty() {
            fail!("Argument required (expression to compute).");
        }
        if may_be_type && let Some(name) = self.type_before(None)? {
            return Ok(Expression::Type(name));
        }
        let expression = self.sequence()?;
        if self.next < self.tokens.len() { Err(self.unexpected()) } else { Ok(expression) }
    }

    pub(super) fn peek(&self, ahead: usize) -> Option<&Token> {
        self.tokens.get(self.next + ahead).map(|(token, _)| token)
    }

    /// The text of a word or of punctuation, and otherwise nothing.
    pub(super) fn spelling(&self, ahead: usize) -> &str {
        match self.peek(ahead) {
            Some(Token::Word(word)) => word,
            Some(Token::Punctuation(punctuation)) => punctuation,
            _ => "",
        }
    }

    pub(super) fn accept(&mut self, spelling: &str) -> bool {
        let is_there = self.spelling(0) == spelling;
        self.next += usize::from(is_there);
        is_there
    }

    pub(super) fn expect(&mut self, spelling: &str) -> Result<()> {
        if self.accept(spelling) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub(super) fn unexpected(&self) -> Error {
        let rest = self.tokens.get(self.next).map_or("", |(_, span)| &self.text[span.start..]);
        let near: String = rest.chars().take(80).collect();
        Error::new(format!("A syntax error in expression, near `{near}'."))
    }

    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            fail!(
                "The expression is nested more than {MAX_NESTING} deep. Split it with convenience variables."
            );
        }
        self.nesting += 1;
        let result = parse(self);
        self.nesting -= 1;
        result
    }

    fn sequence(&mut self) -> Result<Expression> {
        let mut expression = self.assignment()?;
        while self.accept(",") {
            expression = Expression::Sequence(expression.into(), self.assignment()?.into());
        }
        Ok(expression)
    }

    fn assignment(&mut self) -> Result<Expression> {
        let left = self.binary(0)?;
        if self.accept("?") {
            let chosen = self.nested(Self::sequence)?;
            self.expect(":")?;
            return Ok(Expression::Conditional(
                [left, chosen, self.nested(Self::assignment)?].into(),
            ));
        }
        // Comparisons that end in `=` were taken above.
        let Some(prefix) = self.spelling(0).strip_suffix('=') else { return Ok(left) };
        let operator = match infix(prefix, false) {
            Some((_, Infix::Binary(operator))) => Some(operator),
            _ if prefix.is_empty() => None,
            _ => return Ok(left),
        };
        self.next += 1;
        Ok(Expression::Assign(operator, left.into(), self.nested(Self::assignment)?.into()))
    }

    fn binary(&mut self, above: u8) -> Result<Expression> {
        let mut expression = self.unary()?;
        while self.accept("as") {
            expression = Expression::Cast(self.rust_type()?, expression.into());
        }
        let is_rust = self.context.is_rust();
        while let Some((level, infix)) =
            infix(self.spelling(0), is_rust).filter(|(level, _)| *level > above)
        {
            self.next += 1;
            let (left, right) =
                (expression.into(), self.nested(|parser| parser.binary(level))?.into());
            expression = match infix {
                Infix::Binary(operator) => Expression::Binary(operator, left, right),
                Infix::Logical { is_and } => Expression::Logical { is_and, left, right },
                Infix::Repeat => Expression::Repeat(left, right),
            };
        }
        Ok(expression)
    }

    fn operand(&mut self) -> Result<Box<Expression>> {
        self.nested(Self::unary).map(Box::new)
    }

    fn unary(&mut self) -> Result<Expression> {
        let operators = [
            ("-", Unary::Negate),
            ("+", Unary::Plus),
            ("!", Unary::Not),
            ("~", Unary::Complement),
            ("*", Unary::Contents),
            ("&", Unary::Address),
        ];
        if let Some((_, operator)) =
            operators.into_iter().find(|(spelling, _)| self.accept(spelling))
        {
            if operator == Unary::Address && self.context.is_rust() {
                self.accept("mut");
            }
            return Ok(Expression::Unary(operator, self.operand()?));
        }
        if let Some(operator) = self.step() {
            return Ok(stepped(operator, *self.operand()?));
        }
        if self.accept("sizeof") {
            return Ok(Expression::SizeOf(self.type_or_operand()?));
        }
        if self.accept("alignof") || self.accept("_Alignof") {
            return Ok(Expression::AlignOf(self.type_or_operand()?));
        }
        if let Some(name) = self.enclosed_type("(", ")")? {
            return Ok(Expression::Cast(name, self.operand()?));
        }
        if let Some(mut name) = self.enclosed_type("{", "}")? {
            name.derivations.push(Derivation::Pointer);
            return Ok(Expression::Unary(
                Unary::Contents,
                Expression::Reinterpret(name, self.operand()?).into(),
            ));
        }
        let primary = self.primary()?;
        self.postfix(primary)
    }

    fn step(&mut self) -> Option<Operator> {
        let steps = [("++", Operator::Add), ("--", Operator::Subtract)];
        steps.into_iter().find(|(spelling, _)| self.accept(spelling)).map(|(_, operator)| operator)
    }

    fn type_or_operand(&mut self) -> Result<Box<Expression>> {
        match self.enclosed_type("(", ")")? {
            Some(name) => Ok(Expression::Type(name).into()),
            None => self.operand(),
        }
    }

    fn postfix(&mut self, mut expression: Expression) -> Result<Expression> {
        loop {
            expression = if self.accept(".") || self.accept("->") {
                Expression::Member(expression.into(), self.path(false)?)
            } else if self.accept("[") {
                self.nested(|parser| parser.subscript(expression))?
            } else if self.accept("(") {
                Expression::Call(expression.into(), self.nested(Self::arguments)?)
            } else if let Some(operator) = self.step() {
                // The value from before is the one from after, stepped back.
                let back =
                    if operator == Operator::Add { Operator::Subtract } else { Operator::Add };
                Expression::Binary(back, stepped(operator, expression).into(), ONE.into())
            } else {
                return Ok(expression);
            };
        }
    }

    fn subscript(&mut self, whole: Expression) -> Result<Expression> {
        let start =
            if self.spelling(0).starts_with("..") { None } else { Some(self.sequence()?.into()) };
        let is_inclusive = self.accept("..=");
        let expression = match (is_inclusive || self.accept(".."), start) {
            (false, Some(index)) => Expression::Index(whole.into(), index),
            (_, start) => {
                let end =
                    if self.spelling(0) == "]" { None } else { Some(self.sequence()?.into()) };
                Expression::Slice { whole: whole.into(), start, end, is_inclusive }
            }
        };
        self.expect("]")?;
        Ok(expression)
    }

    fn arguments(&mut self) -> Result<Vec<Expression>> {
        let mut arguments = Vec::new();
        while !self.accept(")") {
            if !arguments.is_empty() {
                self.expect(",")?;
            }
            arguments.push(self.assignment()?);
        }
        Ok(arguments)
    }

    fn primary(&mut self) -> Result<Expression> {
        if self.accept("(") {
            let inner = self.nested(Self::sequence)?;
            return self.expect(")").map(|()| inner);
        }
        if let Some(file) = self.file_prefix() {
            return Ok(Expression::InFile { file, name: self.path(false)? });
        }
        let literal = match (self.peek(0), self.spelling(0)) {
            (Some(Token::Literal(literal)), _) => literal.clone(),
            (_, "true") => Expression::Bool(true),
            (_, "false") => Expression::Bool(false),
            (_, "nullptr" | "NULL") => Expression::Null,
            (_, "static_cast" | "const_cast" | "reinterpret_cast") => return self.named_cast(),
            (_, "dynamic_cast") => {
                fail!("dynamic_cast is not supported. Use static_cast if the object has that type.")
            }
            _ => return self.path(false).map(Expression::Name),
        };
        self.next += 1;
        Ok(literal)
    }

    /// Takes `'file.c'::` or `file.c::`.
    fn file_prefix(&mut self) -> Option<String> {
        let (file, length) = match self.peek(0)? {
            Token::Quoted(file) => (file.clone(), 1),
            Token::Word(stem) if self.spelling(1) == "." => {
                (format!("{stem}.{}", self.spelling(2)), 3)
            }
            _ => return None,
        };
        let is_file =
            self.spelling(length) == "::" && SOURCE_EXTENSIONS.contains(&file.rsplit_once('.')?.1);
        is_file.then(|| self.next += length + 1).map(|()| file)
    }

    fn named_cast(&mut self) -> Result<Expression> {
        let is_reinterpreted = self.spelling(0) == "reinterpret_cast";
        self.next += 1;
        self.expect("<")?;
        let name = self.c_type()?;
        self.expect(">")?;
        self.expect("(")?;
        let operand = self.nested(Self::sequence)?.into();
        self.expect(")")?;
        Ok(if is_reinterpreted {
            Expression::Reinterpret(name, operand)
        } else {
            Expression::Cast(name, operand)
        })
    }
}

const ONE: Expression = Expression::Integer { value: 1, size: 4, is_signed: true };

fn stepped(operator: Operator, operand: Expression) -> Expression {
    Expression::Assign(Some(operator), operand.into(), ONE.into())
}
