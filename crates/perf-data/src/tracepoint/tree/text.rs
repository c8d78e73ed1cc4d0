//! Expressions that give text. They write it as it is, and the template escapes it.

use probeline_ctypes::payload::text::until_nul;

use super::{Integer, Memory, Sample};
use crate::tracepoint::render::bytes::Bitmap;
use crate::tracepoint::render::network::AddressStyle;
use crate::tracepoint::render::{bytes, network, number};

/// An entry in a table of `__print_flags` or `__print_symbolic`.
#[derive(Debug)]
pub struct Name {
    pub value: u64,
    pub text: Vec<u8>,
}

#[derive(Debug)]
pub enum Text {
    Literal(Vec<u8>),
    /// Characters in the payload, up to a NUL or the end of their field.
    String(Memory),
    /// The address of one of the kernel's constant strings.
    Constant(Integer),
    /// A condition, then the texts for true and for false.
    Choice(Integer, Box<[Text; 2]>),
    /// No mask is zero.
    Flags {
        value: Integer,
        separator: Vec<u8>,
        masks: Vec<Name>,
    },
    /// The names are sorted by value.
    Symbolic {
        value: Integer,
        names: Vec<Name>,
    },
    Hex {
        data: Memory,
        length: Integer,
        separator: &'static [u8],
    },
    Array {
        data: Memory,
        count: Integer,
        element_size: Integer,
    },
    /// Every whole element of a dynamic array, as in `{0x68,0xa}`.
    HexArray {
        data: Memory,
        element_size: Integer,
    },
    Dump(Memory, Dump),
}

/// A way to show bytes that needs no further argument.
#[derive(Clone, Copy, Debug)]
pub enum Dump {
    Bitmask,
    BitList,
    Ipv4(AddressStyle),
    Ipv6(AddressStyle),
    Socket(AddressStyle),
    Mac { separator: &'static [u8], reversed: bool },
    Uuid { little_endian: bool, upper_case: bool },
}

impl Text {
    pub fn write(&self, out: &mut Vec<u8>, sample: &Sample<'_>) -> Option<()> {
        match self {
            Self::Literal(text) => out.extend_from_slice(text),
            Self::String(data) => out.extend_from_slice(until_nul(data.bytes(sample)?)),
            Self::Constant(address) => {
                let address = address.evaluate(sample)?;
                match sample.strings.get(address) {
                    Some(text) => out.extend_from_slice(text),
                    None => number::hex(out, address, 1),
                }
            }
            Self::Choice(condition, texts) => {
                texts[usize::from(condition.evaluate(sample)? == 0)].write(out, sample)?;
            }
            Self::Flags { value, separator, masks } => {
                write_flags(out, value.evaluate(sample)?, separator, masks);
            }
            Self::Symbolic { value, names } => {
                let value = value.evaluate(sample)?;
                match names.binary_search_by_key(&value, |name| name.value) {
                    Ok(index) => out.extend_from_slice(&names[index].text),
                    Err(_) => number::prefixed_hex(out, value),
                }
            }
            Self::Hex { data, length, separator } => {
                bytes::hex(out, data.bytes(sample)?.get(..count_of(length, sample)?)?, separator);
            }
            Self::Array { data, count, element_size } => {
                let size = size_of_element(element_size, sample)?;
                let data =
                    data.bytes(sample)?.get(..count_of(count, sample)?.checked_mul(size)?)?;
                let elements = data.chunks(size).filter_map(|bytes| sample.machine.unsigned(bytes));
                bytes::join(out, elements, b" ", number::decimal);
            }
            Self::HexArray { data, element_size } => {
                let elements =
                    data.bytes(sample)?.chunks_exact(size_of_element(element_size, sample)?);
                let elements = elements.filter_map(|bytes| sample.machine.unsigned(bytes));
                out.push(b'{');
                bytes::join(out, elements, b",", number::prefixed_hex);
                out.push(b'}');
            }
            Self::Dump(data, dump) => dump.write(out, data.bytes(sample)?, sample)?,
        }
        Some(())
    }
}

/// The helpers take their counts as an `int`, and print nothing for a negative one.
fn count_of(count: &Integer, sample: &Sample<'_>) -> Option<usize> {
    Some(usize::try_from(count.evaluate(sample)? as i32).unwrap_or(0))
}

fn size_of_element(size: &Integer, sample: &Sample<'_>) -> Option<usize> {
    count_of(size, sample).filter(|size| matches!(size, 1 | 2 | 4 | 8))
}

fn write_flags(out: &mut Vec<u8>, value: u64, separator: &[u8], masks: &[Name]) {
    let mut rest = value;
    for mask in masks {
        if rest & mask.value == mask.value {
            out.extend_from_slice(&mask.text);
            rest &= !mask.value;
            if rest == 0 {
                break;
            }
            out.extend_from_slice(separator);
        }
    }
    if rest != 0 {
        number::prefixed_hex(out, rest);
    }
}

impl Dump {
    fn write(self, out: &mut Vec<u8>, data: &[u8], sample: &Sample<'_>) -> Option<()> {
        let machine = sample.machine;
        match self {
            Self::Bitmask => Bitmap { bytes: data, machine }.write_mask(out),
            Self::BitList => Bitmap { bytes: data, machine }.write_list(out),
            Self::Ipv4(style) => network::ipv4(out, *data.first_chunk()?, style),
            Self::Ipv6(style) => network::ipv6(out, data.first_chunk()?, style),
            Self::Socket(style) => network::socket_address(out, data, style, machine)?,
            Self::Mac { separator, reversed } => {
                let mut address: [u8; 6] = *data.first_chunk()?;
                if reversed {
                    address.reverse();
                }
                bytes::hex(out, &address, separator);
            }
            Self::Uuid { little_endian, upper_case } => {
                let start = out.len();
                bytes::uuid(out, data.first_chunk()?, little_endian);
                if upper_case {
                    out[start..].make_ascii_uppercase();
                }
            }
        }
        Some(())
    }
}
