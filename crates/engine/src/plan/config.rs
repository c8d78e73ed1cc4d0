//! What a run is asked to do, as plain values.

use std::ffi::OsString;

use probeline_analysis::totals::Query;
use probeline_perf_data::attr::{Flags, SampleType};
use probeline_syntax::event::terms::Settings;

use super::programs::CallRequest;
use crate::compile::CompileOptions;
use crate::schedule::Schedule;
use crate::target::TargetOptions;

/// Everything that a run is asked to do.
#[derive(Clone, Default)]
pub struct Config {
    /// Whether it records or counts.
    pub mode: Mode,
    /// Lists of events, each in the syntax of `-e`.
    pub events: Vec<String>,
    /// More such lists, whose samples switch files.
    pub triggers: Vec<String>,
    /// Whether the events that `explain` reads are added.
    pub explains: bool,
    /// Filters on both.
    pub filters: Vec<Filter>,
    /// The totals that are wanted of a run that counts, instead of one count for each event.
    pub totals: Option<Query>,
    /// How many rows the kernel's table of totals has room for.
    pub table_rows: Option<u32>,
    /// The target, unless that is the command.
    pub target: TargetOptions,
    /// A program to run, and its arguments. It may be empty.
    pub command: Vec<OsString>,
    /// Whether Node and Java are told to describe their code, if the command starts them.
    pub describes_jit: bool,
    /// What samples hold, and how often they are taken.
    pub samples: SampleOptions,
    /// The pages in each CPU's ring. The default depends on the events, and on what may be locked.
    pub ring_pages: Option<u64>,
    /// How sources are compiled.
    pub compile: CompileOptions,
    /// Which system calls are traced.
    pub system_calls: CallRequest,
    /// When events are enabled, and when the sink is flushed.
    pub schedule: Schedule,
    /// Where control commands come from: `fifo:CONTROL[,ACK]` or `fd:CONTROL[,ACK]`.
    pub control: Option<String>,
    /// Whether the plan is only checked, so that planning must put nothing into the kernel.
    pub is_dry_run: bool,
}

/// What a run makes of its events.
#[derive(Clone, Copy, Default)]
pub enum Mode {
    /// Only their counts.
    #[default]
    Count,
    /// A recording.
    Record(OutputOptions),
}

/// What is asked of every event's samples.
#[derive(Clone, Default)]
pub struct SampleOptions {
    /// The settings that an event's own terms override.
    pub defaults: Settings,
    /// Fields to add to each sample.
    pub fields: SampleType,
    /// The privilege levels to leave out, where modifiers name none.
    pub excluded: Flags,
    /// The clock of a recording, if it is not `CLOCK_MONOTONIC`.
    pub clock: Option<i32>,
    /// Whether context switches are recorded too.
    pub tracks_switches: bool,
    /// Whether the kernel puts a build id in each mapping's record.
    pub build_ids_in_mappings: bool,
}

/// How recordings are written, switched and deleted.
#[derive(Clone, Copy, Default)]
pub struct OutputOptions {
    /// The level of zstd compression.
    pub compression: Option<i32>,
    /// How many writes may wait for another thread.
    pub waiting_writes: Option<usize>,
    /// What is done about build ids.
    pub build_ids: BuildIds,
    /// Whether each flush ends the file and starts a new one.
    pub switches: bool,
    /// The size at which a file is switched.
    pub switch_size: Option<u64>,
    /// The size of all files at which the run ends.
    pub stop_size: Option<u64>,
    /// Whether a finished file's name gets the time, and an earlier file keeps its name.
    pub timestamp_filename: bool,
    /// Whether running tasks are described at the end of each file, and not at its start.
    pub tail_synthesize: bool,
    /// How many finished files are kept.
    pub most_files: Option<usize>,
    /// How many bytes all files may take together.
    pub most_bytes: Option<u64>,
}

impl OutputOptions {
    /// Whether a finished file's name gets the time.
    pub(crate) fn stamps_names(self) -> bool {
        self.timestamp_filename || self.switches
    }
}

/// What is done about the build ids of programs and libraries.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum BuildIds {
    /// Nothing.
    #[default]
    Ignored,
    /// They are listed in the recording.
    Identified,
    /// The sampled files are also kept in the build-id cache.
    Kept,
}

/// A filter on one list of events.
#[derive(Clone)]
pub struct Filter {
    /// The list.
    pub subject: FilterSubject,
    /// What its samples must satisfy.
    pub condition: FilterCondition,
}

/// A list of events, by its position in the [`Config`].
#[derive(Clone, Copy)]
pub enum FilterSubject {
    /// The list at this position in `events`.
    Event(usize),
    /// The list at this position in `triggers`.
    Trigger(usize),
}

/// What a sample must satisfy.
#[derive(Clone)]
pub enum FilterCondition {
    /// An expression in the language of `--filter`.
    Expression(String),
    /// It is not of this process.
    ExcludeRecorder,
}
