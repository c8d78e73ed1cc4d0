//! Puts a recording's bytes into its file: at once, or with `--aio` on another thread.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use probeline_host::destination::Destination;
use probeline_host::file_header;
use probeline_perf_data::write::Patch;

/// A pipe gets this much at a time, so that a slow reader's progress shows.
pub const PIPE_CHUNK: usize = 16 << 10;

static WRITTEN: AtomicU64 = AtomicU64::new(0);

/// How many bytes of recordings this process has written.
pub fn bytes_written() -> u64 {
    WRITTEN.load(Ordering::Relaxed)
}

pub enum FileWriter {
    Direct(OpenFile),
    /// A failure ends the thread, and is returned by the next call.
    Threaded(SyncSender<Job>, Option<JoinHandle<io::Result<()>>>, Arc<AtomicU64>),
}

pub enum Job {
    Append(Vec<u8>),
    WriteHeader(Option<Patch>, Vec<u8>),
    Answer(SyncSender<()>),
}

pub struct OpenFile {
    file: File,
    name: String,
    longest_write: usize,
    size: u64,
    /// The size at which the header was last written.
    whole: Arc<AtomicU64>,
}

impl FileWriter {
    /// Up to `waiting` writes can be ahead of the file.
    pub fn new(destination: &Destination, waiting: Option<usize>) -> io::Result<Self> {
        let (file, name) = (destination.file.try_clone()?, destination.name.clone());
        let longest_write = if destination.is_stream() { PIPE_CHUNK } else { usize::MAX };
        let whole = Arc::<AtomicU64>::default();
        let mut file = OpenFile { file, name, longest_write, size: 0, whole: whole.clone() };
        let Some(waiting) = waiting else { return Ok(Self::Direct(file)) };
        let (queue, jobs) = sync_channel(waiting);
        let work = move || {
            jobs.into_iter().try_for_each(|job| match job {
                Job::Append(bytes) => file.append(&bytes),
                Job::WriteHeader(cover, header) => file.write_header(cover, &header),
                Job::Answer(asker) => asker.send(()).map_err(io::Error::other),
            })
        };
        Ok(Self::Threaded(queue, Some(thread::Builder::new().spawn(work)?), whole))
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Direct(file) => file.append(bytes),
            Self::Threaded(queue, ..) => {
                queue.send(Job::Append(bytes.into())).or_else(|_| self.thread_error())
            }
        }
    }

    /// Replaces the file's header with one that points at all that has been appended. `cover`
    /// is that of the previous checkpoint.
    pub fn write_header(&mut self, cover: Option<Patch>, header: &[u8]) -> io::Result<()> {
        match self {
            Self::Direct(file) => file.write_header(cover, header),
            Self::Threaded(queue, ..) => {
                queue.send(Job::WriteHeader(cover, header.into())).or_else(|_| self.thread_error())
            }
        }
    }

    /// Whether the header has been written that points at this many bytes.
    pub fn is_whole_up_to(&self, size: u64) -> bool {
        let (Self::Direct(OpenFile { whole, .. }) | Self::Threaded(.., whole)) = self;
        whole.load(Ordering::Acquire) >= size
    }

    /// Waits until the file has it all.
    pub fn flush(&mut self) -> io::Result<()> {
        let Self::Threaded(queue, ..) = self else { return Ok(()) };
        let (asker, answer) = sync_channel(1);
        let is_done = queue.send(Job::Answer(asker)).is_ok() && answer.recv().is_ok();
        if is_done { Ok(()) } else { self.thread_error() }
    }

    fn thread_error(&mut self) -> io::Result<()> {
        let ended = if let Self::Threaded(_, thread, _) = self { thread.take() } else { None };
        let failure = ended.and_then(|thread| thread.join().ok()?.err());
        Err(failure.unwrap_or_else(|| io::Error::other("the thread that writes has ended")))
    }

    /// Fails for a cause from outside, in the same way as for a failed write.
    pub fn fail(&mut self, destination: &Destination, whole: u64, cause: &io::Error) -> io::Error {
        self.flush().err().unwrap_or_else(|| {
            truncate_after_error(&destination.file, &destination.name, whole, cause)
        })
    }
}

impl OpenFile {
    fn fail(&self, error: &io::Error) -> io::Error {
        truncate_after_error(&self.file, &self.name, self.whole.load(Ordering::Relaxed), error)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(self.longest_write) {
            self.file.write_all(chunk).map_err(|error| self.fail(&error))?;
            self.size += chunk.len() as u64;
            WRITTEN.fetch_add(chunk.len() as u64, Ordering::Relaxed);
        }
        Ok(())
    }

    fn write_header(&mut self, cover: Option<Patch>, header: &[u8]) -> io::Result<()> {
        file_header::write(&self.file, cover, header).map_err(|error| self.fail(&error))?;
        self.whole.store(self.size, Ordering::Release);
        Ok(())
    }
}

/// Gives back the room of what no header points at, and says what remains.
fn truncate_after_error(file: &File, name: &str, whole: u64, error: &io::Error) -> io::Error {
    let mut text = format!("cannot write to '{name}': {error}");
    if whole > 0 && file.set_len(whole).is_ok() {
        text += "\nThe file is whole up to its last flush; what came later is lost.";
    }
    io::Error::new(error.kind(), text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_give_the_same_file_and_the_same_failure() {
        for waiting in [None, Some(1)] {
            let folder = tempfile::tempdir().unwrap();
            let destination = Destination::at(&folder.path().join("file")).unwrap();
            let mut writer = FileWriter::new(&destination, waiting).unwrap();
            ["--", "a........b", "c"]
                .iter()
                .for_each(|text| writer.append(text.as_bytes()).unwrap());
            let cover = Some(Patch { offset: 3, bytes: *b"covering" });
            writer.write_header(cover, b"++").and_then(|()| writer.append(b"d")).unwrap();
            writer.flush().unwrap();
            assert_eq!(std::fs::read(destination.paths().unwrap().0).unwrap(), b"++acoveringbcd");

            let full = Destination::at("/dev/full".as_ref()).unwrap();
            let mut writer = FileWriter::new(&full, waiting).unwrap();
            let error = writer.append(b"a").and_then(|()| writer.flush()).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        }
    }
}
