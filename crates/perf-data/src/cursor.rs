//! Checked reading of packed, unaligned fields.

use probeline_ctypes::payload::text::until_nul;
use zerocopy::FromBytes;

/// A 64-bit word at any alignment: records do not always start on a word boundary.
pub type Word = zerocopy::native_endian::U64;

/// The bytes that are left to read. Every method gives `None` when they run out.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn read<T: FromBytes>(&mut self) -> Option<T> {
        let (value, rest) = T::read_from_prefix(self.0).ok()?;
        self.0 = rest;
        Some(value)
    }

    /// A field that may be left out, and is zero then.
    #[inline]
    pub fn read_if<T: FromBytes>(&mut self, present: bool) -> Option<T> {
        if present { self.read() } else { Some(T::new_zeroed()) }
    }

    #[inline]
    pub fn bytes(&mut self, len: impl TryInto<usize>) -> Option<&'a [u8]> {
        let (bytes, rest) = self.0.split_at_checked(len.try_into().ok()?)?;
        self.0 = rest;
        Some(bytes)
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Option<&'a [Word]> {
        <[Word]>::ref_from_bytes(self.bytes(count.checked_mul(8)?)?).ok()
    }

    /// A 32-bit length, then that many bytes.
    pub fn counted_bytes(&mut self) -> Option<&'a [u8]> {
        let len: u32 = self.read()?;
        self.bytes(len)
    }

    /// A feature section's string: a length, then padded text.
    pub fn string(&mut self) -> Option<&'a [u8]> {
        self.counted_bytes().map(until_nul)
    }

    /// A 32-bit count, then that many items.
    pub fn list<T>(&mut self, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.read::<u32>()?).map(|_| item(self)).collect()
    }
}
