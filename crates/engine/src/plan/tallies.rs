//! Works out how the kernel totals each event, or why it cannot.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use probeline_analysis::EventFields;
use probeline_analysis::profile::{Key, MeasuredField, SampleKey};
use probeline_analysis::totals::{GroupKey, Grouping, Measure, Query, StackPart, Statistic};
use probeline_bpf::code::tally::layout::{self, KeySource};
use probeline_bpf::code::tally::{self, Measured, Tally, ValueSource};
use probeline_bpf::code::{Context, Cookie};
use probeline_host::capabilities::Capabilities;
use probeline_host::cgroups::Hierarchy;
use probeline_host::tasks;
use probeline_host::tracefs::Tracefs;
use probeline_perf_data::attr::{Attr, Flags, pmu};
use probeline_perf_data::tracepoint::Field;
use probeline_syntax::filter::{Expression, Rule, steps};

use super::programs::point::Point;
use super::programs::{Hooks, ObjectPlan};
use super::{Rules, totals};
use crate::event::{Event, EventId, EventTally, Events, RingKind, Role, Writer, attr, times};
use crate::facts;

/// What decides the size of the tallies' table.
#[derive(Clone, Copy)]
pub struct TableSize {
    /// The rows that the user has asked for.
    pub rows: Option<u32>,
    pub has_intervals: bool,
}

/// Gives every event a tally that answers the `query`, or fails with the reason. Without a query, it
/// gives one to each event of a program that can have it, since that is cheaper than samples.
pub fn plan(
    query: Option<&Query>,
    events: &mut Events,
    objects: &mut [ObjectPlan],
    rules: &mut Rules,
    capabilities: Capabilities,
) -> Result<()> {
    if let Some(name) = query.and_then(|_| named_probe(events)) {
        bail!("{name} is a named probe");
    }
    let mut number = 0;
    for (id, event) in events.iter_mut_enumerated() {
        if event.role != Role::Requested || (query.is_none() && event.writer == Writer::Kernel) {
            continue;
        }
        let fields = totals::fields_of(id, event, objects);
        let planner = TallyPlanner { id, event, fields, objects, capabilities };
        let (mut planned, attr) = match planner.plan(number, query, rules.0[id].as_ref()) {
            Err(_) if query.is_none() => continue,
            planned => planned?,
        };
        if planned.tally.key.iter().any(|part| part.source == KeySource::Function) {
            planned.functions = number_functions(id, objects)?;
        }
        (event.attr, event.ring_kind, event.tally) =
            (attr, RingKind::Counted, Some(planned.into()));
        rules.0[id] = None;
        number += 1;
    }
    Ok(())
}

/// A probe in tracefs looks like a tracepoint, but takes no tracepoint's program.
fn named_probe(events: &Events) -> Option<String> {
    let is_probe = |field: &Field| EventFields::describes_probe(&field.name);
    let mut suspects = (events.iter().filter_map(|event| event.tracepoint.as_ref()))
        .filter(|it| {
            it.format.fields.iter().any(is_probe) && it.format.id < Event::FIRST_INVENTED_ID
        })
        .peekable();
    suspects.peek()?;
    let named = Tracefs::find().ok()?.dynamic_events();
    suspects.map(|it| it.name()).find(|name| named.contains(name))
}

struct TallyPlanner<'a> {
    id: EventId,
    event: &'a Event,
    fields: Arc<EventFields>,
    objects: &'a [ObjectPlan],
    capabilities: Capabilities,
}

