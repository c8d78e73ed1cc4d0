//! The engine behind `record`, `stat`, `trace` and `top`. A run has four steps:
//!
//! 1. [`Plan::new`] turns a [`Config`] into events, compiled programs and filters.
//! 2. [`Run::open`] forks the command and puts the plan into the kernel, as a [`Session`].
//! 3. [`Run::execute`] moves records from that [`Source`] to a [`Sink`] until the run ends. The
//!    [`RecordingSink`] writes files, a pipe or a live stream, which a [`LiveSink`] divides into
//!    intervals. The [`CountingSink`] counts, and the [`TotalsSink`] takes the kernel's totals.
//! 4. The sink's `finish` returns the result, and [`Run::close`] leaves the kernel as it was.
//!
//! The run loop and the recording sink know the kernel only as a [`Source`]. So tests give them a
//! simulated one.

mod code_map;
pub mod compile;
mod event;
mod facts;
mod kernel;
mod plan;
mod run;
mod schedule;
#[cfg(test)]
mod simulation;
mod sink;
mod source;
mod stacks;
mod target;

pub use self::event::pmus::require_whole_cpus;
pub use self::event::{EventError, Span, times};
pub use self::kernel::Session;
pub use self::kernel::filters::{Pinned, setup as pinned_filter};
pub use self::plan::programs::{CallRequest, Outline, Program, ProgramPlanner};
pub use self::plan::{
    BuildIds, Config, Filter, FilterCondition, FilterSubject, Mode, OutputOptions, Plan,
    RecordedTotals, SampleOptions,
};
pub use self::run::{CaughtSignals, Interrupts, Run};
pub use self::schedule::{Action, Schedule};
pub use self::sink::counting::{CountOptions, CountingSink, Totals};
pub use self::sink::live::{IntervalEnd, IntervalOptions, LiveSink, Missing};
pub use self::sink::recording::{OutputTotals, PIPE_CHUNK, RecordingSink, Summary, bytes_written};
pub use self::sink::totals::TotalsSink;
pub use self::sink::{Sink, Stopped};
pub use self::source::Source;
pub use self::stacks::StackCounts;
pub use self::target::TargetOptions;
