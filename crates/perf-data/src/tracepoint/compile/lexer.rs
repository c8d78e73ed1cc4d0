//! Splits C text into tokens.

use probeline_ctypes::payload::IntType;

use super::{CompileError, Result};
use crate::tracepoint::Machine;

const MAX_LITERAL: usize = 16 << 10;

/// Longer symbols come before their prefixes.
const PUNCTUATION: [&str; 30] = [
    "->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "(", ")", "[", "]", "{", "}", ",", "?",
    ":", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!", "<", ">",
];

#[derive(Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Word(&'a str),
    Number(u64, IntType),
    /// Adjacent literals are already joined.
    String(Vec<u8>),
    Punctuation(&'static str),
}

pub fn tokenize(text: &str, machine: Machine) -> Result<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        if first == '"' {
            let mut bytes = Vec::new();
            while let Some(inside) = rest.strip_prefix('"') {
                rest = quoted(inside, b'"', &mut bytes)?.trim_start();
            }
            tokens.push(Token::String(bytes));
        } else if let Some(inside) = rest.strip_prefix('\'') {
            let mut bytes = Vec::new();
            rest = quoted(inside, b'\'', &mut bytes)?;
            let [byte] = bytes[..] else { return Err(CompileError::Expected("one character")) };
            tokens.push(Token::Number(byte.into(), IntType::INT));
        } else if is_in_word(first) {
            let word;
            (word, rest) = rest.split_at(rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()));
            tokens.push(if first.is_ascii_digit() {
                number(word, machine).ok_or(CompileError::Expected("an integer of 64 bits"))?
            } else {
                Token::Word(word)
            });
        } else {
            let symbol = PUNCTUATION.into_iter().find(|symbol| rest.starts_with(symbol));
            let symbol = symbol.ok_or(CompileError::Expected("a token of C"))?;
            rest = &rest[symbol.len()..];
            tokens.push(Token::Punctuation(symbol));
        }
        rest = rest.trim_start();
    }
    Ok(tokens)
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Reads an integer constant, whose type is the first that its suffix allows and that holds it.
fn number(word: &str, machine: Machine) -> Option<Token<'static>> {
    let body = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let suffix = &word[body.len()..];
    let (digits, radix) = match body.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (digits, 16),
        Some(("0b" | "0B", digits)) => (digits, 2),
        _ => (body, if body.starts_with('0') { 8 } else { 10 }),
    };
    let value = u64::from_str_radix(digits, radix).ok()?;
    let unsigned = suffix.contains(['u', 'U']);
    let least = *[4, machine.long_size, 8].get(suffix.matches(['l', 'L']).count())?;
    let (size, signed, _) = [
        (4, true, !unsigned && i32::try_from(value).is_ok()),
        (4, false, (unsigned || radix != 10) && u32::try_from(value).is_ok()),
        (8, true, !unsigned && i64::try_from(value).is_ok()),
        (8, false, true),
    ]
    .into_iter()
    .find(|&(size, _, fits)| fits && size >= least)?;
    Some(Token::Number(value, IntType::new(size, signed)?))
}

/// Appends the bytes that `text` spells up to the closing quote, and returns what follows that.
fn quoted<'a>(text: &'a str, quote: u8, bytes: &mut Vec<u8>) -> Result<&'a str> {
    let mut rest = text.as_bytes();
    while let Some(&byte) = rest.split_off_first() {
        if byte == quote {
            return Ok(&text[text.len() - rest.len()..]);
        }
        if bytes.len() == MAX_LITERAL {
            return Err(CompileError::Limit("the length of a string"));
        }
        bytes.push(if byte == b'\\' { escaped(&mut rest) } else { byte });
    }
    Err(CompileError::Expected("a closing quote"))
}

/// Reads what follows a backslash.
fn escaped(rest: &mut &[u8]) -> u8 {
    if let Some(b'0'..=b'7') = rest.first() {
        return character_code(rest, 8, 3);
    }
    match rest.split_off_first() {
        Some(b'n') => b'\n',
        Some(b't') => b'\t',
        Some(b'r') => b'\r',
        Some(b'x') => character_code(rest, 16, 2),
        Some(&other) => other,
        None => b'\\',
    }
}

fn character_code(rest: &mut &[u8], radix: u32, most: usize) -> u8 {
    let digits = rest.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, count) =
        digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
    *rest = &rest[count..];
    value as u8
}