impl TallyPlanner<'_> {
    /// Where programs select the event.
    fn hooks(&self) -> impl Iterator<Item = &Hooks> {
        let all = self.objects.iter().flat_map(|object| &object.programs).map(|it| &it.hooks);
        all.filter(|hooks| hooks.routes.iter().any(|route| route.event == Some(self.id)))
    }

    fn is_sampled(&self) -> bool {
        self.event.writer == Writer::Kernel
    }

    /// The tally, and the attr that the event needs for it.
    fn plan(
        &self,
        number: u32,
        query: Option<&Query>,
        rule: Option<&Rule>,
    ) -> Result<(EventTally, Attr)> {
        let (name, mut query) = (&self.event.name, query.cloned().unwrap_or_default());
        let mut attr = self.event.attr;
        if self.is_sampled() {
            attr = self.sampling_attr()?;
            // The number of its samples says little if they stand for different amounts.
            if query.measures.is_empty() && !attr::samples_every_hit(&attr) {
                let field = MeasuredField::PERIOD.into();
                query.measures.push(Measure { statistic: Statistic::Sum, field });
            }
        } else {
            ensure!(self.hooks().next().is_some(), "{name} is what a program sends");
        }
        let sources = query.keys.iter().map(|key| self.key_source(key)).collect::<Result<_>>()?;
        let values = query.fields().into_iter().map(|field| self.measured(&query, field));
        let mut tally = Tally {
            number,
            key: layout::lay_out(sources).context("the keys are too many or too long")?,
            values: values.collect::<Result<_>>()?,
            filter: Expression::ALWAYS,
            steps: Vec::new(),
        };
        if let Some(rule) = rule {
            self.add_filter(&mut tally, rule)?;
        }
        let type_of =
            |key: &GroupKey| Some(self.fields.find(name, key.field()?)?.field_type().clone());
        let types = query.keys.iter().map(type_of).collect();
        Ok((EventTally { tally, query, types, functions: Vec::new() }, attr))
    }

    /// A program sees an event of the kernel's only through its samples.
    fn sampling_attr(&self) -> Result<Attr> {
        let (name, mut attr) = (&self.event.name, self.event.attr);
        ensure!(self.capabilities.may_load_bpf, "there is no permission to load BPF programs");
        ensure!(![times::PMU, pmu::TRACEPOINT].contains(&attr.pmu), "{name} takes no program");
        ensure!(
            !self.objects.iter().any(|object| object.runs_on_samples_of(self.id)),
            "{name} has a program already"
        );
        if attr.sample_period == 0 && (attr::is_software_hit(&attr) || attr.pmu == pmu::BREAKPOINT)
        {
            attr.sample_period = 1;
        } else if attr.sample_period == 0 {
            let highest = self.capabilities.max_sample_rate;
            attr.sample_period = attr::allowed_frequency(attr::DEFAULT_FREQUENCY, highest);
            attr.flags |= Flags::FREQ;
        }
        Ok(attr)
    }

    fn key_source(&self, key: &GroupKey) -> Result<KeySource> {
        let has_own_ids = || tasks::in_first_pid_namespace().unwrap_or(false);
        Ok(match &key.grouping {
            Grouping::User => KeySource::User,
            Grouping::Stack(StackPart::Kernel) if self.has_plain_stacks() => KeySource::KernelStack,
            Grouping::Stack(_) => {
                bail!("the stacks of {} need symbols that the kernel lacks", self.event.name)
            }
            Grouping::Key(Key::Sample(sample)) => match sample {
                SampleKey::Comm => KeySource::Name(facts::name_offset(self.capabilities)),
                SampleKey::Cpu => KeySource::Cpu,
                SampleKey::Process if has_own_ids() => KeySource::Process,
                SampleKey::Thread if has_own_ids() => KeySource::Thread,
                SampleKey::Cgroup if Hierarchy::find()?.is_unified => KeySource::Cgroup,
                SampleKey::Function if self.knows_functions() => KeySource::Function,
                SampleKey::Field(path) => {
                    self.field(path)?.map_or(KeySource::Absent, KeySource::Field)
                }
                _ => bail!("the kernel does not know '{}' here", key.name),
            },
            Grouping::Key(_) => bail!("the kernel does not know '{}'", key.name),
        })
    }

    /// Whether the stack that a program gets is the one that a sample would have.
    fn has_plain_stacks(&self) -> bool {
        let is_of_call = self.event.tracepoint.as_ref().is_some_and(|it| it.is_of_call());
        let is_plain = |hooks: &Hooks| {
            matches!(hooks.context, Context::Tracepoint | Context::Kprobe) && !hooks.are_returns()
        };
        !is_of_call && self.event.attr.precise_ip() == 0 && self.hooks().all(is_plain)
    }

    /// Whether each of its hooks is a probe in a function whose name is known.
    fn knows_functions(&self) -> bool {
        let mut routes = self.hooks().flat_map(|hooks| &hooks.routes);
        !self.is_sampled()
            && routes.all(|route| {
                route.usdt.is_none() && route.points.iter().all(|it| matches!(it, Point::Probe(_)))
            })
    }

    /// `None` if the event lacks it.
    fn field(&self, path: &str) -> Result<Option<Field>> {
        let Some(found) = self.fields.find(&self.event.name, path) else { return Ok(None) };
        let format = self.event.tracepoint.as_ref().map(|it| &it.format);
        let field = found.in_record().zip(format).filter(|(field, format)| {
            self.hooks().all(|hooks| tally::can_read(format, field, &hooks.context))
        });
        let (field, _) = field.with_context(|| format!("the kernel cannot read '{path}'"))?;
        Ok(Some(field))
    }

    fn measured(&self, query: &Query, name: &str) -> Result<Measured> {
        let source = if name == MeasuredField::PERIOD {
            ensure!(
                self.is_sampled(),
                "the kernel does not give BPF the period of {}",
                self.event.name
            );
            ValueSource::Period
        } else {
            self.field(name)?
                .filter(tally::is_number)
                .map_or(ValueSource::Absent, ValueSource::Field)
        };
        Ok(Measured {
            source,
            has_sum: query.asks_for(name, &[Statistic::Sum, Statistic::Avg]),
            has_extremes: query.asks_for(name, &[Statistic::Min, Statistic::Max, Statistic::Hist]),
            has_slots: query.asks_for(name, &[Statistic::Hist]),
        })
    }

    fn add_filter(&self, tally: &mut Tally, rule: &Rule) -> Result<()> {
        match (rule, &self.event.tracepoint) {
            (Rule::Fields(filter), Some(tracepoint)) => {
                for test in filter.tests() {
                    let format = &tracepoint.format;
                    let can_test = |hooks: &Hooks| tally::can_test(test, format, &hooks.context);
                    ensure!(self.hooks().all(can_test), "BPF cannot test '{}'", test.text);
                }
                tally.filter = filter.clone();
            }
            (Rule::Terms(filter), _) => {
                let division = facts::with_kernel(self.capabilities, |kernel| {
                    Ok(steps::divide(filter, &|word| kernel.knows(word)))
                })?;
                let deferred = division.deferred.join(", ");
                ensure!(deferred.is_empty(), "BPF cannot test {deferred} here");
                tally.steps = division.steps;
            }
            _ => bail!("BPF cannot test the filter"),
        }
        Ok(())
    }
}

/// Puts the index of its function into each probe of an event, and returns their names.
fn number_functions(event: EventId, objects: &mut [ObjectPlan]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let programs = objects.iter_mut().flat_map(|object| &mut object.programs);
    let routes = programs.flat_map(|program| &mut program.hooks.routes);
    for point in routes.filter(|it| it.event == Some(event)).flat_map(|route| &mut route.points) {
        if let Point::Probe(probe) = point {
            if names.last() != Some(&probe.site.function) {
                ensure!(names.len() < Cookie::LIMIT, "the event has too many functions");
                names.push(probe.site.function.clone());
            }
            probe.function = (names.len() - 1) as u16;
        }
    }
    Ok(names)
}
