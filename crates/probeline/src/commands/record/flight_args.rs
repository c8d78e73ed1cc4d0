//! The options for long runs: when events are on, and when files are switched.

use std::collections::VecDeque;
use std::time::Duration;

use probeline_syntax::number;

use super::schedule::{Action, Schedule, Trigger};

const HEADING: &str = "Flight recorder";

#[derive(clap::Args)]
pub struct FlightArgs {
    /// Keep only the newest events, in memory, until a switch, a snapshot or the end
    #[arg(long, help_heading = HEADING)]
    pub overwrite: bool,

    /// Switch files when this event or BPF program fires; its samples are in the finished file
    #[arg(long, visible_alias = "trigger", value_name = "EVENTS", help_heading = HEADING)]
    pub switch_output_event: Vec<String>,

    /// Go on for this long after a trigger, such as 200ms, before switching
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "switch_output_event", help_heading = HEADING)]
    trigger_after: Option<Duration>,

    /// Let a trigger fire at most once in this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "switch_output_event", help_heading = HEADING)]
    trigger_interval: Option<Duration>,

    /// Start a new file on SIGUSR2, and also at a size such as =100M or every time such as =30s
    #[arg(long, value_name = "WHEN", value_parser = parse_switch, help_heading = HEADING)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "signal")]
    switch_output: Option<Switch>,

    /// Keep only this run's last N files
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = HEADING)]
    pub switch_max_files: Option<u32>,

    /// Keep this run's files, and those of earlier capped runs, within this size by deleting the oldest
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = HEADING)]
    pub max_total_size: Option<u64>,

    /// Stop once this much has been written
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = HEADING)]
    pub max_size: Option<u64>,

    /// End the finished file's name with the time, as switching does, and leave earlier files alone
    #[arg(long, help_heading = HEADING)]
    pub timestamp_filename: bool,

    /// Describe the running tasks at the end of each file
    #[arg(long, help_heading = HEADING)]
    pub tail_synthesize: bool,

    /// Start after these milliseconds; -1 to wait for --control; or only in ranges such as 10-20,30-40
    #[arg(short = 'D', long, value_name = "MS", value_parser = parse_delay, allow_hyphen_values = true, help_heading = HEADING)]
    delay: Option<Delay>,

    /// Take enable, disable, snapshot, stop, evlist and ping from fifo:CONTROL[,ACK] or fd:N[,M]
    #[arg(long, value_name = "CHANNEL", help_heading = HEADING)]
    pub control: Option<String>,
}

/// Besides the signal, which always switches.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Switch {
    size: Option<u64>,
    time: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
struct Delay(VecDeque<(Duration, Action)>);

impl FlightArgs {
    pub fn switches(&self) -> bool {
        self.switch_output.is_some()
            || !self.switch_output_event.is_empty()
            || self.max_total_size.is_some()
    }

    pub fn stamps_names(&self) -> bool {
        self.timestamp_filename || self.switches()
    }

    /// The size at which a file is switched. Under a cap, several must fit.
    pub fn switch_size(&self) -> Option<u64> {
        let own = self.switch_output.and_then(|switch| switch.size);
        own.into_iter().chain(self.max_total_size.map(|total| total / 4)).min()
    }

    pub fn starts_disabled(&self) -> bool {
        self.delay
            .as_ref()
            .is_some_and(|delay| delay.0.front().is_none_or(|first| !first.0.is_zero()))
    }

    /// Whether only a control command can start the events.
    pub fn waits_for_control(&self) -> bool {
        self.delay.as_ref().is_some_and(|delay| delay.0.is_empty())
    }

    pub fn schedule(&self) -> Schedule {
        let mut fixed = self.delay.clone().map(|delay| delay.0).unwrap_or_default();
        fixed.pop_front_if(|first| first.0.is_zero());
        let period = self.switch_output.and_then(|switch| switch.time);
        let [after, interval] =
            [self.trigger_after, self.trigger_interval].map(Option::unwrap_or_default);
        Schedule { fixed, periodic: period.zip(period), trigger: Trigger::new(after, interval) }
    }
}

fn parse_time(text: &str) -> Result<Duration, String> {
    number::time(text).ok_or_else(|| "expected a time such as 200ms, 30s, 5m, 2h or 1d".into())
}

fn parse_size(text: &str) -> Result<u64, String> {
    (number::size(text).filter(|&size| size > 0))
        .ok_or_else(|| "expected a size such as 512K, 100M or 2G".into())
}

fn parse_switch(text: &str) -> Result<Switch, String> {
    let mut switch = Switch::default();
    for part in text.split(',').filter(|&part| part != "signal") {
        // As in perf, 5m is minutes and 5M megabytes.
        match (number::time(part), parse_size(part)) {
            (Some(time), _) if !time.is_zero() => switch.time = Some(time),
            (None, Ok(size)) => switch.size = Some(size),
            _ => {
                return Err(
                    "expected signal, a size such as 100M, or a time such as 30s or 5m".into()
                );
            }
        }
    }
    Ok(switch)
}

fn parse_delay(text: &str) -> Result<Delay, String> {
    let at = |milliseconds: u32, action| (Duration::from_millis(milliseconds.into()), action);
    if text == "-1" {
        return Ok(Delay(VecDeque::new()));
    } else if let Ok(milliseconds) = text.parse() {
        return Ok(Delay([at(milliseconds, Action::Enable)].into()));
    }
    let ranges = number::ranges(text).unwrap_or_default();
    let both = |range: &std::ops::RangeInclusive<u32>| {
        [at(*range.start(), Action::Enable), at(*range.end(), Action::Disable)]
    };
    let mut actions: Vec<_> = ranges.iter().flat_map(both).collect();
    let rises = actions.is_sorted_by(|a, b| a.0 < b.0);
    let last = actions.last_mut().filter(|_| rises);
    last.ok_or("expected milliseconds, -1, or rising ranges such as 10-20,30-40")?.1 = Action::Stop;
    Ok(Delay(actions.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_must_rise_and_the_last_one_ends_the_run() {
        let Delay(actions) = parse_delay("10-20,30-40").unwrap();
        let actions: Vec<_> =
            actions.iter().map(|(at, action)| (at.as_millis(), *action)).collect();
        assert_eq!(
            actions,
            [(10, Action::Enable), (20, Action::Disable), (30, Action::Enable), (40, Action::Stop)]
        );
        for bad in ["", "-2", "5,6", "10-30,20-40", "1s"] {
            assert!(parse_delay(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_small_m_is_minutes() {
        let both = Switch { size: Some(5 << 20), time: Some(Duration::from_secs(300)) };
        assert_eq!(parse_switch("5m,signal,5M"), Ok(both));
        assert!(["0s", "0M", "5", "soon"].into_iter().all(|bad| parse_switch(bad).is_err()));
    }
}
