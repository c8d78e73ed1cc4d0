//! Writes a recording, to a file or down a pipe.

mod destination;
pub mod existing;
mod features;
pub mod names;

use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Result, anyhow};
use probeline_format::KERNEL_PATH;
use probeline_format::write::{
    BuildId, EventEntry, Features, FileLayout, SyntheticRecords, pipe_start,
};
use probeline_sys::mapped_file::MappedFile;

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

    /// Completes the recording.
    pub fn finish(&mut self, programs: names::Programs) -> Result<Written> {
        let Some((layout, mut features)) = self.ending.take() else {
            return Ok(Written { bytes: self.size, samples: None });
        };
        // The events are off by now, so this walk takes no time from draining their rings.
        let contents = MappedFile::new(&self.destination.file)?;
        let names::Ending { records, samples } =
            names::complete(&contents, &mut features, programs)?;
        self.write(&records)?;

        let data_size = self.size - layout.data_offset;
        self.write(&layout.end(data_size, &features))?;
        self.destination.file.write_all_at(&layout.header(data_size, &features), 0)?;
        Ok(Written { bytes: self.size, samples: Some(samples) })
    }
}
