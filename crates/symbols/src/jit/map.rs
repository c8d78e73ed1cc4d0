//! `/tmp/perf-PID.map`: a line of `START SIZE NAME` for each function.
//!
//! A map has no times, and a compiler reuses its memory. Where lines overlap, only the map's size
//! around the time of a sample shows which line applied.

use std::ops::Range;
use std::sync::OnceLock;

use crate::Symbol;
use crate::range_map::RangeMap;

/// A perf map.
#[derive(Default)]
pub struct PerfMap {
    text: Vec<u8>,
    /// The well-formed lines, in order.
    lines: Vec<MapLine>,
    by_address: RangeMap<usize>,
    /// The offset of the first line that is not blank and could not be read.
    first_bad_offset: Option<usize>,
}

struct MapLine {
    addresses: Range<u64>,
    /// Where it is in the text, with its newline.
    place: Range<usize>,
    name: Range<usize>,
    shown_name: OnceLock<Box<str>>,
}

/// What a map says of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapLookup<'a> {
    /// No line has it.
    Nothing,
    /// This function lay there.
    Function(Symbol<'a>),
    /// Several functions lay there, and it is not known which one is meant.
    Several,
}

/// How many bytes of a map had been written at the time of a sample.
#[derive(Clone, Copy, Debug)]
pub struct Written {
    /// Its size at some time before.
    pub at_least: u64,
    /// Its size at some time after.
    pub at_most: u64,
}

impl Written {
    /// Nothing is known.
    pub const UNKNOWN: Self = Self { at_least: 0, at_most: u64::MAX };
}

/// Some lines of a map.
pub struct Excerpt {
    /// A map of only those.
    pub map: PerfMap,
    /// Where each of them ends in the whole map.
    ends: Vec<usize>,
}

impl Excerpt {
    /// The size that the excerpt had when the whole map had this size.
    pub fn size_at(&self, size: u64) -> u64 {
        let count = self.ends.partition_point(|&end| end as u64 <= size);
        self.map.lines[..count].last().map_or(0, |line| line.place.end as u64)
    }
}

impl PerfMap {
    /// How many bytes at a map's end its checksum covers.
    pub const CHECKED_SIZE: usize = 256;

    /// Reads the lines that are well-formed.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut map = Self::default();
        map.extend(bytes);
        map
    }

    /// Adds what was appended to the file.
    pub fn extend(&mut self, more: &[u8]) {
        // The last line may have been written only in part.
        let mut start = self.text.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        self.lines.pop_if(|line| line.place.start >= start);
        self.first_bad_offset.take_if(|offset| *offset >= start);
        self.text.extend_from_slice(more);
        for text in self.text[start..].split_inclusive(|&byte| byte == b'\n') {
            match MapLine::parse(text, start) {
                Some(line) => self.lines.push(line),
                None if text.trim_ascii().is_empty() => {}
                None => self.first_bad_offset = self.first_bad_offset.or(Some(start)),
            }
            start += text.len();
        }
        self.by_address = self.lines.iter().map(|line| line.addresses.clone()).zip(0..).collect();
    }

    /// All that was read.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The number of the first line that is not blank and could not be read.
    pub fn first_bad_line(&self) -> Option<usize> {
        Some(1 + self.text[..self.first_bad_offset?].iter().filter(|&&it| it == b'\n').count())
    }

    /// The checksum of a map that ends with these bytes.
    pub fn checksum(ending: &[u8]) -> u32 {
        crc32fast::hash(&ending[ending.len().saturating_sub(Self::CHECKED_SIZE)..])
    }

    /// The checksum that this map had at this size, unless it is shorter.
    pub fn checksum_at(&self, size: u64) -> Option<u32> {
        self.text.get(..usize::try_from(size).ok()?).map(Self::checksum)
    }

    /// The function at `address`, at a time when so much of the map had been written.
    pub fn lookup(&self, address: u64, written: Written) -> MapLookup<'_> {
        let holding = || self.by_address.find(address).map(|(&number, _)| &self.lines[number]);
        let end = |line: &&MapLine| line.place.end as u64;
        // The last line that was surely written replaces all before it.
        let from = holding().map(|line| end(&line)).filter(|&end| end <= written.at_least).max();
        let possible = from.unwrap_or(0)..=written.at_most.max(written.at_least);
        let mut candidates = holding().filter(|line| possible.contains(&end(line)));
        // A compiler that buffers its map writes a line after the function has run.
        let Some(line) = candidates.next().or_else(|| holding().min_by_key(end)) else {
            return MapLookup::Nothing;
        };
        let name = |line: &MapLine| &self.text[line.name.clone()];
        if candidates.any(|other| name(other) != name(line)) {
            return MapLookup::Several;
        }
        let name = line.shown_name.get_or_init(|| String::from_utf8_lossy(name(line)).into());
        MapLookup::Function(Symbol { name, offset: address - line.addresses.start })
    }

    /// The lines whose addresses `is_wanted` accepts.
    pub fn excerpt(&self, is_wanted: impl Fn(&Range<u64>) -> bool) -> Excerpt {
        let (mut text, mut ends) = (Vec::new(), Vec::new());
        for line in self.lines.iter().filter(|line| is_wanted(&line.addresses)) {
            text.extend_from_slice(&self.text[line.place.clone()]);
            ends.push(line.place.end);
        }
        Excerpt { map: Self::parse(&text), ends }
    }
}

impl MapLine {
    /// `offset` is that of `text` in the map.
    fn parse(text: &[u8], offset: usize) -> Option<Self> {
        let content = text.trim_ascii_end();
        let mut rest = content.trim_ascii_start();
        let mut number = || {
            let (digits, after) = rest.split_at(rest.iter().position(|it| b" \t".contains(it))?);
            rest = after.trim_ascii_start();
            let digits = str::from_utf8(digits).ok()?;
            let digits = digits.strip_prefix("0x").or(digits.strip_prefix("0X")).unwrap_or(digits);
            u64::from_str_radix(digits, 16).ok()
        };
        let (start, size) = (number()?, number()?);
        let name_end = offset + content.len();
        Some(Self {
            addresses: start..start.checked_add(size)?,
            place: offset..offset + text.len(),
            name: name_end - rest.len()..name_end,
            shown_name: OnceLock::new(),
        })
    }
}
