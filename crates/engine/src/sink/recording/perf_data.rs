//! One recording. As a file, it is whole at every moment up to its last checkpoint.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::io;

use anyhow::Result;
use probeline_host::destination::Destination;
use probeline_host::kernel;
use probeline_perf_data::KERNEL_PATH;
use probeline_perf_data::attr::Attr;
use probeline_perf_data::stacks::ScriptFrame;
use probeline_perf_data::write::{
    BuildId, Compressor, EventEntry, FINISHED_INIT, Features, FileLayout, Patch, PipeIds,
    SyntheticRecords, pipe_start,
};

use super::disk::Disk;
use super::names;
use super::writer::FileWriter;
use crate::plan::OutputOptions;
use crate::source::{EventIndex, Reassembler};

pub struct PerfData {
    pub destination: Destination,
    writer: FileWriter,
    disk: Disk,
    /// What a file needs at its checkpoints and its end. A pipe has had it all at its start.
    frame: Option<(FileLayout, Features)>,
    /// What lets records follow the last checkpoint.
    cover: Option<Patch>,
    /// Present for a pipe that cannot list every id.
    pipe_ids: Option<(Reassembler, PipeIds)>,
    compressor: Option<Compressor>,
    observer: names::Observer,
    /// Present for a file, whose records it reads back.
    namer: Option<names::BackgroundNamer>,
    /// Whether the last checkpoint has records of the kernel's that the namer has not begun on.
    has_unnamed: bool,
    /// Whether names have to wait for the end, because the mappings come only there.
    names_at_end: bool,
    /// Whether the kernel's records have been written since the last checkpoint.
    has_new_events: bool,
    /// Where the records ended at the last checkpoint.
    records_end: u64,
    first_attr: Attr,
    /// How many frames of interpreted code it has.
    script_frames: usize,
    size: u64,
    /// The sizes at the last checkpoint, and before the first sample.
    committed: u64,
    opening: u64,
}

/// What was written.
#[derive(Default)]
pub struct OutputTotals {
    /// The name of the file, or the pattern of the files' names.
    pub name: String,
    /// Their size.
    pub bytes: u64,
    /// Each event's number of samples. It is unknown for a pipe, which cannot be read again.
    pub samples: Option<Vec<u64>>,
    /// The bytes that were compressed, before and after.
    pub compressed: Option<(u64, u64)>,
    /// What the user can do to get the names that are missing.
    pub advice: BTreeSet<String>,
}

impl PerfData {
    /// Writes all that comes before the records.
    pub(super) fn start(
        destination: Destination,
        disk: Disk,
        entries: &[EventEntry],
        mut features: Features,
        options: OutputOptions,
        has_snapshots: bool,
    ) -> Result<Self> {
        let writer = FileWriter::new(&destination, options.waiting_writes)?;
        let compressor = options.compression.map(Compressor::new).transpose()?;
        if let Some(compressor) = &compressor {
            compressor.describe(&mut features);
        }
        let kernel = kernel::build_id().map(|id| BuildId {
            path: KERNEL_PATH.to_vec(),
            id,
            is_kernel: true,
        });
        let (start, frame) = if destination.is_stream() {
            let start = pipe_start(entries, &features);
            let mut records = SyntheticRecords::new(entries[0].attr);
            if let Some(kernel) = &kernel {
                records.build_id(kernel);
            }
            ([&start, records.as_bytes()].concat(), None)
        } else {
            if let Some(kernel) = &kernel {
                features.add_build_id(kernel);
            }
            let (layout, start) = FileLayout::start_with(entries, &features);
            (start, Some((layout, features)))
        };
        let pipe_ids = destination.is_stream().then(|| PipeIds::new(entries)).flatten();
        let namer = frame.as_ref().map(|(layout, _): &(FileLayout, _)| {
            let events = EventIndex::new(entries.iter().map(|it| (*it.attr, it.ids.to_vec())));
            let file = destination.file.try_clone()?;
            io::Result::Ok(
                names::Namer::new(
                    file,
                    layout.data_offset,
                    events,
                    options.build_ids,
                    has_snapshots,
                )
                .into(),
            )
        });
        let mut output = Self {
            namer: namer.transpose()?,
            has_unnamed: false,
            names_at_end: options.tail_synthesize,
            has_new_events: false,
            records_end: 0,
            first_attr: *entries[0].attr,
            script_frames: 0,
            destination,
            writer,
            disk,
            frame,
            cover: None,
            pipe_ids: pipe_ids.map(|ids| (Reassembler::default(), ids)),
            compressor,
            observer: names::Observer::new(entries.iter().map(|it| it.attr), options.build_ids),
            size: 0,
            committed: 0,
            opening: 0,
        };
        output.write(&start)?;
        Ok(output)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether it has this size, and more than what any file starts with.
    pub fn has_outgrown(&self, size: u64) -> bool {
        self.size >= size.max(self.opening + size / 2)
    }

    /// Writes records of our own, as they are.
    pub fn write(&mut self, records: &[u8]) -> io::Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let claimed = self.disk.claim(records.len() as u64);
        claimed.map_err(|error| self.writer.fail(&self.destination, self.committed, &error))?;
        self.writer.append(records)?;
        self.size += records.len() as u64;
        Ok(())
    }

