//! Reads a format string, and gives each conversion its arguments.

use probeline_ctypes::payload::IntType;
use probeline_ctypes::payload::text::escape_into;

use super::value::{Expression, Number};
use super::{CompileError, Result};
use crate::tracepoint::Machine;
use crate::tracepoint::render::bytes::FixedText;
use crate::tracepoint::render::network::AddressStyle;
use crate::tracepoint::render::number::{Layout, Radix};
use crate::tracepoint::tree::{
    Conversion, Dump, Integer, MAX_WIDTH, Operator, Segment, Spec, Template, Text,
};

/// The most bytes that `%ph` shows.
const MAX_HEX_BYTES: i32 = 64;

pub fn template(text: &[u8], arguments: Vec<Expression>, machine: Machine) -> Result<Template> {
    let mut reader = Reader { rest: text, arguments: arguments.into_iter(), machine };
    let (mut segments, mut literal) = (Vec::new(), Vec::new());
    loop {
        push_literal(&mut literal, reader.take_while(|byte| byte != b'%'));
        if !reader.accept(b"%") {
            return Ok(Template { segments, end: FixedText::new(literal) });
        } else if reader.accept(b"%") {
            literal.push(b'%');
        } else {
            let conversion = reader.conversion()?;
            segments
                .push(Segment { before: FixedText::new(std::mem::take(&mut literal)), conversion });
        }
    }
}

/// Formats lay text out with tabs and newlines. Other control characters are escaped.
fn push_literal(out: &mut Vec<u8>, text: &[u8]) {
    for part in text.split_inclusive(|byte| matches!(byte, b'\t' | b'\n')) {
        match part {
            [line @ .., last @ (b'\t' | b'\n')] => {
                escape_into(out, line);
                out.push(*last);
            }
            _ => escape_into(out, part),
        }
    }
}

struct Reader<'a> {
    rest: &'a [u8],
    arguments: std::vec::IntoIter<Expression>,
    machine: Machine,
}

impl<'a> Reader<'a> {
    fn accept(&mut self, text: &[u8]) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else { return false };
        self.rest = rest;
        true
    }

    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|&&byte| test(byte)).count());
        taken
    }

    fn argument(&mut self) -> Result<Expression> {
        self.arguments.next().ok_or(CompileError::Expected("an argument for each conversion"))
    }

    /// Reads a width or a precision: digits, or `*` and its argument.
    fn amount(&mut self) -> Result<(usize, Option<Integer>)> {
        if self.accept(b"*") {
            return Ok((0, Some(self.argument()?.number()?.node)));
        }
        let amount =
            self.take_while(|byte| byte.is_ascii_digit()).iter().try_fold(0, |sum, digit| {
                Some(sum * 10 + usize::from(digit - b'0')).filter(|&sum| sum <= MAX_WIDTH)
            });
        Ok((amount.ok_or(CompileError::Limit("width"))?, None))
    }

    fn spec(&mut self) -> Result<Box<Spec>> {
        let flags = self.take_while(|byte| b"-0#+ ".contains(&byte));
        let mut spec = Box::<Spec>::default();
        spec.layout.left = flags.contains(&b'-');
        spec.layout.zeros = flags.contains(&b'0');
        spec.layout.alternate = flags.contains(&b'#');
        spec.layout.positive_sign = b"+ ".iter().copied().find(|sign| flags.contains(sign));
        (spec.layout.width, spec.width) = self.amount()?;
        if self.accept(b".") {
            let (precision, argument) = self.amount()?;
            (spec.layout.precision, spec.precision) = (Some(precision), argument);
        }
        Ok(spec)
    }

    fn conversion(&mut self) -> Result<Conversion> {
        let spec = self.spec()?;
        let length = self.take_while(|byte| b"hlLqjzZt".contains(&byte));
        let letter = self.rest.split_off(..1).unwrap_or_default();
        let unsupported = || unsupported(length, letter);
        let radix = match letter {
            b"d" | b"i" => Radix::Signed,
            b"u" => Radix::Unsigned,
            b"o" => Radix::Octal,
            b"x" => Radix::Hex,
            b"X" => Radix::UpperHex,
            b"c" => return Ok(Conversion::Character(self.argument()?.number()?.node, spec)),
            b"s" => return Ok(Conversion::Text(Box::new(self.argument()?.text()?), spec)),
            b"p" => return self.pointer(spec),
            _ => return Err(unsupported()),
        };
        let size = match length {
            b"hh" => 1,
            b"h" => 2,
            b"" => 4,
            b"l" | b"z" | b"Z" | b"t" => self.machine.long_size,
            b"ll" | b"L" | b"q" | b"j" => 8,
            _ => return Err(unsupported()),
        };
        let of = IntType::new(size, radix == Radix::Signed).ok_or_else(unsupported)?;
        let value = self.argument()?.number()?;
        // As in perf, a `char` of -1 is `ff` and not `ffffffff`.
        let value = if of.signed { value } else { value.unsigned() };
        Ok(number(value.cast(of).node, radix, spec))
    }

    /// Reads what follows `%p`. The kernel takes all letters and digits there as the extension.
    fn pointer(&mut self, mut spec: Box<Spec>) -> Result<Conversion> {
        let extension = self.take_while(|byte| byte.is_ascii_alphanumeric());
        let argument = self.argument()?;
        let address = |argument: Expression| argument.number().map(|number| number.unsigned().node);
        let text = match extension {
            b"" | b"K" | b"x" => return Ok(Conversion::Pointer(address(argument)?, spec)),
            [letter @ (b's' | b'f' | b'S' | b'F' | b'B'), ..] => {
                let with_offset = letter.is_ascii_uppercase();
                return Ok(Conversion::Symbol { address: address(argument)?, with_offset, spec });
            }
            b"a" | b"ap" | b"ad" => {
                return Ok(Conversion::Pointer(address(argument.dereference()?)?, spec));
            }
            b"h" | b"hC" | b"hD" | b"hN" => {
                let separator: &[u8] = match extension {
                    b"hC" => b":",
                    b"hD" => b"-",
                    b"hN" => b"",
                    _ => b" ",
                };
                Text::Hex { data: argument.memory()?, length: hex_length(&mut spec), separator }
            }
            _ => {
                let dump =
                    dump(extension, self.machine).ok_or_else(|| unsupported(b"p", extension))?;
                Text::Dump(argument.memory()?, dump)
            }
        };
        Ok(Conversion::Text(Box::new(text), spec))
    }
}

