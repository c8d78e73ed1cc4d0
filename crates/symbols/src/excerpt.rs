//! The names, lines and inlined calls at some offsets of a file, as a recording carries them.

use rustc_hash::FxHashMap;

use crate::{Binary, Detail, Files, SourceFrame, SourceLine, Spelling, Symbol, packed};

/// Stands for a string or a distance that is not known.
const NONE: u32 = u32::MAX;
const STUB_SUFFIX: &str = "@plt";

/// What a recording knows of one file.
#[derive(Default)]
pub struct Excerpt {
    sites: FxHashMap<u64, Site>,
    strings: Vec<Box<str>>,
}

struct Site {
    /// How far it lies into its function.
    distance: u32,
    symbol: u32,
    /// For each frame, its function, its file and its line.
    frames: Box<[[u32; 3]]>,
}

/// Numbers the strings of one piece.
#[derive(Default)]
struct Strings<'a> {
    numbers: FxHashMap<&'a str, u32>,
    bytes: Vec<u8>,
}

impl<'a> Strings<'a> {
    fn number(&mut self, text: Option<&'a str>) -> u32 {
        let (Some(text), next) = (text, self.numbers.len() as u32) else { return NONE };
        *self.numbers.entry(text).or_insert_with(|| {
            self.bytes.extend(text.bytes().filter(|&byte| byte != 0).chain([0]));
            next
        })
    }
}

impl Excerpt {
    /// Encodes a piece for these offsets. `binary` must be [for an excerpt](Binary::for_excerpt).
    pub fn encode(binary: &Binary, files: &dyn Files, offsets: &[u64]) -> Vec<u8> {
        let (mut strings, mut words) = (Strings::default(), Vec::new());
        for &offset in offsets {
            let symbol = binary.lookup(offset);
            let distance = symbol.map(|it| it.offset).or_else(|| binary.offset_in_function(offset));
            let distance = distance.and_then(|it| it.try_into().ok()).unwrap_or(NONE);
            let frames = binary.source_frames(files, offset, Detail::Lines);
            words.extend([offset as u32, (offset >> 32) as u32, distance]);
            words.extend([strings.number(symbol.map(|it| it.name)), frames.len() as u32]);
            for SourceFrame { function, line } in frames {
                words.extend([strings.number(function), strings.number(line.map(|it| it.path))]);
                words.push(line.map_or(0, |it| it.line));
            }
        }
        let mut plain = (strings.bytes.len() as u32).to_le_bytes().to_vec();
        plain.append(&mut strings.bytes);
        plain.extend(words.into_iter().flat_map(u32::to_le_bytes));
        // Only a lack of memory makes that fail, and an empty piece has no names.
        zstd::bulk::compress(&plain, 1).unwrap_or_default()
    }

    /// Joins the pieces of one file. What is damaged counts as missing.
    pub fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>, spelling: Spelling) -> Self {
        let mut excerpt = Self::default();
        for piece in pieces.into_iter().filter_map(packed::unpack) {
            excerpt.add((*piece).as_ref(), spelling);
        }
        excerpt
    }

    fn add(&mut self, piece: &[u8], spelling: Spelling) -> Option<()> {
        let (&size, rest) = piece.split_first_chunk()?;
        let (strings, rest) = rest.split_at_checked(u32::from_le_bytes(size) as usize)?;
        let first = u32::try_from(self.strings.len()).ok()?;
        let spelled = |text: &[u8]| match text.strip_suffix(STUB_SUFFIX.as_bytes()) {
            Some(function) => spelling.apply(function) + STUB_SUFFIX,
            None => spelling.apply(text),
        };
        self.strings.extend(strings.split(|&byte| byte == 0).map(|text| spelled(text).into()));
        let mut words = rest.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        let string = |number: u32| number.saturating_add(first);
        while let Some(low) = words.next() {
            let mut next = || words.next();
            let (high, distance, symbol, count) = (next()?, next()?, string(next()?), next()?);
            let frames = (0..count).map(|_| Some([string(next()?), string(next()?), next()?]));
            let site = Site { distance, symbol, frames: frames.collect::<Option<_>>()? };
            self.sites.insert(u64::from(high) << 32 | u64::from(low), site);
        }
        Some(())
    }

    fn string(&self, number: u32) -> Option<&str> {
        self.strings.get(number as usize).map(|text| &**text)
    }

    /// Whether the recorder has looked this offset up.
    pub fn has(&self, file_offset: u64) -> bool {
        self.sites.contains_key(&file_offset)
    }

    /// As [`Binary::lookup`] gave it.
    pub fn lookup(&self, file_offset: u64) -> Option<Symbol<'_>> {
        let site = self.sites.get(&file_offset)?;
        Some(Symbol { name: self.string(site.symbol)?, offset: site.distance.into() })
    }

    /// How far an offset lies into its function, which need have no name.
    pub fn offset_in_function(&self, file_offset: u64) -> Option<u64> {
        Some(self.sites.get(&file_offset)?.distance).filter(|&it| it != NONE).map(u64::from)
    }

    /// As [`Binary::source_frames`] gave them.
    pub fn source_frames(&self, file_offset: u64, detail: Detail) -> Vec<SourceFrame<'_>> {
        let frame = |&[function, path, line]: &[u32; 3]| SourceFrame {
            function: self.string(function),
            line: (self.string(path).filter(|_| detail == Detail::Lines))
                .map(|path| SourceLine { path, line }),
        };
        self.sites.get(&file_offset).map_or(Vec::new(), |it| it.frames.iter().map(frame).collect())
    }
}
