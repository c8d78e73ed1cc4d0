//! The pieces that payload types and saved maps are stored as: words, and bytes after their length.

use crate::btf::Btf;
use crate::payload::Type;
use crate::payload::types::{Budget, MAX_PARTS, from_btf, to_btf};

/// The error for stored types, or a stored map, that cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its description is damaged, or past the limits of size and nesting")]
pub struct Malformed;

#[derive(Default)]
pub(crate) struct Writer(pub Vec<u8>);

impl Writer {
    pub fn word(&mut self, word: u32) -> &mut Self {
        self.0.extend(word.to_le_bytes());
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.word(bytes.len() as u32).0.extend_from_slice(bytes);
        self
    }

    pub fn optional_type(&mut self, of: Option<&Type>) -> &mut Self {
        self.bytes(&of.map(to_btf).unwrap_or_default())
    }
}

pub(crate) struct Reader<'a> {
    pub rest: &'a [u8],
    /// The budget that all decoded types share, so that many small blobs cannot use much memory.
    parts: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, parts: 4 * MAX_PARTS }
    }

    pub fn word(&mut self) -> Result<u32, Malformed> {
        let (word, rest) = self.rest.split_first_chunk().ok_or(Malformed)?;
        self.rest = rest;
        Ok(u32::from_le_bytes(*word))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.word()? as usize;
        self.rest.split_off(..length).ok_or(Malformed)
    }

    pub fn text(&mut self) -> Result<String, Malformed> {
        Ok(String::from_utf8_lossy(self.bytes()?).into())
    }

    pub fn optional_type(&mut self) -> Result<Option<Type>, Malformed> {
        let blob = self.bytes()?;
        if blob.is_empty() {
            return Ok(None);
        }
        let btf = Btf::parse(blob).map_err(|_| Malformed)?;
        let mut budget = Budget::new(self.parts);
        let before = budget.parts;
        let root = from_btf(&btf, btf.ids().last().ok_or(Malformed)?, &mut budget);
        self.parts -= before - budget.parts;
        root.map(Some).ok_or(Malformed)
    }
}

/// Whether a type is within the limits that apply when it is read back from a recording.
pub fn can_be_stored(of: &Type) -> bool {
    let mut out = Writer::default();
    Reader::new(&out.optional_type(Some(of)).0).optional_type().is_ok()
}
