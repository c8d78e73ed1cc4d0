//! All that a run has in the kernel, and the records that come out of it.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use probeline_analysis::evlist;
use probeline_format::attr::pmu;
use probeline_format::write::SyntheticRecords;
use probeline_sys::last_close::LastCloser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::events::{Event, Lane, Selection, Writer};
use crate::filters::{Filters, Rules};
use crate::host::cpus;
use crate::host::tracefs::Tracefs;
use crate::messages::{note, verbose};
use crate::programs::{RingBufferEvent, RunningObject};
use crate::session::{Session, Snapshot, Target};

pub struct Sources {
    pub objects: Vec<RunningObject>,
    pub ring_buffers: Vec<RingBufferEvent>,
    pub filters: Filters,
    pub selection: Selection,
    pub target: Target,
    pub session: Session,
    /// Room for the ring buffers' samples.
    samples: SyntheticRecords,
    /// A ring buffer wakes us for every record, so while they hold little they are left for a moment.
    pub ring_buffers_rest: bool,
    /// The kernel cannot overwrite a ring buffer, so we do.
    recent: Recent,
}

#[derive(Default)]
struct Recent {
    batches: VecDeque<Vec<u8>>,
    size: usize,
    limit: usize,
    has_gap: bool,
}

impl Recent {
    fn add(&mut self, samples: &[u8]) {
        match self.batches.back_mut().filter(|last| last.len() < self.limit / 16) {
            Some(last) => last.extend_from_slice(samples),
            None => self.batches.push_back(samples.to_vec()),
        }
        self.size += samples.len();
        while let Some(oldest) =
            self.batches.pop_front_if(|oldest| self.size - oldest.len() >= self.limit)
        {
            self.size -= oldest.len();
            self.has_gap = true;
        }
    }
}

impl Sources {
    /// Loads the programs and opens the events, all of them stopped.
    pub fn open(
        mut selection: Selection,
        rules: Rules,
        target: Target,
        ring_pages: usize,
    ) -> Result<Self> {
        // Descriptors number events × threads × CPUs. A command that is already forked keeps its limit.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

        let objects = selection
            .objects
            .drain(..)
            .map(|plan| RunningObject::load(plan, &selection.events, &target));
        let mut objects = objects.collect::<Result<Vec<_>, _>>()?;
        let session = Session::open(&mut selection.events, &target, ring_pages)?;
        for Event { name, attr, .. } in &selection.events {
            verbose(format_args!("{name}: {}", evlist::describe(attr, None, Some(name))));
        }
        let mut ring_buffers = Vec::new();
        for object in &mut objects {
            object.connect(&selection.events, &session, &target)?;
            ring_buffers.extend(object.map_ring_buffers(&selection.events, &session)?);
        }
        let filters = Filters::attach(rules, &selection.events, &session, &target)?;
        let samples = SyntheticRecords::new(&selection.events[0].attr);
        let limit = ring_pages * rustix::param::page_size() * cpus::online()?.len();
        let recent = Recent { limit, ..Recent::default() };
        Ok(Self {
            objects,
            ring_buffers,
            filters,
            selection,
            target,
            session,
            samples,
            ring_buffers_rest: false,
            recent,
        })
    }

    pub fn has_lane(&self, lane: Lane) -> bool {
        self.selection.events.iter().any(|event| event.lane == lane)
    }

    /// The types of payloads. An event that several maps lead to has them only if theirs are the same.
    pub fn describe_payloads(&self) -> Result<Vec<u8>> {
        let mut records = SyntheticRecords::new(&self.selection.events[0].attr);
        let mut by_event = BTreeMap::new();
        for (event, payload) in self.objects.iter().flat_map(RunningObject::payloads) {
            let agreed = by_event.entry(event).or_insert(payload);
            if *agreed != payload && agreed.take().or(payload).is_some() {
                let name = &self.selection.events[event].name;
                note(format_args!(
                    "{name} gets payloads of different maps, so its fields are not shown"
                ));
            }
        }
        for (event, payload) in by_event {
            if let Some(payload) = payload {
                records.payload_types(self.session.ids(event)[0], &payload.encode())?;
            }
        }
        if let Some(types) = self.objects.iter().find_map(RunningObject::kernel_types) {
            records.kernel_types(self.session.ids(0)[0], types)?;
        }
        Ok(records.as_bytes().to_vec())
    }

