//! Flame graphs: one for each event, as a page or as folded stacks.

mod folded;
mod page;

use std::collections::BTreeMap;

use crate::stacks::{Kind, Place, Profile, Sampled, Total, Unit};

/// How a profile becomes graphs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// One graph for all events, each under a frame that has its name.
    pub combine: bool,
    /// Merge stacks from their leaves.
    pub reverse: bool,
}

/// Why events cannot share a graph.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum MixError {
    #[error(
        "folded stacks hold one event, and there are samples of {0}; \
         choose one with -e, or add them up with --combine"
    )]
    SeveralEvents(String),
    #[error(
        "cannot combine different units: {0}; choose events with -e, or count with --weight samples"
    )]
    Units(String),
}

/// The graphs of one profile.
pub struct Flames {
    /// In the order in which siblings are drawn.
    frames: Vec<Frame>,
    graphs: Vec<Graph>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Frame {
    name: String,
    object: Option<String>,
    kind: Kind,
    inlined: bool,
}

struct Graph {
    event: String,
    measure: String,
    unit: Unit,
    samples: u64,
    /// By numbers of frames, root first.
    stacks: BTreeMap<Vec<u32>, Total>,
}

impl Frame {
    fn of(place: &Place) -> Self {
        let Place { kind, inlined, .. } = *place;
        Self { name: place.label(), object: place.object.clone(), kind, inlined }
    }

    fn of_event(event: &Sampled<'_>) -> Self {
        Self { name: event.name.clone(), object: None, kind: Kind::Label, inlined: false }
    }
}

impl Graph {
    fn of(events: &[Sampled<'_>]) -> Result<Self, MixError> {
        let unit = events[0].measure.unit;
        if events.iter().any(|event| event.measure.unit != unit) {
            let units = events.iter().map(|it| format!("{} ({})", it.name, it.measure.unit.name()));
            return Err(MixError::Units(units.collect::<Vec<_>>().join(", ")));
        }
        let mut measures: Vec<_> = events.iter().map(|event| event.measure.name()).collect();
        measures.dedup();
        Ok(Self {
            event: events.iter().map(|event| &*event.name).collect::<Vec<_>>().join(" + "),
            measure: measures.join(" + "),
            unit,
            samples: events.iter().map(|event| event.total.samples).sum(),
            stacks: BTreeMap::new(),
        })
    }
}

impl Flames {
    /// Merges the profile's stacks by the names of their frames.
    pub fn new(profile: &Profile, options: Options) -> Result<Self, MixError> {
        let events = profile.sampled();
        let of_places = profile.places.iter().map(Frame::of);
        let all: Vec<_> = of_places.chain(events.iter().map(Frame::of_event)).collect();
        let mut frames = all.clone();
        frames.sort_unstable();
        frames.dedup();
        let numbers: Vec<_> =
            all.iter().map(|it| frames.partition_point(|by| by < it) as u32).collect();

        let per_graph = if options.combine { events.len().max(1) } else { 1 };
        let mut graphs = events.chunks(per_graph).map(Graph::of).collect::<Result<Vec<_>, _>>()?;
        for (key, &total) in &profile.tally.totals {
            let event = events.partition_point(|event| event.index < key.event);
            let root = options.combine.then_some(profile.places.len() + event);
            let places = root.into_iter().chain(profile.stack(key).iter().map(|&it| it as usize));
            let mut stack: Vec<_> = places.map(|place| numbers[place]).collect();
            if options.reverse {
                let labels = stack.partition_point(|&it| frames[it as usize].kind == Kind::Label);
                stack[labels..].reverse();
            }
            *graphs[event / per_graph].stacks.entry(stack).or_default() += total;
        }
        Ok(Self { frames, graphs })
    }

    /// A line about each graph.
    pub fn summaries(&self) -> impl Iterator<Item = String> {
        self.graphs.iter().map(|Graph { event, measure, samples, .. }| {
            format!("{event}: {samples} samples, weighted by {measure}")
        })
    }
}
