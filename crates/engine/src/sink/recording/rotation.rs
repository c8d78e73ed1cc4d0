//! A run's recordings, one after another: how each starts, and how it is finished, named and deleted.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};
use probeline_host::destination::Destination;
use probeline_host::diagnostics::{note, say, warn};
use probeline_perf_data::attr::Attr;
use probeline_perf_data::write::{EventEntry, Features, SyntheticRecords};

use super::disk::Disk;
use super::perf_data::{OutputTotals, PerfData};
use super::stamps::Stamps;
use super::{capped, features};
use crate::event::RingKind;
use crate::plan::OutputOptions;
use crate::source::Source;

/// Is told the path of each finished file.
pub type FileTaker = Box<dyn FnMut(&Path) + Send>;

pub struct Rotation {
    options: OutputOptions,
    events: Vec<(Attr, String, Vec<u64>)>,
    features: Features,
    has_snapshots: bool,
    disk: Disk,
    stamps: Stamps,
    /// Where the file that is being written was published.
    open_path: Option<PathBuf>,
    finisher: Option<Finisher>,
    /// It moves to the finisher when that starts.
    pub taker: Option<FileTaker>,
    retired_size: u64,
}

/// The thread that finishes the renamed files in turn, and sums them up.
struct Finisher {
    queue: SyncSender<(PerfData, PathBuf)>,
    thread: JoinHandle<Result<OutputTotals>>,
}

impl Finisher {
    fn start(options: OutputOptions, disk: Disk, mut taker: Option<FileTaker>) -> Result<Self> {
        // A file that waits cannot be deleted, so under a cap none may.
        let (queue, files) =
            sync_channel::<(PerfData, PathBuf)>(if options.most_bytes.is_some() { 0 } else { 8 });
        let finish = move || {
            let mut total = OutputTotals::default();
            for (mut output, path) in files {
                let written = output.finish()?;
                disk.close(path.clone(), written.bytes)?;
                say(format_args!("[ perf record: Dump {} ]", written.name));
                // A file that was moved while it was being written has no known path.
                if let Some(take) = taker.as_mut().filter(|_| !path.as_os_str().is_empty()) {
                    take(&path);
                }
                total.add(written);
            }
            Ok(total)
        };
        Ok(Self {
            queue,
            thread: thread::Builder::new().spawn(finish).context("cannot start a thread")?,
        })
    }

    fn end(self) -> Result<OutputTotals> {
        drop(self.queue);
        self.thread.join().map_err(|_| anyhow!("a file could not be finished"))?
    }
}

fn entries(events: &[(Attr, String, Vec<u64>)]) -> Vec<EventEntry<'_>> {
    events.iter().map(|(attr, name, ids)| EventEntry { attr, name, ids }).collect()
}

impl Rotation {
    pub fn new(options: OutputOptions, first: &Destination, source: &impl Source) -> Result<Self> {
        ensure!(
            !(options.stamps_names() && first.is_stream()),
            "'{}' is not a file, so it can be neither switched nor given a timestamp\nName a file with -o.",
            first.name
        );
        // Two files can be open, and each can pass its size by what the rings hold.
        let least = 4 * source.ring_sizes().total_bytes;
        ensure!(
            options.most_bytes.is_none_or(|most| most >= least),
            "--max-total-size must be at least {}K, four times what the rings hold\nRaise it, or use smaller rings with -m.",
            least >> 10
        );
        let evlist = source.evlist();
        let events = evlist.events.iter_enumerated();
        let events: Vec<_> = events
            .map(|(index, event)| (event.stored_attr(), event.name.clone(), source.ids(index)))
            .collect();
        Ok(Self {
            options,
            features: features::describe(evlist, &entries(&events))?,
            events,
            has_snapshots: evlist.has_ring(RingKind::Overwritten),
            disk: Disk::new(options.most_files, options.most_bytes),
            stamps: Stamps::default(),
            open_path: None,
            finisher: None,
            taker: None,
            retired_size: 0,
        })
    }

    pub fn start(&self, destination: Destination) -> Result<PerfData> {
        let mut features = self.features.clone();
        features::describe_clock(&mut features, &self.events[0].0)?;
        let (disk, entries) = (self.disk.clone(), entries(&self.events));
        let mut output = PerfData::start(
            destination,
            disk,
            &entries,
            features,
            self.options,
            self.has_snapshots,
        )?;
        if self.options.most_bytes.is_some()
            && let Some(name) = output.destination.path().and_then(Path::file_name)
        {
            let mut mark = SyntheticRecords::new(&self.events[0].0);
            mark.capped_series(name.as_bytes())?;
            output.write(mark.as_bytes())?;
        }
        Ok(output)
    }

    /// Gives a new file its name. Before the first, earlier runs' files come under any cap on size.
    pub fn publish(&mut self, output: &mut PerfData) -> Result<()> {
        let Some(path) = output.destination.path().map(Path::to_owned) else { return Ok(()) };
        if self.options.most_bytes.is_some() && self.open_path.is_none() {
            capped::earlier_files(&path, &mut self.stamps)
                .and_then(|files| self.disk.adopt(files))
                .context("cannot count the earlier files toward --max-total-size")?;
        }
        let mut open_path = path.clone();
        if self.options.timestamp_filename {
            open_path = output.destination.publish_beside()?;
        } else {
            output.destination.publish()?;
        }
        if open_path != path && self.open_path.as_ref() != Some(&open_path) {
            let (taken, free) = (path.display(), open_path.display());
            note(format_args!("'{taken}' exists, so the unfinished recording is '{free}'"));
        }
        self.open_path = Some(open_path);
        Ok(())
    }

    pub fn retired_size(&self) -> u64 {
        self.retired_size
    }

    /// Renames a committed file, and has it finished in the background.
    pub fn retire(&mut self, mut output: PerfData) -> Result<()> {
        self.retired_size += output.size();
        let path = self.rename(&mut output)?;
        let finisher = self.finisher.take().map_or_else(
            || Finisher::start(self.options, self.disk.clone(), self.taker.take()),
            Ok,
        )?;
        if finisher.queue.send((output, path)).is_err() {
            return finisher.end().map(drop); // Only a failure ends it early.
        }
        self.finisher = Some(finisher);
        Ok(())
    }

    fn rename(&mut self, output: &mut PerfData) -> Result<PathBuf> {
        let series = output.destination.path().context("a pipe has no name")?;
        let open_path = self.open_path.as_deref().unwrap_or(series);
        let name = open_path.display();
        // Whatever has the name now may be another recorder's file.
        if !output.destination.is_at(open_path) {
            warn(format_args!("'{name}' was moved or deleted while it was being written"));
            return Ok(PathBuf::new());
        }
        let path = (self.stamps.rename(open_path, series))
            .with_context(|| format!("cannot add the time to the name of '{name}'"))?;
        output.destination.name = path.display().to_string();
        Ok(path)
    }

    /// Finishes the last file, and sums up all.
    pub fn finish(mut self, mut last: PerfData) -> Result<OutputTotals> {
        if !self.options.stamps_names() {
            return last.finish();
        }
        let name = format!("{}.<timestamp>", last.destination.name);
        last.commit()?;
        self.retire(last)?;
        Ok(OutputTotals { name, ..self.finisher.context("no file was finished")?.end()? })
    }
}