    /// Starts or stops the chosen events, by index. An object's programs go together with any of its events.
    pub fn set_enabled(
        &mut self,
        enabled: bool,
        is_chosen: impl Fn(Option<usize>) -> bool,
    ) -> io::Result<()> {
        for (index, event) in self.selection.events.iter().enumerate() {
            // Members follow their leaders, and a program's events are always on.
            if event.writer == Writer::Kernel && event.leader.is_none() && is_chosen(Some(index)) {
                self.session.set_enabled(index, enabled)?;
            }
        }
        let is_meant = |object: &&RunningObject| {
            is_chosen(None) || object.events().into_iter().any(|event| is_chosen(Some(event)))
        };
        self.objects.iter().filter(is_meant).for_each(|object| object.set_running(enabled));
        Ok(())
    }

    /// Records a CPU that has come online.
    pub fn add_cpu(&mut self, cpu: u32) -> Result<()> {
        let (events, target) = (&self.selection.events, &self.target);
        let reopened = self.session.reopen(events, target, cpu)?;
        self.filters.attach_again(&self.session, &reopened, cpu)?;
        for object in &mut self.objects {
            object.connect_again(events, &self.session, target, &reopened, cpu)?;
        }
        self.ring_buffers.iter_mut().for_each(|ring| ring.learn_ids(&self.session));
        self.session.resume(&reopened, cpu).context("cannot start its events")
    }

    /// What to wait on besides the session's rings.
    pub fn ring_buffer_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let is_watched = |ring: &&RingBufferEvent| {
            !self.ring_buffers_rest || self.selection.events[ring.event].lane == Lane::Trigger
        };
        self.ring_buffers.iter().filter(is_watched).map(AsFd::as_fd)
    }

    /// Gives `write` what waits in a lane. False if that is nothing.
    pub fn drain(
        &mut self,
        lane: Lane,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut found = self.filters.drain(&mut self.session, lane, &mut write)?;
        let events = &self.selection.events;
        for ring in self.ring_buffers.iter_mut().filter(|ring| events[ring.event].lane == lane) {
            let share = ring.drain(&mut self.samples)?;
            self.ring_buffers_rest |= share > 0.0 && share < 0.1;
            let kept = self.filters.sift(self.samples.as_bytes())?;
            match lane {
                _ if kept.is_empty() => {}
                Lane::Overwritten => self.recent.add(kept),
                _ => found = write(kept).map(|()| true)?,
            }
            self.samples.clear();
        }
        Ok(found)
    }

    /// Closes everything, but leaves the slow closes to a child. By now nothing runs or is recorded.
    pub fn close(self) {
        let events = self.selection.events.iter().enumerate();
        let tracepoints =
            events.filter(|(_, it)| it.writer == Writer::Kernel && it.attr.pmu == pmu::TRACEPOINT);
        let descriptors = tracepoints.flat_map(|(index, _)| self.session.descriptors(index));
        let attachments = self.objects.iter().flat_map(RunningObject::attachments);
        let slow: Vec<_> = descriptors.map(|it| it.event.as_fd()).chain(attachments).collect();
        // A named probe cannot be deleted while it is open, and that may be the user's next command.
        let has_named_probes = || Tracefs::find().is_ok_and(|tracefs| tracefs.has_dynamic_events());
        // Without the child, closing only takes longer.
        let closer = (!slow.is_empty() && !has_named_probes())
            .then(|| LastCloser::holding(slow.into_iter()));
        drop(self);
        drop(closer);
    }

    /// What has been kept of the overwritten events since the last snapshot.
    pub fn snapshot(&mut self) -> io::Result<Snapshot> {
        let mut snapshot = self.session.rings.snapshot()?;
        // This also teaches the filters the names of the threads.
        self.drain(Lane::Overwritten, |_| Ok(()))?;
        self.filters.sift_in_place(&mut snapshot.records)?;
        let fresh = Recent { limit: self.recent.limit, ..Recent::default() };
        let Recent { batches, has_gap, .. } = std::mem::replace(&mut self.recent, fresh);
        snapshot.records.extend(batches.into_iter().flatten());
        snapshot.has_gap |= has_gap;
        Ok(snapshot)
    }
}
