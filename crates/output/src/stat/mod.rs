//! Counts and their text, in the layouts of `perf stat`.

mod layout;
mod metrics;
mod spread;

use std::time::Duration;

pub use layout::{Layout, Style};
use spread::RunningMean;

/// What is counted on one line.
#[derive(Clone, Debug)]
pub struct Counter {
    /// The event's name.
    pub name: String,
    /// The CPU, if each has a line of its own.
    pub cpu: Option<u32>,
    /// The cgroup, if any event has one. Empty if this has none.
    pub cgroup: Option<String>,
    /// The attr's type and config.
    pub event: (u32, u64),
    /// The attr's flags that exclude something. Only counters that agree on them are compared.
    pub excluded: u64,
    /// Whether the machine has the event.
    pub is_supported: bool,
    /// What the count is multiplied by, to be in its unit.
    pub scale: f64,
    /// The unit, which is empty for a plain count.
    pub unit: String,
}

/// A counter's state, or its change over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// What it counted.
    pub count: u64,
    /// The nanoseconds for which it was on.
    pub enabled: u64,
    /// The nanoseconds for which it had a hardware counter.
    pub running: u64,
}

impl Reading {
    /// The change from an `earlier` state.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            count: self.count.saturating_sub(earlier.count),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }

    /// Scales a multiplexed count to an estimate for all of the time that it was enabled.
    pub fn scaled(self) -> Self {
        let whole =
            (u128::from(self.count) * u128::from(self.enabled)).checked_div(self.running.into());
        Self { count: whole.map_or(self.count, |it| it.try_into().unwrap_or(u64::MAX)), ..self }
    }
}

impl std::ops::AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.enabled = self.enabled.saturating_add(other.enabled);
        self.running = self.running.saturating_add(other.running);
    }
}

/// The result of some runs, or of one interval.
#[derive(Clone, Debug, Default)]
pub struct Table {
    rows: Vec<Row>,
    elapsed: RunningMean,
}

#[derive(Clone, Debug)]
struct Row {
    counter: Counter,
    /// The counts of the runs in which it counted.
    counts: RunningMean,
    /// The sum of all runs.
    sum: Reading,
}

impl Table {
    /// Adds a run. Every run has the same counters in the same order.
    pub fn add(&mut self, run: impl IntoIterator<Item = (Counter, Reading)>, elapsed: Duration) {
        self.elapsed.add(elapsed.as_secs_f64());
        for (index, (counter, reading)) in run.into_iter().enumerate() {
            if index == self.rows.len() {
                self.rows.push(Row {
                    counter,
                    counts: RunningMean::default(),
                    sum: Reading::default(),
                });
            }
            self.rows[index].sum += reading;
            // A coarse clock can give a brief run no time at all.
            if reading.running > 0 || reading.count > 0 {
                self.rows[index].counts.add(reading.count as f64);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run's counts are of task-clock, cycles, instructions and a tracepoint. Cycles ran a quarter of the time.
    fn text(style: Style, runs: &[[u64; 4]]) -> String {
        let events = [
            ("task-clock", (1, 1)),
            ("cycles", (0, 0)),
            ("instructions", (0, 1)),
            ("a:\"b", (2, 7)),
        ];
        let mut table = Table::default();
        for run in runs {
            let lines = events.iter().zip(run).map(|(&(name, event), &count)| {
                let (scale, unit) = if event == (1, 1) { (1e-6, "msec") } else { (1.0, "") };
                let counter = Counter {
                    name: name.into(),
                    cpu: None,
                    cgroup: None,
                    event,
                    excluded: 0,
                    is_supported: true,
                    scale,
                    unit: unit.into(),
                };
                let running = match event {
                    (0, 0) => 100,
                    (2, _) => 0,
                    _ => 400,
                };
                (counter, Reading { count, enabled: 400, running }.scaled())
            });
            table.add(lines, Duration::from_secs(2));
        }
        Layout { style, groups_digits: true }.totals(&table, "'x'", None)
    }

    const RUN: [u64; 4] = [1_000_000_000, 500_000_000, 3_000_000_000, 0];

    fn counted(name: &str, event: (u32, u64), count: u64) -> (Counter, Reading) {
        let counter = Counter {
            name: name.into(),
            cpu: None,
            cgroup: None,
            event,
            excluded: 0,
            is_supported: true,
            scale: 1.0,
            unit: String::new(),
        };
        (counter, Reading { count, enabled: 1, running: 1 })
    }

    #[test]
    fn multiplexed_counts_are_scaled_and_marked() {
        let expected = "
 Performance counter stats for 'x':

          1,000.00 msec task-clock                       #    0.500 CPUs utilized
     2,000,000,000      cycles                           #    2.000 GHz                         (25.00%)
     3,000,000,000      instructions                     #    1.50  insn per cycle
     <not counted>      a:\"b                                                                    (0.00%)

       2.000000000 seconds time elapsed
";
        let text = text(Style::Text, &[RUN]);
        assert_eq!(text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n"), expected);
    }

    #[test]
    fn repeats_give_the_mean_and_its_standard_error() {
        let runs = [RUN, [3_000_000_000, RUN[1], RUN[2], 0]];
        let text = text(Style::Separated(";".into()), &runs);
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines[0], "2000.00;msec;task-clock;50.00%;400;100.00;1.000;CPUs utilized");
        assert_eq!(lines[1], "2000000000;;cycles;0.00%;100;25.00;1.000;GHz");
    }

    #[test]
    fn a_count_is_shown_even_if_it_took_no_time() {
        let text = text(Style::Separated(",".into()), &[[1, 1, 1, 10]]);
        assert!(text.lines().last().unwrap().starts_with("10,,"), "{text}");
    }

    #[test]
    fn misses_are_a_share_of_their_own_accesses() {
        for (accesses, misses, unit) in [
            ("cache-references", "cache-misses", "of all cache refs"),
            ("branches", "branch-misses", "of all branches"),
            ("cycles", "stalled-cycles-frontend", "frontend cycles idle"),
            ("cycles", "stalled-cycles-backend", "backend cycles idle"),
            ("LLC-loads", "LLC-load-misses", "of all LL-cache accesses"),
        ] {
            let counts = [(accesses, 200), (misses, 50)].map(|(name, count)| {
                counted(name, probeline_syntax::event::names::lookup(name).unwrap(), count)
            });
            let mut table = Table::default();
            table.add(counts, Duration::from_secs(1));
            let metric = metrics::of(&table.rows[1], &table).unwrap();
            assert_eq!((metric.value, &*metric.unit), (25.0, unit));
        }
    }

    #[test]
    fn ratios_stay_within_one_kind_of_core() {
        let counts = [(4, 0, 100), (10, 0, 400), (4, 1, 300), (10, 1, 200)];
        let lines = counts.map(|(core, config, count): (u64, u64, u64)| {
            counted("", (0, core << 32 | config), count)
        });
        let mut table = Table::default();
        table.add(lines, Duration::from_secs(1));
        assert_eq!(
            [2, 3].map(|row| metrics::of(&table.rows[row], &table).unwrap().value),
            [3.0, 0.5]
        );
    }

    #[test]
    fn names_stay_text_in_json() {
        let text = text(Style::Json, &[RUN]);
        let last: serde_json::Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
        assert_eq!([&last["event"], &last["counter-value"]], ["a:\"b", "<not counted>"]);
    }
}
