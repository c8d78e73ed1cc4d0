//! The sink of a recording that a reader in this process adds up, interval by interval.

use std::ops::ControlFlow;
use std::sync::mpsc::Sender;
use std::time::Duration;

use anyhow::Result;

use super::recording::{RecordingSink, Summary};
use super::{Sink, Stopped};
use crate::kernel::Session;
use crate::source::Source;

/// The end of an interval.
pub struct IntervalEnd {
    /// Once the reader has got this far in the stream, it has all of the interval's samples.
    pub offset: u64,
    /// The time since the events were first enabled.
    pub elapsed: Duration,
    /// For each event, what the interval lacks.
    pub missing: Vec<Missing>,
}

/// What is missing from one event.
#[derive(Clone, Copy, Default)]
pub struct Missing {
    /// The samples that were lost.
    pub lost: u64,
    /// How often the kernel skipped its programs, in any task.
    pub skipped: u64,
}

/// How a live recording is divided.
#[derive(Clone, Copy, Default)]
pub struct IntervalOptions {
    /// The number of intervals after which the run ends.
    pub most: Option<u64>,
    /// Whether each interval gets its part of the waits that outlast it.
    pub splits_waits: bool,
}

/// Writes a live stream, and tells its reader where each interval ends.
pub struct LiveSink {
    stream: RecordingSink,
    options: IntervalOptions,
    ends: Sender<IntervalEnd>,
    /// For each event, what the intervals so far have lacked.
    reported: Vec<Missing>,
}

impl LiveSink {
    /// `stream` must be [live](RecordingSink::live).
    pub fn new(stream: RecordingSink, options: IntervalOptions, ends: Sender<IntervalEnd>) -> Self {
        Self { stream, options, ends, reported: Vec::new() }
    }

    /// Ends the last interval and the stream.
    pub fn finish(mut self, session: &mut Session, stopped: &Stopped) -> Result<Summary> {
        self.stream.release(session)?;
        self.end_interval(session, u64::MAX, stopped.elapsed.unwrap_or_default())?;
        let mut summary = self.stream.finish(session)?;
        let unfinished = summary.unfinished_calls.iter().map(|it| super::unfinished_warning(it));
        summary.warnings.extend(unfinished);
        Ok(summary)
    }

    fn end_interval(&mut self, session: &Session, offset: u64, elapsed: Duration) -> Result<()> {
        let counts = session.counts()?;
        self.reported.resize(counts.len(), Missing::default());
        let since_last =
            counts.iter_enumerated().zip(&mut self.reported).map(|((id, counts), last)| {
                let new = Missing {
                    lost: counts.lost().saturating_sub(last.lost),
                    skipped: session.skipped(id).saturating_sub(last.skipped),
                };
                (last.lost, last.skipped) = (last.lost + new.lost, last.skipped + new.skipped);
                new
            });
        // A reader that has gone ends the run by itself.
        let _ = self.ends.send(IntervalEnd { offset, elapsed, missing: since_last.collect() });
        Ok(())
    }
}

impl Sink<Session> for LiveSink {
    fn begin(&mut self, session: &mut Session) -> Result<()> {
        self.stream.begin(session)
    }

    fn longest_wait(&self, session: &Session) -> Option<Duration> {
        self.stream.longest_wait(session)
    }

    fn drain(&mut self, session: &mut Session) -> Result<ControlFlow<()>> {
        self.stream.drain(session)
    }

    fn drain_tasks(&mut self, session: &mut Session) -> Result<()> {
        self.stream.drain_tasks(session)
    }

    fn flush(&mut self, session: &mut Session, elapsed: Duration) -> Result<ControlFlow<()>> {
        if super::is_last_interval(&mut self.options.most) {
            return Ok(ControlFlow::Break(()));
        }
        if self.options.splits_waits {
            session.split_waits();
        }
        let offset = self.stream.release(session)?;
        self.end_interval(session, offset, elapsed).map(ControlFlow::Continue)
    }
}
