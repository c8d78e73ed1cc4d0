//! Each thread's calls, counted and timed.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::json::{Json, key};
use crate::text::Text;
use crate::trace::Call;

const HEADING: &str = "
   syscall            calls  errors  total       min       avg       max       stddev
                                     (msec)    (msec)    (msec)    (msec)        (%)
   --------------- --------  ------ -------- --------- --------- ---------     ------
";

#[derive(Default)]
pub struct Summary {
    /// By tid.
    threads: BTreeMap<i32, ThreadSummary>,
    processes: BTreeSet<i32>,
}

#[derive(Default)]
pub struct ThreadSummary {
    name: String,
    /// The number of its samples of any kind.
    events: u64,
    /// The totals by name, so a 32-bit call is counted with the native one.
    calls: BTreeMap<Cow<'static, str>, CallTotals>,
}

/// Times are in nanoseconds.
#[derive(Default)]
pub struct CallTotals {
    pub calls: u64,
    pub errors: u64,
    timed: u64,
    total: u64,
    squares: f64,
    least: Option<u64>,
    most: u64,
}

impl CallTotals {
    pub fn add_time(&mut self, time: u64) {
        self.timed += 1;
        self.total = self.total.saturating_add(time);
        self.squares += (time as f64).powi(2);
        self.least = Some(self.least.map_or(time, |least| least.min(time)));
        self.most = self.most.max(time);
    }

    fn merge(&mut self, more: &Self) {
        self.calls += more.calls;
        self.errors += more.errors;
        self.timed += more.timed;
        self.total = self.total.saturating_add(more.total);
        self.squares += more.squares;
        self.least = self.least.into_iter().chain(more.least).min();
        self.most = self.most.max(more.most);
    }

    fn mean(&self) -> f64 {
        self.total as f64 / self.timed.max(1) as f64
    }

    /// As in perf: the standard error of the mean, as a percentage of the mean.
    fn deviation(&self) -> f64 {
        if self.timed < 2 || self.total == 0 {
            return 0.0;
        }
        let (count, mean) = (self.timed as f64, self.mean());
        let variance = (self.squares - count * mean * mean).max(0.0) / (count - 1.0);
        100.0 * (variance / count).sqrt() / mean
    }
}

impl ThreadSummary {
    pub fn totals(&mut self, call: &Call) -> &mut CallTotals {
        self.calls.entry(call.name.clone()).or_default()
    }

    fn slowest_first(&self) -> Vec<(&str, &CallTotals)> {
        let mut calls: Vec<_> = self.calls.iter().map(|(name, totals)| (&**name, totals)).collect();
        calls.sort_by_key(|(_, totals)| Reverse(totals.total));
        calls
    }

    fn write_text(&self, out: &mut Vec<u8>) {
        out.put(if self.calls.is_empty() { "" } else { HEADING });
        for (call, totals) in self.slowest_first() {
            let times = [totals.total, totals.least.unwrap_or(0), totals.most];
            let [total, least, most] = times.map(|time| time as f64 / 1e6);
            out.put(format!(
                "   {:<15} {:8} {:6} {total:9.3} {least:9.3} {:9.3} {most:9.3} {:9.2}%\n",
                call,
                totals.calls,
                totals.errors,
                totals.mean() / 1e6,
                totals.deviation(),
            ));
        }
    }

    /// `tid` is `None` for the total of all threads.
    fn write_json(&self, out: &mut Vec<u8>, tid: Option<i32>) {
        for (call, totals) in self.slowest_first() {
            out.put(if tid.is_some() { "{\"type\":\"summary\"" } else { "{\"type\":\"total\"" });
            if let Some(tid) = tid {
                key(out, "tid").number(tid);
                key(out, "comm").string(&self.name);
            }
            key(out, "name").string(call);
            let numbers = [
                ("calls", totals.calls),
                ("errors", totals.errors),
                ("total", totals.total),
                ("min", totals.least.unwrap_or(0)),
                ("max", totals.most),
            ];
            for (name, number) in numbers {
                key(out, name).number(number);
            }
            out.put("}\n");
        }
    }
}

impl Summary {
    /// Counts one sample.
    pub fn count(&mut self, pid: i32, tid: i32, thread_name: &str) {
        self.processes.insert(pid);
        let thread = self.thread(tid);
        thread.events += 1;
        thread_name.clone_into(&mut thread.name);
    }

    pub fn thread(&mut self, tid: i32) -> &mut ThreadSummary {
        self.threads.entry(tid).or_default()
    }

    /// Of all threads together, if there are several processes, and several threads made calls.
    fn total(&self) -> Option<ThreadSummary> {
        let mut total = ThreadSummary::default();
        for thread in self.threads.values() {
            total.events += thread.events;
            for (name, more) in &thread.calls {
                total.calls.entry(name.clone()).or_default().merge(more);
            }
        }
        let callers = self.threads.values().filter(|thread| !thread.calls.is_empty());
        (self.processes.len() > 1 && callers.count() > 1).then_some(total)
    }

    /// The busiest thread comes last, as in perf, and then the total.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        let mut threads: Vec<_> = self.threads.iter().collect();
        threads.sort_by_key(|(_, thread)| thread.events);
        let all: u64 = threads.iter().map(|(_, thread)| thread.events).sum();
        out.put("\n Summary of events:\n");
        for (tid, thread @ ThreadSummary { name, events, .. }) in threads {
            let share = 100.0 * *events as f64 / all as f64;
            out.put(format!("\n {name} ({tid}), {events} events, {share:.1}%\n"));
            thread.write_text(out);
        }
        if let Some(total) = self.total() {
            out.put(format!("\n Total of {} processes, {all} events\n", self.processes.len()));
            total.write_text(out);
        }
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        for (&tid, thread) in &self.threads {
            thread.write_json(out, Some(tid));
        }
        self.total().iter().for_each(|total| total.write_json(out, None));
    }
}
