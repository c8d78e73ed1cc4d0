//! Where a run's records go.

pub mod counting;
pub mod live;
pub mod recording;
pub mod totals;

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use crate::source::Source;

/// How a run ended.
pub struct Stopped {
    /// The signal that stopped it.
    pub signal: Option<i32>,
    /// The time from first enabling the events to the end. `None` if they never were.
    pub elapsed: Option<Duration>,
    /// Whether the command was the target, and has exited.
    pub has_target_exited: bool,
    /// Whether a trigger was pulled too soon after another to fire.
    pub has_held_back_trigger: bool,
}

/// Counts an interval off. The last is ended by a sink's `finish`, when the events have stopped.
fn is_last_interval(left: &mut Option<u64>) -> bool {
    *left = left.map(|left| left.saturating_sub(1));
    *left == Some(0)
}

fn unfinished_warning(calls: &str) -> String {
    format!("some calls did not return: {calls}")
}

/// Takes records from a source when the run loop says so. Each sink has a `finish` of its own, which
/// gives its result after the run.
///
/// [`ControlFlow::Break`] ends the run.
pub trait Sink<S: Source> {
    /// Is called when tasks are being tracked, and no other event is on yet.
    fn begin(&mut self, _source: &mut S) -> Result<()> {
        Ok(())
    }

    /// Is called when the command has started, or if there is none, the events.
    fn started(&mut self, _has_command: bool) -> Result<()> {
        Ok(())
    }

    /// How long the run may sleep if no ring wakes it.
    fn longest_wait(&self, source: &S) -> Option<Duration>;

    /// Takes the samples of triggers. Returns whether one of them pulls the trigger.
    fn drain_triggers(&mut self, _source: &mut S) -> Result<bool> {
        Ok(false)
    }

    /// Takes one round of the other records that are not overwritten.
    fn drain(&mut self, source: &mut S) -> Result<ControlFlow<()>>;

    /// Takes rounds until it is known whether the processes that seem to have exited have.
    fn drain_tasks(&mut self, source: &mut S) -> Result<()>;

    /// Brings the output up to date. `elapsed` is the time since the events were first enabled.
    fn flush(&mut self, source: &mut S, elapsed: Duration) -> Result<ControlFlow<()>>;

    /// Acts on SIGUSR2.
    fn handle_switch_signal(&mut self, _source: &mut S) -> Result<()> {
        Ok(())
    }
}
