//! A unit's table of source lines.

use std::ops::Range;
use std::path::PathBuf;

use gimli::{LineProgramHeader, UnitRef};

use super::{Reader, SourceLine, is_linked};
use crate::range_map::RangeMap;

/// A forged table could otherwise name one long string as each of many files.
const MAX_PATH: usize = 4096;

#[derive(Default)]
pub(super) struct Lines {
    /// By number.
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
        let paths = (0..=header.file_names().len() as u64).map(|file| path(unit, header, file));
        Self { paths: paths.collect(), rows, sequences: sequences.into_iter().collect() }
    }

    /// The addresses that have lines.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.sequences.ranges()
    }

    pub fn at(&self, address: u64) -> Option<SourceLine<'_>> {
        let rows = &self.rows[self.sequences.find(address).next()?.0.clone()];
        let row = rows[..rows.partition_point(|row| row.address <= address)].last()?;
        self.place(row.file.into(), row.line)
    }

    pub fn place(&self, file: u64, line: u32) -> Option<SourceLine<'_>> {
        Some(SourceLine { path: self.paths.get(usize::try_from(file).ok()?)?.as_ref()?, line })
    }
}

fn path<'a>(
    unit: UnitRef<Reader<'a>>,
    header: &LineProgramHeader<Reader<'a>>,
    number: u64,
) -> Option<String> {
    let file = header.file(number)?;
    // Folder 0 is the one that the compiler ran in.
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts = [folder, Some(file.path_name())].map(|part| unit.attr_string(part?).ok());
    let parts = unit.comp_dir.iter().chain(parts.iter().flatten());
    let path: Option<PathBuf> = parts
        .map(|part| (part.len() <= MAX_PATH).then(|| part.to_string_lossy().into_owned()))
        .collect();
    path?.into_os_string().into_string().ok()
}
