//! The options of a profile, resolved against the events of a recording.

use std::sync::Arc;

use probeline_ctypes::payload::{PayloadPrinter, Type};
use probeline_perf_data::attachment::CallKind;
use probeline_perf_data::attr::{Attr, SampleType, pmu, software};
use probeline_perf_data::{Metadata, feature};

use super::key_reader::{KeyReader, ValueSource};
use super::keys::{FrameKey, Key, SampleKey};
use super::spots::Spots;
use super::stack::FrameDetail;
use super::weight::Weight;
use crate::{EventFields, EventList, IndexSet, ResolvedField, Warning, escaped};

/// The most fields that an error message lists.
const MAX_LISTED_FIELDS: usize = 40;

/// What a profile adds up, and what it groups by.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The keys that samples are grouped by.
    pub keys: Vec<Key>,
    /// Whether the keys that perf would choose for the recording come before `keys`.
    pub default_keys: bool,
    /// Whether a key that no event sampled, such as `cpu`, is an error.
    pub requires_keys: bool,
    /// A field, `period`, `samples` or `weight`. By default, each event has the weight that suits it.
    pub weight: Option<String>,
    /// Whether branches are counted in place of samples. By default they are if they were recorded.
    pub branches: Option<bool>,
    /// Whether stacks have their frames, and not only the sampled one.
    pub chains: bool,
    /// Whether a recording without call chains is an error.
    pub requires_chains: bool,
    /// The least detail that frames have. A key can require more.
    pub detail: FrameDetail,
    /// Whether the time and fields of every sample are kept.
    pub timeline: bool,
    /// The fields whose values are kept for each stack.
    pub measured: Vec<MeasuredField>,
    /// Whether not even the sampled address is looked up.
    pub ignores_addresses: bool,
    /// Which addresses are kept for annotations.
    pub spots: Spots,
}

/// A field whose values are kept.
#[derive(Clone, Debug)]
pub struct MeasuredField {
    /// The field, or [`Self::PERIOD`].
    pub name: String,
    /// Whether they are kept by the slots of a histogram.
    pub has_slots: bool,
}

impl MeasuredField {
    /// The name that stands for a sample's period. A field of that name has a dot in front.
    pub const PERIOD: &str = "period";
}

/// One event of a profile.
#[derive(Clone)]
pub struct ProfileEvent {
    /// The event's name, escaped.
    pub name: String,
    /// How the event was opened.
    pub attr: Attr,
    /// The fields of its tracepoint or typed payload.
    pub fields: Arc<EventFields>,
    /// What its samples weigh, or `None` if they are not counted.
    pub weight: Option<Weight>,
    /// For each key, whether the event has it. Only a field can be absent.
    pub has_key: Vec<bool>,
    /// The required field whose absence leaves the event out.
    pub(super) missing_field: Option<String>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub keys: Vec<Key>,
    pub events: Vec<ProfileEvent>,
    /// One for each event.
    pub readers: Vec<KeyReader>,
    pub counts_branches: bool,
    pub detail: FrameDetail,
    pub needs_thread_names: bool,
    pub warnings: Vec<Warning>,
    /// Each argument that the samples in a call get, with the index of that call's event.
    arguments: IndexSet<(String, usize)>,
}

impl ProfileEvent {
    /// An event that is not yet counted.
    pub(super) fn new(name: &str, attr: Attr, fields: &Arc<EventFields>) -> Self {
        let (name, fields) = (name.into(), Arc::clone(fields));
        Self { name, attr, fields, weight: None, has_key: Vec::new(), missing_field: None }
    }

    fn field(&self, name: &str) -> Option<ResolvedField> {
        self.fields.find(&self.name, name)
    }

    /// The field that has the address of a probe's function.
    fn function_field(&self) -> Option<ResolvedField> {
        self.field("__probe_func").or_else(|| self.field("__probe_ip"))
    }

    pub(super) fn integer_field(&self, name: &str) -> Option<ResolvedField> {
        self.field(name).filter(|field| field.field_type().is_whole_number())
    }

    fn has_sample_type(&self, sample_type: SampleType) -> bool {
        self.attr.sample_type.contains(sample_type)
    }
}

