//! Reads a row from each sample, on any core.

use std::sync::Arc;

use parquet::data_type::ByteArray;
use probeline_analysis::profile::Weight;
use probeline_analysis::walk::{Consumer, Error, ResolvedSample};
use probeline_analysis::{EventList, escaped};
use probeline_perf_data::attr::SampleType;
use probeline_perf_data::{ClockReference, Metadata};
use rustc_hash::FxHashMap;

use super::fields::{Cell, FieldColumns, Slots};
use crate::json::Json;
use crate::stack_cache::{ShownFrame, StackCache};

/// A core forgets the names of threads and cgroups when it has this many.
const MAX_NAMES: usize = 4096;

/// The [`Consumer`] whose chunks go into a [`Table`](super::Table).
#[derive(Default)]
pub struct RowReader {
    pub(super) layout: Arc<Layout>,
    events: Vec<EventReader>,
}

/// What the rows of a recording share.
#[derive(Default)]
pub(super) struct Layout {
    pub host: Option<ByteArray>,
    pub clock: Option<ClockReference>,
    /// Each event's name, and the unit of its weights.
    pub events: Vec<[ByteArray; 2]>,
    pub fields: FieldColumns,
}

struct EventReader {
    sampled: SampleType,
    weight: Option<Weight>,
    slots: Slots,
}

/// The rows of consecutive samples.
#[derive(Default)]
pub struct Rows {
    pub(super) layout: Option<Arc<Layout>>,
    pub(super) rows: Vec<Row>,
    /// The index of a row, that of a field's column, and the value there.
    pub(super) cells: Vec<(usize, usize, Cell)>,
}

pub(super) struct Row {
    pub event: usize,
    pub time: Option<u64>,
    /// The pid, the tid and the CPU, each of which is -1 if it is unknown.
    pub place: [i32; 3],
    pub comm: Arc<ByteArray>,
    pub cgroup: Option<Arc<ByteArray>>,
    pub period: Option<u64>,
    pub weight: Option<u64>,
    pub has_address: bool,
    pub stack: Arc<Stack>,
    pub raw: Option<Box<ByteArray>>,
}

/// The names of a sample's code.
pub struct Stack {
    pub(super) symbol: ByteArray,
    pub(super) dso: ByteArray,
    /// The functions, leaf first.
    pub(super) functions: Vec<ByteArray>,
}

/// What one core keeps, so that rows share their text.
#[derive(Default)]
pub struct Texts {
    stacks: StackCache<Stack>,
    names: FxHashMap<Box<str>, Arc<ByteArray>>,
}

impl Texts {
    fn name(&mut self, name: &str) -> Arc<ByteArray> {
        if let Some(known) = self.names.get(name) {
            return Arc::clone(known);
        }
        if self.names.len() >= MAX_NAMES {
            self.names.clear();
        }
        Arc::clone(self.names.entry(name.into()).or_insert(Arc::new(name.into())))
    }
}

impl Stack {
    fn new(sampled: &ShownFrame, frames: Vec<&ShownFrame>) -> Self {
        Self {
            symbol: (*sampled.function).into(),
            dso: (*sampled.object).into(),
            functions: frames.iter().map(|frame| (*frame.function).into()).collect(),
        }
    }
}

impl Consumer for RowReader {
    type Worker = Texts;
    type Chunk = Rows;

    fn prepare(
        &mut self,
        metadata: &Metadata,
        list: &EventList,
        selected: &[bool],
    ) -> Result<(), Error> {
        let mut layout = Layout {
            host: metadata.header.hostname.as_ref().map(|name| escaped(name).as_str().into()),
            clock: metadata.header.clock,
            events: Vec::new(),
            fields: self.layout.fields.clone(),
        };
        let chosen = (list.names.iter().zip(&list.fields).zip(selected))
            .map(|((name, fields), is_selected)| (&**name, is_selected.then_some(&**fields)));
        let slots = layout.fields.assign(&Vec::from_iter(chosen)).map_err(Error::unsuitable)?;
        self.events.clear();
        for (index, slots) in slots.into_iter().enumerate() {
            let (name, attr) = (&*list.names[index], metadata.events[index].attr);
            let weight = Weight::usual(name, attr, &list.fields[index]);
            let unit = weight.as_ref().map_or("", |weight| weight.unit.name());
            layout.events.push([name.into(), unit.into()]);
            self.events.push(EventReader { sampled: attr.sample_type, weight, slots });
        }
        self.layout = layout.into();
        Ok(())
    }

    fn sample(&self, texts: &mut Texts, chunk: &mut Rows, sample: &ResolvedSample<'_>) {
        let Rows { layout, rows, cells } = chunk;
        layout.get_or_insert_with(|| Arc::clone(&self.layout));
        let EventReader { sampled, weight, slots } = &self.events[sample.event];
        let has = |field| sampled.intersects(field);
        let read = slots.read(sample, &mut |column, cell| cells.push((rows.len(), column, cell)));
        let raw = (read.is_none() && !sample.raw.is_empty()).then(|| {
            let mut digits = Vec::new();
            digits.hex_bytes(sample.raw, "");
            Box::new(digits.into())
        });
        let origin = sample.origin;
        rows.push(Row {
            event: sample.event,
            time: has(SampleType::TIME).then_some(origin.time),
            place: [origin.pid, origin.tid, origin.cpu],
            comm: texts.name(&sample.shown_thread_name()),
            cgroup: sample.cgroup().filter(|_| has(SampleType::CGROUP)).map(|it| texts.name(it)),
            // An event that is sampled at a fixed period has it in its attr.
            period: (has(SampleType::PERIOD) || sample.period != 0).then_some(sample.period),
            weight: weight.as_ref().and_then(|weight| weight.of(sample)),
            has_address: has(SampleType::IP),
            stack: texts.stacks.get(sample, Stack::new),
            raw,
        });
    }

    fn remembers_ended_threads(&self) -> bool {
        true
    }
}
