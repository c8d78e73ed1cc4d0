//! The calls in a recording: the samples that say how long something took on a thread.

mod lookahead;
mod stack;

use std::sync::Arc;

use probeline_ctypes::payload::Value;
use probeline_perf_data::Metadata;
use probeline_perf_data::attachment::{CallKind, TimedCall};

pub use self::lookahead::{Finding, Lookahead};
pub use self::stack::CallStack;
pub(crate) use self::stack::StackTable;
use crate::event_list::Timed;
use crate::field_names::{LATENCY, OFF_CPU, UNFINISHED};
use crate::locks::Purpose;
use crate::profile::{Unit, no_integer_field};
use crate::walk::{Consumer, Error, ResolvedSample};
use crate::{EventFields, EventList, ResolvedField, escaped};

/// A field is taken for a duration if it has a unit of time and one of these words.
const DURATION_WORDS: [&str; 5] = ["latency", "duration", "elapsed", "delta", "took"];

/// One call, system call, span or wait for a lock.
pub struct Call {
    /// What was called, escaped.
    pub name: Arc<str>,
    /// The index of its event.
    pub event: usize,
    /// Its process.
    pub pid: i32,
    /// The thread that it ended on.
    pub tid: i32,
    /// That thread's name, escaped.
    pub thread_name: String,
    /// When it began.
    pub start: u64,
    /// When it returned, or was last seen.
    pub end: u64,
    /// Whether it had not returned by then.
    pub is_unfinished: bool,
    /// Where its thread was at the end.
    pub stack: CallStack,
    pub(crate) kind: CallKind,
    /// Whether the shorter calls of its kind were left out of the recording.
    pub(crate) has_threshold: bool,
    /// Whether it is a wait on a futex whose stack does not say if that is a lock.
    pub(crate) may_be_idle: bool,
    fields: Arc<EventFields>,
    raw: Arc<[u8]>,
}

impl Call {
    /// How long it took, in nanoseconds.
    pub fn duration(&self) -> u64 {
        self.end - self.start
    }

    /// Its arguments, its result and whatever else its sample has. Their names are not yet escaped.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Option<Value<'_>>)> {
        let is_told_apart = |name| matches!(name, LATENCY | OFF_CPU | UNFINISHED | "syscall");
        let all = self.fields.checked_values(&self.raw);
        all.filter(move |(name, _)| !is_told_apart(*name) && !EventFields::describes_probe(name))
    }
}

/// The consumer that collects calls.
#[derive(Default)]
pub struct CallFinder {
    /// The field that has the duration, if the user has named it.
    field: Option<String>,
    events: Vec<Option<CallEvent>>,
}

struct CallEvent {
    duration: ResolvedField,
    unit_ns: u32,
    subject: TimedCall,
    fields: Arc<EventFields>,
    unfinished: Option<ResolvedField>,
    syscall: Option<ResolvedField>,
    is_lock_wait: bool,
}

/// What one core keeps.
#[derive(Default)]
pub struct CallWorker(StackTable);

impl CallFinder {
    /// `field` names the duration, in place of the usual ones.
    pub fn new(field: Option<String>) -> Self {
        Self { field, events: Vec::new() }
    }

    /// Whether any selected event has calls.
    pub fn has_events(&self) -> bool {
        self.events.iter().any(Option::is_some)
    }

    /// Whether they are all waits for locks, which can be explained without the scheduler's events.
    pub fn has_only_lock_waits(&self) -> bool {
        self.events.iter().flatten().all(|event| event.is_lock_wait)
    }

    fn describe(&self, event: usize, metadata: &Metadata, list: &EventList) -> Option<CallEvent> {
        let (fields, is_lock_wait) =
            (&list.fields[event], matches!(list.timed[event], Timed::LockWait(_)));
        let is_duration = |name: &&str| {
            Unit::of_field(name).nanoseconds().is_some()
                && name.split('_').any(|it| DURATION_WORDS.contains(&it))
        };
        let usual = || fields.types().map(|(name, _)| name).find(is_duration);
        let name = self.field.as_deref().or_else(usual).or(is_lock_wait.then_some(OFF_CPU))?;
        let mut subject = metadata.attachments.timed_calls.get(&event).cloned().unwrap_or_default();
        subject.has_threshold |= is_lock_wait;
        subject.name = match &subject.name[..] {
            "" => list.names[event].clone(),
            name => escaped(name),
        };
        Some(CallEvent {
            duration: fields.resolve(name).filter(|it| it.field_type().is_whole_number())?,
            unit_ns: Unit::of_field(name).nanoseconds().unwrap_or(1),
            subject,
            fields: Arc::clone(fields),
            unfinished: fields.resolve(UNFINISHED),
            syscall: fields.resolve("syscall"),
            is_lock_wait,
        })
    }
}

impl Consumer for CallFinder {
    type Worker = CallWorker;
    type Chunk = Vec<Call>;

    fn prepare(
        &mut self,
        metadata: &Metadata,
        list: &EventList,
        selected: &[bool],
    ) -> Result<(), Error> {
        let describe = |(event, &is_selected): (usize, &bool)| {
            self.describe(event, metadata, list).filter(|_| is_selected)
        };
        self.events = selected.iter().enumerate().map(describe).collect();
        // A wait for a lock is part of a call, where there are calls.
        if !self.has_only_lock_waits() {
            self.events.iter_mut().for_each(|event| drop(event.take_if(|it| it.is_lock_wait)));
        }
        match self.field.as_ref().filter(|_| !self.has_events()) {
            None => Ok(()),
            Some(field) => {
                let known = list.fields.iter().flat_map(|it| it.types()).map(|(name, _)| name);
                Err(Error::unsuitable(no_integer_field(field, known)))
            }
        }
    }

    fn remembers_ended_threads(&self) -> bool {
        true
    }

    fn sample(&self, worker: &mut CallWorker, calls: &mut Vec<Call>, sample: &ResolvedSample<'_>) {
        let Some(event) = &self.events[sample.event] else { return };
        let Some(Ok(duration)) = event.duration.integer(sample.raw).map(u64::try_from) else {
            return;
        };
        let (stack, end) = (worker.0.of(sample), sample.origin.time);
        let name = match event.syscall.as_ref().and_then(|it| it.read(sample.raw)) {
            Some(Value::Enum(_, Some(name))) => escaped(name).into(),
            _ if event.is_lock_wait
                && let Some(caller) = stack.in_program().find(|it| !it.locks()) =>
            {
                caller.symbol.into()
            }
            _ => event.subject.name[..].into(),
        };
        calls.push(Call {
            name,
            event: sample.event,
            pid: sample.origin.pid,
            tid: sample.origin.tid,
            thread_name: sample.shown_thread_name().into(),
            start: end.saturating_sub(duration.saturating_mul(event.unit_ns.into())),
            end,
            is_unfinished: event.unfinished.as_ref().and_then(|it| it.integer(sample.raw))
                == Some(1),
            may_be_idle: event.is_lock_wait && stack.purpose() == Purpose::Unknown,
            stack,
            kind: event.subject.kind,
            has_threshold: event.subject.has_threshold,
            fields: Arc::clone(&event.fields),
            raw: sample.raw.into(),
        });
    }
}
