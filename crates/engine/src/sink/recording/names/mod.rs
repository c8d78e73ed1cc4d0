//! Gives a recording what its readers need to name its addresses, on any machine and any day.
//!
//! An [`Observer`] notes what can change while the recording goes on. A [`Namer`] reads the file back
//! after each checkpoint, on another thread, so draining does none of its work. What it finds is stored
//! piece by piece, and all together at the end.

mod generated;
mod kernel;
mod map_sizes;
mod module_changes;
mod namer;
mod observer;
mod programs;
mod runtimes;
mod scan;
mod tail;

use std::collections::BTreeMap;
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use probeline_perf_data::write::Features;
use probeline_perf_data::{MapSize, Names, Observations};

pub use self::namer::{FileTrailer, Namer};
pub use self::observer::Observer;

/// A namer that works on a thread of its own.
pub struct BackgroundNamer {
    idle: Option<Box<Namer>>,
    busy: Option<JoinHandle<(Box<Namer>, Names)>>,
}

impl From<Namer> for BackgroundNamer {
    fn from(namer: Namer) -> Self {
        Self { idle: Some(namer.into()), busy: None }
    }
}

impl BackgroundNamer {
    pub fn is_busy(&self) -> bool {
        self.busy.is_some()
    }

    /// Has it find the names for the records up to `end`. `sizes` are those that perf maps have had.
    pub fn start(&mut self, end: u64, sizes: BTreeMap<i32, Vec<MapSize>>) {
        if self.idle.is_none() {
            return;
        }
        let (hand_over, handed) = std::sync::mpsc::channel::<Box<Namer>>();
        let work = move || {
            let mut namer = handed.recv().expect("a thread that has started gets the namer");
            let piece = namer.next_piece(end, &sizes);
            (namer, piece)
        };
        // Without a thread, the names wait for the next checkpoint or the end.
        if let Ok(thread) = thread::Builder::new().spawn(work) {
            self.busy =
                self.idle.take().and_then(|namer| hand_over.send(namer).ok()).map(|()| thread);
        }
    }

    /// The names that it has found, once it is done and if there are any.
    pub fn take_piece(&mut self) -> Option<Names> {
        let (namer, piece) = self.busy.take_if(|thread| thread.is_finished())?.join().ok()?;
        self.idle = Some(namer);
        Some(piece).filter(|piece| *piece != Names::default())
    }

    /// The last records of a file whose other records end at `end`. Build ids are added to `features`.
    pub fn complete(
        self,
        end: u64,
        features: &mut Features,
        observations: Observations,
    ) -> Result<FileTrailer> {
        let namer = self.idle.or_else(|| Some(self.busy?.join().ok()?.0));
        namer.ok_or_else(|| anyhow!("the names could not be found"))?.complete(
            end,
            features,
            observations,
        )
    }
}
