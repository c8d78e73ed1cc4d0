//! An explanation as JSON Lines: an object for each slow call, each cause and each comparison.

use std::io::{self, Write};

use probeline_analysis::calls::CallStack;
use probeline_analysis::explain::{
    Awaited, Explained, Explanation, Rival, Story, Thread, Wait, Waker,
};
use serde_json::{Value, json};

use super::{Comparison, comparisons, groups, words};
use crate::MAX_FIELDS_SIZE;
use crate::json::Json;

/// Writes the lines, with the slowest call first.
pub fn write(explanation: &Explanation, out: &mut dyn Write) -> io::Result<()> {
    for explained in &explanation.slow {
        writeln!(out, "{}", call(explained))?;
    }
    for group in groups(&explanation.slow) {
        let (name, calls, ns) = (&*group.calls[0].call.name, group.calls.len(), group.total_ns());
        writeln!(
            out,
            "{}",
            json!({"type": "cause", "name": name, "cause": group.cause, "calls": calls, "total_ns": ns})
        )?;
    }
    for Comparison { name, typical_calls, typical_ns, differences } in comparisons(explanation) {
        let differences = differences.into_iter().map(|(activity, [slow, typical])| {
            json!({"activity": activity, "slow_ns": slow, "typical_ns": typical})
        });
        let differences = Value::from_iter(differences);
        let line = json!({"type": "typical", "name": name, "calls": typical_calls, "median_ns": typical_ns, "differences": differences});
        writeln!(out, "{line}")?;
    }
    Ok(())
}

/// The fields are written as everywhere else, which also keeps control characters from a terminal.
fn call(explained: &Explained) -> String {
    let call = &explained.call;
    let cycle = explained
        .deadlock
        .iter()
        .map(|(it, frames)| json!({"thread": thread(it), "stack": stack(frames.as_ref())}));
    let rest = json!({
        "name": &*call.name,
        "answer": words::headline(explained),
        "cause": words::cause(explained),
        "thread": thread(&Thread { pid: call.pid, tid: call.tid, name: call.thread_name[..].into() }),
        "start": call.start,
        "duration_ns": call.duration(),
        "unfinished": call.is_unfinished,
        "stack": stack(Some(&call.stack)),
        "time": explained.story.as_ref().map(story),
        "deadlock": Value::from_iter(cycle),
    });
    let mut fields = Vec::new();
    if fields.object(call.fields(), MAX_FIELDS_SIZE).is_none() {
        fields = b"null".into();
    }
    format!(
        "{{\"type\":\"call\",\"fields\":{},{}",
        String::from_utf8_lossy(&fields),
        &rest.to_string()[1..]
    )
}

fn thread(Thread { pid, tid, name }: &Thread) -> Value {
    json!({"comm": &**name, "pid": (*pid >= 0).then_some(pid), "tid": (*tid >= 0).then_some(tid)})
}

fn stack(stack: Option<&CallStack>) -> Value {
    stack.map(|stack| Value::from_iter(stack.frames().map(|frame| frame.label()))).into()
}

fn story(story: &Story) -> Value {
    let hot = story
        .hot_stacks
        .iter()
        .map(|(it, count)| json!({"samples": count, "stack": stack(Some(it))}));
    let rivals = story.queues.iter().map(|(rival, ns)| match rival {
        Rival::Threads(name) => json!({"reason": "thread", "comm": &**name, "ns": ns}),
        Rival::Throttling => json!({"reason": "throttled", "ns": ns}),
        Rival::IdleCpu => json!({"reason": "idle", "ns": ns}),
        Rival::Unknown => json!({"reason": "unknown", "ns": ns}),
    });
    json!({
        "running_ns": story.running_ns,
        "runnable_ns": story.queued_ns(),
        "blocked_ns": story.blocked_ns(),
        "unrecorded_ns": story.unrecorded_ns,
        "hot_function": story.hot_function,
        "hot_stacks": Value::from_iter(hot),
        "runnable": Value::from_iter(rivals),
        "blocked": Value::from_iter(story.waits.iter().map(wait)),
    })
}

fn wait(wait: &Wait) -> Value {
    let awaited = match wait.awaited {
        Awaited::Lock => "lock",
        Awaited::InterpreterLock => "interpreter_lock",
        Awaited::Condition => "condition",
        Awaited::Futex => "futex",
        Awaited::Disk => "disk",
        Awaited::Network => "network",
        Awaited::Pipe => "pipe",
        Awaited::Timer => "timer",
        Awaited::PageFault => "page_fault",
        Awaited::Child => "child",
        Awaited::Continuation => "stopped",
        Awaited::Other => "other",
    };
    let waker = match &wait.waker {
        Waker::Nobody => Value::Null,
        Waker::Timer => json!({"interrupt": "[timer]"}),
        Waker::Signal => json!({"interrupt": "[signal]"}),
        Waker::Interrupt(name) => json!({"interrupt": name}),
        Waker::Thread(waker) => json!({
            "thread": thread(&waker.thread),
            "still_holds": waker.still_holds,
            "overtakers": waker.overtakers,
            "stack": stack(waker.stack.as_ref()),
            "time": waker.story.as_ref().map(story),
        }),
    };
    json!({
        "on": awaited,
        "ns": wait.ns,
        "waits": wait.count,
        "function": wait.function,
        "syscall": wait.syscall.as_deref(),
        "futex": (wait.lock != 0).then(|| format!("{:#x}", wait.lock)),
        "stack": stack(wait.stack.as_ref()),
        "waker": waker,
    })
}
