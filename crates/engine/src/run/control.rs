//! `--control`: commands from another process, and their acknowledgements.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use anyhow::{Context, Result, bail, ensure};
use probeline_host::diagnostics::{UsageError, warn};
use probeline_host::trust::has_trusted_owner;
use probeline_sys::inherited;
use rustix::fs::{Mode, OFlags};

/// perf sends the NUL too, and its clients read five bytes.
const ACKNOWLEDGEMENT: &[u8] = b"ack\n\0";
const LONGEST_LINE: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Command {
    /// Starts or stops the event of this name, or all.
    SetEnabled(bool, Option<String>),
    /// With `evlist`'s option, if any.
    List(Option<char>),
    Ping,
    Snapshot,
    Stop,
}

pub struct Control {
    /// `None` once its writer has closed it.
    commands: Option<File>,
    acknowledgements: Option<File>,
    unfinished: Vec<u8>,
}

impl Control {
    /// Opens `fifo:CONTROL[,ACK]` or `fd:CONTROL[,ACK]`.
    pub fn open(argument: &str) -> Result<Self> {
        let (open, names): (fn(&str) -> Result<File>, _) = match argument.split_once(':') {
            Some(("fifo", names)) => (open_fifo, names),
            Some(("fd", names)) => (open_inherited, names),
            _ => bail!(UsageError(format!(
                "--control requires fifo:CONTROL[,ACK] or fd:CONTROL[,ACK], not '{argument}'"
            ))),
        };
        let open = |name| open(name).with_context(|| format!("--control cannot use '{name}'"));
        let (commands, acknowledgements) = names.split_once(',').unwrap_or((names, ""));
        Ok(Self {
            commands: Some(open(commands)?),
            acknowledgements: Some(acknowledgements)
                .filter(|it| !it.is_empty())
                .map(open)
                .transpose()?,
            unfinished: Vec::new(),
        })
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.commands.as_ref().map(File::as_fd)
    }

    /// The commands that have come. Call it only when the descriptor is ready.
    pub fn receive(&mut self) -> Vec<Command> {
        let mut bytes = [0; LONGEST_LINE];
        match self.commands.as_mut().map(|file| file.read(&mut bytes)) {
            Some(Ok(length @ 1..)) => self.unfinished.extend_from_slice(&bytes[..length]),
            Some(Err(error))
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => {
                self.commands = None;
                self.unfinished.push(b'\n');
            }
        }
        let is_end = |byte: &u8| matches!(byte, b'\n' | 0);
        let whole = match self.unfinished.iter().rposition(is_end) {
            None if self.unfinished.len() > LONGEST_LINE => self.unfinished.len(),
            end => end.map_or(0, |end| end + 1),
        };
        let lines: Vec<_> = self.unfinished.drain(..whole).collect();
        let lines = lines.split(is_end).map(String::from_utf8_lossy);
        let parsed = |line: &str| {
            parse(line).or_else(|| {
                warn(format_args!(
                    "unknown control command '{line:.80}'; use enable, disable, evlist, ping, snapshot or stop"
                ));
                None
            })
        };
        lines
            .filter(|line| !line.trim().is_empty())
            .filter_map(|line| parsed(line.trim()))
            .collect()
    }

    pub fn acknowledge(&mut self) {
        if let Some(Err(error)) =
            self.acknowledgements.as_mut().map(|file| file.write_all(ACKNOWLEDGEMENT))
        {
            warn(format_args!("cannot acknowledge a control command: {error}"));
        }
    }
}

fn parse(line: &str) -> Option<Command> {
    let (word, rest) =
        line.split_once(' ').map_or((line, None), |(word, rest)| (word, Some(rest.trim())));
    Some(match (word, rest) {
        ("enable" | "disable", _) => Command::SetEnabled(word == "enable", rest.map(Into::into)),
        ("evlist", None | Some("-v" | "-g" | "-F")) => {
            Command::List(rest.and_then(|it| it.chars().last()))
        }
        ("ping", None) => Command::Ping,
        ("snapshot", None) => Command::Snapshot,
        ("stop", None) => Command::Stop,
        _ => return None,
    })
}

fn open_fifo(path: &str) -> Result<File> {
    // With both ends open, it stays usable while its other users come and go.
    let flags =
        OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NOCTTY;
    let opened = rustix::fs::open(path, flags, Mode::empty());
    let file = File::from(opened.context("make it with mkfifo, and name it without a link")?);
    let status = file.metadata()?;
    ensure!(status.file_type().is_fifo(), "it is not a FIFO; make one with mkfifo");
    // Whoever started us through sudo made it before.
    let invoker = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    ensure!(
        has_trusted_owner(&status) || invoker == Some(status.uid()),
        "it is another user's; pass it as fd:N if you mean that"
    );
    Ok(file)
}

fn open_inherited(number: &str) -> Result<File> {
    Ok(inherited::descriptor(number.parse().context("it is not a number")?)?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_may_come_in_pieces_and_end_in_any_way() {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let commands = Some(std::os::fd::OwnedFd::from(reader).into());
        let mut control = Control { commands, acknowledgements: None, unfinished: Vec::new() };
        writer.write_all(b"ping\r\nenable cs\n\0evlist -v\nsto").unwrap();
        let expected =
            [Command::Ping, Command::SetEnabled(true, Some("cs".into())), Command::List(Some('v'))];
        assert_eq!(control.receive(), expected);
        writer.write_all(b"p").unwrap();
        assert_eq!(control.receive(), []);
        drop(writer);
        assert_eq!(control.receive(), [Command::Stop]);
        assert!(control.descriptor().is_none());
    }
}
