//! A report's options, fitted to the events of a recording.

use probeline_analysis::{EventList, Warning, escaped};
use probeline_format::attr::{SampleType, pmu, software};
use probeline_format::{Metadata, feature};
use probeline_payload::PayloadPrinter;

use super::Options;
use super::columns::Filling;
use super::graph_style::{Label, Order, Shape};
use super::keys::{Key, PlaceKey, SampleKey};

/// The field that weighs an event unless another is named, since perf weighs waits by their time.
const WAIT: &str = "off_cpu_ns";

#[derive(Default)]
pub(super) struct Plan {
    pub columns: Vec<Key>,
    pub events: Vec<EventPlan>,
    pub tables: Vec<TablePlan>,
    pub children: bool,
    pub branches: bool,
    /// Present if call graphs are shown.
    pub order: Option<Order>,
    pub needs_lines: bool,
    pub needs_last_names: bool,
    pub warnings: Vec<Warning>,
}

pub(super) struct EventPlan {
    pub name: String,
    /// Its table and its place among that table's events, unless it is left out.
    pub place: Option<(usize, usize)>,
    pub filling: Filling,
    /// The path of the field that weighs its samples.
    pub weight: Option<String>,
}

pub(super) struct TablePlan {
    /// `event 'NAME'`, or the same for a group.
    pub title: String,
    pub events: Vec<usize>,
}

impl Plan {
    pub fn new(
        options: &Options,
        metadata: &Metadata,
        list: &EventList,
        selected: &[bool],
    ) -> Result<Self, String> {
        let attr = |event: usize| &metadata.events[event].attr;
        let mut chosen: Vec<usize> = (0..selected.len())
            .filter(|&event| selected[event] && !attr(event).is_software(software::DUMMY))
            .collect();
        let mut plan = Self::default();
        for field in options.weight.iter().chain(&options.histogram) {
            plan.keep_events_with_number(field, &mut chosen, list)?;
        }
        let any = |field| chosen.iter().any(|&event| attr(event).sample_type.contains(field));
        let by_default = metadata.header.features.contains(&feature::BRANCH_STACK)
            && options.weight.is_none()
            && options.histogram.is_none();
        plan.branches = options.branches.unwrap_or(by_default && any(SampleType::BRANCH_STACK));
        if plan.branches && !any(SampleType::BRANCH_STACK) {
            return Err("the recording has no branch stacks; leave out -b".into());
        }
        let chains = any(SampleType::CALLCHAIN) && !plan.branches && options.histogram.is_none();
        if plan.branches {
            let lacks = |it: &mut usize| !attr(*it).sample_type.contains(SampleType::BRANCH_STACK);
            let left_out = chosen.extract_if(.., lacks).map(|event| list.names[event].clone());
            plan.warnings.extend(left_out.map(Warning::Branchless));
        }
        plan.children = chains && options.children != Some(false);
        let order = if plan.children { Order::Caller } else { Order::Callee };
        let shows_graphs = chains && options.graph.shape != Shape::None;
        plan.order = shows_graphs.then_some(options.graph.order.unwrap_or(order));

        let by_default = options.histogram.is_none().then_some(WAIT);
        let weight = |event| field_path(options.weight.as_deref().or(by_default)?, event, list);
        let has_payload = |&event: &usize| {
            (attr(event).pmu == pmu::TRACEPOINT || list.fields[event].payload().is_some())
                && weight(event).is_none()
        };
        plan.choose_columns(options, chosen.iter().all(has_payload), &chosen, list)?;
        let event_plan = |event: usize| EventPlan {
            name: list.names[event].clone(),
            place: None,
            filling: plan.filling(event, metadata, list),
            weight: weight(event),
        };
        plan.events = (0..selected.len()).map(event_plan).collect();
        plan.choose_tables(options, &chosen, metadata);
        let by_line =
            |key: &Key| matches!(key, Key::Place(PlaceKey::SourceLine | PlaceKey::SourceFile));
        plan.needs_lines = plan.columns.iter().any(by_line)
            || shows_graphs && options.graph.label != Label::Function;
        plan.needs_last_names = plan.columns.contains(&Key::Sample(SampleKey::Thread));
        Ok(plan)
    }

    fn keep_events_with_number(
        &mut self,
        field: &str,
        chosen: &mut Vec<usize>,
        list: &EventList,
    ) -> Result<(), String> {
        let has_number = |event: &usize| {
            let path = field_path(field, *event, list);
            path.and_then(|path| list.fields[*event].type_at(&path))
                .is_some_and(|of| of.is_whole_number())
        };
        if !chosen.iter().any(has_number) {
            let known = known_fields(chosen, list);
            return Err(format!("no event has an integer field {field:?}; {known}"));
        }
        self.warnings.extend(chosen.extract_if(.., |event| !has_number(event)).map(|event| {
            Warning::LeftOut { event: list.names[event].clone(), field: escaped(field) }
        }));
        Ok(())
    }

