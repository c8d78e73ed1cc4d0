//! The sink that takes the totals which programs have made in the kernel.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use probeline_analysis::totals::Table;

use super::{Sink, Stopped, counting};
use crate::event::attr::samples_every_hit;
use crate::event::{Event, EventId, Writer};
use crate::kernel::Session;
use crate::source::Source;

/// Is given the tables of each interval, and the time at which that ended.
type Handler<'a> = &'a mut dyn FnMut(&[Table], Duration) -> Result<()>;

/// Hands on a table for each event, at the end of each interval and at the end of the run.
pub struct TotalsSink<'a> {
    handler: Handler<'a>,
    /// How many more intervals there are to be.
    intervals_left: Option<u64>,
    /// For each event, its hits and its skipped runs in the tables so far.
    reported: HashMap<EventId, (u64, u64)>,
}

impl<'a> TotalsSink<'a> {
    /// The run ends after `most_intervals`.
    pub fn new(handler: Handler<'a>, most_intervals: Option<u64>) -> Self {
        Self { handler, intervals_left: most_intervals, reported: HashMap::new() }
    }

    /// Hands on the last tables. Returns what the totals leave out.
    pub fn finish(mut self, session: &mut Session, stopped: &Stopped) -> Result<Vec<String>> {
        counting::drain(session, |_| Ok(()))?;
        self.report(session, stopped.elapsed.unwrap_or_default(), false)?;
        let mut warnings = counting::warnings(session, false)?;
        let unfinished = session.object_reports().into_iter().filter_map(|it| it.unfinished_calls);
        warnings.extend(unfinished.map(|calls| super::unfinished_warning(&calls)));
        Ok(warnings)
    }

    fn report(&mut self, session: &mut Session, elapsed: Duration, is_running: bool) -> Result<()> {
        let Some(tallies) = &mut session.tallies else { return Ok(()) };
        let mut tables = Vec::new();
        for (id, mut table) in tallies.take(&session.evlist.events, is_running)? {
            let (hits, skipped) = self.reported.entry(id).or_default();
            *hits += table.rows.iter().chain(&table.rest).map(|row| row.count).sum::<u64>();
            let unseen = if is_running { 0 } else { unseen_samples(session, id, *hits)? };
            table.skipped = (session.skipped(id) + unseen).saturating_sub(*skipped);
            *skipped += table.skipped;
            tables.push(table);
        }
        (self.handler)(&tables, elapsed)
    }
}

/// The kernel keeps no count of the samples that it ran no program for. Where each hit is a sample,
/// the event's own count shows them.
fn unseen_samples(session: &Session, id: EventId, totalled: u64) -> Result<u64> {
    let Event { attr, writer, tally, .. } = &session.evlist.events[id];
    let (Writer::Kernel, true, Some(planned), Some(tallies)) =
        (writer, samples_every_hit(attr), tally, &session.tallies)
    else {
        return Ok(0);
    };
    let hits = session.perf_events.counts(id, attr)?.hits;
    Ok(hits.saturating_sub(totalled + tallies.filtered(planned)?))
}

impl Sink<Session> for TotalsSink<'_> {
    fn longest_wait(&self, session: &Session) -> Option<Duration> {
        counting::longest_wait(session)
    }

    fn drain(&mut self, session: &mut Session) -> Result<ControlFlow<()>> {
        Ok(counting::drain(session, |_| Ok(())).map(ControlFlow::Continue)?)
    }

    fn drain_tasks(&mut self, session: &mut Session) -> Result<()> {
        Ok(counting::drain(session, |_| Ok(()))?)
    }

    fn flush(&mut self, session: &mut Session, elapsed: Duration) -> Result<ControlFlow<()>> {
        if super::is_last_interval(&mut self.intervals_left) {
            return Ok(ControlFlow::Break(()));
        }
        self.report(session, elapsed, true).map(ControlFlow::Continue)
    }
}
