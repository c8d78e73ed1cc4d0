//! The stage that turns the copies of stacks into call chains, on a thread of its own.
//!
//! The thread that drains the rings only sets those samples aside, so that loading a library's unwind
//! table costs no events. Each round is one batch, and its results are written in a later round.

mod counts;
mod python;
mod sites;
mod unwinder;

use std::io;
use std::mem::take;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::{self, JoinHandle};

use probeline_perf_data::stacks::{ScriptFrame, StackSample};
use probeline_perf_data::{Record, kind};

pub use self::counts::StackCounts;
use self::sites::Sites;
use self::unwinder::{Batch, Unwinder, Unwound};
use crate::code_map::CodeMap;
use crate::event::{Event, RingKind};
use crate::source::{EventIndex, OverwriteBuffer, Reassembler, Source};

/// With this many bytes of samples waiting, draining waits too, and the rings count what is lost.
const LARGEST_BACKLOG: usize = 256 << 20;

pub struct Stacks {
    events: EventIndex,
    is_unwound: Vec<bool>,
    /// Whether samples to unwind come from rings that are drained as they fill.
    pub has_flow: bool,
    reassembler: Reassembler,
    batch: Batch,
    /// The records of the last piece that need no unwinding.
    others: Vec<u8>,
    /// Dropped first, which ends the thread.
    batches: Option<Sender<Batch>>,
    results: Receiver<Unwound>,
    thread: Option<JoinHandle<()>>,
    /// The numbers of batches that have gone to the thread, and that have come back.
    sent: u64,
    returned: u64,
    /// The number of batches that must have come back before the next round may be closed.
    needed_for_round: u64,
    /// The bytes of the samples that have not come back.
    backlog: usize,
    /// The unwound samples of overwritten events.
    pub recent: OverwriteBuffer,
    pub sites: Sites,
    /// The events with the attrs that their samples have once they are unwound.
    stored_events: EventIndex,
    /// The frames of interpreted code that samples have had, by their numbers.
    pub script_frames: Vec<ScriptFrame>,
    pub counts: StackCounts,
}

impl Stacks {
    /// `None` if no event's stacks are unwound.
    pub fn start(source: &impl Source) -> io::Result<Option<Self>> {
        let all = &source.evlist().events;
        if all.iter().all(|event| event.unwinding.is_none()) {
            return Ok(None);
        }
        let events =
            EventIndex::new(all.iter_enumerated().map(|(id, it)| (it.attr, source.ids(id))));
        let ((batches, received), (answers, results)) = (channel(), channel());
        let (own_events, own_index) = (all.raw.clone(), events.clone());
        let work = move || {
            let mut unwinder = Unwinder::new(own_events, own_index);
            let _ = received.iter().try_for_each(|batch| answers.send(unwinder.unwind(batch)).ok());
        };
        let flows = |it: &Event| {
            it.unwinding.is_some()
                && it.ring_kind != RingKind::Trigger
                && !it.is_overwritten_in_kernel()
        };
        Ok(Some(Self {
            events,
            is_unwound: all.iter().map(|event| event.unwinding.is_some()).collect(),
            has_flow: all.iter().any(flows),
            reassembler: Reassembler::default(),
            batch: Batch::default(),
            others: Vec::new(),
            batches: Some(batches),
            results,
            thread: Some(thread::Builder::new().spawn(work)?),
            sent: 0,
            returned: 0,
            needed_for_round: 0,
            backlog: 0,
            recent: OverwriteBuffer::like_rings(source.ring_sizes().pages),
            sites: Sites::default(),
            stored_events: EventIndex::new(
                all.iter_enumerated().map(|(id, it)| (it.stored_attr(), source.ids(id))),
            ),
            script_frames: Vec::new(),
            counts: StackCounts::default(),
        }))
    }

    /// Sets the samples aside that have to be unwound, learns the mappings, and returns all but those samples.
    pub fn sift(&mut self, piece: &[u8]) -> &[u8] {
        self.others.clear();
        self.reassembler.read(piece, |record: Record<'_>| {
            let (event, attr) = self.events.of(record);
            if record.kind == kind::SAMPLE
                && self.is_unwound[event]
                && let Some(sample) = StackSample::parse(record, attr)
            {
                return sample.put_compact(&mut self.batch.samples);
            }
            if CodeMap::follows(record) {
                record.put(&mut self.batch.tasks);
            }
            record.put(&mut self.others);
        });
        &self.others
    }

    /// The same for the rings whose samples the recorder overwrites.
    pub fn sift_overwritten(&mut self, piece: &[u8]) {
        self.sift(piece);
        self.recent.add(&self.others);
    }

    /// Ends a batch. Every ring must have been drained since the time `horizon`.
    pub fn send(&mut self, horizon: u64) {
        self.backlog += self.batch.samples.len();
        self.sent += 1;
        // If the thread has ended, receiving says so.
        let _ = self.batches.as_ref().map(|it| it.send(Batch { horizon, ..take(&mut self.batch) }));
    }

    /// The samples of the next batch that is done. With `must_wait`, it is `None` only after the last.
    pub fn receive(
        &mut self,
        source: &mut impl Source,
        must_wait: bool,
    ) -> io::Result<Option<Vec<u8>>> {
        let received = if self.returned < self.sent && (must_wait || self.backlog > LARGEST_BACKLOG)
        {
            self.results.recv().map_err(TryRecvError::from)
        } else {
            self.results.try_recv()
        };
        let mut unwound = match received {
            Ok(unwound) => unwound,
            Err(TryRecvError::Empty) => return Ok(None),
            Err(TryRecvError::Disconnected) => {
                return Err(io::Error::other("the thread that unwinds has ended"));
            }
        };
        self.returned += 1;
        self.backlog -= unwound.input_size;
        self.recent.add(&unwound.overwritten);
        self.sites.add(&unwound.sites, &self.stored_events);
        self.script_frames.append(&mut unwound.script_frames);
        self.counts.add(unwound.counts);
        if let Some(program) = unwound.program_for_samples {
            for event in source.run_on_samples(&program)? {
                let name = &source.evlist().events[event].name;
                self.counts.remarks.insert(format!(
                    "{name} has no Python frames, since another program runs on its samples"
                ));
            }
        }
        Ok(Some(unwound.samples))
    }

    /// Whether some samples have not come back.
    pub fn is_busy(&self) -> bool {
        self.backlog + self.batch.samples.len() > 0
    }

    /// Whether a round may end here. A reader then takes all that came before the previous end to be
    /// complete, so every sample of that time must have come back.
    pub fn close_round(&mut self) -> bool {
        let may_close = self.returned >= self.needed_for_round;
        if may_close {
            self.needed_for_round = self.sent + 1;
        }
        may_close
    }
}

/// The thread has programs in the kernel and files open, which must go with the run.
impl Drop for Stacks {
    fn drop(&mut self) {
        self.batches = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