impl Plan {
    pub fn new(
        options: &Options,
        metadata: &Metadata,
        list: &EventList,
        selected: &[bool],
    ) -> Result<Self, String> {
        let mut plan = Self::default();
        for (index, event) in metadata.events.iter().enumerate() {
            let mut event = ProfileEvent::new(&list.names[index], event.attr, &list.fields[index]);
            if selected[index] && !event.attr.is_software(software::DUMMY) {
                event.weight = Weight::new(&event, None);
            }
            plan.events.push(event);
        }
        if let Some(name) = &options.weight {
            plan.require(name, |event| Weight::new(event, Some(name)))
                .map_err(|text| text + "; --weight can also be period or samples")?;
        }
        for key in &options.keys {
            if let Key::Sample(SampleKey::Log2(name)) = key {
                plan.require(name, |event| event.integer_field(name).and(event.weight.clone()))?;
            }
        }
        for MeasuredField { name, .. } in &options.measured {
            let has_it = |event: &ProfileEvent| event.integer_field(name).is_some();
            if name != MeasuredField::PERIOD && !plan.counted().any(has_it) {
                return Err(plan.no_integer_field(name));
            }
        }
        let has_chains = |event: &ProfileEvent| event.has_sample_type(SampleType::CALLCHAIN);
        if options.requires_chains && !plan.counted().any(has_chains) {
            return Err("no selected event has stacks; record with -g".into());
        }
        plan.choose_branches(options, metadata)?;
        plan.find_arguments(&options.keys, metadata, list);
        plan.choose_keys(options)?;
        plan.make_readers(list, &options.measured);
        plan.detail = plan.keys.iter().map(required_detail).fold(options.detail, Ord::max);
        plan.needs_thread_names = plan.keys.contains(&Key::Sample(SampleKey::Thread));
        Ok(plan)
    }

    fn counted(&self) -> impl Iterator<Item = &ProfileEvent> {
        self.events.iter().filter(|event| event.weight.is_some())
    }

    /// Gives each counted event a new weight, and leaves out those for which there is none.
    fn require(
        &mut self,
        field: &str,
        weight: impl Fn(&ProfileEvent) -> Option<Weight>,
    ) -> Result<(), String> {
        if self.counted().all(|event| weight(event).is_none()) {
            return Err(self.no_integer_field(field));
        }
        for event in self.events.iter_mut().filter(|event| event.weight.is_some()) {
            event.weight = weight(event);
            if event.weight.is_none() {
                event.missing_field = Some(escaped(field));
            }
        }
        Ok(())
    }

    fn no_integer_field(&self, field: &str) -> String {
        no_integer_field(field, self.field_names(Type::is_whole_number).into_iter())
    }

    fn choose_branches(&mut self, options: &Options, metadata: &Metadata) -> Result<(), String> {
        let has_branches =
            self.counted().any(|event| event.has_sample_type(SampleType::BRANCH_STACK));
        let by_default = has_branches
            && metadata.header.features.contains(&feature::BRANCH_STACK)
            && options.weight.is_none();
        self.counts_branches = options.branches.unwrap_or(by_default);
        if !self.counts_branches {
            return Ok(());
        }
        if !has_branches {
            return Err("the recording has no branch stacks; leave out -b".into());
        }
        for event in &mut self.events {
            if event.weight.is_some() && !event.has_sample_type(SampleType::BRANCH_STACK) {
                event.weight = None;
                self.warnings.push(Warning::NoBranches(event.name.clone()));
            }
        }
        Ok(())
    }

    fn find_arguments(&mut self, keys: &[Key], metadata: &Metadata, list: &EventList) {
        for event in 0..self.events.len() {
            let is_asked =
                |name: &&str| keys.contains(&Key::Sample(SampleKey::Field((*name).into())));
            for name in IndexSet::from_iter(list.arguments(event, metadata).filter(is_asked)) {
                if metadata.attachments.timed_calls[&event].kind != CallKind::Goroutine {
                    self.arguments.insert((name.into(), event));
                } else if self.counted().any(|it| it.field(name).is_none()) {
                    self.warnings.push(Warning::GoroutineArguments(list.names[event].clone()));
                }
            }
        }
    }

