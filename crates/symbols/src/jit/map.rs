//! `/tmp/perf-PID.map`: a line of `START SIZE NAME` for each function.

use std::ops::Range;

use crate::Symbol;
use crate::range_map::RangeMap;

/// A perf map.
pub struct PerfMap {
    names: String,
    by_address: RangeMap<Range<usize>>,
    /// The number of the first line that is not blank and could not be read.
    pub first_bad_line: Option<usize>,
}

impl PerfMap {
    /// Reads the lines that are well-formed.
    pub fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let (mut names, mut entries, mut first_bad_line) = (String::new(), Vec::new(), None);
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            match entry(line) {
                Some((addresses, name)) => {
                    entries.push((addresses, names.len()..names.len() + name.len()));
                    names.push_str(name);
                }
                None if line.trim_ascii().is_empty() => {}
                None => first_bad_line = first_bad_line.or(Some(number)),
            }
        }
        Self { names, by_address: entries.into_iter().collect(), first_bad_line }
    }

    /// The function at `address`. A map has no times, so of several the last written is taken.
    pub fn lookup(&self, address: u64) -> Option<Symbol<'_>> {
        let (name, offset) = self.by_address.find(address).max_by_key(|(name, _)| name.start)?;
        Some(Symbol { name: &self.names[name.clone()], offset })
    }
}

fn entry(line: &str) -> Option<(Range<u64>, &str)> {
    let mut rest = line.trim_ascii();
    let mut number = || {
        let (digits, after) = rest.split_once([' ', '\t'])?;
        rest = after.trim_ascii_start();
        let digits = digits.strip_prefix("0x").or(digits.strip_prefix("0X")).unwrap_or(digits);
        u64::from_str_radix(digits, 16).ok()
    };
    let (start, size) = (number()?, number()?);
    Some((start..start.checked_add(size)?, rest))
}
