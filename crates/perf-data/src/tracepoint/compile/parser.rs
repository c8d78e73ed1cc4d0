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

/// A binary operator and its precedence. The operator is `None` for `||` and `&&`, which do not
/// always evaluate their right operand.
fn infix(symbol: &str) -> Option<(Option<Operator>, u8)> {
    let (operator, precedence) = match symbol {
        "||" => return Some((None, 0)),
        "&&" => return Some((None, 1)),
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
    Some((Some(operator), precedence))
}

/// Compiles `a && b` as `a ? !!b : 0`, and `a || b` as `a ? 1 : !!b`.
fn logical(symbol: &str, left: Expression, right: Expression) -> Result<Expression> {
    let (left, right) = (left.number()?, right.number()?.truth());
    let (yes, no) = if symbol == "&&" { (right, Number::int(0)) } else { (Number::int(1), right) };
    Ok(Expression::Number(left.choose(yes, no)))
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

    fn symbol(&self) -> Option<&'static str> {
        if let Some(Token::Punctuation(symbol)) = self.tokens.first() { Some(symbol) } else { None }
    }

    pub fn accept(&mut self, symbol: &str) -> bool {
        self.symbol() == Some(symbol) && self.tokens.split_off_first().is_some()
    }

    pub fn expect(&mut self, symbol: &'static str) -> Result<()> {
        if self.accept(symbol) { Ok(()) } else { Err(CompileError::Expected(symbol)) }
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
        let value = result.unwrap_or_else(Expression::Unknown);
        self.operators += usize::from(match &value {
            Expression::Number(number) | Expression::Address(number) => {
                number.as_constant().is_none()
            }
            Expression::Pointer(..) | Expression::Text(_) => true,
            Expression::Unknown(_) => false,
        });
        if self.operators > MAX_OPERATORS {
            return Err(CompileError::Limit("operators"));
        }
        Ok(value)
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
        while let Some(symbol) = self.symbol()
            && let Some((operator, precedence)) = infix(symbol)
            && precedence >= least
        {
            self.tokens.split_off_first();
            let right = self.binary(precedence + 1)?;
            left = self.operation(match operator {
                Some(operator) => left.binary(operator, right),
                None => logical(symbol, left, right),
            })?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expression> {
        if let Some(operator @ ("-" | "+" | "~" | "!" | "*" | "&")) = self.symbol() {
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
        // A single unknown word may be a constant and not a type, unless an operand follows.
        let before_operand = match after.first() {
            Some(Token::Punctuation(symbol)) => matches!(*symbol, "(" | "~" | "!"),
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
        let constant = |size| Expression::Number(Number::constant(size as u64, of));
        Ok(size.map_or_else(Expression::Unknown, constant))
    }
}
