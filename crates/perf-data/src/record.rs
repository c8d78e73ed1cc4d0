//! Records as they lie in a ring or a file, borrowed and not yet decoded.

use crate::cursor::Cursor;
use crate::error::Corruption;
use crate::kind;
use crate::put::Put;

/// The size of the header that starts each record.
pub const HEADER_SIZE: usize = 8;
/// The largest record that is a whole number of words.
pub(crate) const MAX_RECORD: usize = u16::MAX as usize & !7;

/// One record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// One of [`kind`].
    pub kind: u32,
    /// Bits of [`kind::misc`].
    pub misc: u16,
    /// All that follows the header, with the trailer if there is one.
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record that `bytes` start with, or `None` if they end before it does.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Result<Option<Self>, Corruption> {
        let Some((header, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let (kind, misc, len) = parse_header(*header)?;
        Ok(Cursor(rest).bytes(len).map(|body| Self { kind, misc, body }))
    }

    /// The record's size, header included.
    pub fn size(&self) -> usize {
        HEADER_SIZE + self.body.len()
    }

    /// Appends it as it was stored.
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        out.put(&self.kind).put(&[self.misc, self.size() as u16]).put(self.body);
    }

    /// Where the CPU was running: [`kind::misc::KERNEL`], [`kind::misc::USER`] and so on.
    pub fn cpumode(&self) -> u16 {
        self.misc & kind::misc::CPUMODE_MASK
    }

    /// Whether the type is one of the kernel's, so that the record belongs to an event.
    pub fn is_from_kernel(&self) -> bool {
        self.kind < kind::HEADER_ATTR
    }
}

/// A header's type, `misc` and length of body.
#[inline]
pub(crate) fn parse_header(header: [u8; HEADER_SIZE]) -> Result<(u32, u16, usize), Corruption> {
    let [k0, k1, k2, k3, m0, m1, s0, s1] = header;
    let kind = u32::from_ne_bytes([k0, k1, k2, k3]);
    let size = u16::from_ne_bytes([s0, s1]);
    // Types are handed out in sequence, so a large one is garbage and not a future record.
    match usize::from(size).checked_sub(HEADER_SIZE) {
        Some(len) if (1..256).contains(&kind) => Ok((kind, u16::from_ne_bytes([m0, m1]), len)),
        _ => Err(Corruption::NotARecord { kind, size }),
    }
}

/// The whole records at the start of a slice, such as a span of a ring, in stored order.
#[derive(Clone)]
pub struct Records<'a> {
    rest: &'a [u8],
}

impl<'a> Records<'a> {
    /// Starts at the first byte of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// The bytes not yet walked. At the end, they are the start of an incomplete record.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Corruption>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let next = Record::first(self.rest).transpose()?;
        self.rest = match next {
            Ok(record) => &self.rest[record.size()..],
            Err(_) => &[],
        };
        Some(next)
    }
}
