//! Applies `--filter`: in the kernel where it can be, and otherwise on the way out of the rings.

mod args;
mod compiled;
mod facts;
mod outcome;
mod pinned;
mod placement;
mod rules;
pub mod setup;

use std::io;

use anyhow::{Context, Result};
use probeline_filter::Sieve;

pub use self::args::{FilterArgs, Setup};
pub use self::outcome::Outcome;
pub use self::pinned::Pinned;
use self::placement::{InKernel, Placer};
pub use self::rules::Rules;
use crate::events::{Event, Lane};
use crate::messages::note;
use crate::session::{DescriptorId, Session, Target};

/// The filters of a run. They must be made on the thread that opened its events, and end with it.
#[derive(Default)]
pub struct Filters {
    /// Each filtered event's index, and its part in the kernel.
    placed: Vec<(usize, Option<InKernel>)>,
    sieve: Sieve,
    /// Room for the records that are being sifted.
    records: Vec<u8>,
}

impl Filters {
    /// Filters the open events, before they are enabled.
    pub fn attach(
        rules: Rules,
        events: &[Event],
        session: &Session,
        target: &Target,
    ) -> Result<Self> {
        let mut filters = Self::default();
        if rules.0.iter().all(Option::is_none) {
            return Ok(filters);
        }
        facts::with_kernel(|kernel| {
            let mut placer = Placer::new(kernel, target);
            for (index, (rule, event)) in rules.0.into_iter().zip(events).enumerate() {
                let placed = rule.map(|rule| placer.place(rule, event, session.descriptors(index)));
                let (in_kernel, rest) = placed
                    .transpose()
                    .with_context(|| format!("cannot filter {}", event.name))?
                    .unzip();
                filters.placed.extend(in_kernel.map(|in_kernel| (index, in_kernel)));
                filters.sieve.add_event(event.attr, session.ids(index), rest.flatten());
            }
            placer.notes.iter().for_each(note);
            Ok(filters)
        })
    }

    /// Takes the names of the threads that were already running from their description.
    pub fn learn_names(&mut self, records: &[u8]) -> io::Result<()> {
        self.sieve.learn_names(records).map_err(io::Error::other)
    }

    /// The records of a lane, less the samples that are dropped in user space.
    pub fn drain(
        &mut self,
        session: &mut Session,
        lane: Lane,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        if self.sieve.is_idle() {
            return session.rings.drain(lane, write);
        }
        self.records.clear();
        session.rings.drain(lane, |piece| io::Write::write_all(&mut self.records, piece))?;
        if self.sieve.needs_names() {
            // A thread may have been named in one ring after that was drained, and then sampled.
            let drained = self.records.len();
            session.rings.peek(|piece| self.records.extend_from_slice(piece));
            self.sieve.learn_names(&self.records).map_err(io::Error::other)?;
            self.records.truncate(drained);
        }
        self.sieve.sift(&mut self.records).map_err(io::Error::other)?;
        write(&self.records).map(|()| !self.records.is_empty())
    }

    /// Whole `records` from anywhere else, less the samples that are dropped in user space.
    pub fn sift<'a>(&'a mut self, records: &'a [u8]) -> io::Result<&'a [u8]> {
        if self.sieve.is_idle() {
            return Ok(records);
        }
        records.clone_into(&mut self.records);
        self.sieve.sift(&mut self.records).map_err(io::Error::other)?;
        Ok(&self.records)
    }

    /// The same for records that need not be kept as they are.
    pub fn sift_in_place(&mut self, records: &mut Vec<u8>) -> io::Result<()> {
        if self.sieve.is_idle() {
            Ok(())
        } else {
            self.sieve.sift(records).map_err(io::Error::other)
        }
    }

    /// Filters descriptors that were added to the session.
    pub fn attach_again(&self, session: &mut Session, added: &[DescriptorId]) -> Result<()> {
        for (event, part) in &self.placed {
            let Some(part) = part else { continue };
            for &id in added.iter().filter(|id| id.event == *event) {
                session.hold(id, part.attach_again(session.descriptor(id))?);
            }
        }
        Ok(())
    }

    /// What each filter has done since the start.
    pub fn outcomes(&self) -> Result<Vec<Outcome>> {
        let outcome = |(event, part): &(usize, Option<InKernel>)| {
            Ok(Outcome {
                event: *event,
                is_pinned: matches!(part, Some(InKernel::Pinned { .. })),
                in_kernel: part.as_ref().map(InKernel::verdicts).transpose()?.flatten(),
                in_user_space: self.sieve.verdicts(*event),
            })
        };
        self.placed.iter().map(outcome).collect()
    }
}
