//! What a file must hold to name its samples, if it starts in the middle of a run.
//!
//! Reading `/proc` when the file starts would be slow, and would miss the processes that end
//! meanwhile. So an earlier description is kept, with every change since, and is replaced in the
//! background once the changes have outgrown it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use probeline_perf_data::rings;

use crate::source::Synthesized;

/// Fewer bytes of changes are never worth a new description.
const FEWEST_CHANGES: usize = 256 << 10;
/// The most that is kept for the sake of old samples in overwritten rings.
pub const MOST_KEPT: usize = 16 << 20;

pub struct TaskHistory {
    synthesize: Arc<dyn Fn() -> Vec<u8> + Send + Sync>,
    /// The generations, oldest first. There is always one, and only the last can be unfinished.
    generations: VecDeque<Generation>,
    scan: Option<JoinHandle<Vec<u8>>>,
    /// The generation, and the place in its changes, up to which the present file knows.
    written: Option<(u64, usize)>,
}

#[derive(Default)]
struct Generation {
    number: u64,
    description: Vec<u8>,
    /// The kernel's records, from before the description was begun.
    changes: Vec<u8>,
}

impl TaskHistory {
    pub fn new(Synthesized { records: description, again }: Synthesized) -> Self {
        let generations = [Generation { description, ..Generation::default() }].into();
        Self { synthesize: again, generations, scan: None, written: None }
    }

    /// Adds whole records about tasks and mappings.
    pub fn add(&mut self, records: &[u8]) {
        let Some(newest) = self.generations.back_mut() else { return };
        // Losses are counted once, in the file in which they happened.
        let before = newest.changes.len();
        rings::without_losses(records, &mut newest.changes);
        let has_hole = newest.changes.len() - before < records.len();
        let is_outgrown = newest.changes.len() > newest.description.len().max(FEWEST_CHANGES);
        let number = newest.number + 1;
        if (is_outgrown || has_hole) && self.newest_finished() + 1 == number {
            let synthesize = self.synthesize.clone();
            self.scan = thread::Builder::new().spawn(move || synthesize()).ok();
            self.generations
                .extend(self.scan.as_ref().map(|_| Generation { number, ..Generation::default() }));
        }
    }

    /// The number of the newest generation that can stand for all before it, from now on.
    pub fn newest_finished(&mut self) -> u64 {
        let finished = self.scan.take_if(|scan| scan.is_finished());
        let Some(newest) = self.generations.back_mut() else { return 0 };
        if let Some(scan) = finished {
            newest.description = scan.join().unwrap_or_default();
        }
        newest.number - u64::from(self.scan.is_some())
    }

    /// Drops the generations before this one.
    pub fn forget_before(&mut self, number: u64) {
        self.generations.retain(|generation| generation.number >= number);
    }

    /// Drops the generations that only old samples could need, until `most` bytes are left.
    pub fn trim(&mut self, most: usize) {
        let size =
            |generation: &Generation| generation.description.len() + generation.changes.len();
        let mut kept: usize = self.generations.iter().map(size).sum();
        let needed = self.newest_finished();
        while let Some(oldest) =
            self.generations.pop_front_if(|oldest| kept > most && oldest.number < needed)
        {
            kept -= size(&oldest);
        }
    }

    /// The next [`Self::write_new`] is to a file that knows nothing.
    pub fn start_file(&mut self) {
        self.written = None;
    }

    /// Passes on what the present file does not know yet: perhaps a description, and then changes.
    pub fn write_new(&mut self, mut write: impl FnMut(Part) -> io::Result<()>) -> io::Result<()> {
        let Some(oldest) = self.generations.front() else { return Ok(()) };
        let (first, offset) = match self.written.filter(|&(number, _)| number >= oldest.number) {
            Some(place) => place,
            None => write(Part::Description(&oldest.description)).map(|()| (oldest.number, 0))?,
        };
        for generation in self.generations.iter().filter(|generation| generation.number >= first) {
            let start = if generation.number == first { offset } else { 0 };
            write(Part::Changes(&generation.changes[start..]))?;
            self.written = Some((generation.number, generation.changes.len()));
        }
        Ok(())
    }
}

pub enum Part<'a> {
    Description(&'a [u8]),
    Changes(&'a [u8]),
}
