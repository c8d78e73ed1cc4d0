//! C's integer types, and the kernel's names for them.

/// An integer type. Its values are held in a `u64`, with their sign extended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntType {
    bits: u8,
    /// Whether it has a sign.
    pub signed: bool,
}

impl IntType {
    /// `unsigned char`.
    pub const BYTE: Self = Self { bits: 8, signed: false };
    /// `int`.
    pub const INT: Self = Self { bits: 32, signed: true };
    /// `long long`.
    pub const LONG_LONG: Self = Self { bits: 64, signed: true };

    /// `None` unless the size is 1, 2, 4 or 8 bytes.
    pub fn new(size: usize, signed: bool) -> Option<Self> {
        matches!(size, 1 | 2 | 4 | 8).then(|| Self { bits: size as u8 * 8, signed })
    }

    /// `unsigned long`, where that has this many bytes.
    pub fn unsigned_long(long_size: usize) -> Self {
        Self { bits: if long_size == 4 { 32 } else { 64 }, signed: false }
    }

    /// The type that words such as `const unsigned long` or `u16` name.
    pub fn named<'a>(words: impl IntoIterator<Item = &'a str>, long_size: usize) -> Option<Self> {
        let (mut size, mut signed, mut longs) = (None, true, 0);
        for word in words {
            match word {
                "const" | "volatile" => {}
                "signed" | "unsigned" | "int" => {
                    signed &= word != "unsigned";
                    size = size.or(Some(4));
                }
                "char" => size = Some(1),
                "short" => size = Some(2),
                "long" => {
                    longs += 1;
                    size = Some(if longs == 1 { long_size } else { 8 });
                }
                "enum" => return Some(Self::INT),
                _ => return Self::typedef(word, long_size),
            }
        }
        Self::new(size?, signed)
    }

    fn typedef(name: &str, long_size: usize) -> Option<Self> {
        let (size, signed) = match name.trim_start_matches("__") {
            "u8" | "uint8_t" | "bool" | "_Bool" => (1, false),
            "u16" | "uint16_t" | "le16" | "be16" | "umode_t" => (2, false),
            "u32" | "uint32_t" | "le32" | "be32" | "uint" | "gfp_t" | "dev_t" | "fmode_t"
            | "uid_t" | "gid_t" => (4, false),
            "u64" | "uint64_t" | "le64" | "be64" | "sector_t" => (8, false),
            "s8" | "int8_t" => (1, true),
            "s16" | "int16_t" => (2, true),
            "s32" | "int32_t" | "pid_t" | "kernel_rwf_t" => (4, true),
            "s64" | "int64_t" | "loff_t" | "ktime_t" => (8, true),
            "size_t" | "uintptr_t" | "ulong" | "pgoff_t" => (long_size, false),
            "ssize_t" | "ptrdiff_t" | "off_t" => (long_size, true),
            _ => return None,
        };
        Self::new(size, signed)
    }

    /// Its size in bytes.
    #[inline]
    pub fn size(self) -> usize {
        usize::from(self.bits / 8)
    }

    /// The signed type of the same size.
    pub fn signed(self) -> Self {
        Self { signed: true, ..self }
    }

    /// The unsigned type of the same size.
    pub fn unsigned(self) -> Self {
        Self { signed: false, ..self }
    }

    /// Converts a value of any type to this one.
    #[inline]
    pub fn wrap(self, value: u64) -> u64 {
        let spare = 64 - self.bits;
        let high = value << spare;
        if self.signed { (high.cast_signed() >> spare).cast_unsigned() } else { high >> spare }
    }

    /// The type that an operand of this type is computed in.
    pub fn promoted(self) -> Self {
        if self.bits < 32 { Self::INT } else { self }
    }

    /// The type that C converts the two operands of an operator to.
    pub fn common(self, other: Self) -> Self {
        let (a, b) = (self.promoted(), other.promoted());
        if a.bits > b.bits || (a.bits == b.bits && !a.signed) { a } else { b }
    }
}
