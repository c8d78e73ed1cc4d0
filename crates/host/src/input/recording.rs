//! Finds and opens a recording by perf's rules.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use probeline_output::header;
use probeline_perf_data::{Error, Reader};
use probeline_sys::mapped_file::MappedFile;

use super::salvage;
use crate::diagnostics::note;
use crate::file_header;

const DEFAULT_PATH: &str = "perf.data";

/// An open recording.
pub struct Recording {
    /// How messages refer to it.
    pub name: String,
    contents: Contents,
    /// When it was last written.
    pub(super) modified: Option<SystemTime>,
    /// Whether `-f` was given.
    pub(super) force: bool,
}

enum Contents {
    Mapped(MappedFile),
    Stream(File),
}

impl Recording {
    /// Opens `path`, or without one a pipe on standard input, or else `perf.data`. With `force`,
    /// other users' files are trusted.
    pub fn open(path: Option<&Path>, force: bool) -> Result<Self> {
        Ok(Self { force, ..Self::find(path, force)? })
    }

    fn find(path: Option<&Path>, force: bool) -> Result<Self> {
        match path {
            Some(path) if path == "-" => {
                ensure!(
                    !io::stdin().is_terminal(),
                    "standard input is a terminal; pipe a recording in, or name one with -i FILE"
                );
                Recording::new("standard input".into(), standard_input()?)
            }
            Some(path) => Self::open_path(path, force),
            None => match standard_input()? {
                input if input.metadata()?.file_type().is_fifo() => {
                    Recording::new("standard input".into(), input)
                }
                _ => Self::open_path(Path::new(DEFAULT_PATH), force),
            },
        }
    }

    fn open_path(path: &Path, force: bool) -> Result<Recording> {
        let name = path.to_string_lossy().replace(char::is_control, "\u{fffd}");
        let file = File::open(path).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::NotFound if path == DEFAULT_PATH => "  (try 'probeline record' first)",
                ErrorKind::PermissionDenied => "  (read it as the user who recorded it)",
                _ => "",
            };
            anyhow!("failed to open {name}: {error}{advice}")
        })?;
        let metadata = file.metadata().with_context(|| format!("failed to open {name}"))?;
        ensure!(!metadata.is_dir(), "{name} is a directory; name a recording with -i FILE");
        let trusted = crate::trust::has_trusted_owner(&metadata);
        if !trusted && !force {
            bail!("File {name} not owned by current user or root (use -f to override)");
        }
        Recording::new(name, file)
    }
}

fn standard_input() -> Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned().context("cannot use standard input")?.into())
}

/// Maps a recording as it is at its latest checkpoint, however its recorder goes on.
///
/// A recorder appends and then rewrites the header. So the header is copied first, and the length
/// that is taken afterwards covers all that the copy points at.
fn map(file: &File) -> io::Result<MappedFile> {
    let header = file_header::read(file)?;
    MappedFile::with_header(file, &header)
}

impl Recording {
    /// Wraps a file or a pipe that is already open.
    pub fn new(name: String, file: File) -> Result<Self> {
        let metadata = file.metadata().with_context(|| format!("failed to open {name}"))?;
        let contents = if metadata.is_file() {
            ensure!(metadata.len() > 0, "zero-sized data ({name}), nothing to do!");
            Contents::Mapped(map(&file).with_context(|| format!("cannot map {name}"))?)
        } else {
            Contents::Stream(file)
        };
        let modified = metadata.modified().ok();
        Ok(Self { name, contents, modified, force: false })
    }

    /// Waits for the end of a stream, so that [`Self::bytes`] has it all.
    pub fn whole(self) -> Result<Self> {
        let Contents::Stream(mut stream) = self.contents else { return Ok(self) };
        let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
        io::copy(&mut stream, &mut copy).with_context(|| format!("cannot store {}", self.name))?;
        Ok(Self { force: self.force, ..Self::new(self.name, copy)? })
    }

