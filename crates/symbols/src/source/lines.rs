//! A unit's table of source lines.

use std::ops::Range;

use gimli::UnitRef;

use super::{SourceLine, is_linked};
use crate::dwarf::{Reader, file_path};
use crate::range_map::RangeMap;

#[derive(Default)]
pub(super) struct Lines {
    /// The paths of the files, by their index in the table.
    paths: Vec<Option<String>>,
    rows: Vec<Row>,
    /// Each run of rows over rising addresses.
    sequences: RangeMap<Range<usize>>,
}

struct Row {
    address: u64,
    file: u32,
    line: u32,
}

impl Lines {
    pub fn parse(unit: UnitRef<Reader>) -> Self {
        let Some(program) = unit.line_program.clone() else { return Self::default() };
        let (mut rows, mut sequences, mut first) = (Vec::<Row>::new(), Vec::new(), 0);
        let mut program = program.rows();
        while let Ok(Some((_, row))) = program.next_row() {
            let address = row.address();
            if !row.end_sequence() {
                let line = row.line().map_or(0, |line| line.get() as u32);
                rows.push(Row { address, file: row.file_index() as u32, line });
                continue;
            }
            match rows.get(first).map(|start| start.address..address).filter(is_linked) {
                Some(addresses) => sequences.push((addresses, first..rows.len())),
                None => rows.truncate(first),
            }
            first = rows.len();
        }
        let header = program.header();
        let path = |file| file_path(unit, header, file)?.into_os_string().into_string().ok();
        let paths = (0..=header.file_names().len() as u64).map(path);
        Self { paths: paths.collect(), rows, sequences: sequences.into_iter().collect() }
    }

    /// The addresses that have lines.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.sequences.ranges()
    }

    pub fn at(&self, address: u64) -> Option<SourceLine<'_>> {
        let rows = &self.rows[self.sequences.find(address).next()?.0.clone()];
        let row = rows[..rows.partition_point(|row| row.address <= address)].last()?;
        self.source_line(row.file.into(), row.line)
    }

    pub fn source_line(&self, file: u64, line: u32) -> Option<SourceLine<'_>> {
        Some(SourceLine { path: self.paths.get(usize::try_from(file).ok()?)?.as_ref()?, line })
    }
}
