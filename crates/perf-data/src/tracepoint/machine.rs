//! What decoding needs to know about the machine that wrote a payload.

/// The byte order and word size of a traced kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// Whether the most significant byte comes first.
    pub big_endian: bool,
    /// The bytes in a `long` or a pointer: 4 or 8.
    pub long_size: usize,
}

impl Machine {
    /// The machine that this program runs on.
    pub const NATIVE: Self =
        Self { big_endian: cfg!(target_endian = "big"), long_size: size_of::<usize>() };

    /// Reads an unsigned integer of 1, 2, 4 or 8 bytes.
    #[inline]
    pub fn unsigned(self, bytes: &[u8]) -> Option<u64> {
        let value = match *bytes {
            [a] => return Some(a.into()),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => u64::from_le_bytes(bytes.try_into().ok()?),
        };
        Some(if self.big_endian { value.swap_bytes() >> (64 - 8 * bytes.len()) } else { value })
    }

    /// Reads an integer of 1, 2, 4 or 8 bytes, extending its sign to 64 bits if it has one.
    #[inline]
    pub fn integer(self, bytes: &[u8], signed: bool) -> Option<u64> {
        let value = self.unsigned(bytes)?;
        let spare = 64 - 8 * bytes.len();
        Some(if signed { ((value << spare).cast_signed() >> spare).cast_unsigned() } else { value })
    }
}