    /// Writes the records that describe what was already there.
    pub fn write_opening(&mut self, records: &[u8]) -> io::Result<()> {
        self.observer.scan(records);
        self.write(records)
    }

    /// Writes what has changed about the mapped files, the modules and the perf maps, and the names
    /// that have been found since.
    pub fn observe(&mut self) -> io::Result<()> {
        let mut records = self.observer.look()?;
        let Some(namer) = &mut self.namer else {
            self.observer.forget();
            return self.write(&records);
        };
        if let Some(names) = namer.take_piece() {
            let mut piece = SyntheticRecords::new(&self.first_attr);
            piece.more_names(&names).map_err(io::Error::other)?;
            records.extend_from_slice(piece.as_bytes());
        }
        let is_readable = self.writer.is_whole_up_to(self.committed);
        if self.has_unnamed && is_readable && !namer.is_busy() {
            self.has_unnamed = false;
            namer.start(self.records_end, self.observer.perf_maps());
        }
        self.write(&records)
    }

    /// Whether names are still to come for the records up to the last checkpoint.
    pub fn is_naming(&self) -> bool {
        self.namer.as_ref().is_some_and(|namer| namer.is_busy() || self.has_unnamed)
    }

    /// Writes those of the run's frames of interpreted code that it does not have yet.
    pub fn write_script_frames(&mut self, all: &[ScriptFrame]) -> io::Result<()> {
        let new = &all[std::mem::replace(&mut self.script_frames, all.len())..];
        let mut records = SyntheticRecords::new(&self.first_attr);
        if !new.is_empty() {
            records.script_frames(new).map_err(io::Error::other)?;
        }
        self.write(records.as_bytes())
    }

    /// Writes the kernel's records, compressed if that was asked for.
    pub fn write_events(&mut self, records: &[u8]) -> io::Result<()> {
        self.has_new_events |= !records.is_empty();
        self.observer.scan(records);
        let Some((reassembler, ids)) = &mut self.pipe_ids else { return self.pack(records) };
        let mut listed = Vec::with_capacity(records.len());
        reassembler.read(records, |record| ids.put(&mut listed, record));
        self.pack(&listed)
    }

    fn pack(&mut self, records: &[u8]) -> io::Result<()> {
        let Some(mut compressor) = self.compressor.take() else { return self.write(records) };
        let written = compressor.pack(records).and_then(|packed| self.write(packed));
        self.compressor = Some(compressor);
        written
    }

