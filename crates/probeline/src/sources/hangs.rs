//! Gives samples to the waits and calls that have not ended: when the recording stops, and for a trigger.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use probeline_format::{Origin, Records, Sample, kind};
use probeline_sys::clock;

use super::Sources;
use crate::events::Lane;
use crate::messages::always;
use crate::programs::Unfinished;

/// The shortest time between two searches for a trigger's sake.
const SHORTEST_REST: Duration = Duration::from_millis(100);
/// Searching takes no more than one part in this many of our time.
const REST_FACTOR: u32 = 100;

#[derive(Default)]
pub struct Hangs {
    /// Samples that wait to be drained, with their lanes.
    pub samples: Vec<(Lane, Vec<u8>)>,
    next_search: Option<Instant>,
    /// By event and thread, how many calls have pulled the trigger already, and must not again as they return.
    have_pulled: HashMap<(usize, u32), usize>,
}

impl Sources {
    /// Starts or stops the programs of the object with this index.
    pub(super) fn set_running(&mut self, object: usize, running: bool) {
        let ended = self.objects[object].set_running(running, &self.target);
        self.keep(object, ended);
        if !running {
            let event = self.objects[object].timed_event();
            self.hangs.have_pulled.retain(|(own, _), _| Some(*own) != event);
        }
    }

    fn timed_triggers(&self) -> Vec<(usize, usize)> {
        let timed = self.objects.iter().enumerate();
        let timed = timed.filter_map(|(index, object)| Some((index, object.timed_event()?)));
        timed.filter(|&(_, event)| self.selection.events[event].lane == Lane::Trigger).collect()
    }

    /// How long it is until [`Self::search_for_hangs`] has work, if it ever has.
    pub(super) fn time_to_search(&self) -> Option<Duration> {
        let left = |next: Instant| next.saturating_duration_since(Instant::now());
        (!self.timed_triggers().is_empty())
            .then(|| self.hangs.next_search.map_or(SHORTEST_REST, left))
    }

    /// Makes a sample for each trigger's call that has passed its threshold and not returned.
    pub(super) fn search_for_hangs(&mut self) {
        let start = Instant::now();
        if self.hangs.next_search.is_some_and(|next| next > start) {
            return;
        }
        for (object, event) in self.timed_triggers() {
            let overdue = self.objects[object].overdue(&self.target);
            for unfinished in overdue.iter().flatten() {
                *self
                    .hangs
                    .have_pulled
                    .entry((event, unfinished.sighting.thread.tid))
                    .or_default() += 1;
            }
            self.keep(object, overdue);
        }
        self.hangs.next_search = Some(start + SHORTEST_REST.max(start.elapsed() * REST_FACTOR));
    }

    /// Whether whole records from the triggers' rings hold more than the ends of known hangs.
    pub(super) fn pull_trigger(&mut self, records: &[u8]) -> bool {
        let (events, session) = (&self.selection.events, &self.session);
        let mut pulls = false;
        for record in Records::new(records).map_while(Result::ok) {
            let is_of = |&(event, tid): &(usize, u32)| {
                let sample = Sample::parse(record, &events[event].attr);
                let Origin { id, tid: own, .. } = sample.map(|it| it.origin).unwrap_or_default();
                record.kind == kind::SAMPLE
                    && own == tid.cast_signed()
                    && session.ids(event).contains(&id)
            };
            match self.hangs.have_pulled.iter_mut().find(|(call, count)| **count > 0 && is_of(call))
            {
                Some((_, count)) => *count -= 1,
                None => pulls = true,
            }
        }
        self.hangs.have_pulled.retain(|_, count| *count > 0);
        pulls
    }

    fn keep(&mut self, object: usize, unfinished: Result<Vec<Unfinished>>) {
        let kept = unfinished.and_then(|unfinished| {
            let Some(index) = self.objects[object].timed_event() else { return Ok(()) };
            let (event, descriptors) =
                (&self.selection.events[index], self.session.descriptors(index));
            let (time, mut records) = (clock::now(event.attr.clockid)?, Vec::new());
            for Unfinished { sighting, payload, .. } in &unfinished {
                let on_cpu = descriptors.iter().find(|it| it.cpu == sighting.thread.cpu);
                let id = on_cpu.unwrap_or(&descriptors[0]).id;
                let origin = Origin { time, id, stream_id: id, ..Origin::default() };
                sighting.write(&event.attr, origin, payload, &mut records)?;
            }
            self.hangs.samples.extend((!records.is_empty()).then_some((event.lane, records)));
            Ok(())
        });
        if let Err(error) = kept {
            always(format_args!(
                "warning: waits and calls that have not ended are missing: {error:#}"
            ));
        }
    }
}
