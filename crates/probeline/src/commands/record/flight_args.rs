//! The options for long runs: when events are on, and when files are switched.

use std::time::Duration;

use anyhow::ensure;
use probeline_engine::{Action, OutputOptions, Schedule};
use probeline_syntax::number;

use super::handover::FileCommand;
use crate::messages::UsageError;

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

    /// Run this on each finished file, without a shell; the file replaces {} or comes last
    #[arg(long, value_name = "COMMAND", value_parser = FileCommand::parse, help_heading = HEADING)]
    pub switch_command: Option<FileCommand>,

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

/// When files are switched, besides on SIGUSR2.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Switch {
    size: Option<u64>,
    time: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
struct Delay(Vec<(Duration, Action)>);

impl FlightArgs {
    /// Refuses the options that could have no effect.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.switch_max_files.is_none() || self.switches(),
            UsageError("--switch-max-files requires --switch-output or a trigger".into())
        );
        ensure!(
            self.switch_command.is_none() || self.switches() || self.timestamp_filename,
            UsageError(
                "--switch-command requires --switch-output, a trigger or --timestamp-filename"
                    .into()
            )
        );
        let waits_for_control = self.delay.as_ref().is_some_and(|delay| delay.0.is_empty());
        ensure!(
            !waits_for_control || self.control.is_some(),
            UsageError("with -D -1 only --control can start the events; add it".into())
        );
        Ok(())
    }

    fn switches(&self) -> bool {
        self.switch_output.is_some()
            || !self.switch_output_event.is_empty()
            || self.max_total_size.is_some()
    }

    pub fn output_options(&self) -> OutputOptions {
        // Under a cap, several files must fit.
        let sizes =
            [self.switch_output.and_then(|it| it.size), self.max_total_size.map(|total| total / 4)];
        OutputOptions {
            switches: self.switches(),
            switch_size: sizes.into_iter().flatten().min(),
            stop_size: self.max_size,
            timestamp_filename: self.timestamp_filename,
            tail_synthesize: self.tail_synthesize,
            most_files: self.switch_max_files.map(|count| count as usize),
            most_bytes: self.max_total_size,
            ..OutputOptions::default()
        }
    }

    pub fn schedule(&self) -> Schedule {
        let mut schedule = Schedule {
            period: self.switch_output.and_then(|switch| switch.time),
            trigger_delay: self.trigger_after.unwrap_or_default(),
            trigger_interval: self.trigger_interval.unwrap_or_default(),
            ..Schedule::default()
        };
        if let Some(Delay(actions)) = &self.delay {
            schedule.starts_disabled = actions.first().is_none_or(|(time, _)| !time.is_zero());
            schedule.fixed = actions.iter().copied().filter(|(time, _)| !time.is_zero()).collect();
        }
        schedule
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
        return Ok(Delay(Vec::new()));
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
    Ok(Delay(actions))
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
