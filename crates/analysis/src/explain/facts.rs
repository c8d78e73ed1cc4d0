//! Reads the samples of `record --explain`, and those of the programs for waits, as facts about threads.

use std::sync::Arc;

use probeline_ctypes::payload::Value;
use probeline_perf_data::attr::{SampleType, pmu};
use probeline_perf_data::{Metadata, Origin, SideBand, kind};
use rustc_hash::FxHashMap;

use super::schedule::{Block, WokenBy};
use crate::calls::{CallStack, StackTable};
use crate::field_names::{OFF_CPU, RELEASER, UNFINISHED, WAITER, WAKER};
use crate::walk::{Consumer, Error, ResolvedSample, SideBandRecord};
use crate::{EventFields, EventList, ResolvedField, escaped};

/// The consumer that turns samples into [`Fact`]s, on all cores.
#[derive(Default)]
pub struct FactReader {
    roles: Vec<Role>,
}

/// The fields of a payload, in the order of the names that they were looked up by.
type Fields<const N: usize> = Box<[Option<ResolvedField>; N]>;

enum Role {
    Switches(Fields<13>),
    Waits(Fields<9>),
    Wakeups {
        waiter: Option<ResolvedField>,
    },
    /// A clock or a counter of cycles.
    Profile,
    /// Any other event only shows that its thread was running.
    Other {
        unfinished: Option<ResolvedField>,
    },
}

/// What one record says.
pub struct Fact {
    pub(super) origin: Origin,
    /// The name of its thread.
    pub(super) name: Option<Arc<str>>,
    pub(super) what: What,
}

pub(super) enum What {
    Switch(Switch),
    Wait(SampledWait),
    Wakeup { waiter: i32, stack: CallStack },
    Sample(usize, CallStack),
    Presence,
    Loss,
}

/// A sample of a long wait.
pub(super) struct SampledWait {
    pub length: u64,
    /// The last part of that, in which the thread is known to have waited only for a CPU.
    pub runnable: u64,
    pub is_throttled: bool,
    pub block: Box<Block>,
}

/// `struct context_switch` of `scheduler.bpf.c`, which describes each field.
#[derive(Default)]
pub(super) struct Switch {
    pub ran: u64,
    pub waited: u64,
    pub runnable: u64,
    pub queued: u64,
    pub next: i32,
    pub first_cpu: i32,
    pub is_throttled: bool,
    pub block: Option<Box<Block>>,
}

/// What one core keeps.
#[derive(Default)]
pub struct FactWorker {
    stacks: StackTable,
    names: FxHashMap<i32, Arc<str>>,
    syscalls: FxHashMap<i128, Option<Arc<str>>>,
}

fn role(fields: &Arc<EventFields>, is_profile: bool) -> Role {
    let field = |name| fields.resolve(name);
    if field("next_waited_ns").is_some() {
        let names = [
            "ran_ns",
            "next_waited_ns",
            "next_runnable_ns",
            "next_queued_ns",
            "next_tid",
            "next_first_cpu",
            "next_throttled",
            "next_lock",
            WAKER,
            "next_in_iowait",
            "next_state",
            "woken_by",
            "next_syscall",
        ];
        Role::Switches(Box::new(names.map(field)))
    } else if field(OFF_CPU).is_some() {
        Role::Waits(Box::new([
            field(OFF_CPU),
            field("lock"),
            field(UNFINISHED),
            field(WAKER).or_else(|| field(RELEASER)),
            field("holder_tid"),
            field("runnable_ns"),
            field("throttled"),
            field("state"),
            field("waker").or_else(|| field("releaser")),
        ]))
    } else if let waiter @ Some(_) = field(WAITER) {
        Role::Wakeups { waiter }
    } else if is_profile {
        Role::Profile
    } else {
        Role::Other { unfinished: field(UNFINISHED) }
    }
}

/// A field that a sample lacks is 0.
fn number(field: &Option<ResolvedField>, raw: &[u8]) -> u64 {
    match field.as_ref().and_then(|it| it.read(raw)) {
        Some(Value::Pointer(address)) => address,
        value => value.and_then(|it| it.as_integer()).unwrap_or(0) as u64,
    }
}

/// The name of an enumerator.
fn word<'a>(field: &'a Option<ResolvedField>, raw: &'a [u8]) -> &'a str {
    match field.as_ref().and_then(|it| it.read(raw)) {
        Some(Value::Enum(_, Some(name))) => name,
        _ => "",
    }
}

fn woken_by(word: &str) -> WokenBy {
    match word {
        "" | "nothing" => WokenBy::Nothing,
        "thread" => WokenBy::Thread,
        "timer" => WokenBy::Timer,
        "disk" => WokenBy::Disk,
        "network" => WokenBy::Network,
        "signal" | "signalled" => WokenBy::Signalled,
        _ => WokenBy::Device,
    }
}

