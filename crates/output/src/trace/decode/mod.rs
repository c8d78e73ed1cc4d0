//! Decodes a call's registers, and the bytes that were copied for it, into named values.

mod address;
mod structure;
#[cfg(test)]
mod tests;

use probeline_ctypes::payload::{KernelTypes, Shape, Value};

use crate::trace::calls::constants::{self, SIGNALS};
use crate::trace::calls::signature::{ArgumentKind, RESULT, Signature};
use crate::trace::capture::CopiedBytes;

const AT_FDCWD: i32 = -100;
const MAX_ERRNO: i64 = 4095;

/// What is shown of an argument, a member or a result. Nothing in it is escaped yet.
pub enum Decoded<'a> {
    Plain(Value<'a>),
    Null,
    /// The start of a longer text.
    Truncated(&'a [u8]),
    Octal(u64),
    /// Constants, or an address, which need no quotes.
    Words(String),
    Descriptor(i32, Option<Vec<u8>>),
    /// A list, and whether it is truncated.
    List(Vec<Self>, bool),
    Struct(Vec<Member<'a>>),
}

pub type Member<'a> = (&'a str, Decoded<'a>);

/// All that is known of one call.
#[derive(Clone, Copy)]
pub struct RawCall<'a> {
    pub signature: &'static Signature,
    pub is_32_bit: bool,
    pub values: &'a [u64; RESULT],
    /// The bytes that were copied at its entry (`early`) and at its return (`late`).
    pub early: &'a [u8],
    pub late: &'a [u8],
}

/// Decodes arguments and results with the kernel's types.
#[derive(Default)]
pub struct Decoder {
    pub types: KernelTypes,
    /// Whether the calls were made on this architecture.
    pub is_native: bool,
}

/// The errno that a result stands for.
pub fn errno(result: i64) -> Option<u32> {
    (-MAX_ERRNO..0).contains(&result).then(|| -result as u32)
}

impl RawCall<'_> {
    pub fn changed_on_return(&self, slot: usize) -> bool {
        CopiedBytes::of_slot(self.late, slot).next().is_some()
    }
}

impl Decoder {
    /// Each argument, with its slot.
    pub fn arguments<'a>(&'a self, call: RawCall<'a>) -> impl Iterator<Item = (usize, Member<'a>)> {
        let parameters = call.signature.parameters.iter().enumerate();
        parameters.filter(|(_, it)| it.kind != ArgumentKind::Unused).map(
            move |(slot, parameter)| {
                let all = if call.changed_on_return(slot) { call.late } else { call.early };
                let (kind, value) = (parameter.kind, call.values[slot]);
                let copies = CopiedBytes::of_slot(all, slot);
                let shown = match kind {
                    ArgumentKind::Descriptor => Some(descriptor(value as i32, copies)),
                    _ => self.contents(kind, parameter.count.is_some(), call.values[0], copies),
                };
                let low_half = u64::from(value as u32);
                let value = match kind {
                    ArgumentKind::Low => call.values[slot + 1] << 32 | low_half,
                    ArgumentKind::Long if call.is_32_bit => i64::from(value as i32) as u64,
                    // The high half of a register is no part of an `int`.
                    ArgumentKind::Named(_) | ArgumentKind::Enum(_) | ArgumentKind::Octal => {
                        low_half
                    }
                    _ if call.is_32_bit => low_half,
                    _ => value,
                };
                (slot, (parameter.name, shown.unwrap_or_else(|| self.number(kind, value))))
            },
        )
    }

    /// A result that is no errno.
    pub fn result<'a>(&'a self, call: RawCall<'a>, result: i64) -> Decoded<'a> {
        match call.signature.result {
            ArgumentKind::DescriptorOrZero if result == 0 => self.number(ArgumentKind::Long, 0),
            ArgumentKind::Descriptor | ArgumentKind::DescriptorOrZero => {
                descriptor(result as i32, CopiedBytes::of_slot(call.late, RESULT))
            }
            kind => self.number(kind, result as u64),
        }
    }

    /// Decodes a register's value alone. A pointer is shown as its address.
    fn number(&self, kind: ArgumentKind, value: u64) -> Decoded<'_> {
        let enumerators = |name| match self.types.get(name).map(|of| of.shape()) {
            Some(Shape::Enum { values, .. }) => &values[..],
            _ => &[],
        };
        Decoded::Plain(match kind {
            ArgumentKind::Int | ArgumentKind::Descriptor | ArgumentKind::DescriptorOrZero => {
                Value::Signed((value as i32).into())
            }
            ArgumentKind::Long | ArgumentKind::Low | ArgumentKind::Never => {
                Value::Signed(value as i64)
            }
            ArgumentKind::Size => Value::Unsigned(value),
            ArgumentKind::Octal => return Decoded::Octal(value),
            ArgumentKind::Named(set) if self.is_native || !set.is_architectures_own() => {
                return Decoded::Words(set.describe(value));
            }
            ArgumentKind::Enum(name) => {
                // An enumerator such as `MAX_FOO` counts the others, and does not name a value.
                let is_its = |it: &&(String, i64)| it.1 as u64 == value && !it.0.contains("MAX");
                Value::Enum(value.into(), enumerators(name).iter().find(is_its).map(|it| &*it.0))
            }
            ArgumentKind::Bits(name) => {
                let bits = enumerators(name).iter().map(|(name, bits)| (&**name, *bits as u64));
                return Decoded::Words(constants::join("", value, bits));
            }
            ArgumentKind::Hex | ArgumentKind::Named(_) => Value::Pointer(value),
            _ if value == 0 => return Decoded::Null,
            _ => Value::Pointer(value),
        })
    }

    /// What a pointer points to, if that was copied. `first` is the call's first argument.
    fn contents<'a>(
        &'a self,
        kind: ArgumentKind,
        is_array: bool,
        first: u64,
        copies: impl Iterator<Item = CopiedBytes<'a>>,
    ) -> Option<Decoded<'a>> {
        let mut copies = copies.peekable();
        let copy = *copies.peek()?;
        let int =
            |bytes: &[u8; 4]| Decoded::Plain(Value::Signed(i32::from_le_bytes(*bytes).into()));
        Some(match kind {
            ArgumentKind::String | ArgumentKind::Program | ArgumentKind::Bytes => text(copy),
            ArgumentKind::Path => {
                Decoded::Plain(Value::Text(copy.bytes.strip_suffix(b"\0").unwrap_or(copy.bytes)))
            }
            ArgumentKind::Words | ArgumentKind::Vectors => texts(copies),
            ArgumentKind::Message => Decoded::Struct(vec![
                ("msg_name", address::decode(copy.bytes).unwrap_or(Decoded::Null)),
                ("msg_iov", texts(copies.skip(1))),
            ]),
            ArgumentKind::Address => address::decode(copy.bytes)?,
            ArgumentKind::Number | ArgumentKind::Pair => {
                Decoded::List(copy.bytes.as_chunks().0.iter().map(int).collect(), false)
            }
            ArgumentKind::Signals => signals(u64::from_le_bytes(*copy.bytes.first_chunk()?)),
            ArgumentKind::Struct(name) => self.structure(name, copy, is_array, first)?,
            _ => return None,
        })
    }
}

