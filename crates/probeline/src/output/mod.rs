//! Writes a recording, to a file or down a pipe.

mod destination;
pub mod existing;
mod features;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, anyhow};
use probeline_format::write::{
    BuildId, EventEntry, Features, FileLayout, SyntheticRecords, pipe_start,
};
use probeline_format::{KERNEL_PATH, Records, SideBand, kind};
use probeline_symbols::build_id;
use probeline_sys::mapped_file::{MappedFile, open_regular};

pub use self::destination::Destination;
use crate::events::Selection;
use crate::host::kernel;
use crate::session::Session;

pub struct Output {
    pub destination: Destination,
    /// What a file still needs at its end. A pipe has had it all at its start.
    ending: Option<(FileLayout, Features)>,
    size: u64,
}

/// What was written.
pub struct Written {
    pub bytes: u64,
    /// Unknown for a pipe, which cannot be read again.
    pub samples: Option<u64>,
}

impl Output {
    /// Writes all that comes before the records.
    pub fn start(
        destination: Destination,
        selection: &Selection,
        session: &Session,
    ) -> Result<Self> {
        let ids: Vec<_> = (0..selection.events.len()).map(|event| session.ids(event)).collect();
        let entries: Vec<_> = (selection.events.iter().zip(&ids))
            .map(|(event, ids)| EventEntry { attr: &event.attr, name: &event.name, ids })
            .collect();
        let mut features = features::describe(selection, &entries)?;
        let kernel = kernel::build_id().map(|id| BuildId {
            path: KERNEL_PATH.to_vec(),
            id,
            is_kernel: true,
        });

        let (start, ending) = if destination.is_stream() {
            let start = pipe_start(&entries, &features)
                .map_err(|error| anyhow!("{error}; record to a file"))?;
            let mut records = SyntheticRecords::new(entries[0].attr);
            kernel.inspect(|kernel| records.build_id(kernel));
            ([&start, records.as_bytes()].concat(), None)
        } else {
            kernel.inspect(|kernel| features.add_build_id(kernel));
            let (layout, start) = FileLayout::start(&entries);
            (start, Some((layout, features)))
        };
        let mut output = Self { destination, ending, size: 0 };
        output.write(&start)?;
        Ok(output)
    }

    pub fn write(&mut self, records: &[u8]) -> io::Result<()> {
        self.destination.file.write_all(records).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot write to '{}': {error}", self.destination.name),
            )
        })?;
        self.size += records.len() as u64;
        Ok(())
    }

    /// Completes the recording, with the build ids of the mapped programs if `build_ids`.
    pub fn finish(&mut self, build_ids: bool) -> Result<Written> {
        let Some((layout, mut features)) = self.ending.take() else {
            return Ok(Written { bytes: self.size, samples: None });
        };
        // The events are off by now, so this walk takes no time from draining their rings.
        let contents = MappedFile::new(&self.destination.file)?;
        let mut samples = 0;
        let mut programs = BTreeSet::new();
        for record in Records::new(contents.get(layout.data_offset as usize..).unwrap_or_default())
        {
            let record = record?;
            samples += u64::from(record.kind == kind::SAMPLE);
            if build_ids
                && record.kind == kind::MMAP2
                && let SideBand::Mmap(mapping) = SideBand::parse(record)?
                && mapping.executable
            {
                programs.insert(mapping.path);
            }
        }
        programs
            .into_iter()
            .filter_map(build_id_of)
            .for_each(|found| features.add_build_id(&found));

        let data_size = self.size - layout.data_offset;
        self.write(&layout.end(data_size, &features))?;
        self.destination.file.write_all_at(&layout.header(data_size, &features), 0)?;
        Ok(Written { bytes: self.size, samples: Some(samples) })
    }
}

fn build_id_of(path: &[u8]) -> Option<BuildId> {
    let file = Some(Path::new(OsStr::from_bytes(path))).filter(|path| path.is_absolute())?;
    let contents = MappedFile::new(&open_regular(file).ok()?).ok()?;
    Some(BuildId {
        path: path.to_vec(),
        id: build_id::of_elf(&contents)?.to_vec(),
        is_kernel: false,
    })
}
