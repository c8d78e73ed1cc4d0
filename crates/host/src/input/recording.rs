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
use probeline_perf_data::{Error, RawRecording, Reader};
use probeline_sys::mapped_file::{MappedFile, open_regular};

use super::{folder, salvage};
use crate::diagnostics::note;
use crate::{DEFAULT_RECORDING, file_header};

/// An open recording.
pub struct Recording {
    /// How messages refer to it.
    pub name: String,
    contents: Contents,
    /// The further files of a folder.
    parts: Vec<Part>,
    /// When it was last written.
    pub(super) modified: Option<SystemTime>,
    /// Whether `-f` was given.
    pub(super) force: bool,
}

enum Contents {
    Mapped(MappedFile),
    Stream(File),
}

struct Part {
    name: String,
    /// An empty file cannot be mapped.
    contents: Option<MappedFile>,
}

impl Part {
    fn bytes(&self) -> &[u8] {
        self.contents.as_deref().unwrap_or_default()
    }
}

impl Recording {
    /// Opens `path`, or without one a pipe on standard input, or else `perf.data`. With `force`,
    /// other users' files are trusted.
    pub fn open(path: Option<&Path>, force: bool) -> Result<Self> {
        let recording = match path {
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
                _ => Self::open_path(Path::new(DEFAULT_RECORDING), force),
            },
        };
        Ok(Self { force, ..recording? })
    }

    fn open_path(path: &Path, force: bool) -> Result<Recording> {
        let (name, file) = (shown(path), open_trusted(path, force, File::open)?);
        if !file.metadata().is_ok_and(|it| it.is_dir()) {
            return Recording::new(name, file);
        }
        let head = path.join(folder::HEAD);
        ensure!(head.exists(), "{name} is a directory; name a recording with -i FILE");
        let mut recording = Recording::new(name, open_trusted(&head, force, open_regular)?)?;
        let failure = || format!("failed to open {}", shown(path));
        for path in folder::parts(path).with_context(failure)? {
            let (name, file) = (shown(&path), open_trusted(&path, force, open_regular)?);
            let is_empty = file.metadata().is_ok_and(|it| it.len() == 0);
            let contents = (!is_empty).then(|| MappedFile::new(&file)).transpose();
            let contents = contents.with_context(|| format!("cannot map {name}"))?;
            recording.parts.push(Part { name, contents });
        }
        Ok(recording)
    }
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "\u{fffd}")
}

fn open_trusted<'a>(
    path: &'a Path,
    force: bool,
    open: fn(&'a Path) -> io::Result<File>,
) -> Result<File> {
    let name = shown(path);
    let file = open(path).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::NotFound if path == DEFAULT_RECORDING => "  (try 'probeline record' first)",
            ErrorKind::PermissionDenied => "  (read it as the user who recorded it)",
            _ => "",
        };
        anyhow!("failed to open {name}: {error}{advice}")
    })?;
    let metadata = file.metadata().with_context(|| format!("failed to open {name}"))?;
    if !crate::trust::has_trusted_owner(&metadata) && !force {
        bail!("File {name} not owned by current user or root (use -f to override)");
    }
    Ok(file)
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
        Ok(Self { name, contents, parts: Vec::new(), modified, force: false })
    }

    /// Waits for the end of a stream, so that [`Self::bytes`] has it all.
    pub fn whole(self) -> Result<Self> {
        let Contents::Stream(mut stream) = self.contents else { return Ok(self) };
        let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
        io::copy(&mut stream, &mut copy).with_context(|| format!("cannot store {}", self.name))?;
        Ok(Self { force: self.force, ..Self::new(self.name, copy)? })
    }

    /// Its contents, unless it is a stream. Of a folder, those of the file that describes it.
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.contents {
            Contents::Mapped(file) => Some(file),
            Contents::Stream(_) => None,
        }
    }

    /// Its size, unless it is a stream.
    pub fn size(&self) -> Option<u64> {
        let parts: usize = self.parts().iter().map(|part| part.len()).sum();
        self.bytes().map(|bytes| (bytes.len() + parts) as u64)
    }

    fn parts(&self) -> Vec<&[u8]> {
        self.parts.iter().map(Part::bytes).collect()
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
            Contents::Mapped(file) => Reader::from_folder(file, &self.parts()).map(|mut reader| {
                if let Some(data) = reader
                    .is_unfinished()
                    .then(|| salvage::tracing_data(file, &self.parts()))
                    .flatten()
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

    /// Opens it for copying. A stream must have been made [whole](Self::whole).
    pub fn raw(&self) -> Result<RawRecording<'_>> {
        let opened = RawRecording::open_folder(self.bytes().unwrap_or_default(), &self.parts());
        opened.map_err(|error| self.explain(error))
    }

    /// The name of the file that has this offset of the recording, which becomes an offset in that.
    fn locate(&self, offset: &mut u64) -> &str {
        let (mut name, mut size) = (&self.name, self.bytes().unwrap_or_default().len() as u64);
        for part in &self.parts {
            let Some(later) = offset.checked_sub(size) else { break };
            (name, size, *offset) = (&part.name, part.bytes().len() as u64, later);
        }
        name
    }

    /// Adds the recording's name and a next step to an error in it.
    pub fn explain(&self, mut error: Error) -> anyhow::Error {
        let name = error.offset_mut().map_or(&*self.name, |offset| self.locate(offset));
        let advice = match error {
            Error::Empty => "; to read a file, name it with -i FILE",
            Error::NotAStream => "; name the file with -i FILE, or record with -o-",
            Error::OppositeByteOrder => "; read it with perf",
            Error::NoParts => "; name the whole folder with -i",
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
        anyhow!("{name}: {:#}{advice}", anyhow!(error))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use probeline_perf_data::attr::{Attr, SampleType};
    use probeline_perf_data::kind;
    use probeline_perf_data::write::{EventEntry, FINISHED_ROUND, Features, FileLayout};

    use super::*;

    #[test]
    fn a_reader_stays_at_the_checkpoint_at_which_it_opened_the_file() {
        let attr = Attr { sample_type: SampleType::IDENTIFIER, ..Attr::default() };
        let events = [EventEntry { attr: &attr, name: "event", ids: &[1] }];
        let (layout, start) = FileLayout::start_with(&events, &Features::default());
        let stored = tempfile::NamedTempFile::new().unwrap();
        let mut file = stored.as_file();
        file.write_all(&start).unwrap();

        let (mut recordings, mut cover) = (Vec::new(), None);
        for _ in 0..3 {
            file.write_all(&FINISHED_ROUND.repeat(1000)).unwrap();
            let data_size = file.metadata().unwrap().len() - layout.data_offset;
            let checkpoint = layout.checkpoint(data_size);
            file.write_all(&checkpoint.table).unwrap();
            file_header::write(file, cover.replace(checkpoint.cover), &checkpoint.header).unwrap();
            recordings.push(Recording::open(Some(stored.path()), false).unwrap());
        }

        for (recording, rounds) in recordings.iter().zip([1000, 2000, 3000]) {
            let mut reader = recording.reader().unwrap();
            while reader.next_batch().unwrap().is_some() {}
            assert!(reader.counts().any(|count| count == (kind::FINISHED_ROUND, rounds)));
            recording.raw().expect("as inject opens it");
        }
    }
}