fn text(copy: CopiedBytes<'_>) -> Decoded<'_> {
    if copy.is_cut() {
        Decoded::Truncated(copy.bytes)
    } else {
        Decoded::Plain(Value::Text(copy.bytes))
    }
}

fn texts<'a>(copies: impl Iterator<Item = CopiedBytes<'a>>) -> Decoded<'a> {
    let (mut texts, mut is_truncated) = (Vec::new(), false);
    for copy in copies {
        if copy.is_more() {
            is_truncated = true;
        } else {
            texts.push(text(copy));
        }
    }
    Decoded::List(texts, is_truncated)
}

/// A set that has most signals is shown by those that it lacks, after `~`.
fn signals<'a>(mask: u64) -> Decoded<'a> {
    let (sign, mask) = if mask.count_ones() > 32 { ("~", !mask) } else { ("", mask) };
    let members = (0..64).filter(|bit| mask >> bit & 1 == 1);
    let names: Vec<_> = members.map(|bit| SIGNALS.describe(bit + 1)).collect();
    Decoded::Words(format!("{sign}[{}]", names.join(" ")))
}

fn descriptor<'a>(number: i32, copies: impl Iterator<Item = CopiedBytes<'a>>) -> Decoded<'a> {
    match number {
        AT_FDCWD => Decoded::Words("CWD".into()),
        _ => Decoded::Descriptor(number, path(copies)),
    }
}

/// A descriptor's path, in the form of its link in `/proc/PID/fd`.
fn path<'a>(mut copies: impl Iterator<Item = CopiedBytes<'a>>) -> Option<Vec<u8>> {
    const PIPEFS_MAGIC: u64 = 0x5049_5045;
    const SOCKFS_MAGIC: u64 = 0x534f_434b;
    const ANON_INODE_FS_MAGIC: u64 = 0x0904_1934;
    const PID_FS_MAGIC: u64 = 0x5049_4446;
    let identity = copies.next()?.bytes;
    let names: Vec<_> = copies.collect();
    if let (&[system, inode], _) = identity.as_chunks() {
        let inode = u64::from_le_bytes(inode);
        match u64::from_le_bytes(system) {
            PIPEFS_MAGIC => return Some(format!("pipe:[{inode}]").into()),
            SOCKFS_MAGIC => return Some(format!("socket:[{inode}]").into()),
            PID_FS_MAGIC => return Some("anon_inode:[pidfd]".into()),
            ANON_INODE_FS_MAGIC => return Some([b"anon_inode:", names.first()?.bytes].concat()),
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
