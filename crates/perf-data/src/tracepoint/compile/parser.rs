//! The grammar of C expressions.

use probeline_ctypes::payload::IntType;

use super::lexer::Token;
use super::value::{Expression, Number, TypeName};
use super::{CompileError, Result};
use crate::tracepoint::tree::{Operator, Text};
use crate::tracepoint::{Field, Format, Machine};

/// Bounds the parser's recursion.
const MAX_NESTING: usize = 128;
/// Bounds the depth of the tree, which a chain such as `a + b + c` deepens without nesting.
const MAX_OPERATORS: usize = 512;
/// Bounds the work for one payload.
const MAX_ARGUMENTS: usize = 1024;

pub struct Parser<'a> {
    tokens: &'a [Token<'a>],
    format: &'a Format,
    pub machine: Machine,
    nesting: usize,
    operators: usize,
}

enum Infix {
    Strict(Operator),
    LogicalAnd,
    LogicalOr,
}

/// A binary operator and its precedence.
fn infix(mark: &str) -> Option<(Infix, u8)> {
    let (operator, precedence) = match mark {
        "||" => return Some((Infix::LogicalOr, 0)),
        "&&" => return Some((Infix::LogicalAnd, 1)),
        "|" => (Operator::Or, 2),
        "^" => (Operator::Xor, 3),
        "&" => (Operator::And, 4),
        "==" => (Operator::Equal, 5),
        "!=" => (Operator::NotEqual, 5),
        "<" => (Operator::Less, 6),
        "<=" => (Operator::LessOrEqual, 6),
        ">" => (Operator::Greater, 6),
        ">=" => (Operator::GreaterOrEqual, 6),
        "<<" => (Operator::ShiftLeft, 7),
        ">>" => (Operator::ShiftRight, 7),
        "+" => (Operator::Add, 8),
        "-" => (Operator::Subtract, 8),
        "*" => (Operator::Multiply, 9),
        "/" => (Operator::Divide, 9),
        "%" => (Operator::Remainder, 9),
        _ => return None,
    };
    Some((Infix::Strict(operator), precedence))
}

impl Infix {
    fn apply(self, left: Expression, right: Expression) -> Result<Expression> {
        let truth = |value: Expression| value.number().map(Number::truth);
        Ok(Expression::Number(match self {
            Self::Strict(operator) => return left.binary(operator, right),
            Self::LogicalAnd => left.number()?.choose(truth(right)?, Number::int(0)),
            Self::LogicalOr => left.number()?.choose(Number::int(1), truth(right)?),
        }))
    }
}

