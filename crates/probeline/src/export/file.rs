//! An exported file, or a stream in its place.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use probeline_host::destination::Destination;
use probeline_host::text_file::is_recording;

use super::{Export, interrupt};
use crate::input::Reading;

pub struct ExportFile {
    destination: Destination,
    writer: Writer,
}

enum Writer {
    Plain(File),
    Compressed(Box<BufWriter<GzEncoder<File>>>),
}

impl ExportFile {
    /// The file is compressed if `gzip` says so, or its name does.
    pub fn create(path: &Path, replace: bool, gzip: bool, reading: &mut Reading) -> Result<Self> {
        let gzip = gzip || path.extension().is_some_and(|extension| extension == "gz");
        let file = Self::open(path, replace, gzip).with_context(|| failure(path.display()))?;
        if gzip {
            file.refuse_terminal()?;
        }
        // On the terminal, the text itself shows the progress.
        reading.progress &= !file.destination.file.is_terminal();
        interrupt::watch(file.destination.paths().map(|(temporary, _)| temporary), reading)?;
        Ok(file)
    }

    /// Fails if output that is not text would go to a terminal.
    pub fn refuse_terminal(&self) -> Result<()> {
        let Destination { file, name, .. } = &self.destination;
        let reason = "it is a terminal, and this is not text; name a file";
        ensure!(!file.is_terminal(), "{}: {reason}", failure(name));
        Ok(())
    }

    /// Has `write` write to it through a buffer.
    pub fn buffered(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut out = BufWriter::new(self);
        write(&mut out).and_then(|()| out.flush())
    }

    fn open(path: &Path, replace: bool, gzip: bool) -> Result<Self> {
        let destination = Destination::at(path)?;
        if let Some((_, path)) = destination.paths() {
            ensure!(!is_recording(path), "it is a recording; name another file");
            let is_taken = path.metadata().is_ok_and(|earlier| earlier.len() > 0);
            ensure!(replace || !is_taken, "it exists; use --force to replace it");
        }
        let file = destination.file.try_clone()?;
        let writer = match gzip {
            true => {
                Writer::Compressed(BufWriter::new(GzEncoder::new(file, Compression::fast())).into())
            }
            false => Writer::Plain(file),
        };
        Ok(Self { destination, writer })
    }
}

fn failure(name: impl std::fmt::Display) -> String {
    format!("cannot write to '{name}'")
}

impl Write for ExportFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = match &mut self.writer {
            Writer::Plain(file) => file.write(bytes),
            Writer::Compressed(encoder) => encoder.write(bytes),
        };
        let name = &self.destination.name;
        written.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", failure(name))))
    }

    /// All is written by the time that it is published.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Export for ExportFile {
    fn path(&self) -> Option<&Path> {
        self.destination.paths().map(|(_, path)| path)
    }

    fn publish(self, path: Option<&Path>) -> Result<u64> {
        let Self { mut destination, writer } = self;
        let name = destination.name.clone();
        let publish = || {
            if let Writer::Compressed(encoder) = writer {
                encoder.into_inner()?.finish()?;
            }
            path.map_or(Ok(()), |path| destination.rename(path))?;
            io::Result::Ok(destination.file.metadata()?.len())
        };
        publish().with_context(|| failure(name))
    }
}
