//! The first pass over a recording whose samples depend on later ones.

use std::sync::Arc;

use probeline_perf_data::Metadata;

use crate::event_list::{LOCK_RELEASES, Timed};
use crate::field_names::{LATENCY, OFF_CPU};
use crate::foresight::Foresight;
use crate::walk::{Consumer, ResolvedSample};
use crate::{EventList, ResolvedField};

/// The consumer of a first pass, from whose findings the [`Foresight`] is made.
pub struct Lookahead {
    /// For each event whose samples can matter, the field with their durations, and whether they are calls.
    events: Vec<Option<(ResolvedField, bool)>>,
}

/// A sample's thread, the stretch of time that it ends, and if it is a call's, its event and payload.
pub struct Finding(i32, [u64; 2], Option<(usize, Arc<[u8]>)>);

impl Lookahead {
    /// `None` if the recording needs no first pass.
    pub fn new(metadata: &Metadata) -> Option<Self> {
        // Decoding all formats can take longer than reading a small file.
        let is_release = |it: &probeline_perf_data::Event| {
            it.name.as_ref().is_some_and(|it| it.starts_with(LOCK_RELEASES.as_bytes()))
        };
        if metadata.attachments.timed_calls.is_empty() && !metadata.events.iter().any(is_release) {
            return None;
        }
        let list = EventList::new(metadata);
        let describe = |event: usize| match list.timed[event] {
            Timed::LockWait(_) => Some((list.fields[event].resolve(OFF_CPU)?, false)),
            _ if list.arguments(event, metadata).next().is_none() => None,
            _ => Some((list.fields[event].resolve(LATENCY)?, true)),
        };
        let events = Vec::from_iter((0..list.names.len()).map(describe));
        events.iter().any(Option::is_some).then_some(Self { events })
    }

    /// Puts the findings of the whole pass in order.
    pub fn foresight(findings: Vec<Finding>) -> Foresight {
        let waits = findings.iter().filter(|it| it.2.is_none());
        let idle_waits = waits.map(|&Finding(tid, span, _)| (tid, span, ())).collect();
        let calls =
            findings.into_iter().filter_map(|Finding(tid, span, call)| Some((tid, span, call?)));
        Foresight { calls: calls.collect(), idle_waits }
    }
}

impl Consumer for Lookahead {
    type Worker = ();
    type Chunk = Vec<Finding>;

    fn sample(&self, (): &mut (), findings: &mut Vec<Finding>, sample: &ResolvedSample<'_>) {
        let Some(Some((duration, is_call))) = self.events.get(sample.event) else { return };
        if let Some(duration) =
            duration.integer(sample.raw).filter(|_| *is_call || sample.is_idle_wait())
        {
            let (end, call) =
                (sample.origin.time, is_call.then(|| (sample.event, sample.raw.into())));
            findings.push(Finding(
                sample.origin.tid,
                [end.saturating_sub(duration as u64), end],
                call,
            ));
        }
    }
}
