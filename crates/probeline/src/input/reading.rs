//! What every command that reads samples does around its own work.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use probeline_analysis::calls::Lookahead;
use probeline_analysis::foresight::Foresight;
use probeline_analysis::walk::{Consumer, Error, Merge, SampleFilter, Walk};
use probeline_analysis::{Truncation, Warning};
use probeline_perf_data::Reader;

use super::selection::SelectionArgs;
use super::{Recording, RecordingArgs, SymbolArgs, ThisMachine};
use crate::messages;

/// Work that takes less shows no progress.
const PATIENCE: Duration = Duration::from_millis(500);

/// The options that choose a recording, its samples and their symbols.
#[derive(clap::Args)]
pub struct ReadingArgs {
    #[command(flatten)]
    recording: RecordingArgs,

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    symbols: SymbolArgs,
}

/// An open recording, and the machine that has its symbols.
pub struct Reading {
    pub recording: Recording,
    pub selection: SampleFilter,
    /// Whether long work shows its progress on a terminal.
    pub progress: bool,
    pub machine: ThisMachine,
}

/// A walk that has reached the end of what can be read.
#[must_use = "`finish` reports loss and damage"]
pub struct FinishedWalk<'a, C: Consumer> {
    pub walk: Walk<'a, C>,
    pub reader: Reader<'a>,
    fault: Option<anyhow::Error>,
}

impl ReadingArgs {
    /// Whether `-i` was given.
    pub fn names_input(&self) -> bool {
        self.recording.input.is_some()
    }

    /// Whether `--force` was given.
    pub fn is_forced(&self) -> bool {
        self.recording.force
    }

    pub fn open(&self) -> Result<Reading> {
        let machine = self.symbols.open()?;
        Ok(Reading::new(self.recording.open()?, self.selection.selection(), machine))
    }

    /// The same for a recording that another option names.
    pub fn open_other(&self, path: &Path) -> Result<Reading> {
        let recording = Recording::open(Some(path), self.is_forced())?;
        Ok(Reading::new(recording, self.selection.selection(), self.symbols.open()?))
    }
}

impl Reading {
    pub fn new(recording: Recording, selection: SampleFilter, machine: ThisMachine) -> Self {
        Self { machine: machine.reading(&recording), recording, selection, progress: true }
    }

    /// Hands the selected samples to `consumer`. Corruption is not an error until [`FinishedWalk::finish`].
    pub fn walk<C: Consumer>(
        &self,
        consumer: C,
        merge: &mut Merge<'_, C::Chunk>,
    ) -> Result<FinishedWalk<'_, C>> {
        self.walk_on(self.recording.reader()?, consumer, merge)
    }

    /// The same, for a caller that has looked at the recording's description first.
    pub fn walk_on<'a, C: Consumer>(
        &'a self,
        reader: Reader<'a>,
        consumer: C,
        merge: &mut Merge<'_, C::Chunk>,
    ) -> Result<FinishedWalk<'a, C>> {
        self.follow(reader, consumer, merge, &mut |_, _| {})
    }

    /// The same, for a caller that uses the walk after each step, given the offset that it has reached.
    pub fn follow<'a, C: Consumer>(
        &'a self,
        mut reader: Reader<'a>,
        consumer: C,
        merge: &mut Merge<'_, C::Chunk>,
        after_step: &mut dyn FnMut(&mut Walk<'a, C>, u64),
    ) -> Result<FinishedWalk<'a, C>> {
        let foresight = self.look_ahead(&reader)?.map(Arc::new);
        let selection = SampleFilter { foresight, ..self.selection.clone() };
        let mut walk = Walk::new(consumer, selection, &self.machine);
        let bar = self.progress_bar()?;
        let outcome = walk.follow(&mut reader, merge, &mut |walk, offset| {
            after_step(walk, offset);
            if bar.elapsed() >= PATIENCE {
                bar.set_position(offset);
            }
        });
        if bar.position() > 0 {
            bar.finish_and_clear();
        }
        bar.set_draw_target(ProgressDrawTarget::hidden());
        // The mapping of a file that is cut short turns to zeros.
        let was_cut = self.recording.bytes().is_some_and(|bytes| bytes.starts_with(&[0; 8]));
        let fault = match outcome {
            _ if was_cut => {
                Some(anyhow!("{} was cut short while it was read", self.recording.name))
            }
            Ok(()) => None,
            Err(Error::Recording(fault)) => Some(self.recording.explain(fault)),
            Err(error @ Error::Output(_)) => return Err(error.into()),
            Err(unsuitable) => return Err(messages::UsageError(unsuitable.to_string()).into()),
        };
        Ok(FinishedWalk { walk, reader, fault })
    }

    /// Reads the recording once in advance, if it needs that and is not a stream.
    fn look_ahead(&self, reader: &Reader<'_>) -> Result<Option<Foresight>> {
        let Some(lookahead) =
            self.recording.bytes().and_then(|_| Lookahead::new(reader.metadata()))
        else {
            return Ok(None);
        };
        let (all, mut findings) =
            (SampleFilter { keeps_idle_waits: true, ..SampleFilter::default() }, Vec::new());
        let mut merge = |found: &mut _| {
            findings.append(found);
            Ok(())
        };
        // The second pass meets the same damage, and reports it.
        let _ = Walk::new(lookahead, all, &self.machine)
            .read(&mut self.recording.reader()?, &mut merge);
        Ok(Some(Lookahead::foresight(findings)))
    }

    fn progress_bar(&self) -> Result<ProgressBar> {
        // A stream has no end to measure against, and its recorder writes to the same terminal.
        let Some(size) =
            self.recording.size().filter(|_| self.progress && !messages::are_waiting())
        else {
            return Ok(ProgressBar::hidden());
        };
        let style = "Reading {wide_bar} {percent:>3}% of {total_bytes}, {eta} left";
        Ok(ProgressBar::new(size).with_style(ProgressStyle::with_template(style)?))
    }

    /// Standard output without a buffer, for text that is written during the walk.
    /// If that is the terminal, the text itself shows the progress.
    pub fn streaming_output(&mut self) -> Result<File> {
        self.progress &= !io::stdout().is_terminal();
        Ok(io::stdout().as_fd().try_clone_to_owned().context("cannot use standard output")?.into())
    }
}

