//! A table as text, as separated values or as JSON Lines. Other programs parse all three.

use std::time::Duration;

use probeline_analysis::escaped;
use serde_json::Value;

use super::metrics::{self, Metric};
use super::{Row, Table};
use crate::text::{exact_seconds, group_digits};

/// The kind of output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Style {
    /// Aligned text for people to read.
    Text,
    /// Values with this separator between them.
    Separated(String),
    /// An object on each line.
    Json,
}

/// How tables are written.
pub struct Layout {
    /// The kind of output.
    pub style: Style,
    /// Whether counts in text have commas between thousands.
    pub groups_digits: bool,
}

/// The values of one row, in any style.
struct CounterLine<'a> {
    row: &'a Row,
    /// The count in its unit, or why there is none.
    value: Result<f64, &'static str>,
    metric: Option<Metric>,
    /// The standard error in percent, if there were several runs.
    error: Option<f64>,
    running: u64,
    percent_running: f64,
    time: Option<String>,
}

impl Layout {
    /// The result of whole runs. `times` are the command's in user space and in the kernel.
    pub fn totals(&self, table: &Table, subject: &str, times: Option<[Duration; 2]>) -> String {
        let (lines, elapsed) = (self.lines(table, None), table.elapsed);
        if self.style != Style::Text {
            return lines;
        }
        let (runs, footer) = if elapsed.count > 1 {
            let (mean, error, percent) = (elapsed.mean, elapsed.error(), elapsed.percent());
            let digits = ((-error.log10()).ceil().clamp(0.0, 7.0) + 2.0) as usize;
            let footer = format!(
                " {mean:17.digits$} +- {error:.digits$} seconds time elapsed  ( +-{percent:6.2}% )\n"
            );
            (format!(" ({} runs)", elapsed.count), footer)
        } else {
            let times = times.map(|times| times.map(|time| time.as_secs_f64()));
            let times = times.map(|[user, system]| {
                format!("\n {user:17.9} seconds user\n {system:17.9} seconds sys\n\n")
            });
            (
                String::new(),
                format!(
                    " {:17.9} seconds time elapsed\n{}",
                    elapsed.mean,
                    times.unwrap_or_default()
                ),
            )
        };
        format!(
            "\n Performance counter stats for {}{runs}:\n\n{lines}\n{footer}\n",
            escaped(subject)
        )
    }

    /// The interval with this number, from 0, which ended at `time`.
    pub fn interval(&self, table: &Table, number: u64, time: Duration) -> String {
        const HEADING_EVERY: u64 = 25;
        let heading = match table.rows.first().and_then(|row| row.counter.cpu) {
            _ if self.style != Style::Text || !number.is_multiple_of(HEADING_EVERY) => "",
            Some(_) => "#           time cpu                counts unit events\n",
            None => "#           time             counts unit events\n",
        };
        heading.to_owned() + &self.lines(table, Some(time))
    }

    fn lines(&self, table: &Table, time: Option<Duration>) -> String {
        let unit_width = table.rows.iter().map(|row| row.counter.unit.len()).fold(4, usize::max);
        let line = |row: &Row| {
            let line = CounterLine {
                row,
                value: match row.counts.count {
                    _ if !row.counter.is_supported => Err("<not supported>"),
                    0 => Err("<not counted>"),
                    _ => Ok(row.counts.mean * row.counter.scale),
                },
                metric: metrics::of(row, table),
                error: (table.elapsed.count > 1).then(|| row.counts.percent()),
                running: row.sum.running / table.elapsed.count,
                percent_running: match row.sum.enabled {
                    0 => 100.0,
                    enabled => 100.0 * row.sum.running as f64 / enabled as f64,
                },
                time: time.map(exact_seconds),
            };
            match &self.style {
                Style::Text => line.text(unit_width, self.groups_digits),
                Style::Separated(separator) => line.separated(separator),
                Style::Json => line.json(),
            }
        };
        table.rows.iter().map(|row| line(row) + "\n").collect()
    }
}

impl CounterLine<'_> {
    fn number(&self) -> String {
        let decimals = if self.row.counter.scale.fract() == 0.0 { 0 } else { 2 };
        self.value.map_or_else(Into::into, |value| format!("{value:.decimals$}"))
    }

    fn text(&self, unit_width: usize, groups_digits: bool) -> String {
        let (counter, mut number) = (&self.row.counter, self.number());
        if groups_digits && self.value.is_ok() {
            number = group_digits(number);
        }
        let mut text = self.time.as_ref().map(|time| format!("{time:>16} ")).unwrap_or_default();
        if let Some(cpu) = counter.cpu {
            text += &format!("CPU{cpu:<4}");
        }
        let metric = self.metric.as_ref().map(|Metric { value, decimals, is_percentage, unit }| {
            let value = format!(
                "{value:.decimals$}{}",
                if *is_percentage { "%" } else { &"   "[*decimals..] }
            );
            format!(" # {value:>8} {unit}")
        });
        let (name, unit, metric) =
            (escaped(&counter.name), escaped(&counter.unit), metric.unwrap_or_default());
        let cgroup =
            counter.cgroup.as_ref().map(|it| format!(" {}", escaped(it))).unwrap_or_default();
        text += &format!("{number:>18} {unit:unit_width$} {name:32}{cgroup}{metric:38}");
        if let Some(error) = self.error
            && error > 0.0
        {
            text += &format!("  ( +-{error:6.2}% )");
        }
        if self.row.sum.running != self.row.sum.enabled {
            text += &format!("  ({:.2}%)", self.percent_running);
        }
        text
    }

    fn separated(&self, separator: &str) -> String {
        let (counter, metric) = (&self.row.counter, self.metric.as_ref());
        let values = [
            self.time.clone(),
            counter.cpu.map(|cpu| format!("CPU{cpu}")),
            Some(self.number()),
            Some(escaped(&counter.unit)),
            Some(escaped(&counter.name)),
            counter.cgroup.as_ref().map(escaped),
            self.error.map(|error| format!("{error:.2}%")),
            Some(self.running.to_string()),
            Some(format!("{:.2}", self.percent_running)),
            Some(metric.map(|it| format!("{:.*}", it.decimals, it.value)).unwrap_or_default()),
            Some(metric.map(|it| it.unit.clone()).unwrap_or_default()),
        ];
        Vec::from_iter(values.into_iter().flatten()).join(separator)
    }

    fn json(&self) -> String {
        let (counter, metric) = (&self.row.counter, self.metric.as_ref());
        let string = |text: &str| Some(Value::from(text).to_string());
        let members = [
            ("interval", self.time.clone()),
            ("cpu", counter.cpu.and_then(|cpu| string(&cpu.to_string()))),
            (
                "counter-value",
                string(&self.value.map_or_else(String::from, |value| format!("{value:.6}"))),
            ),
            ("unit", string(&counter.unit)),
            ("event", string(&counter.name)),
            ("cgroup", counter.cgroup.as_deref().and_then(string)),
            ("variance", self.error.map(|error| format!("{error:.2}"))),
            ("event-runtime", Some(self.running.to_string())),
            ("pcnt-running", Some(format!("{:.2}", self.percent_running))),
            ("metric-value", string(&format!("{:.6}", metric.map_or(0.0, |it| it.value)))),
            ("metric-unit", string(metric.map_or("", |it| &it.unit))),
        ];
        let members =
            members.into_iter().filter_map(|(key, value)| Some(format!("\"{key}\" : {}", value?)));
        format!("{{{}}}", Vec::from_iter(members).join(", "))
    }
}
