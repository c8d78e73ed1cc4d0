//! A map's contents, kept in a recording.

mod histogram;
mod plain;

pub use self::histogram::{NotAHistogram, write_bars};
use crate::payload::Type;
use crate::payload::printer::put;
use crate::payload::text::escaped;
use crate::payload::wire::{Malformed, Reader, Writer};

/// A map as it was when a recording ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedMap {
    /// Its name, not yet escaped.
    pub name: String,
    /// What its keys mean.
    pub kind: MapKind,
    /// The type of its keys. It is ignored if its size is not `key_size`.
    pub key_type: Option<Type>,
    /// The type of its values. It is ignored if it is larger than `value_size`.
    pub value_type: Option<Type>,
    /// The bytes in a key.
    pub key_size: u32,
    /// The bytes in one copy of a value, without the kernel's padding.
    pub value_size: u32,
    /// One, or the number of CPUs of a per-CPU map.
    pub copies: u32,
    /// How it is printed.
    pub style: Style,
    /// For each entry its key, then each copy of its value.
    pub entries: Vec<u8>,
}

/// What a map's keys mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    /// Every index has a slot, so those that hold only zeros are not printed.
    Array,
    /// A key is there because a program put it there.
    Hash,
    /// The one value is a section of variables.
    Globals,
}

/// How a map is printed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Style {
    /// A line for each entry.
    Plain,
    /// Slot `i` counts the values from 2^`i` up to the next power, and slot 0 counts zeros too.
    Log2 {
        /// What is counted, or nothing. `ns` is printed as times.
        unit: String,
    },
}

/// A key, and every copy of its value.
type MapEntry<'a> = (&'a [u8], &'a [u8]);

impl SavedMap {
    /// Each entry's key, and all the copies of its value.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let entries = self.entries.chunks_exact(self.entry_size().max(1));
        entries.filter_map(|entry| entry.split_at_checked(self.key_size as usize))
    }

    fn entry_size(&self) -> usize {
        self.key_size as usize + self.copies as usize * self.value_size as usize
    }

    /// Checks that the type of its values suits its style. Entries are not examined, so this works
    /// before recording starts.
    pub fn check(&self) -> Result<(), NotAHistogram> {
        match self.style {
            Style::Plain => Ok(()),
            Style::Log2 { .. } => histogram::HistogramLayout::of(self).map(drop),
        }
    }

    /// Appends its name and contents as lines, fit for a terminal.
    /// It is printed plainly if it does not pass [`Self::check`].
    pub fn write(&self, out: &mut Vec<u8>) {
        put(out, format_args!("{}:\n", escaped(&self.name)));
        let start = out.len();
        match (&self.style, histogram::HistogramLayout::of(self)) {
            _ if self.value_size == 0 || self.copies == 0 => {}
            (Style::Log2 { unit }, Ok(counts)) => histogram::write(out, self, &counts, unit),
            _ => plain::write(out, self),
        }
        if out.len() == start {
            out.extend_from_slice(b"  (empty)\n");
        }
    }

    /// The type that its keys are printed as, or `None` if they are printed as bytes.
    pub fn key_or_integer(&self) -> Option<Type> {
        let declared = self.key_type.clone().filter(|of| of.size() == self.key_size);
        declared.or_else(|| Type::unsigned(self.key_size))
    }

    /// The type that its values are printed as, or `None` if they are printed as bytes.
    pub fn value_or_integer(&self) -> Option<Type> {
        let declared = self.value_type.clone().filter(|of| of.size() <= self.value_size);
        declared.or_else(|| Type::unsigned(self.value_size))
    }

    /// The form in which a recording holds it.
    pub fn encode(&self) -> Vec<u8> {
        let (style, unit) = match &self.style {
            Style::Plain => (0, ""),
            Style::Log2 { unit } => (1, &**unit),
        };
        let mut out = Writer::default();
        out.word(self.kind as u32).word(style);
        out.word(self.key_size).word(self.value_size).word(self.copies);
        out.bytes(self.name.as_bytes()).bytes(unit.as_bytes());
        out.optional_type(self.key_type.as_ref()).optional_type(self.value_type.as_ref());
        out.bytes(&self.entries);
        out.0
    }

    /// Decodes what [`Self::encode`] wrote. The bytes may be untrusted.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        const MAX_UNIT: usize = 256;
        let mut input = Reader::new(bytes);
        let kinds = [MapKind::Array, MapKind::Hash, MapKind::Globals];
        let kind = *kinds.get(input.word()? as usize).ok_or(Malformed)?;
        let style = input.word()?;
        let [key_size, value_size, copies] = [input.word()?, input.word()?, input.word()?];
        let (name, unit) = (input.text()?, input.text()?);
        let style = match style {
            0 => Style::Plain,
            1 if unit.len() <= MAX_UNIT => Style::Log2 { unit },
            _ => return Err(Malformed),
        };
        let (key_type, value_type) = (input.optional_type()?, input.optional_type()?);
        let entries = input.bytes()?.to_vec();
        let map =
            Self { name, kind, key_type, value_type, key_size, value_size, copies, style, entries };
        let is_whole = map.entries.len().is_multiple_of(map.entry_size());
        (is_whole && value_size > 0 && copies > 0).then_some(map).ok_or(Malformed)
    }
}