    /// Its contents, unless it is a stream.
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.contents {
            Contents::Mapped(file) => Some(file),
            Contents::Stream(_) => None,
        }
    }

    /// Its size, unless it is a stream.
    pub fn size(&self) -> Option<u64> {
        self.bytes().map(|bytes| bytes.len() as u64)
    }

    /// When its file was last written.
    pub fn captured(&self) -> Option<Timestamp> {
        self.modified?.try_into().ok()
    }

    /// The text of `--header`.
    pub fn header(&self, reader: &Reader<'_>) -> String {
        header::text(reader.metadata(), self.captured(), &TimeZone::system())
    }

    /// Fails if `reader` has met a fault, for a command that will not read on to the end.
    pub fn check(&self, reader: &mut Reader<'_>) -> Result<()> {
        reader.take_fault().map_or(Ok(()), |fault| Err(self.explain(fault)))
    }

    /// Starts reading.
    pub fn reader(&self) -> Result<Reader<'_>> {
        match &self.contents {
            Contents::Mapped(file) => Reader::from_slice(file).map(|mut reader| {
                if let Some(data) =
                    reader.is_unfinished().then(|| salvage::tracing_data(file)).flatten()
                {
                    note(
                        "the recording has no tracepoint formats, so the running kernel's are used",
                    );
                    reader.supply_tracing_data(data);
                }
                reader
            }),
            Contents::Stream(stream) => Reader::from_stream(stream),
        }
        .map_err(|error| self.explain(error))
    }

    /// Adds the recording's name and a next step to an error in it.
    pub fn explain(&self, error: Error) -> anyhow::Error {
        let advice = match error {
            Error::Empty => "; to read a file, name it with -i FILE",
            Error::NotAStream => "; name the file with -i FILE, or record with -o-",
            Error::OppositeByteOrder | Error::Directory => "; read it with perf",
            Error::Unfinished { .. } => {
                "; was it killed, or is it still running?\n\
                 It lacks what was still in the rings, the last losses, the events' names, tracepoint formats and build ids."
            }
            Error::Truncated { .. } | Error::Damaged { .. } => "; copy or record it again",
            Error::NotARecording
                if self.bytes().is_some_and(|file| file.starts_with(&[0; 104])) =>
            {
                "; perf leaves such a file, with no list of its events, if it is killed after switching output"
            }
            Error::NotARecording | Error::Io { .. } => "",
        };
        anyhow!("{}: {:#}{advice}", self.name, anyhow!(error))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use probeline_perf_data::attr::{Attr, SampleType};
    use probeline_perf_data::write::{EventEntry, FINISHED_ROUND, Features, FileLayout};
    use probeline_perf_data::{RawRecording, kind};

    use super::*;

    #[test]
    fn a_reader_stays_at_the_checkpoint_at_which_it_opened_the_file() {
        let attr = Attr { sample_type: SampleType::IDENTIFIER, ..Attr::default() };
        let events = [EventEntry { attr: &attr, name: "event", ids: &[1] }];
        let (layout, start) = FileLayout::start_with(&events, &Features::default());
        let stored = tempfile::NamedTempFile::new().unwrap();
        let mut file = stored.as_file();
        file.write_all(&start).unwrap();

        let mut recordings = Vec::new();
        for _ in 0..3 {
            file.write_all(&FINISHED_ROUND.repeat(1000)).unwrap();
            let data_size = file.metadata().unwrap().len() - layout.data_offset;
            let (table, header) = layout.checkpoint(data_size);
            file.write_all(&table).unwrap();
            file_header::write(file, &header).unwrap();
            recordings.push(Recording::open(Some(stored.path()), false).unwrap());
        }

        for (recording, rounds) in recordings.iter().zip([1000, 2000, 3000]) {
            let mut reader = recording.reader().unwrap();
            while reader.next_batch().unwrap().is_some() {}
            assert!(reader.counts().any(|count| count == (kind::FINISHED_ROUND, rounds)));
            RawRecording::open(recording.bytes().unwrap()).expect("as inject opens it");
        }
    }
}
