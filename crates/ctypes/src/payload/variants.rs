//! The types of what one map carries.

use crate::payload::printer::put;
use crate::payload::wire::{Malformed, Reader, Writer};
use crate::payload::{Printer, Shape, Type};

/// The most types that one map can carry.
pub const MAX_VARIANTS: usize = 256;
const ANY_SIZE: u32 = u32::MAX;

/// The types of an output map's payloads, told apart by their sizes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    variants: Vec<Variant>,
}

/// One of a map's payloads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variant {
    /// Always a struct. A bare number is its only field.
    pub of: Type,
    /// How many bytes are sent, or `None` if that varies.
    pub size: Option<u32>,
}

/// The size of a payload inside a sample. The kernel pads it so that, with its 4-byte length, it
/// fills whole words.
pub fn padded(size: u32) -> u64 {
    (u64::from(size) + 4).next_multiple_of(8) - 4
}

impl Payload {
    /// Describes a map that carries these types.
    pub fn new(variants: Vec<Variant>) -> Self {
        Self { variants }
    }

    /// Each type that the map carries.
    pub fn variants(&self) -> &[Variant] {
        &self.variants
    }

    /// How many fields and enumerators it has at every depth: a measure of its memory.
    pub fn parts(&self) -> usize {
        self.variants.iter().map(|variant| variant.of.parts()).sum()
    }

    /// Finds the variant whose size matches a sample's raw data. Returns its index, and the data
    /// without padding.
    #[inline]
    pub fn identify<'a>(&self, raw: &'a [u8]) -> Option<(usize, &'a [u8])> {
        self.variants.iter().enumerate().find_map(|(index, variant)| match variant.size {
            None => Some((index, raw)),
            Some(size) => {
                (padded(size) == raw.len() as u64).then(|| (index, &raw[..size as usize]))
            }
        })
    }

    /// The form in which a recording holds it.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        for variant in &self.variants {
            out.word(variant.size.unwrap_or(ANY_SIZE)).optional_type(Some(&variant.of));
        }
        out.0
    }

    /// Decodes what [`Self::encode`] wrote. The bytes may be untrusted.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (mut input, mut variants) = (Reader::new(bytes), Vec::new());
        while variants.is_empty() || !input.rest.is_empty() {
            let size = Some(input.word()?).filter(|&size| size != ANY_SIZE);
            let of = input.optional_type()?.filter(|of| matches!(of.shape(), Shape::Struct(_)));
            if variants.len() == MAX_VARIANTS {
                return Err(Malformed);
            }
            variants.push(Variant { of: of.ok_or(Malformed)?, size });
        }
        Ok(Self { variants })
    }
}

/// Prints the samples of one map.
#[derive(Clone, Debug)]
pub struct PayloadPrinter {
    payload: Payload,
    /// For each variant, its printer and the most bytes that it accounts for.
    printers: Vec<(Printer, u64)>,
}

impl PayloadPrinter {
    /// Lays out each of the types.
    pub fn new(payload: Payload) -> Self {
        let printer = |Variant { of, size }: &Variant| {
            let most = if size.is_some() { of.size().into() } else { padded(of.size()) };
            (Printer::of_fields(of), if is_open_ended(of) { u64::MAX } else { most })
        };
        Self { printers: payload.variants.iter().map(printer).collect(), payload }
    }

    /// Whether a sample's raw data has the size of one of the types.
    #[inline]
    pub fn knows(&self, raw: &[u8]) -> bool {
        self.payload.identify(raw).is_some()
    }

    /// Appends the fields of data that it [`Self::knows`], and how many bytes follow them, if any.
    #[inline]
    pub fn print(&self, out: &mut Vec<u8>, raw: &[u8]) {
        let Some((index, bytes)) = self.payload.identify(raw) else { return };
        let (printer, most) = &self.printers[index];
        printer.print(out, bytes);
        if bytes.len() as u64 > *most {
            let more = bytes.len() - self.payload.variants[index].of.size() as usize;
            put(out, format_args!(" (+{more} bytes)"));
        }
    }
}

/// Whether it ends in a flexible array.
fn is_open_ended(of: &Type) -> bool {
    matches!(of.shape(), Shape::Array { length: 0, .. })
        || of.fields().last().is_some_and(|last| is_open_ended(&last.of))
}
