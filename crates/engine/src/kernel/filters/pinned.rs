//! An ordinary user's side of the pinned filter.

use std::fs::File;
use std::io::{self, ErrorKind};

use anyhow::{Context, Result, anyhow, bail, ensure};
use probeline_bpf::code::filter::pinned::{MOST_STEPS, Table};
use probeline_bpf::code::filter::registration::{Answer, Request, SLOTS_PER_USER};
use probeline_syntax::filter::Verdicts;
use probeline_syntax::filter::steps::Step;
use probeline_sys::bpf::Program;
use zerocopy::{FromZeros, IntoBytes};

/// A BPF filesystem of our own, so that the permissions of `/sys/fs/bpf` stay as they are.
pub const FOLDER: &str = "/run/probeline-filter";
/// The number rises when requests or tables change, so that no other version uses these.
pub(super) const FILTER: &str = "filter-1";
pub(super) const REGISTRATION: &str = "keeper-1";

/// The programs that `--setup-filter pin` has made available to every user.
pub struct Pinned {
    pub(super) filter: Program,
    registration: Program,
}

/// One of the user's slots in the pinned filter. It is free again when this thread exits.
#[derive(Clone, Copy)]
pub(super) struct PinnedSlot {
    number: u32,
    pub cookie: u64,
}

impl Pinned {
    /// The error is one line, which says how to pin if that is what is missing.
    pub fn open() -> Result<Self> {
        // Through one descriptor both programs are of one `pin`, even if another follows.
        let opened = File::open(FOLDER).and_then(|folder| {
            let [filter, registration] =
                [FILTER, REGISTRATION].map(|name| Program::open_pin(&folder, name));
            Ok(Self { filter: filter?, registration: registration? })
        });
        opened.map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                anyhow!("root has not run 'probeline record --setup-filter pin'")
            }
            _ => anyhow!("the filter in {FOLDER} cannot be opened: {error}"),
        })
    }

    /// Stores `steps` for the events that this thread has opened.
    pub(super) fn store(&self, steps: &[Step]) -> Result<PinnedSlot> {
        let table = Table::new(steps)
            .with_context(|| format!("the pinned filter holds only {MOST_STEPS} comparisons"))?;
        for number in 0..SLOTS_PER_USER {
            let mut request = Request { slot: number, claims: 1, table, ..Request::new_zeroed() };
            match self.ask(&mut request).context("the pinned filter cannot be called")? {
                Answer::Done => return Ok(PinnedSlot { number, cookie: request.cookie }),
                Answer::NotYours => {}
                Answer::Barred => bail!("the pinned filter does not serve subordinate uids"),
                Answer::NoRoom => bail!("the pinned filter is full, until root pins it again"),
            }
        }
        bail!("all {SLOTS_PER_USER} of your places in the pinned filter are in use")
    }

    pub(super) fn verdicts(&self, slot: PinnedSlot) -> Result<Verdicts> {
        let mut request = Request { slot: slot.number, ..Request::new_zeroed() };
        ensure!(self.ask(&mut request)? == Answer::Done, "the pinned filter hides its counts");
        let [dropped, kept] = request.counts;
        Ok(Verdicts { kept, dropped })
    }

    fn ask(&self, request: &mut Request) -> io::Result<Answer> {
        Answer::of(self.registration.call(request.as_mut_bytes())?)
            .ok_or(ErrorKind::InvalidData.into())
    }
}
