//! Completes the plan of a built-in program, once its hooks are known.

use anyhow::Result;
use probeline_bpf::builtins::{Builtin, EVENTS_MAP, Timing};
use probeline_bpf::catalog::Catalog;
use probeline_host::tasks;
use probeline_perf_data::attachment::{CallKind, TimedCall};
use probeline_sys::bpf::OpenObject;

use super::arguments::ArgumentLayout;
use super::events::ObjectEvents;
use super::maps::MapPlan;
use super::request::{BuiltinRequest, Findings};
use super::variables;

/// Sets the variables and the types that follow from what was found.
pub fn complete(
    request: &BuiltinRequest,
    builtin: &Builtin,
    found: Findings,
    (object, catalog): (&mut OpenObject, &Catalog),
    maps: &mut MapPlan,
) -> Result<()> {
    maps.least_age = variables::counter(object, catalog, "age_ns");
    let mut set = |name, path: &str, value| variables::set(object, catalog, name, path, value);
    let kind = if request.span.is_some() {
        set("is_span", "", 1)?;
        CallKind::Span
    } else if found.timed.is_some_and(|functions| functions.are_go()) {
        set("has_goroutines", "", 1)?;
        CallKind::Goroutine
    } else {
        CallKind::Function
    };
    maps.timed_call = found.call_name.map(|name| TimedCall { name, kind, has_threshold: false });
    if builtin.timing == Some(Timing::Sleeps)
        && let Some(own) = tasks::nested_pid_namespace()?
    {
        set("pid_namespace", "", own.inode)?;
    }
    if let Some(payload) = request.arguments.and(maps.payloads.get_mut(EVENTS_MAP)) {
        let layout = ArgumentLayout::new(&found.arguments)?;
        for (name, path, value) in layout.variables() {
            set(name, &path, value.into())?;
        }
        *payload = layout.extend(payload)?;
        maps.arguments_size = Some(layout.size);
    }
    Ok(())
}

/// Names the events that it has beside its own.
pub fn describe_side_events(builtin: &Builtin, events: &mut ObjectEvents) {
    for side in builtin.side_events {
        for event in events.found.iter_mut().filter(|it| it.name == side.name.replace('-', "_")) {
            event.name = side.name.into();
            (event.is_incidental, event.has_no_stacks) = (true, !side.has_stacks);
        }
    }
}