    /// Marks the end of what comes before any sample.
    pub fn end_opening(&mut self) -> io::Result<()> {
        // A pipe's reader cannot look ahead for the build ids of what is already running.
        let observed =
            if self.frame.is_none() { self.observer.look_at_all() } else { self.observer.look() };
        self.write(&observed?)?;
        self.write(&FINISHED_INIT)?;
        (self.opening, self.has_new_events) = (self.size, false);
        Ok(())
    }

    pub fn needs_commit(&self) -> bool {
        self.frame.is_some() && self.size > self.committed
    }

    /// Makes all that is written readable, even if nothing more ever is.
    pub fn commit(&mut self) -> io::Result<()> {
        self.start_commit().and_then(|()| self.writer.flush())
    }

    /// Commits without waiting for the writes that `--aio` has put off.
    pub fn start_commit(&mut self) -> io::Result<()> {
        let Some((layout, _)) = self.frame.as_ref().filter(|_| self.needs_commit()) else {
            return Ok(());
        };
        let checkpoint = layout.checkpoint(self.size - layout.data_offset);
        self.records_end = self.size;
        self.has_unnamed |= std::mem::take(&mut self.has_new_events) && !self.names_at_end;
        self.append_then_write_header(&checkpoint.table, &checkpoint.header)?;
        self.cover = Some(checkpoint.cover);
        Ok(())
    }

    /// The header changes last, so the file is sound before and after.
    fn append_then_write_header(&mut self, table: &[u8], header: &[u8]) -> io::Result<()> {
        self.write(table)?;
        self.writer.write_header(self.cover.take(), header)?;
        self.committed = self.size;
        Ok(())
    }

    /// Completes the recording.
    pub(super) fn finish(&mut self) -> Result<OutputTotals> {
        let observed = self.observer.look_at_all()?;
        self.write(&observed)?;
        self.commit()?;
        let (mut samples, mut advice) = (None, BTreeSet::new());
        if let Some(((layout, mut features), namer)) = self.frame.take().zip(self.namer.take()) {
            let ending =
                namer.complete(self.records_end, &mut features, self.observer.take_all())?;
            samples = Some(ending.samples);
            advice.extend(ending.advice);
            self.write(&ending.records)?;
            if let Some(compressor) = &self.compressor {
                compressor.describe(&mut features);
            }
            let data_size = self.size - layout.data_offset;
            self.append_then_write_header(
                &layout.end(data_size, &features),
                &layout.header(data_size, &features),
            )?;
        } else {
            self.write(&self.observer.end_of_pipe()?)?;
        }
        self.writer.flush()?;
        let compressed = self.compressor.as_ref().map(|compressor| compressor.totals);
        Ok(OutputTotals {
            name: self.destination.name.clone(),
            bytes: self.size,
            samples,
            compressed,
            advice,
        })
    }
}

impl OutputTotals {
    pub(super) fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.advice.extend(other.advice);
        for (index, count) in other.samples.into_iter().flatten().enumerate() {
            let own = self.samples.get_or_insert_default();
            own.resize(own.len().max(index + 1), 0);
            own[index] += count;
        }
        if let Some((before, after)) = other.compressed {
            let own = self.compressed.get_or_insert_default();
            *own = (own.0 + before, own.1 + after);
        }
    }
}

/// The text is that of perf's last line.
impl Display for OutputTotals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let megabytes = |bytes| bytes as f64 / f64::from(1 << 20);
        write!(f, "{:.3} MB {}", megabytes(self.bytes), self.name)?;
        if let samples @ 1.. = self.samples.iter().flatten().sum::<u64>() {
            write!(f, " ({samples} samples)")?;
        }
        if let Some((before, after @ 1..)) = self.compressed {
            let ratio = before as f64 / after as f64;
            write!(f, ", compressed (original {:.3} MB, ratio is {ratio:.3})", megabytes(before))?;
        }
        Ok(())
    }
}
