//! The text of a USDT probe's operands, which is whatever the compiler gave its assembler.

use probeline_ctypes::arch::Family;
use probeline_syntax::number;

use crate::probes::Architecture;

/// The most operands that `<sys/sdt.h>` allows a probe.
const MAX_OPERANDS: usize = 12;

/// What stands before the `@`, as in `-4` or `8f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct OperandType {
    /// In bytes.
    pub size: u32,
    pub is_signed: bool,
    pub is_float: bool,
}

/// The assembly language that a file's operands are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Att,
    Intel,
    Arm64,
}

/// Where an operand's value is.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Location {
    Register(Register),
    /// The sum is the value.
    Immediate(Sum),
    /// The sum is the value's address.
    Memory(Sum),
}

/// A general register, or a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Register {
    /// Its offset in `pt_regs`.
    pub offset: u16,
    /// The part's lowest bit, which is 8 for `%ah` and its like.
    pub low_bit: u8,
    /// The part's size in bits.
    pub width: u8,
}

/// A register that is added to an address, after it is extended and shifted left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Term {
    pub register: Register,
    pub is_signed: bool,
    pub shift: u8,
}

/// A number, plus at most one symbol, plus any registers.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Sum {
    pub number: i64,
    pub symbol: Option<String>,
    /// What is taken of the symbol, in lower case: `tpoff` for `x@tpoff`, `lo12` for `:lo12:x`.
    pub modifier: String,
    pub registers: Vec<Term>,
    /// Whether it counts from the thread pointer, as `%fs:` does.
    pub is_thread_local: bool,
}

/// Splits a probe's list of operands. One operand can have blanks in it.
pub(super) fn split_list(list: &str) -> Vec<String> {
    let mut operands: Vec<String> = Vec::new();
    for word in list.split_whitespace() {
        match operands.last_mut() {
            Some(last) if parse_type(last).is_some() && parse_type(word).is_none() => {
                last.push(' ');
                last.push_str(word);
            }
            _ => operands.push(word.into()),
        }
    }
    operands.truncate(MAX_OPERANDS);
    operands
}

/// An operand's type, and the rest of its text. The earliest notes had only words, and no types.
pub(super) fn split_type(text: &str) -> (OperandType, &str) {
    parse_type(text).unwrap_or((OperandType { size: 8, is_signed: false, is_float: false }, text))
}

fn parse_type(text: &str) -> Option<(OperandType, &str)> {
    let (prefix, rest) = text.split_once('@')?;
    let size = prefix.trim_start_matches('-').trim_end_matches('f').parse().ok()?;
    let (is_signed, is_float) = (prefix.starts_with('-'), prefix.ends_with('f'));
    Some((OperandType { size, is_signed, is_float }, rest))
}

impl Dialect {
    /// The dialect of a file that has these operands. It matters for a bare number, which is an
    /// address to AT&T and a value to Intel. Any other operand shows its own dialect.
    pub fn of<'a>(architecture: &Architecture, operands: impl Iterator<Item = &'a str>) -> Self {
        if architecture.family == Family::Arm64 {
            return Self::Arm64;
        }
        let shown: Vec<_> =
            operands.filter_map(|text| shown_by(split_type(text).1, architecture)).collect();
        if shown.is_empty() || shown.contains(&Self::Intel) { Self::Intel } else { Self::Att }
    }
}

fn shown_by(text: &str, architecture: &Architecture) -> Option<Dialect> {
    if text.contains(['%', '$']) {
        Some(Dialect::Att)
    } else if text.contains(['[', ' ']) || x86_register(text, architecture).is_some() {
        Some(Dialect::Intel)
    } else {
        None
    }
}

/// Parses what follows the `@`.
pub(super) fn parse(text: &str, dialect: Dialect, architecture: &Architecture) -> Option<Location> {
    if dialect == Dialect::Arm64 {
        return parse_arm64(text, architecture);
    }
    if shown_by(text, architecture).unwrap_or(dialect) == Dialect::Att {
        parse_att(text, architecture)
    } else {
        parse_intel(text, architecture)
    }
}

