//! Moves records from the sources to the present file, and from one file to the next.

use std::io;
use std::mem;
use std::time::{Duration, Instant};

use anyhow::Result;
use probeline_format::write::FINISHED_ROUND;

use super::Args;
use crate::events::Lane;
use crate::messages::warn;
use crate::output::backlog::{self, Backlog, Part};
use crate::output::existing::Describer;
use crate::output::{Destination, Output, Series, Written};
use crate::sources::Sources;

/// Checkpoints take room, so a busy file gets them no more often than this.
const CHECKPOINT_SPACING: Duration = Duration::from_millis(100);

pub struct Files {
    series: Series,
    pub output: Output,
    /// What each file starts with.
    opening: Vec<u8>,
    /// Present if the records of tasks are needed again later.
    backlog: Option<Backlog>,
    /// How much of it is kept for the sake of old samples.
    backlog_limit: usize,
    /// Whether tasks are written only with snapshots, since nothing else is written between those.
    holds_tasks: bool,
    /// With `--tail-synthesize`, the description that the file still lacks.
    tail: Option<Vec<u8>>,
    /// A round lets a reader move on in time, so there is none while older records are to come.
    has_rounds: bool,
    /// A live reader gets empty rounds too: they release the last records, and tell it the time.
    is_live: bool,
    changes: Vec<u8>,
    last_checkpoint: Instant,
}

impl Files {
    pub fn new(args: &Args, destination: Destination, sources: &Sources) -> Result<Self> {
        let series =
            Series::new(args.keeping(), &destination, &sources.selection, &sources.session)?;
        if destination.is_stream() && args.build_ids.needs_file() {
            warn("the programs in a pipe are not kept in the build-id cache; record to a file");
        }
        let share_of_cap = args.flight.max_total_size.map_or(usize::MAX, |cap| (cap / 8) as usize);
        let overwrites = sources.has_lane(Lane::Overwritten);
        Ok(Self {
            output: series.start(destination)?,
            series,
            opening: sources.describe_payloads()?,
            backlog: None,
            backlog_limit: if overwrites { backlog::MOST_KEPT.min(share_of_cap) } else { 0 },
            holds_tasks: overwrites && !sources.has_lane(Lane::Ordinary),
            tail: args.flight.tail_synthesize.then(Vec::new),
            has_rounds: !overwrites && !args.flight.tail_synthesize,
            is_live: args.live.is_some(),
            changes: Vec::new(),
            last_checkpoint: Instant::now(),
        })
    }

    /// Describes what is already running, in the first file.
    pub fn begin(&mut self, sources: &mut Sources) -> Result<()> {
        let describer = Describer::new(&sources.selection, &sources.target);
        let description = describer.first();
        sources.filters.learn_names(&description)?;
        if sources.selection.keeps_tasks {
            self.backlog = Some(Backlog::new(describer, description));
        } else {
            self.opening.extend(description);
        }
        Ok(self.open()?)
    }

    fn open(&mut self) -> io::Result<()> {
        self.output.write_opening(&self.opening)?;
        if !self.holds_tasks {
            self.tell_of_tasks()?;
        }
        self.output.end_opening()?;
        self.output.commit()
    }

    /// Gives the present file its name.
    pub fn publish(&mut self) -> Result<()> {
        self.series.publish(&mut self.output)
    }

    fn tell_of_tasks(&mut self) -> io::Result<()> {
        let Some(backlog) = &mut self.backlog else { return Ok(()) };
        backlog.tell(|part| match (part, &mut self.tail) {
            (Part::Description(records), Some(tail)) => io::Write::write_all(tail, records),
            (Part::Description(records) | Part::Changes(records), _) => {
                self.output.write_events(records)
            }
        })
    }

    /// Writes the samples of triggers. False unless one of them pulls the trigger.
    pub fn drain_triggers(&mut self, sources: &mut Sources) -> io::Result<bool> {
        sources.drain_triggers(|records| self.output.write_events(records))
    }

    /// Writes one round of all else that is not overwritten. False if there was nothing in it.
    pub fn drain(&mut self, sources: &mut Sources) -> io::Result<bool> {
        let mut found =
            sources.drain(Lane::Ordinary, |records| self.output.write_events(records))?;
        if let Some(backlog) = &mut self.backlog {
            sources.drain(Lane::Overwritten, |_| Ok(()))?;
            self.changes.clear();
            sources
                .drain(Lane::Tasks, |records| io::Write::write_all(&mut self.changes, records))?;
            backlog.add(&self.changes);
            if !self.holds_tasks {
                found |= !self.changes.is_empty();
                self.tell_of_tasks()?;
            }
            self.backlog.iter_mut().for_each(|backlog| backlog.trim(self.backlog_limit));
        } else if sources.has_lane(Lane::Tasks) {
            found |= sources.drain(Lane::Tasks, |records| self.output.write_events(records))?;
        }
        self.output.observe()?;
        if (found || self.is_live) && self.has_rounds {
            self.output.write(&FINISHED_ROUND)?;
        }
        if self.last_checkpoint.elapsed() >= CHECKPOINT_SPACING && self.output.needs_commit() {
            self.output.start_commit()?;
            self.last_checkpoint = Instant::now();
        }
        Ok(found)
    }

    /// Writes rounds until it is known whether the processes that seem to have exited have.
    pub fn drain_tasks(&mut self, sources: &mut Sources) -> io::Result<()> {
        self.drain(sources)?;
        if sources.needs_another_round() {
            self.drain(sources)?;
        }
        Ok(())
    }

    /// Writes all that there is, overwritten events too. Returns whether some of those are gone.
    pub fn dump(&mut self, sources: &mut Sources) -> io::Result<bool> {
        let enough_from_now = self.backlog.as_mut().map_or(0, Backlog::newest_finished);
        let snapshot = sources.snapshot()?;
        self.drain_tasks(sources)?;
        self.tell_of_tasks()?;
        self.backlog.iter_mut().for_each(|backlog| backlog.forget_before(enough_from_now));
        self.output.write_events(&self.tail.as_mut().map(mem::take).unwrap_or_default())?;
        self.output.write_events(&snapshot.records)?;
        if !self.has_rounds {
            // The second releases what the first has closed.
            self.output.write(&[FINISHED_ROUND; 2].concat())?;
        }
        Ok(snapshot.has_gap)
    }

    /// Goes on in a new file, while the present one is finished in the background.
    pub fn switch(&mut self) -> Result<()> {
        self.output.commit()?;
        let next = self.series.start(self.output.destination.another()?)?;
        let previous = mem::replace(&mut self.output, next);
        self.backlog.iter_mut().for_each(Backlog::start_file);
        self.open()?;
        self.series.retire(previous)?;
        self.publish()
    }

    /// What all files together have been given so far.
    pub fn total_size(&self) -> u64 {
        self.series.retired_size() + self.output.size()
    }

    pub fn finish(self) -> Result<Written> {
        self.series.finish(self.output)
    }
}
