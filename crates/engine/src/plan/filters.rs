//! From the options to each event's rule. Nothing is put into the kernel.

use anyhow::{Result, bail, ensure};
use probeline_ctypes::payload::Payload;
use probeline_host::cgroups::Hierarchy;
use probeline_host::diagnostics::{note, verbose};
use probeline_host::tasks;
use probeline_perf_data::attr::SampleType;
use probeline_syntax::SyntaxError;
use probeline_syntax::filter::{Expression, Rule, fields, payload, sample};

use super::programs::ObjectPlan;
use super::{Filter, FilterCondition, FilterSubject};
use crate::event::{Event, Events, Evlist, PerEvent, RingKind, Span, Writer};

/// The rule of each event that has one.
pub struct Rules(pub PerEvent<Option<Rule>>);

impl Rules {
    /// Also makes each event sample the fields that its rule needs, wherever that will run.
    pub fn new(filters: &[Filter], evlist: &mut Evlist, objects: &[ObjectPlan]) -> Result<Self> {
        let mut rules: PerEvent<_> = evlist.events.iter().map(|_| None).collect();
        for (argument, ids) in evlist.arguments.iter().enumerate() {
            let own = filters.iter().filter(|filter| match filter.subject {
                FilterSubject::Event(position) => position == argument,
                FilterSubject::Trigger(position) => evlist.triggers[position] == argument,
            });
            let conditions: Vec<_> = own.map(|filter| &filter.condition).collect();
            if conditions.is_empty() {
                continue;
            }
            for &event_id in ids {
                let event = &mut evlist.events[event_id];
                let is_printed_text = event.writer == Writer::Program
                    && event.tracepoint.as_ref().is_some_and(|own| own.system == "bpf_trace");
                // A member whose leader samples its count has no samples of its own.
                if (event.attr.sample_period != 0 || event.ring_kind == RingKind::Counted)
                    && !is_printed_text
                {
                    let rule =
                        parse(&conditions, event, ObjectPlan::payload_in(objects, event_id))?;
                    prepare(event, &rule)?;
                    rules[event_id] = Some(rule);
                }
            }
        }
        Ok(Self(rules))
    }

    /// Refuses the rules that need what a count does not have: samples, or the names of tasks.
    pub fn check_for_counting(&self, events: &Events) -> Result<()> {
        for (rule, Event { name, ring_kind, .. }) in self.0.iter().zip(events) {
            match (rule, ring_kind) {
                (Some(Rule::Terms(_)), RingKind::Counted) => {
                    bail!("cannot filter {name}: a filter tests samples, and a counter takes none")
                }
                (Some(Rule::Fields(filter)), RingKind::Counted)
                    if filter.tests().iter().any(|test| test.needs_user_space()) =>
                {
                    bail!(
                        "cannot filter {name} by common_pid while counting in a pid namespace\nName the thread with -t."
                    )
                }
                (Some(rule), RingKind::Ordinary) if rule.needs_names() => {
                    bail!("cannot filter {name} by comm while only counting\nAdd --by comm.")
                }
                _ => {}
            }
        }
        Ok(())
    }
}

fn parse(conditions: &[&FilterCondition], event: &Event, sent: Option<&Payload>) -> Result<Rule> {
    let own = std::process::id();
    let Some(tracepoint) = &event.tracepoint else {
        let cgroup_id = |path: &str| cgroup_id(path).map_err(|error| format!("{error:#}"));
        let others = || Ok(format!("pid != {own}"));
        return match sent {
            Some(sent) => {
                parse_each(conditions, others, |text| payload::parse(text, sent, &cgroup_id))
                    .map(Rule::Payload)
            }
            None => parse_each(conditions, others, |text| sample::parse(text, &cgroup_id))
                .map(Rule::Terms),
        };
    };
    let others = || {
        if tasks::in_first_pid_namespace()? {
            return Ok(format!("common_pid != {own}"));
        }
        let name = rustix::thread::name()?.to_string_lossy().into_owned();
        note(format_args!(
            "{} does not see this pid namespace, so --exclude-perf leaves out every task named {name}",
            event.name
        ));
        Ok(format!("COMM != \"{name}\""))
    };
    let filter = parse_each(conditions, others, |text| fields::parse(text, &tracepoint.format))?;
    if tasks::in_first_pid_namespace()? {
        return Ok(Rule::Fields(filter));
    }
    let filter = fields::in_pid_namespace(&filter);
    if let Some(field) = filter.tests().into_iter().find_map(fields::Test::task_id_field) {
        note(format_args!(
            "the field {field} of {} holds ids of the host, not of this pid namespace",
            event.name
        ));
    }
    Ok(Rule::Fields(filter))
}

fn cgroup_id(path: &str) -> Result<u64> {
    let hierarchy = Hierarchy::find()?;
    let id = hierarchy.id(path)?;
    hierarchy.warn_if_dormant();
    Ok(id)
}

/// `others` gives the filter that leaves out the recorder.
fn parse_each<T>(
    conditions: &[&FilterCondition],
    others: impl Fn() -> Result<String>,
    parse: impl Fn(&str) -> Result<Expression<T>, SyntaxError>,
) -> Result<Expression<T>> {
    let parse_one = |filter: &&FilterCondition| {
        let text = match filter {
            FilterCondition::Expression(text) => text.clone(),
            FilterCondition::ExcludeRecorder => others()?,
        };
        // The error is drawn under one line.
        let span = Span { argument: text.replace(['\n', '\r', '\t'], " "), offset: 0 };
        Ok(parse(&text).map_err(|error| span.syntax(error).in_filter())?)
    };
    conditions.iter().map(parse_one).collect::<Result<Vec<_>>>().map(Expression::all)
}

fn prepare(event: &mut Event, rule: &Rule) -> Result<()> {
    let Event { name, attr, writer, .. } = event;
    if let (Writer::Program | Writer::Recorder, Some(term)) = (*writer, rule.needs_kernel()) {
        bail!(
            "cannot filter {name} by '{term}': a program's samples are filtered in user space, which cannot judge that\n\
             Test it in the program."
        );
    }
    let needed: Vec<_> = match rule {
        Rule::Terms(_) | Rule::Payload(_) => {
            rule.terms().iter().map(|test| (test.term.name, test.term.word.field())).collect()
        }
        Rule::Fields(_) if *writer != Writer::Kernel && rule.needs_names() => {
            vec![("comm", SampleType::TIME)]
        }
        Rule::Fields(_) => Vec::new(),
    };
    for (term, field) in needed {
        if !attr.sample_type.contains(field) {
            ensure!(
                *writer != Writer::Recorder,
                "cannot filter {name} by '{term}', which a ring buffer's records do not have\n\
                 Test it in the program."
            );
            verbose(format_args!("{name} also samples what its filter's '{term}' needs"));
            attr.sample_type |= field;
        }
    }
    Ok(())
}