/// `%eax`, `$sym+4`, or `%fs:sym+4(%rax,%rbx,8)` with any of its parts.
fn parse_att(text: &str, architecture: &Architecture) -> Option<Location> {
    let register = |name: &str| x86_register(name.trim().strip_prefix('%')?, architecture);
    let mut sum = Sum::default();
    if let Some(value) = text.strip_prefix('$') {
        sum.add_terms(value, &|_| None)?;
        return Some(Location::Immediate(sum));
    }
    let thread_local = text.strip_prefix("%fs:");
    if text.starts_with('%') && thread_local.is_none() {
        return register(text).map(Location::Register);
    }
    sum.is_thread_local = thread_local.is_some();
    let text = thread_local.unwrap_or(text);
    let in_parentheses = text.strip_suffix(')').and_then(|text| text.rsplit_once('('));
    let (displacement, registers) =
        in_parentheses.filter(|(_, inside)| inside.contains('%')).unwrap_or((text, ""));
    sum.add_terms(displacement, &|_| None)?;

    let mut parts = registers.split(',').map(str::trim);
    match parts.next()? {
        // The assembler has made the symbol relative, so the two add up to its address.
        "%rip" if sum.symbol.is_some() => {}
        "" => {}
        base => sum.add_register(register(base)?, "1")?,
    }
    if let Some(index) = parts.next() {
        sum.add_register(register(index)?, parts.next().unwrap_or("1"))?;
    }
    Some(Location::Memory(sum))
}

/// `eax`, `-1`, `OFFSET FLAT:sym`, or `DWORD PTR fs:sym[rax+rbx*8]` with any of its parts.
fn parse_intel(text: &str, architecture: &Architecture) -> Option<Location> {
    let register = |name: &str| x86_register(name, architecture);
    if let Some(register) = register(text) {
        return Some(Location::Register(register));
    }
    if text.starts_with("xmm") || text.starts_with("st(") {
        return None;
    }
    let lower_case = text.to_ascii_lowercase();
    let size_end = lower_case.find(" ptr ").map(|start| start + " ptr ".len());
    let is_memory = size_end.is_some() || text.contains('[');
    let mut sum = Sum { is_thread_local: text.contains("fs:"), ..Sum::default() };

    let mut terms = text[size_end.unwrap_or(0)..].replace(['[', ']'], "+");
    for word in ["OFFSET FLAT:", "offset ", "fs:", "ds:", "+rip +", "+rip+"] {
        terms = terms.replace(word, "+");
    }
    sum.add_terms(&terms, &register)?;
    Some(if is_memory { Location::Memory(sum) } else { Location::Immediate(sum) })
}

/// `x0`, `-1`, `[sp, 16]`, `[x0, #:lo12:sym+4]` or `[x0, w1, sxtw 2]`.
fn parse_arm64(text: &str, architecture: &Architecture) -> Option<Location> {
    let register = |name: &str| arm64_register(name, architecture);
    let text = text.replace('#', "");
    let Some(inside) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) else {
        if let Some(register) = register(&text) {
            return Some(Location::Register(register));
        }
        let number = if text == "xzr" || text == "wzr" { 0 } else { number::signed(&text)? };
        return Some(Location::Immediate(Sum { number: number as i64, ..Sum::default() }));
    };

    let (mut sum, mut parts) = (Sum::default(), inside.split(',').map(str::trim));
    sum.add_register(register(parts.next()?)?, "1")?;
    let offset = parts.next().unwrap_or_default();
    if let Some(register) = register(offset) {
        let mut words = parts.next().unwrap_or_default().split_whitespace();
        let is_signed = words.next().is_some_and(|extension| extension.starts_with("sxt"));
        let shift = words.next().unwrap_or("0").parse().ok().filter(|&shift| shift <= 4)?;
        sum.registers.push(Term { register, is_signed, shift });
    } else if let Some(rest) = offset.strip_prefix(':') {
        let (modifier, symbol) = rest.split_once(':')?;
        sum.add_terms(symbol, &|_| None)?;
        sum.modifier = modifier.into();
    } else {
        sum.add_terms(offset, &|_| None)?;
    }
    Some(Location::Memory(sum))
}

