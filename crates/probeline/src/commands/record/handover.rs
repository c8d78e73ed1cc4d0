//! `--switch-command`: runs a command on each finished file, apart from the recording.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, ensure};
use probeline_host::diagnostics::warn_of_loss;
use rustix::fs::{Access, access};

use crate::messages::note;
use crate::signals::wait_patiently;

/// Stands for the file in the command's arguments.
const PLACEHOLDER: &str = "{}";
/// How many files may wait for a command that is slow or stuck.
const MAX_WAITING: usize = 1000;

/// A program and its arguments, at least one of which has the placeholder.
#[derive(Clone, Debug)]
pub struct FileCommand {
    program: PathBuf,
    arguments: Vec<String>,
}

impl FileCommand {
    /// Splits words as a shell does, and expands nothing.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut arguments = shlex::split(text).ok_or("a quotation is not closed")?;
        let is_operator =
            |word: &&String| ["|", "||", "&", "&&", "<", ">", ">>"].contains(&&***word);
        if let Some(operator) = arguments.iter().find(is_operator) {
            return Err(format!("no shell runs it, so '{operator}' cannot work; use a script"));
        } else if arguments.is_empty() {
            return Err("expected a command, such as 'gzip {}'".into());
        }
        let name = arguments.remove(0);
        let program = find_program(&name)
            .ok_or_else(|| format!("'{name}' is not an executable file or a program in PATH"))?;
        if !arguments.iter().any(|word| word.contains(PLACEHOLDER)) {
            arguments.push(PLACEHOLDER.into());
        }
        Ok(Self { program, arguments })
    }

    fn arguments_for(&self, file: &Path) -> impl Iterator<Item = OsString> {
        let parts = |word| str::split(word, PLACEHOLDER).map(OsStr::new).collect::<Vec<_>>();
        self.arguments.iter().map(move |word| parts(word).join(file.as_os_str()))
    }

    fn run(&self, file: &Path) -> Result<()> {
        ensure!(file.exists(), "it was deleted before its turn; keep more files");
        let name = self.program.display();
        let mut command = Command::new(&self.program);
        // An absolute path cannot be taken for an option.
        command.args(self.arguments_for(&path::absolute(file)?));
        // Input and output belong to the recorded command, and so does the terminal's Ctrl-C.
        command.stdin(Stdio::null()).stdout(io::stderr()).process_group(0);
        let status = command.status().with_context(|| format!("cannot run '{name}'"))?;
        ensure!(status.success(), "'{name}' ended with {status}");
        Ok(())
    }
}

/// The crate `which` can look up a user's home, which a static binary cannot do.
fn find_program(name: &str) -> Option<PathBuf> {
    let can_run = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if name.contains('/') {
        return Some(name.into()).filter(can_run);
    }
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders).filter_map(|it| path::absolute(it.join(name)).ok()).find(can_run)
}

/// The thread that runs the command, on one file at a time and in their order.
pub struct Handover {
    queue: Sender<PathBuf>,
    counts: Arc<Counts>,
    /// The thread closes this as it ends.
    ending: Receiver<()>,
}

#[derive(Default)]
struct Counts {
    files: AtomicUsize,
    waiting: AtomicUsize,
    failed: AtomicUsize,
}

impl Counts {
    fn fail(&self, file: &Path, reason: impl std::fmt::Display) {
        self.failed.fetch_add(1, Ordering::Relaxed);
        warn_of_loss(format_args!("--switch-command failed for '{}': {reason:#}", file.display()));
    }
}

impl Handover {
    pub fn start(command: FileCommand) -> Result<Self> {
        let ((queue, files), counts) = (channel::<PathBuf>(), Arc::<Counts>::default());
        let shared = Arc::clone(&counts);
        let (is_working, ending) = channel();
        let work = move || {
            for file in files {
                command.run(&file).unwrap_or_else(|error| shared.fail(&file, error));
                shared.waiting.fetch_sub(1, Ordering::Relaxed);
            }
            drop(is_working);
        };
        thread::Builder::new().spawn(work).context("cannot start a thread")?;
        Ok(Self { queue, counts, ending })
    }

    /// A function that queues a file, and never waits.
    pub fn taker(&self) -> impl FnMut(&Path) + Send + 'static {
        let (queue, counts) = (self.queue.clone(), Arc::clone(&self.counts));
        move |file| {
            counts.files.fetch_add(1, Ordering::Relaxed);
            let has_room = counts.waiting.fetch_add(1, Ordering::Relaxed) < MAX_WAITING;
            if !has_room || queue.send(file.into()).is_err() {
                counts.waiting.fetch_sub(1, Ordering::Relaxed);
                counts.fail(file, format_args!("{MAX_WAITING} earlier files are still waiting"));
            }
        }
    }

    /// Waits until the command has had every file.
    pub fn finish(self) {
        let Self { queue, counts, ending } = self;
        drop(queue);
        wait_patiently(|| {
            // The last file always waits for a moment, which is not worth a message.
            if ending.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                let waiting = counts.waiting.load(Ordering::Relaxed);
                let plural = if waiting == 1 { "" } else { "s" };
                note(format_args!(
                    "waiting for --switch-command to finish with {waiting} file{plural}"
                ));
                let _ = ending.recv();
            }
        });
        if let failed @ 1.. = counts.failed.load(Ordering::Relaxed) {
            let files = counts.files.load(Ordering::Relaxed);
            warn_of_loss(format_args!("--switch-command failed for {failed} of {files} files"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_takes_the_placeholders_place_or_comes_last() {
        let arguments = |text| {
            Vec::from_iter(FileCommand::parse(text).unwrap().arguments_for(Path::new("/a {} $b")))
        };
        assert_eq!(arguments("sh 'x y' $HOME"), ["x y", "$HOME", "/a {} $b"]);
        assert_eq!(arguments("sh {} -o{}.gz"), ["/a {} $b", "-o/a {} $b.gz"]);
    }

    #[test]
    fn what_cannot_run_is_refused() {
        for (text, reason) in [
            (" ", "expected a command"),
            ("sh 'open", "not closed"),
            ("sh {} && rm {}", "'&&' cannot work"),
            ("/nonexistent/ship", "not an executable file"),
        ] {
            assert!(FileCommand::parse(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