fn unsupported(first: &[u8], second: &[u8]) -> CompileError {
    CompileError::Conversion(String::from_utf8_lossy(&[b"%", first, second].concat()).into_owned())
}

fn number(value: Integer, radix: Radix, spec: Box<Spec>) -> Conversion {
    let Layout { width, zeros, .. } = spec.layout;
    let simple =
        spec.width.is_none() && spec.layout == Layout { width, zeros, ..Layout::default() };
    match radix {
        Radix::Signed if simple && width == 0 => Conversion::Signed(value),
        Radix::Unsigned if simple && width == 0 => Conversion::Unsigned(value),
        Radix::Hex if simple && (width == 0 || (zeros && width <= 16)) => {
            Conversion::Hex(value, width)
        }
        _ => Conversion::Number(value, radix, spec),
    }
}

/// Removes and returns the width of a `%ph`, which is the number of bytes.
fn hex_length(spec: &mut Spec) -> Integer {
    let Spec { layout, width, .. } = std::mem::take(spec);
    match width {
        Some(width) => {
            let operands = Box::new([width, Number::int(MAX_HEX_BYTES).node]);
            Integer::Binary(Operator::Minimum, operands, IntType::INT)
        }
        None => Integer::Constant(layout.width.clamp(1, MAX_HEX_BYTES as usize) as u64),
    }
}

fn dump(extension: &[u8], machine: Machine) -> Option<Dump> {
    Some(match extension {
        b"M" | b"MR" => Dump::Mac { separator: b":", reversed: extension == b"MR" },
        b"m" | b"mR" => Dump::Mac { separator: b"", reversed: extension == b"mR" },
        b"MF" => Dump::Mac { separator: b"-", reversed: false },
        b"U" | b"Ub" | b"UB" => Dump::Uuid { little_endian: false, upper_case: extension == b"UB" },
        b"Ul" | b"UL" => Dump::Uuid { little_endian: true, upper_case: extension == b"UL" },
        [letter @ (b'I' | b'i'), family, options @ ..]
            if options.iter().all(|option| b"cphnbl".contains(option)) =>
        {
            let has = |option| options.contains(&option);
            let style = AddressStyle {
                contiguous: *letter == b'i',
                compressed: has(b'c'),
                reversed: has(b'l') || (has(b'h') && !machine.big_endian),
                port: has(b'p'),
            };
            match family {
                b'4' => Dump::Ipv4(style),
                b'6' => Dump::Ipv6(style),
                b'S' => Dump::Socket(style),
                _ => return None,
            }
        }
        _ => return None,
    })
}