impl Sum {
    /// Adds terms such as `4+sym@tpoff-8`. Those that `register` knows may be scaled: `rax*8`.
    fn add_terms(&mut self, text: &str, register: &dyn Fn(&str) -> Option<Register>) -> Option<()> {
        let text = text.replace([' ', '(', ')'], "").replace('-', "+-");
        for term in text.split('+').filter(|term| !term.is_empty()) {
            let (left, right) = term.split_once('*').unwrap_or((term, "1"));
            if let Some(number) = number::signed(term) {
                self.number = self.number.wrapping_add(number as i64);
            } else if let Some(register) = register(left) {
                self.add_register(register, right)?;
            } else if let Some(register) = register(right) {
                self.add_register(register, left)?;
            } else if self.symbol.is_none() && !term.contains(['-', '*', ':', '%']) {
                let (name, modifier) = term.split_once('@').unwrap_or((term, ""));
                self.symbol = Some(name.into());
                self.modifier = modifier.to_ascii_lowercase();
            } else {
                return None;
            }
        }
        Some(())
    }

    fn add_register(&mut self, register: Register, scale: &str) -> Option<()> {
        let shift = ["1", "2", "4", "8"].iter().position(|&known| known == scale)? as u8;
        self.registers.push(Term { register, is_signed: false, shift });
        (self.registers.len() <= 2).then_some(())
    }
}

/// The register with a name such as `rax`, `eax`, `ah`, `sil` or `r8d`.
fn x86_register(name: &str, architecture: &Architecture) -> Option<Register> {
    let part = |whole: &str, low_bit, width| {
        Some(Register { offset: architecture.register(whole)?, low_bit, width })
    };
    if let Some(numbered) = name.strip_prefix('r')
        && numbered.starts_with(|c: char| c.is_ascii_digit())
    {
        let whole = name.trim_end_matches(['d', 'w', 'b']);
        let width = [("", 64), ("d", 32), ("w", 16), ("b", 8)];
        let &(_, width) = width.iter().find(|(suffix, _)| *suffix == &name[whole.len()..])?;
        return part(whole, 0, width);
    }
    for whole in ["ax", "bx", "cx", "dx", "si", "di", "bp", "sp"] {
        let letter = whole.trim_end_matches('x');
        match (name.strip_suffix(whole), name.strip_prefix(letter)) {
            (Some("r"), _) => return part(whole, 0, 64),
            (Some("e"), _) => return part(whole, 0, 32),
            (Some(""), _) => return part(whole, 0, 16),
            (_, Some("l")) => return part(whole, 0, 8),
            (_, Some("h")) if letter != whole => return part(whole, 8, 8),
            _ => {}
        }
    }
    None
}

/// The register with a name such as `x0`, `w0` or `sp`.
fn arm64_register(name: &str, architecture: &Architecture) -> Option<Register> {
    let (whole, width) = match name.strip_prefix('w') {
        Some(number) => (format!("x{number}"), 32),
        None => (name.to_owned(), 64),
    };
    Some(Register { offset: architecture.register(&whole)?, low_bit: 0, width })
}

#[cfg(test)]
mod tests {
    use super::*;

    const X86: &Architecture = &Architecture::X86_64;
    const ARM: &Architecture = &Architecture::ARM64;

    /// A location in one spelling for every dialect.
    fn describe(location: &Location, architecture: &Architecture) -> String {
        let register = |it: &Register| {
            let name = architecture.register_names().nth(usize::from(it.offset / 8)).unwrap();
            format!("{name}.{}.{}", it.low_bit, it.width)
        };
        let sum = |sum: &Sum| {
            let mut words = vec![sum.number.to_string()];
            words.extend(sum.is_thread_local.then(|| "thread".to_owned()));
            words.extend(sum.symbol.iter().map(|name| format!("{name}@{}", sum.modifier)));
            for term in &sum.registers {
                let sign = if term.is_signed { "signed:" } else { "" };
                words.push(format!("{sign}{}<<{}", register(&term.register), term.shift));
            }
            words.join(" ")
        };
        match location {
            Location::Register(it) => register(it),
            Location::Immediate(it) => sum(it),
            Location::Memory(it) => format!("[{}]", sum(it)),
        }
    }

