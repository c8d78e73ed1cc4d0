//! Counts each distinct stack, with the cells of its sample.

use probeline_analysis::walk::{Consumer, Error, FrameCache, ResolvedSample};
use probeline_analysis::{EventList, Frame, escaped};
use probeline_format::{Branch, Metadata};
use rustc_hash::FxHashMap;

use super::cells::{Cell, object_name};
use super::columns::branch_end;
use super::interner::Interner;
use super::keys::Key;
use super::plan::{EventPlan, Plan};
use super::threads::LastNames;
use super::{Options, Tally};

/// Adds up samples.
pub struct Report {
    pub(super) options: Options,
    pub(super) plan: Plan,
    /// Cells of samples and of frames, one for each column.
    pub(super) cells: Interner<Box<[Cell]>>,
    /// The nodes of call graphs.
    pub(super) nodes: Interner<Cell>,
    pub(super) spots: Interner<Spot>,
}

/// All that a report needs of a frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Spot {
    /// `None` if its object or function is not to be shown.
    pub cells: Option<u32>,
    pub node: u32,
}

/// What one core has counted.
#[derive(Default)]
pub struct Counted {
    /// By the event, the sample's cells, the sampled spot and then the chain's spots, leaf first.
    pub(super) stacks: FxHashMap<Box<[u32]>, Tally>,
    /// By event, the samples of threads that were not selected.
    pub(super) others: FxHashMap<usize, Tally>,
    /// By event, the samples whose weight is missing or negative.
    pub(super) weightless: FxHashMap<usize, u64>,
    pub(super) names: LastNames,
    frames: FrameCache<u32>,
    /// The cells of samples, by the bytes that decide them.
    cells: FxHashMap<Box<[u8]>, u32>,
    identity: Vec<u8>,
    stack: Vec<u32>,
}

impl Consumer for Report {
    type Worker = Counted;
    type Chunk = ();

    fn prepare(
        &mut self,
        metadata: &Metadata,
        events: &EventList,
        selected: &[bool],
    ) -> Result<(), Error> {
        self.plan =
            Plan::new(&self.options, metadata, events, selected).map_err(Error::unsuitable)?;
        Ok(())
    }

    fn remembers_ended_threads(&self) -> bool {
        true
    }

    fn wants_lines(&self) -> bool {
        self.plan.needs_lines
    }

    #[inline]
    fn sample(&self, counted: &mut Counted, (): &mut (), sample: &ResolvedSample<'_>) {
        let event = &self.plan.events[sample.event];
        if event.place.is_none() {
            return;
        }
        let Some(tally) = self.tally(event, sample) else {
            return *counted.weightless.entry(sample.event).or_default() += 1;
        };
        if self.plan.needs_last_names {
            counted.names.note(sample);
        }
        if !self.plan.branches {
            return self.count(counted, sample, None, tally);
        }
        for branch in sample.branches {
            self.count(counted, sample, Some(&branch.into()), Tally { weight: 1, samples: 1 });
        }
    }

    fn sample_of_other_thread(&self, counted: &mut Counted, sample: &ResolvedSample<'_>) {
        *counted.others.entry(sample.event).or_default() += match sample.branches.len() as u64 {
            branches if self.plan.branches => Tally { weight: branches, samples: branches },
            _ => self.tally(&self.plan.events[sample.event], sample).unwrap_or_default(),
        };
    }
}

impl Report {
    /// Prepares to add up samples.
    pub fn new(mut options: Options) -> Self {
        options.show_samples |= options.sort.shows_samples;
        options.show_period |= options.sort.shows_period;
        let (plan, cells, nodes, spots) = Default::default();
        Self { options, plan, cells, nodes, spots }
    }

    #[inline]
    fn tally(&self, event: &EventPlan, sample: &ResolvedSample<'_>) -> Option<Tally> {
        let weight = match &event.weight {
            Some(path) => sample.field(path)?.as_integer()?.try_into().ok()?,
            None => sample.weight(),
        };
        Some(Tally { weight, samples: 1 })
    }

    #[inline]
    fn count(
        &self,
        counted: &mut Counted,
        sample: &ResolvedSample<'_>,
        branch: Option<&Branch>,
        tally: Tally,
    ) {
        let Counted { stacks, frames, cells, identity, stack, .. } = counted;
        let filling = &self.plan.events[sample.event].filling;
        identity.clear();
        filling.identify(identity, sample, branch);
        let cells = cells.get(&**identity).copied().unwrap_or_else(|| {
            let number = self.cells.number(filling.cells(sample, branch));
            cells.insert(identity[..].into(), number);
            number
        });
        stack.clear();
        stack.extend([sample.event as u32, cells]);
        if let Some(branch) = branch {
            stack.push(self.spot(&branch_end(sample, branch.to)));
        } else {
            let mut push = |site| stack.extend(sample.frames_at(site, frames, |it| self.spot(it)));
            push(sample.sampled_site());
            let needs_chain = self.plan.children || self.plan.order.is_some();
            if needs_chain && sample.chain(push).is_some() {
                stack.push(*frames.truncated(|it| self.spot(it)));
            }
        }
        match stacks.get_mut(&**stack) {
            Some(total) => *total += tally,
            None => _ = stacks.insert(stack[..].into(), tally),
        }
    }

    fn spot(&self, frame: &Frame<'_>) -> u32 {
        let Options { objects, symbols, graph, .. } = &self.options;
        let allows = |names: &[String], name: Option<&str>| {
            names.is_empty() || name.is_some_and(|name| names.iter().any(|it| it == name))
        };
        let is_shown = allows(objects, Some(&object_name(frame)))
            && allows(symbols, frame.location.symbol.map(|(name, _)| escaped(name)).as_deref());
        let cell = |key: &Key| match key {
            Key::Place(key) => Cell::of_place(*key, frame),
            _ => Cell::default(),
        };
        let cells =
            is_shown.then(|| self.cells.number(self.plan.columns.iter().map(cell).collect()));
        let node =
            self.plan.order.map_or(0, |_| self.nodes.number(Cell::of_call(graph.label, frame)));
        self.spots.number(Spot { cells, node })
    }
}
