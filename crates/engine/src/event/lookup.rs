//! Finds the events that are not BPF programs.

use std::sync::Once;

use anyhow::{Result, bail};
use probeline_host::diagnostics::warn;
use probeline_host::kernel;
use probeline_host::pmu::{Pmu, set_config};
use probeline_host::tracefs::{Tracefs, Tracepoint};
use probeline_perf_data::attr::{Attr, pmu, software};
use probeline_syntax::event::{Event, EventSource, Term, TracepointPattern, names, terms};
use probeline_syntax::suggestion;

use super::{EventError, ResolvedEvent, Span, Writer, times, with_advice};

/// `terms` are those of the event's terms that are not common to all events.
pub fn find(span: &Span, typed: &Event, terms: &[&Term]) -> Result<Vec<ResolvedEvent>, EventError> {
    let text = &span.argument[typed.span.clone()];
    let plain = |attr: Attr| {
        let is_output = attr.is_software(software::BPF_OUTPUT);
        let writer = if is_output { Writer::Program } else { Writer::Kernel };
        ResolvedEvent { writer, ..ResolvedEvent::new(text.to_owned(), attr) }
    };
    let configured = |mut attr: Attr| {
        apply(span, terms, &[], |term| set_config(&mut attr, &term.key, term.value.as_deref()))?;
        Ok(vec![plain(attr)])
    };
    match &typed.source {
        EventSource::Known { pmu: pmu::TRACEPOINT, .. } => {
            Err(span.error("name a tracepoint as category:name"))
        }
        &EventSource::Known { pmu, config } => {
            warn_of_other_cores(pmu);
            configured(Attr::new(pmu, config))
        }
        &EventSource::Breakpoint { address, length, access } => configured(Attr {
            bp_type: access,
            config1: address,
            config2: length,
            ..Attr::new(pmu::BREAKPOINT, 0)
        }),
        EventSource::Named(name) if let Some(config) = times::config(name) => {
            apply(span, terms, &[], |_| Ok(false))?;
            Ok(vec![plain(Attr::new(times::PMU, config))])
        }
        EventSource::Named(name) => {
            let found = of_pmus(span, name, terms)?;
            let is_alone = found.len() == 1;
            let event = |(pmu, attr): (Pmu, Attr)| ResolvedEvent {
                name: if is_alone { text.to_owned() } else { format!("{}/{text}/", pmu.name) },
                cpus: pmu.cpus(),
                ..plain(attr)
            };
            Ok(found.into_iter().map(event).collect())
        }
        EventSource::Tracepoint(pattern) => {
            apply(span, terms, &[], |_| Ok(false))?;
            let event = |tracepoint: Tracepoint| {
                let attr = Attr::new(pmu::TRACEPOINT, tracepoint.format.id);
                ResolvedEvent {
                    name: tracepoint.name(),
                    tracepoint: Some(tracepoint),
                    ..plain(attr)
                }
            };
            Ok(tracepoints(pattern)
                .map_err(|error| span.error(error))?
                .into_iter()
                .map(event)
                .collect())
        }
        EventSource::BpfSource(_) | EventSource::BpfObject(_) | EventSource::Probe(_) => {
            Ok(Vec::new())
        }
    }
}

/// The kernel binds a generic event to one kind of core.
fn warn_of_other_cores(number: u32) {
    static ONCE: Once = Once::new();
    if matches!(number, pmu::HARDWARE | pmu::HW_CACHE | pmu::RAW) {
        ONCE.call_once(|| {
            let cores: Vec<_> = Pmu::all().into_iter().filter(Pmu::is_of_cores).collect();
            if let [first, second, ..] = &cores[..] {
                warn(format_args!(
                    "this machine has several kinds of core, and a hardware event may cover only one; name each, as in {}/cycles/,{}/cycles/",
                    first.name, second.name
                ));
            }
        });
    }
}

/// Whether the kernel has a function of this name, and nothing else has it.
pub fn is_only_a_function(name: &str) -> bool {
    probeline_bpf::builtins::find(name).is_none()
        && times::config(name).is_none()
        && !Pmu::all()
            .iter()
            .any(|pmu| pmu.name == name || pmu.events().iter().any(|it| it == name))
        && kernel::function_id(name, None).is_some()
}

/// The tracepoints that match, of which there must be one at least.
pub fn tracepoints(pattern: &TracepointPattern) -> Result<Vec<Tracepoint>> {
    let tracefs = Tracefs::find()?;
    let found = tracefs.matching(pattern)?;
    if found.is_empty() {
        let advice = suggestion(&pattern.to_string(), tracefs.names())
            .unwrap_or_else(|| "'probeline list tracepoint' shows this kernel's.".into());
        bail!("unknown tracepoint '{pattern}'\n{advice}");
    }
    Ok(found)
}

/// The PMU with this name, or else each PMU that has an event with this name.
fn of_pmus(span: &Span, name: &str, terms: &[&Term]) -> Result<Vec<(Pmu, Attr)>, EventError> {
    let (pmus, event) = match Pmu::named(name) {
        Some(pmu) => (vec![pmu], None),
        None => {
            let (having, others): (Vec<_>, Vec<_>) = Pmu::all()
                .into_iter()
                .partition(|pmu| pmu.events().iter().any(|event| event == name));
            if having.is_empty() {
                let known = others
                    .iter()
                    .flat_map(|pmu| pmu.events().into_iter().chain([pmu.name.clone()]));
                let programs = probeline_bpf::builtins::ALL.iter().map(|builtin| builtin.name);
                let advice =
                    suggestion(name, known.chain(names::all().chain(programs).map(str::to_owned)));
                let advice =
                    advice.or_else(|| Some("'probeline list' shows this machine's events.".into()));
                return Err(
                    span.error(with_advice(format_args!("unknown event or PMU '{name}'"), advice))
                );
            }
            (having, Some(name))
        }
    };
    let configure = |pmu: Pmu| {
        if pmu.number == pmu::TRACEPOINT {
            return Err(span.error("name a tracepoint as category:name"));
        }
        let mut attr = Attr::new(pmu.number, 0);
        if let Some(event) = event {
            pmu.apply(&mut attr, event, None).map_err(|error| span.error(error))?;
        }
        apply(span, terms, &pmu.terms(), |term| {
            pmu.apply(&mut attr, &term.key, term.value.as_deref())
        })?;
        Ok((pmu, attr))
    };
    pmus.into_iter().map(configure).collect()
}

/// Gives each term to `take`, which returns whether it knows it. `own` are the names that it knows.
pub fn apply(
    span: &Span,
    terms: &[&Term],
    own: &[String],
    mut take: impl FnMut(&Term) -> Result<bool>,
) -> Result<(), EventError> {
    for term in terms {
        let span = span.at(term.offset);
        if !take(term).map_err(|error| span.error(error))? {
            let known: Vec<_> =
                own.iter().map(String::as_str).chain(terms::COMMON.iter().copied()).collect();
            let advice = suggestion(&term.key, &known)
                .unwrap_or_else(|| format!("It accepts {}.", known.join(", ")));
            return Err(
                span.error(format_args!("unknown term '{}' for this event\n{advice}", term.key))
            );
        }
    }
    Ok(())
}
