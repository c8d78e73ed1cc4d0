//! Gives samples to the waits and calls that have not ended: when the recording stops, and for a trigger.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use probeline_host::clocks::event_time;
use probeline_host::diagnostics::warn_of_loss;
use probeline_perf_data::{Origin, Records, Sample, kind};

use super::Session;
use crate::event::{EventId, RingKind};
use crate::kernel::programs::Unfinished;

/// The shortest time between two searches for a trigger's sake.
const SHORTEST_REST: Duration = Duration::from_millis(100);
/// Searching takes no more than one part in this many of our time.
const REST_FACTOR: u32 = 100;

#[derive(Default)]
pub struct Hangs {
    /// Samples that wait to be drained, each with the kind of ring that its event has.
    pub samples: Vec<(RingKind, Vec<u8>)>,
    next_search: Option<Instant>,
    /// By object and thread, the latest hang that has pulled the trigger.
    have_pulled: HashMap<(usize, u32), Pull>,
}

/// The calls that were under way at this time must not pull the trigger again as they return.
struct Pull {
    /// When it pulled, on the samples' clock.
    time: u64,
    kernel_tid: u32,
}

impl Session {
    /// Starts or stops the programs of the object with this index.
    pub(super) fn set_running(&mut self, object: usize, running: bool) {
        let ended = self.objects[object].set_running(running, &self.target);
        if let Some(event) = self.objects[object].timed_event() {
            self.queue_samples(event, ended);
        } else if let Err(error) = ended {
            warn_of_missing(&error);
        }
        if !running {
            self.hangs.have_pulled.retain(|(own, _), _| *own != object);
        }
    }

    /// Gives samples to the waits that go on, without which a file could not explain a hang.
    pub(super) fn sample_open_waits(&mut self) {
        for object in 0..self.objects.len() {
            let timed = self.objects[object].timed_event();
            if let Some(event) = timed.filter(|&it| self.evlist.events[it].is_for_explaining) {
                let open = self.objects[object].open_waits(&self.target);
                self.queue_samples(event, open);
            }
        }
    }

    fn queue_samples(&mut self, event: EventId, unfinished: Result<Vec<Unfinished>>) {
        for (_, sample) in self.with_samples(event, unfinished) {
            self.hangs.samples.push((self.evlist.events[event].ring_kind, sample));
        }
    }

    fn timed_triggers(&self) -> Vec<(usize, EventId)> {
        let timed = self.objects.iter().enumerate();
        let timed = timed.filter_map(|(index, object)| Some((index, object.timed_event()?)));
        timed
            .filter(|&(_, event)| self.evlist.events[event].ring_kind == RingKind::Trigger)
            .collect()
    }

    /// How long it is until [`Self::search_for_hangs`] has work, if it ever has.
    pub(super) fn time_to_search(&self) -> Option<Duration> {
        let left = |next: Instant| next.saturating_duration_since(Instant::now());
        (!self.timed_triggers().is_empty())
            .then(|| self.hangs.next_search.map_or(SHORTEST_REST, left))
    }

    /// Gives `write` a sample for each trigger's call that has passed its threshold and not returned.
    /// Returns whether the filters have kept one, which then pulls the trigger.
    pub(super) fn search_for_hangs(
        &mut self,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let (start, mut is_pulled) = (Instant::now(), false);
        if self.hangs.next_search.is_some_and(|next| next > start) {
            return Ok(false);
        }
        // A hang that had ended by the last search has had its sample read since.
        (self.hangs.have_pulled)
            .retain(|&(object, _), pull| self.objects[object].has_overdue(pull.kernel_tid));
        for (object, event) in self.timed_triggers() {
            let time = event_time(self.evlist.events[event].attr.clockid).unwrap_or(0);
            let overdue = self.objects[object].overdue(&self.target);
            for (Unfinished { snapshot, .. }, sample) in self.with_samples(event, overdue) {
                if !self.filters.apply(&sample)?.is_empty() {
                    write(&sample)?;
                    let pull = Pull { time, kernel_tid: snapshot.thread.kernel_tid() };
                    self.hangs.have_pulled.insert((object, snapshot.thread.tid), pull);
                    is_pulled = true;
                }
            }
        }
        self.hangs.next_search = Some(start + SHORTEST_REST.max(start.elapsed() * REST_FACTOR));
        Ok(is_pulled)
    }

    /// Whether whole records from the triggers' rings hold more than the ends of known hangs.
    pub(super) fn pulls_trigger(&self, records: &[u8]) -> bool {
        let triggers = self.timed_triggers();
        Records::new(records).map_while(Result::ok).any(|record| {
            let began_before_pull = |&(object, event): &(usize, EventId)| {
                let sample = Sample::parse(record, &self.evlist.events[event].attr).ok()?;
                let Origin { id, tid, time, .. } = sample.origin;
                let pull = self.hangs.have_pulled.get(&(object, tid.cast_unsigned()))?;
                let start = time.saturating_sub(self.objects[object].duration_in(sample.raw)?);
                Some(self.perf_events.ids(event).contains(&id) && start < pull.time)
            };
            record.kind != kind::SAMPLE
                || !triggers.iter().any(|it| began_before_pull(it) == Some(true))
        })
    }

    /// Makes a sample of `event` for each wait or call. A failure is reported as a loss.
    fn with_samples(
        &self,
        event: EventId,
        unfinished: Result<Vec<Unfinished>>,
    ) -> Vec<(Unfinished, Vec<u8>)> {
        let (attr, descriptors) =
            (&self.evlist.events[event].attr, self.perf_events.descriptors(event));
        let with_sample = |hang: Unfinished| {
            let on_cpu = descriptors.iter().find(|it| it.cpu == hang.snapshot.thread.cpu);
            let (id, time) = (on_cpu.unwrap_or(&descriptors[0]).id, event_time(attr.clockid)?);
            let origin = Origin { time, id, stream_id: id, ..Origin::default() };
            let mut sample = Vec::new();
            hang.snapshot.write(attr, origin, &hang.payload, &mut sample)?;
            Ok((hang, sample))
        };
        let made = unfinished.and_then(|all| all.into_iter().map(with_sample).collect());
        made.inspect_err(warn_of_missing).unwrap_or_default()
    }
}

fn warn_of_missing(error: &anyhow::Error) {
    warn_of_loss(format_args!("waits and calls that have not ended are missing: {error:#}"));
}
