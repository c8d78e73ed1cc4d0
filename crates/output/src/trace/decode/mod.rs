//! From a call's registers and the bytes that were copied for it to values with names.

mod address;
mod structure;
#[cfg(test)]
mod tests;

use probeline_payload::{KernelTypes, Shape, Value};

use crate::trace::calls::constants::{self, SIGNALS};
use crate::trace::calls::signature::{Kind, RESULT, Signature};
use crate::trace::capture::Piece;

const CURRENT_FOLDER: i32 = -100;
const HIGHEST_ERRNO: i64 = 4095;

/// What is shown of an argument, a member or a result. Nothing in it is escaped yet.
pub enum Shown<'a> {
    Plain(Value<'a>),
    Null,
    /// The start of a longer text.
    Truncation(&'a [u8]),
    Octal(u64),
    /// Constants, or an address, which need no quotes.
    Words(String),
    Descriptor(i32, Option<Vec<u8>>),
    /// With whether it goes on.
    List(Vec<Self>, bool),
    Struct(Vec<Member<'a>>),
}

pub type Member<'a> = (&'a str, Shown<'a>);

/// All that is known of one call.
#[derive(Clone, Copy)]
pub struct Copied<'a> {
    pub signature: &'static Signature,
    pub is_32_bit: bool,
    pub values: &'a [u64; RESULT],
    /// The pieces of its entry, and of its return.
    pub early: &'a [u8],
    pub late: &'a [u8],
}

/// What gives values their names.
#[derive(Default)]
pub struct Decoder {
    pub types: KernelTypes,
    /// Whether the calls were made on this architecture.
    pub is_native: bool,
}

/// The errno that a result stands for.
pub fn errno(result: i64) -> Option<u32> {
    (-HIGHEST_ERRNO..0).contains(&result).then(|| -result as u32)
}

impl Copied<'_> {
    pub fn changed_on_return(&self, slot: usize) -> bool {
        Piece::of_slot(self.late, slot).next().is_some()
    }
}

impl Decoder {
    /// Each argument, with its slot.
    pub fn arguments<'a>(&'a self, call: Copied<'a>) -> impl Iterator<Item = (usize, Member<'a>)> {
        let parameters = call.signature.parameters.iter().enumerate();
        parameters.filter(|(_, it)| it.kind != Kind::Unused).map(move |(slot, parameter)| {
            let all = if call.changed_on_return(slot) { call.late } else { call.early };
            let (kind, value) = (parameter.kind, call.values[slot]);
            let pieces = Piece::of_slot(all, slot);
            let shown = match kind {
                Kind::Descriptor => Some(descriptor(value as i32, pieces)),
                _ => self.contents(kind, parameter.count.is_some(), call.values[0], pieces),
            };
            let low_half = u64::from(value as u32);
            let value = match kind {
                Kind::Low => call.values[slot + 1] << 32 | low_half,
                Kind::Long if call.is_32_bit => i64::from(value as i32) as u64,
                // The high half of a register is no part of an `int`.
                Kind::Named(_) | Kind::Enum(_) | Kind::Octal => low_half,
                _ if call.is_32_bit => low_half,
                _ => value,
            };
            (slot, (parameter.name, shown.unwrap_or_else(|| self.number(kind, value))))
        })
    }

    /// A result that is no errno.
    pub fn result<'a>(&'a self, call: Copied<'a>, result: i64) -> Shown<'a> {
        match call.signature.result {
            Kind::DescriptorOrZero if result == 0 => self.number(Kind::Long, 0),
            Kind::Descriptor | Kind::DescriptorOrZero => {
                descriptor(result as i32, Piece::of_slot(call.late, RESULT))
            }
            kind => self.number(kind, result as u64),
        }
    }

    /// A value by itself. That of a pointer is its address.
    fn number(&self, kind: Kind, value: u64) -> Shown<'_> {
        let enumerators = |name| match self.types.get(name).map(|of| of.shape()) {
            Some(Shape::Enum { values, .. }) => &values[..],
            _ => &[],
        };
        Shown::Plain(match kind {
            Kind::Int | Kind::Descriptor | Kind::DescriptorOrZero => {
                Value::Signed((value as i32).into())
            }
            Kind::Long | Kind::Low | Kind::Never => Value::Signed(value as i64),
            Kind::Size => Value::Unsigned(value),
            Kind::Octal => return Shown::Octal(value),
            Kind::Named(set) if self.is_native || !set.is_architectures_own() => {
                return Shown::Words(set.describe(value));
            }
            Kind::Enum(name) => {
                // Where an enum ends in a count, that is no name for the value.
                let is_its = |it: &&(String, i64)| it.1 as u64 == value && !it.0.contains("MAX");
                Value::Enum(value.into(), enumerators(name).iter().find(is_its).map(|it| &*it.0))
            }
            Kind::Bits(name) => {
                let bits = enumerators(name).iter().map(|(name, bits)| (&**name, *bits as u64));
                return Shown::Words(constants::join("", value, bits));
            }
            Kind::Hex | Kind::Named(_) => Value::Pointer(value),
            _ if value == 0 => return Shown::Null,
            _ => Value::Pointer(value),
        })
    }

    /// What a pointer points to, if that was copied. `first` is the call's first argument.
    fn contents<'a>(
        &'a self,
        kind: Kind,
        is_array: bool,
        first: u64,
        pieces: impl Iterator<Item = Piece<'a>>,
    ) -> Option<Shown<'a>> {
        let mut pieces = pieces.peekable();
        let piece = *pieces.peek()?;
        let int = |bytes: &[u8; 4]| Shown::Plain(Value::Signed(i32::from_le_bytes(*bytes).into()));
        Some(match kind {
            Kind::String | Kind::Program | Kind::Bytes => text(piece),
            Kind::Path => {
                Shown::Plain(Value::Text(piece.bytes.strip_suffix(b"\0").unwrap_or(piece.bytes)))
            }
            Kind::Words | Kind::Vectors => texts(pieces),
            Kind::Message => Shown::Struct(vec![
                ("msg_name", address::decode(piece.bytes).unwrap_or(Shown::Null)),
                ("msg_iov", texts(pieces.skip(1))),
            ]),
            Kind::Address => address::decode(piece.bytes)?,
            Kind::Number | Kind::Pair => {
                Shown::List(piece.bytes.as_chunks().0.iter().map(int).collect(), false)
            }
            Kind::Signals => signals(u64::from_le_bytes(*piece.bytes.first_chunk()?)),
            Kind::Struct(name) => self.structure(name, piece, is_array, first)?,
            _ => return None,
        })
    }
}

