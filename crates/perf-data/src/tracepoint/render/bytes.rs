//! Runs of bytes: dumps, identifiers and bitmaps.

use probeline_ctypes::payload::text::hex_pair;

use super::number;
use crate::tracepoint::Machine;

/// Text that is written for every sample. It is kept in blocks, since copies of a fixed size need
/// no call.
#[derive(Debug)]
pub struct FixedText {
    blocks: Vec<[u8; 16]>,
    length: usize,
}

impl FixedText {
    pub fn new(mut text: Vec<u8>) -> Self {
        let length = text.len();
        text.resize(length.next_multiple_of(16), 0);
        Self { blocks: text.as_chunks().0.to_vec(), length }
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.length;
        for block in &self.blocks {
            out.extend_from_slice(block);
        }
        out.truncate(end);
    }
}

/// Writes each item, with a separator between them.
#[inline]
pub fn join<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    separator: &[u8],
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(separator);
        }
        write(out, item);
    }
}

pub fn hex<'a>(out: &mut Vec<u8>, bytes: impl IntoIterator<Item = &'a u8>, separator: &[u8]) {
    join(out, bytes, separator, |out, &byte| out.extend_from_slice(&hex_pair(byte)));
}

/// Writes a UUID. In a little-endian one, the first three groups are stored backwards.
pub fn uuid(out: &mut Vec<u8>, bytes: &[u8; 16], little_endian: bool) {
    join(out, [0..4, 4..6, 6..8, 8..10, 10..16], b"-", |out, group| {
        if little_endian && group.end <= 8 {
            hex(out, bytes[group].iter().rev(), b"");
        } else {
            hex(out, &bytes[group], b"");
        }
    });
}

/// The kernel's array of longs, numbered from the lowest bit of the first.
#[derive(Clone, Copy)]
pub struct Bitmap<'a> {
    pub bytes: &'a [u8],
    pub machine: Machine,
}

impl Bitmap<'_> {
    fn byte(self, index: usize) -> u8 {
        let mirror =
            if self.machine.big_endian { self.machine.long_size.saturating_sub(1) } else { 0 };
        self.bytes.get(index ^ mirror).copied().unwrap_or(0)
    }

    /// Writes groups of 32 bits, highest first: `00000000,0000000f`.
    pub fn write_mask(self, out: &mut Vec<u8>) {
        for index in (0..self.bytes.len()).rev() {
            out.extend_from_slice(&hex_pair(self.byte(index)));
            if index > 0 && index % 4 == 0 {
                out.push(b',');
            }
        }
    }

    /// Writes the numbers of the bits that are set: `0-3,8`.
    pub fn write_list(self, out: &mut Vec<u8>) {
        let bits = 0..self.bytes.len() * 8;
        let mut set = bits.filter(|bit| self.byte(bit / 8) >> (bit % 8) & 1 == 1).peekable();
        while let Some(first) = set.next() {
            let mut last = first;
            while let Some(next) = set.next_if_eq(&(last + 1)) {
                last = next;
            }
            number::decimal(out, first);
            if last > first {
                out.push(b'-');
                number::decimal(out, last);
            }
            if set.peek().is_some() {
                out.push(b',');
            }
        }
    }
}