impl<C: Consumer> FinishedWalk<'_, C> {
    /// Notes damage that the command itself has found.
    pub fn add_fault(&mut self, fault: anyhow::Error) {
        self.fault.get_or_insert(fault);
    }

    pub fn is_damaged(&self) -> bool {
        self.fault.is_some()
    }

    /// What [`Self::finish`] will say, for a file that is read by people who do not see that.
    pub fn caveats(&self) -> impl Iterator<Item = String> {
        let fault = self.fault.iter().map(|fault| format!("incomplete: {fault}"));
        fault.chain(self.warnings().map(|warning| warning.to_string()))
    }

    fn warnings(&self) -> impl Iterator<Item = Warning> {
        let told = Warning::of_attachments(self.reader.metadata(), &self.walk.events().names);
        let unfinished = self.is_unfinished_pipe().then_some(Warning::UnfinishedPipe);
        let of_format = self.reader.warnings().map(Warning::from).chain(unfinished);
        of_format.chain(self.walk.warnings()).chain(told)
    }

    /// perf's pipes have no mark for their end. Those of a recorder that observes have one.
    pub fn is_unfinished_pipe(&self) -> bool {
        let attachments = &self.reader.metadata().attachments;
        self.reader.is_pipe() && attachments.names.observations.is_some() && !attachments.has_ended
    }

    /// Warns of what was lost or could not be named, and fails if the recording is damaged.
    pub fn finish(self) -> Result<()> {
        self.finish_with(|_| true)
    }

    /// The same, for a caller that has given some of the warnings already.
    pub fn finish_with(self, is_news: impl Fn(&Warning) -> bool) -> Result<()> {
        self.warnings().filter(is_news).for_each(warn);
        self.fault.map_or(Ok(()), Err)
    }
}

/// Says a warning, with what to do about it.
pub fn warn(warning: Warning) {
    match warning {
        Warning::Filtered { .. } | Warning::IdleWaits(_) => messages::note(warning),
        _ => messages::warn(format_args!("{warning}{}", advice(&warning))),
    }
}

/// Turns a failure to write to a closed pipe into success: its reader has seen enough.
pub fn unless_pipe_closed(outcome: Result<()>) -> Result<()> {
    let is_closed = |error: &anyhow::Error| {
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        causes.any(|cause| cause.kind() == ErrorKind::BrokenPipe)
    };
    outcome.or_else(|error| if is_closed(&error) { Ok(()) } else { Err(error) })
}

fn advice(warning: &Warning) -> &'static str {
    match warning {
        Warning::LostRecords(_) | Warning::LostOfEvent { .. } => {
            "; record with larger buffers (-m) or fewer samples"
        }
        Warning::Throttled { .. } => "; see kernel.perf_event_max_sample_rate",
        Warning::OtherKernel => {
            "; pass a copy of its /proc/kallsyms with --kallsyms, or its image with --vmlinux"
        }
        Warning::TruncatedStacks { why: Truncation::FrameLimit, .. } => {
            "; see kernel.perf_event_max_stack and the max-stack term"
        }
        Warning::TruncatedStacks { why: Truncation::EndOfCopy, .. } => {
            "; record with --call-graph full, or for the largest copy full,65528"
        }
        Warning::ChangedBinary(_) => "; if it is the same, pass --symfs /",
        Warning::MissingBinary { .. } => {
            "; pass a copy of the recorded machine's root with --symfs"
        }
        Warning::NoForesight => "; record to a file",
        Warning::UntimedJitDump(_) => "; record with -k mono",
        Warning::HiddenKernelAddresses => "; run as root, or see kernel.kptr_restrict",
        Warning::KernelNotPlaced => "; record as root, or see kernel.kptr_restrict",
        _ => "",
    }
}