fn text(piece: Piece<'_>) -> Shown<'_> {
    if piece.is_cut() {
        Shown::Truncation(piece.bytes)
    } else {
        Shown::Plain(Value::Text(piece.bytes))
    }
}

fn texts<'a>(pieces: impl Iterator<Item = Piece<'a>>) -> Shown<'a> {
    let mut goes_on = false;
    let own = pieces.inspect(|piece| goes_on |= piece.is_more()).filter(|piece| !piece.is_more());
    Shown::List(own.map(text).collect(), goes_on)
}

/// A set that has most signals is shown by those that it lacks, after `~`.
fn signals<'a>(mask: u64) -> Shown<'a> {
    let (sign, mask) = if mask.count_ones() > 32 { ("~", !mask) } else { ("", mask) };
    let members = (0..64).filter(|bit| mask >> bit & 1 == 1);
    let names: Vec<_> = members.map(|bit| SIGNALS.describe(bit + 1)).collect();
    Shown::Words(format!("{sign}[{}]", names.join(" ")))
}

fn descriptor<'a>(number: i32, pieces: impl Iterator<Item = Piece<'a>>) -> Shown<'a> {
    match number {
        CURRENT_FOLDER => Shown::Words("CWD".into()),
        _ => Shown::Descriptor(number, path(pieces)),
    }
}

/// As the link in `/proc/PID/fd` has it.
fn path<'a>(mut pieces: impl Iterator<Item = Piece<'a>>) -> Option<Vec<u8>> {
    const PIPES: u64 = 0x5049_5045;
    const SOCKETS: u64 = 0x534f_434b;
    const ANONYMOUS: u64 = 0x0904_1934;
    const PROCESSES: u64 = 0x5049_4446;
    let identity = pieces.next()?.bytes;
    let names: Vec<_> = pieces.collect();
    if let (&[system, inode], _) = identity.as_chunks() {
        let inode = u64::from_le_bytes(inode);
        match u64::from_le_bytes(system) {
            PIPES => return Some(format!("pipe:[{inode}]").into()),
            SOCKETS => return Some(format!("socket:[{inode}]").into()),
            PROCESSES => return Some("anon_inode:[pidfd]".into()),
            ANONYMOUS => return Some([b"anon_inode:", names.first()?.bytes].concat()),
            _ if names.first()?.bytes == b"/" => return Some(format!("inode:[{inode}]").into()),
            _ => {}
        }
    }
    let mut path = Vec::new();
    for name in names.iter().rev() {
        path.extend_from_slice(if name.is_more() { b"..." } else { b"/" });
        path.extend_from_slice(name.bytes);
    }
    Some(if path.is_empty() { "/".into() } else { path })
}
