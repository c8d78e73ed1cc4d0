//! Where in each function the samples lie, for annotations.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::stack::{FrameDetail, StackFrame, Total};
use crate::state::CodeFile;
use crate::walk::{FrameCache, ResolvedSample};
use crate::{CodeAddress, Frame, IndexMap, IndexSet, Position};

/// Which addresses of a sample are kept as spots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spots {
    /// None of them.
    #[default]
    None,
    /// The sampled address.
    Sampled,
    /// That, and the innermost address of every other function in its call chain.
    WithCallers,
}

/// A function in one build of its file.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub frame: StackFrame,
    /// Its file, and its offset in that. Generated code has none.
    pub code: Option<(CodeFile, u64)>,
}

/// The samples at one place in a function. Several spots of a profile can have the same place.
pub struct Spot {
    /// The index of the event.
    pub event: usize,
    /// The index of the keys' values.
    pub values: u32,
    /// Whether the samples were taken here, and not in what is called from here.
    pub is_sampled: bool,
    /// Their number and weight.
    pub total: Total,
    pub(crate) function: Arc<Function>,
    /// How far into the function a byte of the instruction lies.
    pub(crate) offset: u64,
    /// Its lines, if the recording carries them.
    pub(crate) carried: Arc<[Position]>,
}

impl Spot {
    /// The function that it lies in.
    pub fn frame(&self) -> &StackFrame {
        &self.function.frame
    }
}

#[derive(PartialEq, Eq, Hash)]
struct SpotKey {
    event: usize,
    values: u32,
    is_sampled: bool,
    function: usize,
    offset: u64,
}

/// The spots that one core has added up.
#[derive(Default)]
pub(super) struct SpotTotals {
    functions: IndexSet<Arc<Function>>,
    /// For each address, the index of its function and its offset in that.
    places: FrameCache<(usize, u64)>,
    /// The lines that the recording carries for those.
    carried: FxHashMap<(usize, u64), Arc<[Position]>>,
    /// By function, the sequence number of the latest sample that has counted for it.
    latest: FxHashMap<usize, u64>,
    totals: IndexMap<SpotKey, Total>,
}

impl SpotTotals {
    pub fn add(&mut self, wanted: Spots, sample: &ResolvedSample<'_>, values: u32, total: Total) {
        let Self { functions, places, carried, latest, totals } = self;
        let mut add = |site: CodeAddress, is_sampled| {
            let place = |frame: &Frame<'_>| {
                let exact = StackFrame::new(frame, FrameDetail::Address, sample.resolver);
                let offset = exact.symbol_offset;
                let code = sample.resolver.code_file(frame.cpumode, frame.address);
                let function = Function {
                    frame: StackFrame::new(frame, FrameDetail::Function, sample.resolver),
                    code: code.map(|(file, at)| (file, at.wrapping_sub(offset))),
                };
                let place = (functions.insert_full(function.into()).0, offset);
                carried.entry(place).or_insert_with(|| {
                    Position::all_of(&sample.resolver.carried_lines(frame.address)).into()
                });
                place
            };
            // A return address lies past the call, which can be the function's last instruction.
            let address = site.address.wrapping_sub(site.follows_call.into());
            let site = CodeAddress { address, inline: false, follows_call: false, ..site };
            let (function, offset) = sample.frames_at(site, places, place)[0];
            if latest.insert(function, sample.sequence) != Some(sample.sequence) {
                let key = SpotKey { event: sample.event, values, is_sampled, function, offset };
                *totals.entry(key).or_default() += total;
            }
        };
        add(sample.sampled_address(), true);
        if wanted == Spots::WithCallers {
            // The profile has already counted the stack, if it is cut short.
            let _ = sample.walk_chain(|site| add(site, false));
        }
    }

    pub fn spots(&self) -> impl Iterator<Item = Spot> {
        self.totals.iter().map(
            |(&SpotKey { event, values, is_sampled, function, offset }, &total)| {
                let carried = Arc::clone(&self.carried[&(function, offset)]);
                let function = Arc::clone(&self.functions[function]);
                Spot { event, values, is_sampled, total, function, offset, carried }
            },
        )
    }
}
