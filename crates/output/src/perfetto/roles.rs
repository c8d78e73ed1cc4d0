//! What each event's samples are on the timeline, which its fields tell.

use std::sync::Arc;

use probeline_analysis::field_names::{DURATIONS, RELEASER, WAITER, WAKER};
use probeline_analysis::{EventFields, EventList, ResolvedField, escaped};
use probeline_ctypes::payload::Value;
use probeline_perf_data::Metadata;
use probeline_perf_data::attr::{SampleType, pmu};

use super::messages::{SchedSwitch, SchedWaking};
use super::scheduling::{ProgramSwitch, Scheduling};

pub enum Role {
    /// It has no payload, and samples where something is spent.
    Profile,
    Marks(MarkFields),
    /// It tells of the scheduler. A sample that lacks one of the fields is shown as a mark.
    Scheduler(Box<SchedulerFields>),
}

/// The fields that give a sample a length or an arrow.
#[derive(Default)]
pub struct MarkFields {
    length: Vec<ResolvedField>,
    waiter: Vec<ResolvedField>,
    waker: Vec<ResolvedField>,
}

pub enum SchedulerFields {
    /// A program's account of a switch, and of the wake-up that led to it.
    Program([ResolvedField; 6]),
    Switch([ResolvedField; 7]),
    Waking([ResolvedField; 4]),
}

const PROGRAM: [&str; 6] =
    ["ran_ns", "prev_state", "next_tid", "next_runnable_ns", "next_state", WAKER];
const SWITCH: [&str; 7] =
    ["prev_comm", "prev_pid", "prev_prio", "prev_state", "next_comm", "next_pid", "next_prio"];
const WAKING: [&str; 4] = ["comm", "pid", "prio", "target_cpu"];

fn all<const N: usize>(fields: &Arc<EventFields>, names: [&str; N]) -> Option<[ResolvedField; N]> {
    let found: Vec<_> = names.into_iter().filter_map(|name| fields.resolve(name)).collect();
    found.try_into().ok()
}

/// A role for each event. If several tell of the same switches or wake-ups, only one is believed.
pub fn assign(metadata: &Metadata, list: &EventList, selected: &[bool]) -> Vec<Role> {
    let events = || metadata.events.iter().map(|event| &event.attr).zip(&list.fields);
    let ordinary = events().map(|(attr, fields)| {
        match attr.sample_type.contains(SampleType::RAW) || attr.pmu == pmu::TRACEPOINT {
            true => Role::Marks(MarkFields::new(fields)),
            false => Role::Profile,
        }
    });
    let mut roles: Vec<_> = ordinary.collect();
    type Find = fn(&Arc<EventFields>) -> Option<SchedulerFields>;
    let mut choose = |tracepoint: Option<&str>, find: Find| {
        let found = events().enumerate().find_map(|(index, (attr, fields))| {
            let has_place = attr.sample_type.contains(SampleType::CPU | SampleType::RAW);
            let name = list.tracepoint(attr).map(|it| &*it.format.name);
            (selected[index] && has_place && name == tracepoint).then_some(())?;
            Some((index, find(fields)?))
        });
        found.map(|(index, fields)| roles[index] = Role::Scheduler(Box::new(fields))).is_some()
    };
    let waking: Find = |fields| all(fields, WAKING).map(SchedulerFields::Waking);
    // Without switches, a thread that was woken would look runnable for ever.
    if !choose(None, |fields| all(fields, PROGRAM).map(SchedulerFields::Program))
        && choose(Some("sched_switch"), |fields| all(fields, SWITCH).map(SchedulerFields::Switch))
    {
        choose(Some("sched_wakeup_new"), waking);
        if !choose(Some("sched_waking"), waking) {
            choose(Some("sched_wakeup"), waking);
        }
    }
    roles
}

fn number<T: TryFrom<i128>>(field: &ResolvedField, raw: &[u8]) -> Option<T> {
    field.integer(raw)?.try_into().ok()
}

fn text(field: &ResolvedField, raw: &[u8]) -> Option<String> {
    let Value::Text(text) = field.read(raw)? else { return None };
    Some(escaped(text))
}

/// A program's name for a state, as the number that `sched_switch` has for it.
fn state(field: &ResolvedField, raw: &[u8]) -> Option<i64> {
    let Value::Enum(_, name) = field.read(raw)? else { return None };
    Some(match name? {
        "runnable" => 0,
        "sleeping" => 0x1,
        "blocked" => 0x2,
        "stopped" => 0x4,
        "exited" => 0x10,
        "idle" => 0x80,
        _ => return None,
    })
}

impl MarkFields {
    fn new(fields: &Arc<EventFields>) -> Self {
        let any = |names: &[&str]| names.iter().filter_map(|name| fields.resolve(name)).collect();
        Self { length: any(&DURATIONS), waiter: any(&[WAITER]), waker: any(&[WAKER, RELEASER]) }
    }

    /// How long the call or the wait took that ended with the sample.
    pub fn length(&self, raw: &[u8]) -> Option<u64> {
        self.length.iter().find_map(|field| number(field, raw))
    }

    /// The thread whose wait the sample's thread ended.
    pub fn waiter(&self, raw: &[u8]) -> Option<i32> {
        self.waiter.iter().find_map(|field| number(field, raw)).filter(|&tid| tid > 0)
    }

    /// The thread that ended the sample's wait.
    pub fn waker(&self, raw: &[u8]) -> Option<i32> {
        self.waker.iter().find_map(|field| number(field, raw)).filter(|&tid| tid > 0)
    }
}

impl SchedulerFields {
    pub fn read(&self, raw: &[u8]) -> Option<Scheduling> {
        Some(match self {
            Self::Program([ran, prev_state, next, runnable, next_state, waker]) => {
                let was_preempted = state(next_state, raw)? == 0;
                Scheduling::Program(ProgramSwitch {
                    ran: number(ran, raw)?,
                    prev_state: state(prev_state, raw)?,
                    next: number(next, raw)?,
                    since_woken: if was_preempted { 0 } else { number(runnable, raw)? },
                    waker: number(waker, raw)?,
                })
            }
            Self::Switch([prev_comm, prev, prev_prio, prev_state, next_comm, next, next_prio]) => {
                Scheduling::Switch(SchedSwitch {
                    prev_comm: text(prev_comm, raw)?,
                    prev_tid: number(prev, raw)?,
                    prev_prio: number(prev_prio, raw)?,
                    prev_state: number(prev_state, raw)?,
                    next_comm: text(next_comm, raw)?,
                    next_tid: number(next, raw)?,
                    next_prio: number(next_prio, raw)?,
                })
            }
            Self::Waking([comm, tid, prio, target_cpu]) => Scheduling::Waking(SchedWaking {
                comm: text(comm, raw)?,
                tid: number(tid, raw)?,
                prio: number(prio, raw)?,
                target_cpu: number(target_cpu, raw)?,
            }),
        })
    }
}
