//! Decides who makes the totals by key: the kernel if it can, and otherwise the recorder.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use probeline_analysis::EventFields;
use probeline_analysis::profile::{self, Key, SampleKey};
use probeline_analysis::totals::{Grouping, Measure, Query, Statistic};
use probeline_bpf::builtins::{LATENCY_FIELD, TIMED_CALLS};
use probeline_host::diagnostics::{self, Diagnostic, UsageError, note, warn};
use probeline_host::tracefs::Tracepoint;
use probeline_perf_data::attr::SampleType;
use probeline_perf_data::tracepoint::{Field, Machine};
use probeline_syntax::event::terms::CallGraph;
use probeline_syntax::event::{Event as TypedEvent, EventSource};

use super::programs::ObjectPlan;
use super::{Config, Filter, FilterCondition, FilterSubject, Mode, OutputOptions, Plan, events};
use crate::event::{Event, EventId, Events, Role};

/// Totals that are to be made from a live recording.
pub struct RecordedTotals {
    /// The question, with the measures that its events imply.
    pub query: Query,
    /// The options of the profile that answers it.
    pub profile: profile::Options,
    /// Why the kernel cannot make them.
    pub reason: String,
}

/// Whatever stops the first plan, the second either gets past it or fails in the user's own terms.
pub fn plan(mut config: Config, build: impl Fn(&Config) -> Result<Plan>) -> Result<Plan> {
    let mut query = config.totals.take().unwrap_or_default();
    if query.measures.is_empty() && config.events.iter().any(|it| latencies(it).contains(&true)) {
        let measure = |statistic| Measure { statistic, field: LATENCY_FIELD.into() };
        query.measures = [Statistic::Max, Statistic::Avg, Statistic::Hist].map(measure).into();
    }
    config.totals = Some(query.clone());
    let reason = match diagnostics::hold(|| build(&config)) {
        (Ok(plan), said) => {
            said.into_iter().for_each(Diagnostic::report);
            return Ok(plan);
        }
        (Err(error), _) => crate::event::reason_of(&error),
    };
    let plan = build(&for_recorder(config.clone(), &query))?;
    let profile = query.profile().map_err(|why| anyhow!("{why}, and here it cannot: {reason}"))?;
    if config.table_rows.is_some() {
        warn("--rows has no effect, since the recorder makes these totals, and has no limit");
    }
    Ok(Plan { recorded_totals: Some(RecordedTotals { query, profile, reason }), ..plan })
}

/// Whether each event of an argument is `latency`.
fn latencies(argument: &str) -> Vec<bool> {
    let is_it = |it: &TypedEvent| it.source == EventSource::Named(TIMED_CALLS.name.into());
    events::parse(argument).iter().flatten().flat_map(|it| it.events()).map(is_it).collect()
}

fn for_recorder(mut config: Config, query: &Query) -> Config {
    config.mode = Mode::Record(OutputOptions::default());
    let groups_by = |key| query.groups_by(&Grouping::Key(Key::Sample(key)));
    config.samples.fields.set(SampleType::CPU, groups_by(SampleKey::Cpu));
    config.samples.fields.set(SampleType::CGROUP, groups_by(SampleKey::Cgroup));
    config.samples.defaults.call_graph =
        Some(if query.has_stacks() { CallGraph::Auto } else { CallGraph::Off });
    // A call that has not returned has no latency yet.
    let timed =
        (0..config.events.len()).filter(|&it| !latencies(&config.events[it]).contains(&false));
    config.filters.extend(timed.map(|position| Filter {
        subject: FilterSubject::Event(position),
        condition: FilterCondition::Expression("!(unfinished == true)".into()),
    }));
    config
}

/// Fails unless there is something to total, and each field is in some event.
pub fn check(query: &Query, events: &Events, objects: &[ObjectPlan]) -> Result<()> {
    let requested = events.iter_enumerated().filter(|(_, event)| event.role == Role::Requested);
    let described: Vec<_> =
        requested.map(|(id, it)| (&*it.name, fields_of(id, it, objects))).collect();
    ensure!(
        !described.is_empty(),
        UsageError("there is no event to total, since its programs only fill maps\nUse record, which saves them.".into())
    );
    query.check(&described).map_err(UsageError)?;
    let formats = events.iter().filter_map(|event| event.tracepoint.as_ref());
    let is_key = |name: &str| query.keys.iter().any(|key| key.field() == Some(name));
    for Tracepoint { format, .. } in formats.filter(|it| it.is_of_call()) {
        let call = format.name.replacen("_enter", "", 1);
        for Field { name, .. } in
            format.fields.iter().filter(|it| it.type_name.ends_with("char *") && is_key(&it.name))
        {
            note(format_args!(
                "{name} is an address; for its text, give -e '{call} {name}:string'"
            ));
        }
    }
    Ok(())
}

/// The fields that the event would have in a recording.
pub fn fields_of(id: EventId, event: &Event, objects: &[ObjectPlan]) -> Arc<EventFields> {
    Arc::new(match (&event.tracepoint, ObjectPlan::payload_in(objects, id)) {
        (Some(tracepoint), _) => EventFields::of_tracepoint(&tracepoint.format, Machine::NATIVE),
        (_, Some(payload)) => EventFields::of_payload(payload.clone()),
        _ => EventFields::default(),
    })
}