    fn default_keys(&self) -> &'static [&'static str] {
        // If a field is the weight, it varies and is part of the text, so the text would group nothing.
        let is_grouped_by_text = |event: &ProfileEvent| {
            (event.attr.pmu == pmu::TRACEPOINT || event.fields.payload().is_some())
                && !event.weight.as_ref().is_some_and(Weight::is_field)
        };
        if self.counts_branches {
            &["comm", "dso_from", "symbol_from", "symbol_to", "cycles"]
        } else if self.counted().all(is_grouped_by_text) {
            &["trace"]
        } else {
            &["comm", "dso", "sym"]
        }
    }

    fn choose_keys(&mut self, options: &Options) -> Result<(), String> {
        let defaults = if options.default_keys { self.default_keys() } else { &[] };
        for key in defaults.iter().map(|name| Key::named(name)).chain(options.keys.clone()) {
            self.check_key(&key, options)?;
            let keys = match key {
                Key::AllFields => (self.field_names(|_| true).into_iter())
                    .map(|name| Key::Sample(SampleKey::Field(name.into())))
                    .collect(),
                key => vec![key],
            };
            for key in keys {
                if !self.keys.contains(&key) {
                    self.keys.push(key);
                }
            }
        }
        Ok(())
    }

    fn check_key(&self, key: &Key, options: &Options) -> Result<(), String> {
        let name = escaped(key.name());
        let (sample_type, advice) = match key {
            Key::Branch(_) if !self.counts_branches => {
                return Err(format!("the key '{name}' requires a report of branch stacks"));
            }
            Key::Sample(SampleKey::Field(path))
                if self.counted().all(|event| event.field(path).is_none())
                    && self.arguments.iter().all(|(name, _)| name != path) =>
            {
                let (keys, fields) =
                    (Key::all_names(), list_fields(self.field_names(|_| true).into_iter()));
                return Err(format!(
                    "no selected event has '{name}'; the keys are {keys}; {fields}"
                ));
            }
            // The sample of a timed call is made at its caller.
            Key::Sample(SampleKey::Function)
                if self.counted().any(|it| it.attr.is_software(software::BPF_OUTPUT)) =>
            {
                return Err("what a program sends has no 'func'; use sym, or a stack".into());
            }
            Key::Sample(SampleKey::Thread | SampleKey::Process) => (SampleType::TID, ""),
            Key::Sample(SampleKey::Time) => (SampleType::TIME, "; record with -T"),
            Key::Sample(SampleKey::Cpu) => (SampleType::CPU, "; record with --sample-cpu"),
            Key::Sample(SampleKey::Cgroup) => (SampleType::CGROUP, "; record with --all-cgroups"),
            _ => return Ok(()),
        };
        if options.requires_keys && !self.counted().any(|event| event.has_sample_type(sample_type))
        {
            return Err(format!("no selected event has '{name}'{advice}"));
        }
        Ok(())
    }

    fn make_readers(&mut self, list: &EventList, measured: &[MeasuredField]) {
        let has_trace = self.keys.contains(&Key::Sample(SampleKey::Trace));
        for event in &mut self.events {
            let mut reader = KeyReader::default();
            if event.weight.is_some() {
                for key in &self.keys {
                    let field = match key {
                        Key::Sample(SampleKey::Function) => event.function_field(),
                        _ => key.field_path().and_then(|path| event.field(path)),
                    };
                    let calls = self.arguments.iter().filter(|it| key.field_path() == Some(&it.0));
                    let arguments = calls.filter_map(|(name, call)| {
                        Some((*call, list.fields[*call].resolve(name)?))
                    });
                    let arguments = Vec::from_iter(arguments);
                    event.has_key.push(
                        key.field_path().is_none() || field.is_some() || !arguments.is_empty(),
                    );
                    reader.arguments.push(arguments);
                    reader.keys.push((key.clone(), field));
                }
                let source = |MeasuredField { name, .. }: &MeasuredField| match &**name {
                    MeasuredField::PERIOD => ValueSource::Period,
                    _ => event.integer_field(name).map_or(ValueSource::Absent, ValueSource::Field),
                };
                reader.measured = measured.iter().map(source).collect();
            }
            if has_trace {
                reader.tracepoint = list.printer(&event.attr);
                reader.payload = event.fields.payload().cloned().map(PayloadPrinter::new);
            }
            self.readers.push(reader);
        }
    }

    fn field_names(&self, is_wanted: fn(&Type) -> bool) -> IndexSet<&str> {
        let fields = self.counted().flat_map(|event| event.fields.types());
        fields.filter(|(_, of)| is_wanted(of)).map(|(name, _)| name).collect()
    }
}

/// The message about a field that cannot be added up, which lists these in its place.
pub(crate) fn no_integer_field<'a>(field: &str, known: impl Iterator<Item = &'a str>) -> String {
    format!("no selected event has an integer field '{}'; {}", escaped(field), list_fields(known))
}

/// The end of a message about an unknown field.
pub(crate) fn list_fields<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: IndexSet<_> = names.collect();
    if names.is_empty() {
        return "the events have no such fields".into();
    }
    let listed: Vec<_> = names.iter().take(MAX_LISTED_FIELDS).map(escaped).collect();
    let more = if names.len() > MAX_LISTED_FIELDS { ", and more" } else { "" };
    format!("the fields are {}{more}", listed.join(", "))
}

fn required_detail(key: &Key) -> FrameDetail {
    match key {
        Key::Frame(FrameKey::SourceLine | FrameKey::SourceFile) => FrameDetail::Line,
        Key::Frame(FrameKey::Address | FrameKey::SymbolOffset) => FrameDetail::Address,
        _ => FrameDetail::Function,
    }
}