    fn choose_columns(
        &mut self,
        options: &Options,
        all_have_payloads: bool,
        chosen: &[usize],
        list: &EventList,
    ) -> Result<(), String> {
        let defaults = match () {
            () if options.sort.replaces_defaults || options.histogram.is_some() => "",
            () if self.branches => "comm dso_from symbol_from symbol_to cycles",
            () if all_have_payloads => "trace",
            () => "comm dso sym",
        };
        let defaults = defaults.split_whitespace().map(Key::named);
        let histogram = options.histogram.clone().map(SampleKey::Magnitude).map(Key::Sample);
        for key in defaults.chain(options.sort.keys.iter().cloned()).chain(histogram) {
            let keys = match &key {
                Key::AllFields => {
                    field_names(chosen, list).map(SampleKey::Field).map(Key::Sample).collect()
                }
                Key::Branch(_) if !self.branches => {
                    return Err(format!("the column '{}' needs branch stacks", key.heading()));
                }
                Key::Sample(SampleKey::Field(name))
                    if !chosen.iter().any(|&event| field_path(name, event, list).is_some()) =>
                {
                    let (keys, fields) = (Key::names(), known_fields(chosen, list));
                    return Err(format!(
                        "unknown --sort key {name:?}; the keys are {keys}; {fields}"
                    ));
                }
                _ => vec![key],
            };
            for key in keys {
                if !self.columns.contains(&key) {
                    self.columns.push(key);
                }
            }
        }
        Ok(())
    }

    fn filling(&self, event: usize, metadata: &Metadata, list: &EventList) -> Filling {
        let fit = |key: &Key| {
            Some(Key::Sample(match key {
                Key::Sample(SampleKey::Field(name)) => {
                    SampleKey::Field(field_path(name, event, list)?)
                }
                Key::Sample(SampleKey::Magnitude(name)) => {
                    SampleKey::Magnitude(field_path(name, event, list)?)
                }
                _ => return Some(key.clone()),
            }))
        };
        let mut filling =
            Filling { keys: self.columns.iter().map(fit).collect(), ..Filling::default() };
        if self.columns.contains(&Key::Sample(SampleKey::Trace)) {
            filling.tracepoint = list.printer(&metadata.events[event].attr);
            filling.payload = list.fields[event].payload().cloned().map(PayloadPrinter::new);
        }
        filling
    }

    fn choose_tables(&mut self, options: &Options, chosen: &[usize], metadata: &Metadata) {
        let group_of = |event: &usize| metadata.groups.iter().find(|it| it.members.contains(event));
        let share_table = |first: &usize, second: &usize| match options.group {
            _ if options.histogram.is_some() => false,
            Some(true) if metadata.groups.is_empty() => true,
            Some(false) => false,
            _ => group_of(first).is_some() && group_of(first) == group_of(second),
        };
        for events in chosen.chunk_by(share_table) {
            let names: Vec<_> = events.iter().map(|&event| &*self.events[event].name).collect();
            let title = match (&names[..], group_of(&events[0])) {
                ([name], _) => format!("event '{name}'"),
                (_, None) => format!("events '{}'", names.join(", ")),
                (_, Some(group)) => {
                    let name = group.name.as_ref().map_or("anon group".into(), escaped);
                    format!("events '{name} {{ {} }}'", names.join(", "))
                }
            };
            for (member, &event) in events.iter().enumerate() {
                self.events[event].place = Some((self.tables.len(), member));
            }
            self.tables.push(TablePlan { title, events: events.to_vec() });
        }
    }
}

/// The path in this event of `FIELD` or `EVENT.FIELD`, where a tracepoint may go without its system.
fn field_path(name: &str, event: usize, list: &EventList) -> Option<String> {
    let event_name = &*list.names[event];
    let prefixes = [Some(event_name), event_name.split_once(':').map(|(_, short)| short)];
    let inside = prefixes.into_iter().filter_map(|it| name.strip_prefix(it?)?.strip_prefix('.'));
    inside.chain([name]).find(|path| list.fields[event].type_at(path).is_some()).map(String::from)
}

fn field_names(events: &[usize], list: &EventList) -> impl Iterator<Item = String> {
    events.iter().flat_map(|&event| list.fields[event].types()).map(|(name, _)| name.into())
}

fn known_fields(events: &[usize], list: &EventList) -> String {
    const MOST: usize = 40;
    let mut seen = std::collections::BTreeSet::new();
    let names = field_names(events, list).filter(|name| seen.insert(name.clone()));
    match &names.map(escaped).take(MOST + 1).collect::<Vec<_>>()[..] {
        [] => "the events have no fields".into(),
        names if names.len() > MOST => {
            format!("the fields are {}, and more", names[..MOST].join(", "))
        }
        names => format!("the fields are {}", names.join(", ")),
    }
}
