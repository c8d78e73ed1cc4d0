//! Turns the records of a BPF ring buffer into samples.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use probeline_bpf::code::Stamp;
use probeline_host::clocks::ahead_of_monotonic;
use probeline_perf_data::attr::Attr;
use probeline_perf_data::write::{OutputSample, SyntheticRecords};
use probeline_sys::bpf::{RingBuffer, map_type};
use zerocopy::FromBytes;

use super::RunningObject;
use crate::event::{EventId, Events};
use crate::kernel::perf_events::PerfEvents;

/// A ring buffer, and the event that its records become.
pub struct RingBufferEvent {
    ring: RingBuffer,
    attr: Attr,
    /// The event's id on each recorded CPU.
    ids: BTreeMap<u64, u64>,
    every_cpu: bool,
    pub event: EventId,
    /// How many records were too long for a sample.
    pub oversized: u64,
}

impl RunningObject {
    pub fn map_ring_buffers(
        &self,
        events: &Events,
        perf_events: &PerfEvents,
    ) -> Result<Vec<RingBufferEvent>> {
        let rings = self.maps.outputs(map_type::RINGBUF, events).into_iter().map(|(map, event)| {
            let ring = RingBuffer::map(map)
                .with_context(|| format!("cannot read map '{}'", map.definition().name))?;
            let mut ring = RingBufferEvent {
                ring,
                attr: events[event].attr,
                ids: BTreeMap::new(),
                every_cpu: self.every_cpu,
                event,
                oversized: 0,
            };
            ring.learn_ids(perf_events);
            Ok(ring)
        });
        rings.collect()
    }
}

impl RingBufferEvent {
    pub fn learn_ids(&mut self, perf_events: &PerfEvents) {
        self.ids =
            perf_events.descriptors(self.event).iter().map(|d| (d.cpu.into(), d.id)).collect();
    }

    /// Appends the waiting records. Returns the share of the ring that they took.
    pub fn drain(&mut self, samples: &mut SyntheticRecords) -> io::Result<f32> {
        let ahead = ahead_of_monotonic(self.attr.clockid)?;
        Ok(self.ring.drain(|record| {
            let Ok((payload, Stamp { time, tid, pid, cpu })) = Stamp::read_from_suffix(record)
            else {
                return;
            };
            // A CPU without an id is left out by -C, or has come online since.
            let any = || self.ids.values().next().filter(|_| self.every_cpu);
            let Some(&id) = self.ids.get(&cpu).or_else(any) else { return };
            let sample = OutputSample {
                id,
                pid,
                tid,
                time: time.wrapping_add(ahead),
                cpu: cpu as u32,
                payload,
            };
            self.oversized += u64::from(samples.output_sample(&self.attr, &sample).is_err());
        }))
    }
}

impl AsFd for RingBufferEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