impl FactWorker {
    fn switch(&mut self, fields: &Fields<13>, raw: &[u8]) -> Switch {
        let [numbers @ .., state, source, syscall] = &**fields;
        let [ran, waited, runnable, queued, next, first_cpu, throttled, lock, waker, in_iowait] =
            numbers.each_ref().map(|it| number(it, raw));
        let block = (waited > runnable).then(|| {
            let name = || {
                Some(word(syscall, raw)).filter(|it| !it.is_empty()).map(|it| escaped(it).into())
            };
            Box::new(Block {
                syscall: self
                    .syscalls
                    .entry(number(syscall, raw).into())
                    .or_insert_with(name)
                    .clone(),
                lock,
                is_stopped: word(state, raw) == "stopped",
                in_iowait: in_iowait != 0,
                woken_by: woken_by(word(source, raw)),
                other_tid: waker as i32,
                ..Block::default()
            })
        });
        let (next, first_cpu, is_throttled) = (next as i32, first_cpu as i32, throttled != 0);
        Switch { ran, waited, runnable, queued, next, first_cpu, is_throttled, block }
    }

    fn wait(&mut self, fields: &Fields<9>, sample: &ResolvedSample<'_>) -> What {
        let ([numbers @ .., state, waker_name], raw) = (&**fields, sample.raw);
        let [length, lock, unfinished, waker, holder, runnable, throttled] =
            numbers.each_ref().map(|it| number(it, raw));
        let waker_name = match waker_name.as_ref().and_then(|it| it.read(raw)) {
            Some(Value::Text(name)) if !name.is_empty() => Some(escaped(name)),
            _ => None,
        };
        let interrupt = waker_name.as_deref().unwrap_or_default().trim_matches(['[', ']']);
        let block = Box::new(Block {
            lock,
            is_stopped: word(state, raw) == "stopped",
            is_unfinished: unfinished != 0,
            woken_by: if waker == 0 { woken_by(interrupt) } else { WokenBy::Thread },
            other_tid: (waker | holder) as i32,
            waker_name,
            stack: Some(self.stacks.of(sample)),
            ..Block::default()
        });
        let runnable = if word(state, raw) == "runnable" { length } else { runnable.min(length) };
        What::Wait(SampledWait { length, runnable, is_throttled: throttled != 0, block })
    }
}

impl FactReader {
    /// Whether a recording has the context switches that `record --explain` adds.
    pub fn has_switches(events: &EventList) -> bool {
        events.fields.iter().any(|fields| matches!(role(fields, false), Role::Switches(_)))
    }
}

impl Consumer for FactReader {
    type Worker = FactWorker;
    type Chunk = Vec<Fact>;

    fn prepare(&mut self, metadata: &Metadata, list: &EventList, _: &[bool]) -> Result<(), Error> {
        let roles = metadata.events.iter().zip(&list.fields).map(|(event, fields)| {
            let attr = &event.attr;
            let is_profile = (attr.pmu, attr.config) == (pmu::HARDWARE, 0) || attr.is_clock();
            role(fields, is_profile && attr.sample_type.contains(SampleType::CALLCHAIN))
        });
        self.roles = roles.collect();
        Ok(())
    }

    fn remembers_ended_threads(&self) -> bool {
        true
    }

    fn sample(&self, worker: &mut FactWorker, facts: &mut Vec<Fact>, sample: &ResolvedSample<'_>) {
        let what = match &self.roles[sample.event] {
            Role::Switches(fields) => What::Switch(worker.switch(fields, sample.raw)),
            Role::Waits(fields) => worker.wait(fields, sample),
            Role::Wakeups { waiter } => What::Wakeup {
                waiter: number(waiter, sample.raw) as i32,
                stack: worker.stacks.of(sample),
            },
            Role::Profile => What::Sample(sample.event, worker.stacks.of(sample)),
            // The recorder makes such a sample, whether or not the thread runs.
            Role::Other { unfinished } if number(unfinished, sample.raw) != 0 => return,
            Role::Other { .. } => What::Presence,
        };
        let name = sample.thread_name.map(|name| {
            let known = worker.names.entry(sample.origin.tid).or_default();
            if **known != *name {
                *known = name.into();
            }
            Arc::clone(known)
        });
        facts.push(Fact { origin: sample.origin, name, what });
    }

    fn wants(&self, record: u32) -> bool {
        record == kind::LOST
    }

    fn side_band(&self, facts: &mut Vec<Fact>, record: &SideBandRecord<'_>) {
        if let SideBand::Lost { .. } = record.decoded {
            facts.push(Fact { origin: record.origin, name: None, what: What::Loss });
        }
    }
}
