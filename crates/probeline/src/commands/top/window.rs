//! The last few intervals of a run, and the report of them.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use probeline_analysis::Host;
use probeline_analysis::profile::{self, FrameKey, Key, KeyValue, Profile, SampleKey, Stack};
use probeline_output::report::{self, Options, Row, Table};
use probeline_perf_data::Metadata;

use crate::browser::{Listing, View, Zoom};
use crate::commands::live::Interval;

const THREAD: Key = Key::Sample(SampleKey::Thread);
const OBJECT: Key = Key::Frame(FrameKey::Object);

/// The newest intervals, oldest first. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Window {
    intervals: VecDeque<Arc<Interval>>,
    /// When the oldest began.
    start: Duration,
    /// How many intervals there have been.
    pub age: u64,
}

impl Window {
    /// Adds an interval, and keeps only the newest `most`.
    pub fn push(&mut self, interval: Interval, most: usize) {
        self.intervals.push_back(interval.into());
        self.age += 1;
        if self.intervals.len() > most {
            self.start = self.intervals.pop_front().map_or(self.start, |old| old.end.elapsed);
        }
    }
}

/// How a window is shown.
pub struct Reporter {
    options: Options,
    /// The only thread that is shown.
    thread: Option<KeyValue>,
}

impl Reporter {
    pub fn new(options: Options) -> Self {
        Self { options, thread: None }
    }

    /// The options of the intervals' profiles. They tell threads apart, so that one can be chosen later.
    pub fn profile(&self, browses: bool) -> profile::Options {
        let mut options =
            if browses { self.options.profile_with_spots() } else { self.options.profile() };
        options.keys.push(THREAD);
        options
    }

    /// The tables, with one more column if there is an `extra` key.
    fn tables(&self, window: &Window, extra: Option<Key>) -> Vec<Table> {
        let parts: Vec<_> = window.intervals.iter().map(|it| &it.profile).collect();
        let mut keys = parts.last().map(|it| it.keys.clone()).unwrap_or_default();
        let is_shown = self.options.profile().keys.contains(&THREAD);
        keys.retain(|key| is_shown || *key != THREAD);
        keys.extend(extra.filter(|extra| !keys.contains(extra)));
        let is_of_thread = |profile: &Profile, stack: &Stack| {
            let Some(wanted) = &self.thread else { return true };
            let key = profile.keys.iter().position(|key| *key == THREAD);
            key.is_some_and(|key| profile.value(stack, key).number == wanted.number)
        };
        let profile = Profile::combine(&parts, &keys, is_of_thread);
        report::tables(&profile, &Metadata::default(), &self.options)
    }

    pub fn view(&self, window: &Window) -> View {
        let (mut lost, mut skipped, mut lost_others) = (0, 0, 0);
        for Interval { profile, end } in window.intervals.iter().map(|it| &**it) {
            for (event, missing) in profile.events.iter().zip(&end.missing) {
                // The event that follows tasks and mappings has no weight.
                *if event.weight.is_some() { &mut lost } else { &mut lost_others } += missing.lost;
                skipped += missing.skipped;
            }
        }
        let length =
            window.intervals.back().map(|last| last.end.elapsed.saturating_sub(window.start));
        let remarks = [
            length.map(|length| format!("in {:.1} s", length.as_secs_f64())),
            Some(format!("Lost: {lost}")),
            (lost_others > 0).then(|| format!("Other records lost: {lost_others}")),
            (skipped > 0).then(|| format!("Skipped: {skipped}")),
            self.thread.as_ref().map(|thread| format!("Thread: {}", thread.text.trim_start())),
            self.options.objects.first().map(|object| format!("Object: {object}")),
        ];
        View { tables: self.tables(window, None), remarks: remarks.into_iter().flatten().collect() }
    }

    /// The annotation of a row, from the same samples.
    pub fn annotate(
        &self,
        window: &Window,
        table: &Table,
        row: &Row,
        host: &dyn Host,
    ) -> Result<Listing, String> {
        let parts: Vec<_> = window.intervals.iter().map(|it| &it.profile).collect();
        let mut cells = table.cells(row);
        cells.extend(self.thread.clone().map(|thread| (THREAD, thread)));
        Listing::new(&parts, table, &cells, host)
    }

    /// Shows only the thread or the object that has most of a row, or all again if it shows only one.
    pub fn zoom(&mut self, window: &Window, zoom: Zoom, row: Option<(&Table, &Row)>) {
        let heaviest = |key: Key| {
            let (table, row) = row?;
            let finer = self.tables(window, Some(key.clone()));
            let (finer, wanted) =
                (finer.iter().find(|it| it.title == table.title)?, table.cells(row));
            let mut rows = finer.rows.iter().map(|row| finer.cells(row));
            let cells = rows.find(|cells| wanted.iter().all(|cell| cells.contains(cell)))?;
            cells.into_iter().find(|(own, _)| *own == key).map(|(_, value)| value)
        };
        match zoom {
            Zoom::Thread if self.thread.is_some() => self.thread = None,
            Zoom::Thread => self.thread = heaviest(THREAD),
            Zoom::Object if !self.options.objects.is_empty() => self.options.objects.clear(),
            Zoom::Object => {
                self.options.objects = Vec::from_iter(heaviest(OBJECT).map(|it| it.text))
            }
        }
    }
}

/// Writes a view as `report --stdio` would.
pub fn write(out: &mut dyn Write, view: &View) -> io::Result<()> {
    let none = if view.tables.is_empty() { "No samples  " } else { "" };
    writeln!(out, "# top: {none}{}", view.remarks.join("  "))?;
    report::write_tables(out, &view.tables, None)
}