impl<'a> Parser<'a> {
    pub fn new(tokens: &'a [Token<'a>], format: &'a Format, machine: Machine) -> Self {
        Self { tokens, format, machine, nesting: 0, operators: 0 }
    }

    /// Reads the format string and its arguments.
    pub fn print_fmt(mut self) -> Result<(Vec<u8>, Vec<Expression>)> {
        let text = self.expression()?.literal()?;
        let mut arguments = Vec::new();
        while !self.tokens.is_empty() {
            self.expect(",")?;
            if arguments.len() == MAX_ARGUMENTS {
                return Err(CompileError::Limit("arguments"));
            }
            self.operators = 0;
            arguments.push(self.expression()?);
        }
        Ok((text, arguments))
    }

    fn mark(&self) -> Option<&'static str> {
        if let Some(Token::Punctuation(mark)) = self.tokens.first() { Some(mark) } else { None }
    }

    pub fn accept(&mut self, mark: &str) -> bool {
        self.mark() == Some(mark) && self.tokens.split_off_first().is_some()
    }

    pub fn expect(&mut self, mark: &'static str) -> Result<()> {
        if self.accept(mark) { Ok(()) } else { Err(CompileError::Expected(mark)) }
    }

    /// Reads the name of a field.
    pub fn field(&mut self) -> Result<&'a Field> {
        let Some(&Token::Word(name)) = self.tokens.split_off_first() else {
            return Err(CompileError::Expected("the name of a field"));
        };
        self.format.field(name).ok_or_else(|| CompileError::Undefined(name.to_owned()))
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Expression>) -> Result<Expression> {
        if self.nesting == MAX_NESTING {
            return Err(CompileError::Limit("nesting"));
        }
        self.nesting += 1;
        let value = parse(self);
        self.nesting -= 1;
        value
    }

    /// Checks an operator's result, and counts it if it adds to the tree.
    fn operation(&mut self, result: Result<Expression>) -> Result<Expression> {
        let value = Expression::from(result);
        self.operators += usize::from(match &value {
            Expression::Number(number) | Expression::Address(number) => {
                number.as_constant().is_none()
            }
            Expression::Pointer(..) | Expression::Text(_) => true,
            Expression::Unknown(_) => false,
        });
        if self.operators > MAX_OPERATORS {
            Err(CompileError::Limit("operators"))
        } else {
            Ok(value)
        }
    }

    pub fn expression(&mut self) -> Result<Expression> {
        self.nested(Self::conditional)
    }

    fn conditional(&mut self) -> Result<Expression> {
        let condition = self.binary(0)?;
        if !self.accept("?") {
            return Ok(condition);
        }
        let yes = self.expression()?;
        self.expect(":")?;
        let no = self.expression()?;
        self.operation(condition.choose(yes, no))
    }

    fn binary(&mut self, least: u8) -> Result<Expression> {
        let mut left = self.unary()?;
        while let Some((operator, precedence)) = self.mark().and_then(infix)
            && precedence >= least
        {
            self.tokens.split_off_first();
            let right = self.binary(precedence + 1)?;
            left = self.operation(operator.apply(left, right))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expression> {
        if let Some(operator @ ("-" | "+" | "~" | "!" | "*" | "&")) = self.mark() {
            self.tokens.split_off_first();
            let operand = self.nested(Self::unary)?;
            return self.operation(operand.unary(operator));
        }
        if let Some(to) = self.type_name() {
            let operand = self.nested(Self::unary)?;
            return self.operation(operand.cast(to, self.machine));
        }
        let mut value = self.primary()?;
        while self.accept("[") {
            let index = self.expression()?;
            self.expect("]")?;
            value = self
                .operation(value.binary(Operator::Add, index).and_then(Expression::dereference))?;
        }
        Ok(value)
    }

    /// Reads a type in parentheses, if one comes next.
    fn type_name(&mut self) -> Option<TypeName> {
        let [Token::Punctuation("("), inside @ ..] = self.tokens else { return None };
        let word =
            |token: &Token<'a>| if let Token::Word(word) = *token { Some(word) } else { None };
        let words = inside.iter().map_while(word);
        let count = words.clone().count();
        let stars =
            inside[count..].iter().take_while(|&token| *token == Token::Punctuation("*")).count();
        let [Token::Punctuation(")"), after @ ..] = &inside[count + stars..] else { return None };
        let first = words.clone().next()?;
        let known = IntType::named(words, self.machine.long_size);
        // One unknown word may as well be a constant, unless an operand follows.
        let before_operand = match after.first() {
            Some(Token::Punctuation(mark)) => matches!(*mark, "(" | "~" | "!"),
            other => other.is_some(),
        };
        if known.is_none() && count + stars == 1 && !before_operand && !first.ends_with("_t") {
            return None;
        }
        self.tokens = after;
        Some(match stars {
            0 if matches!(first, "bool" | "_Bool") => TypeName::Bool,
            0 => TypeName::Plain(known),
            1 if first == "void" => TypeName::PointerTo(Some(IntType::BYTE)),
            1 => TypeName::PointerTo(known),
            _ => TypeName::PointerTo(Some(IntType::unsigned_long(self.machine.long_size))),
        })
    }

    fn primary(&mut self) -> Result<Expression> {
        use Token::{Punctuation, Word};
        if let [Word("REC"), Punctuation("->"), rest @ ..]
        | [Punctuation("("), Word("REC"), Punctuation(")"), Punctuation("->"), rest @ ..] =
            self.tokens
        {
            self.tokens = rest;
            return Ok(Expression::field(self.field()?, self.machine));
        }
        match self.tokens.split_off_first() {
            Some(&Token::Number(value, of)) => Ok(Expression::Number(Number::constant(value, of))),
            Some(Token::String(text)) => Ok(Text::Literal(text.clone()).into()),
            Some(Punctuation("(")) => {
                let value = self.expression()?;
                self.expect(")")?;
                Ok(value)
            }
            Some(Word("sizeof")) => self.size_of(),
            Some(Word("false" | "NULL")) => Ok(Expression::Number(Number::int(0))),
            Some(Word("true")) => Ok(Expression::Number(Number::int(1))),
            Some(Word(name)) if self.accept("(") => self.call(name),
            Some(&Word(name)) => Ok(Expression::Unknown(CompileError::Undefined(name.to_owned()))),
            _ => Err(CompileError::Expected("an expression")),
        }
    }

    fn size_of(&mut self) -> Result<Expression> {
        let size = match self.type_name() {
            Some(name) => name.size(self.machine),
            None => self.nested(Self::unary)?.size(),
        };
        let of = IntType::unsigned_long(self.machine.long_size);
        Ok(size.map(|size| Expression::Number(Number::constant(size as u64, of))).into())
    }
}
