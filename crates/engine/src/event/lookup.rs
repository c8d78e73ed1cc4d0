//! Finds the events that are neither BPF programs nor those of PMUs.

use anyhow::{Result, bail};
use probeline_host::kernel;
use probeline_host::pmu::set_config;
use probeline_host::tracefs::{Tracefs, Tracepoint};
use probeline_perf_data::attr::{Attr, pmu, software};
use probeline_syntax::event::{Event, EventSource, Term, TracepointPattern, terms};
use probeline_syntax::{probe, suggestion};

use super::{EventError, ResolvedEvent, Span, Writer, times};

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
        &EventSource::Known { pmu, config } => configured(Attr::new(pmu, config)),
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
        EventSource::Named(_)
        | EventSource::BpfSource(_)
        | EventSource::BpfObject(_)
        | EventSource::Probe(_) => Ok(Vec::new()),
    }
}

/// Whether this is a pattern, or a name of a system call or a kernel function that no built-in program or time has.
pub fn is_function(name: &str) -> bool {
    probeline_bpf::builtins::find(name).is_none()
        && times::config(name).is_none()
        && (probe::is_pattern(name)
            || name.starts_with("sys_")
            || kernel::function_id(name, None).is_some())
}

/// The tracepoints that match, of which there must be one at least.
pub fn tracepoints(pattern: &TracepointPattern) -> Result<Vec<Tracepoint>> {
    let tracefs = Tracefs::find()?;
    let found = tracefs.matching(pattern)?;
    if found.is_empty() {
        let advice = suggestion(&pattern.to_string(), tracefs.names().unwrap_or_default())
            .unwrap_or_else(|| "'probeline list tracepoint' shows this kernel's.".into());
        bail!("unknown tracepoint '{pattern}'\n{advice}");
    }
    Ok(found)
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
