//! Joins samples with their deferred call chains: `perf record --call-graph fp,defer`.
//!
//! Such a sample has the kernel's frames and a cookie. The user's frames follow in a record with
//! that cookie when the thread is about to leave the kernel, which can be much later. As in perf,
//! the sample waits until then.

use std::mem;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::batch::{Batch, Entry, QueuedRecord};
use crate::attr::Attr;
use crate::cursor::Word;
use crate::{Origin, Sample, SideBand, kind, limit};

#[derive(Default)]
pub(super) struct DeferredChains {
    threads: FxHashMap<i32, Thread>,
    /// The memory that `threads` takes.
    size: usize,
    /// How many records it has taken.
    taken: u64,
    ready: Ready,
}

#[derive(Default)]
struct Thread {
    waiting: Vec<WaitingRecord>,
    /// The cookie and frames of its last chain. Samples can still have that cookie until it has left
    /// the kernel.
    last_chain: Option<(u64, Vec<Word>)>,
}

/// A sample, or the `EXIT` that would take the name and the mappings from those before it.
struct WaitingRecord {
    number: u64,
    queued: QueuedRecord,
    body: Vec<u8>,
    cookie: Option<u64>,
}

/// The parts of the next batch.
#[derive(Default)]
struct Ready {
    records: Vec<QueuedRecord>,
    copies: Vec<u8>,
    chains: Vec<Option<Range<usize>>>,
    frames: Vec<Word>,
    /// The thread, cookie and place of each chain in `frames`.
    placed: FxHashMap<(i32, u64), Range<usize>>,
}

impl DeferredChains {
    pub fn has_waiting(&self) -> bool {
        !self.threads.is_empty()
    }

    /// Takes the next records in time order, and returns those that need not wait any more.
    pub fn join<'a>(&'a mut self, sorted: Batch<'a>, is_last: bool) -> Batch<'a> {
        self.ready = Ready::default();
        for (entry, &queued) in sorted.entries().zip(sorted.records) {
            self.take(entry, queued, &sorted.metadata.events[entry.event].attr);
            if self.size > limit::DEFERRED {
                self.release_all();
            }
        }
        if is_last {
            self.release_all();
        }
        let Ready { records, copies, chains, frames, .. } = &self.ready;
        Batch { records, copies, chains, frames, ..sorted }
    }

    /// A malformed record is passed on, for whoever decodes it to report.
    fn take(&mut self, Entry { record, .. }: Entry<'_>, queued: QueuedRecord, attr: &Attr) {
        self.taken += 1;
        let number = self.taken;
        let waiting = |cookie| WaitingRecord { number, queued, body: record.body.to_vec(), cookie };
        if record.kind == kind::SAMPLE
            && let Ok(sample) = Sample::parse(record, attr)
            && let Some(cookie) = sample.deferred_cookie()
        {
            let tid = sample.origin.tid;
            return match self.threads.get(&tid).and_then(|thread| thread.last_chain.as_ref()) {
                Some((last, frames)) if *last == cookie => {
                    let chain = self.ready.place((tid, cookie), frames);
                    self.ready.push(queued, record.body, Some(chain));
                }
                _ => self.hold(tid, waiting(Some(cookie))),
            };
        }
        match SideBand::parse(record) {
            Ok(SideBand::DeferredChain { cookie, frames }) => {
                let tid = Origin::from_trailer(record, attr).unwrap_or_default().tid;
                if !self.release(tid, Some((cookie, frames))) {
                    self.size += size_of_val(frames) + limit::OVERHEAD;
                    self.threads.entry(tid).or_default().last_chain = Some((cookie, frames.into()));
                }
            }
            // The chain of an exiting thread comes after its `EXIT`, if at all.
            Ok(SideBand::Exit(task))
                if self.threads.get(&task.tid).is_some_and(|it| !it.waiting.is_empty()) =>
            {
                return self.hold(task.tid, waiting(None));
            }
            Ok(SideBand::Exit(task) | SideBand::Fork(task)) => _ = self.release(task.tid, None),
            _ => {}
        }
        self.ready.push(queued, record.body, None);
    }

    fn hold(&mut self, tid: i32, record: WaitingRecord) {
        self.size += record.body.len() + limit::OVERHEAD;
        self.threads.entry(tid).or_default().waiting.push(record);
    }

    /// Forgets a thread, and passes on its records, with `chain` for those that have its cookie. No
    /// chain can come for the others any more. Returns whether the thread has exited.
    fn release(&mut self, tid: i32, chain: Option<(u64, &[Word])>) -> bool {
        let Thread { waiting, last_chain } = self.threads.remove(&tid).unwrap_or_default();
        self.size -= last_chain.map_or(0, |(_, frames)| size_of_val(&*frames) + limit::OVERHEAD);
        for WaitingRecord { queued, body, cookie, .. } in &waiting {
            self.size -= body.len() + limit::OVERHEAD;
            let own = chain.filter(|(of_chain, _)| Some(*of_chain) == *cookie);
            let own = own.map(|(cookie, frames)| self.ready.place((tid, cookie), frames));
            self.ready.push(*queued, body, own);
        }
        waiting.iter().any(|record| record.cookie.is_none())
    }

    /// Passes on all that waits, without chains, in the order in which it came.
    fn release_all(&mut self) {
        let threads = mem::take(&mut self.threads).into_values();
        let mut waiting: Vec<_> = threads.flat_map(|thread| thread.waiting).collect();
        waiting.sort_by_key(|record| record.number);
        for WaitingRecord { queued, body, .. } in waiting {
            self.ready.push(queued, &body, None);
        }
        self.size = 0;
    }
}

impl Ready {
    /// Stores a chain once, however many samples share it.
    fn place(&mut self, key: (i32, u64), frames: &[Word]) -> Range<usize> {
        let add = || {
            self.frames.extend_from_slice(frames);
            self.frames.len() - frames.len()..self.frames.len()
        };
        self.placed.entry(key).or_insert_with(add).clone()
    }

    fn push(&mut self, mut queued: QueuedRecord, body: &[u8], chain: Option<Range<usize>>) {
        if queued.copied {
            queued.body_at = self.copies.len();
            self.copies.extend_from_slice(body);
        }
        self.records.push(queued);
        self.chains.push(chain);
    }
}