    #[test]
    fn each_dialect_is_parsed() {
        use Dialect::{Arm64, Att, Intel};
        for (dialect, text, expected) in [
            (Att, "%sil", "si.0.8"),
            (Att, "%dl", "dx.0.8"),
            (Att, "%dil", "di.0.8"),
            (Att, "%bh", "bx.8.8"),
            (Att, "%r10d", "r10.0.32"),
            (Att, "$-7", "-7"),
            (Att, "$table+8", "8 table@"),
            (Att, "4096", "[4096]"),
            (Att, "4+pair(%rip)", "[4 pair@]"),
            (Att, "f@GOTPCREL(%rip)", "[0 f@gotpcrel]"),
            (Att, "-8(%rsi,%rax,8)", "[-8 si.0.64<<0 ax.0.64<<3]"),
            (Att, "%fs:own@tpoff(,%rax,4)", "[0 thread own@tpoff ax.0.64<<2]"),
            (Att, "r9b", "r9.0.8"),
            (Intel, "4096", "4096"),
            (Intel, "OFFSET FLAT:table+8", "8 table@"),
            (Intel, "WORD PTR pair[rip+4]", "[4 pair@]"),
            (Intel, "[rip + offset pair]", "[0 pair@]"),
            (Intel, "[rsp + 8*rax - 108]", "[-108 sp.0.64<<0 ax.0.64<<3]"),
            (Intel, "QWORD PTR fs:own@tpoff[0+rax*8]", "[0 thread own@tpoff ax.0.64<<3]"),
            (Intel, "DWORD PTR ds:4096", "[4096]"),
            (Arm64, "w3", "x3.0.32"),
            (Arm64, "xzr", "0"),
            (Arm64, "-3", "-3"),
            (Arm64, "[sp, #-16]", "[-16 sp.0.64<<0]"),
            (Arm64, "[x0, #:lo12:pair+4]", "[4 pair@lo12 x0.0.64<<0]"),
            (Arm64, "[x0, w1, sxtw 2]", "[0 x0.0.64<<0 signed:x1.0.32<<2]"),
        ] {
            let architecture = if dialect == Arm64 { ARM } else { X86 };
            let location = parse(text, dialect, architecture).expect(text);
            assert_eq!(describe(&location, architecture), expected, "{text}");
        }
        for text in ["%xmm0", "xmm0", "8(%rip)", "%gs:8", "a-b(%rip)", "(%rax,%rbx,3)"] {
            assert_eq!(parse(text, Dialect::Intel, X86), None, "{text}");
        }
    }

    #[test]
    fn a_list_is_split_before_each_type() {
        let list = "-4@DWORD PTR x@tpoff[rip] 8f@[x0, 8] 1@%al";
        assert_eq!(split_list(list), ["-4@DWORD PTR x@tpoff[rip]", "8f@[x0, 8]", "1@%al"]);
        assert_eq!(split_list("%rax $1"), ["%rax", "$1"]);
    }

    #[test]
    fn no_text_gives_more_than_two_registers_or_a_panic() {
        let pieces: Vec<_> =
            "%rax|rax|x0|w1|(|)|[|]|,|+|-|*|8|é|@|$|%fs:|:| PTR | |r8|lsl 3".split('|').collect();
        let (mut random, mut parsed) = (fastrand::Rng::with_seed(4), 0);
        for _ in 0..30_000 {
            let text: String =
                (0..random.usize(..9)).map(|_| *random.choice(&pieces).unwrap()).collect();
            for (dialect, architecture) in [(Dialect::Att, X86), (Dialect::Arm64, ARM)] {
                if let Some(Location::Memory(sum)) = parse(&text, dialect, architecture) {
                    assert!(sum.registers.len() <= 2, "{text}");
                    parsed += 1;
                }
            }
        }
        assert!(parsed > 1000);
    }
}
