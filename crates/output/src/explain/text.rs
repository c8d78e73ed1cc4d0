//! An explanation in plain words. Its first line is the answer.

use std::io::{self, Write};

use probeline_analysis::calls::CallStack;
use probeline_analysis::explain::{Activity, Explained, Explanation, Story, Thread, Wait, Waker};
use probeline_perf_data::kind::misc;

use super::words::{self, time};
use super::{Comparison, comparisons, groups};
use crate::text::{counted, seconds, write_field};

/// With more slow calls than this, only the slowest of each cause is shown.
const MOST_CALLS: usize = 5;
const MOST_CAUSES: usize = 10;
/// How many hot stacks, rivals and kinds of wait are listed for one thread.
const MOST_ROWS: usize = 3;
const MOST_KERNEL_FRAMES: usize = 4;
const MOST_USER_FRAMES: usize = 10;
/// The details of a part are left out if it is less than one part in this many of the whole.
const LEAST_SHARE: u64 = 50;

/// With `shows_all`, every slow call is explained, however many there are.
pub fn write(explanation: &Explanation, shows_all: bool, out: &mut dyn Write) -> io::Result<()> {
    let (slow, groups) = (&explanation.slow, groups(&explanation.slow));
    match slow.first() {
        Some(slowest) => writeln!(out, "{}", words::headline(slowest))?,
        None => writeln!(out, "No selected call was slow enough to explain.")?,
    }
    if slow.len() > 1 {
        writeln!(out, "\n{}, by cause:", counted(slow.len(), "slow call"))?;
        for group in groups.iter().take(if shows_all { usize::MAX } else { MOST_CAUSES }) {
            let (count, name) = (group.calls.len(), &group.calls[0].call.name);
            writeln!(out, "{count:7}  {:>7}  `{name}`: {}", time(group.total_ns()), group.cause)?;
        }
    }
    for Comparison { name, typical_calls, typical_ns, differences } in comparisons(explanation) {
        let (calls, median) = (counted(typical_calls, "typical call"), time(typical_ns));
        writeln!(out, "\nThere are also {calls} of `{name}`, with a median of {median}.")?;
        for (activity, [slow, typical]) in differences {
            writeln!(
                out,
                "  A slow call spent {} {activity}, and a typical one {}.",
                time(slow),
                time(typical)
            )?;
        }
    }
    let mut shown = Vec::from_iter(slow);
    if slow.len() > MOST_CALLS && !shows_all {
        shown = groups.iter().take(MOST_CAUSES).map(|group| group.calls[0]).collect();
        shown.extend(slow.first().filter(|&it| !shown.iter().any(|&own| std::ptr::eq(own, it))));
        shown.sort_by_key(|it| std::cmp::Reverse(it.call.duration()));
        writeln!(
            out,
            "\nThe slowest call of each main cause follows. --all shows every call and cause."
        )?;
    }
    shown.into_iter().try_for_each(|explained| write_call(explained, out))
}

fn write_call(explained: &Explained, out: &mut dyn Write) -> io::Result<()> {
    let Explained { call, story, deadlock } = explained;
    write!(out, "\nThe call of `{}`", call.name)?;
    for (number, (name, value)) in call.fields().enumerate() {
        let mut text = Vec::from(if number == 0 { " with" } else { "" });
        write_field(&mut text, name, value);
        out.write_all(&text)?;
    }
    let thread = Thread { pid: call.pid, tid: call.tid, name: call.thread_name[..].into() };
    writeln!(out, "\n  It began at {} in {}.", seconds(call.start), thread_text(&thread))?;
    write_stack(out, 4, Some(&call.stack))?;
    if !deadlock.is_empty() {
        writeln!(out, "  In this cycle, each thread waits for a lock that the next one holds:")?;
    }
    for (thread, stack) in deadlock {
        writeln!(out, "    {}", thread_text(thread))?;
        write_stack(out, 6, stack.as_ref())?;
    }
    match story {
        Some(story) => {
            write_story(out, 2, if call.is_unfinished { "So far its" } else { "Its" }, story)
        }
        None => writeln!(out, "  It took {}, but {}.", time(call.duration()), words::UNTIED),
    }
}

fn thread_text(Thread { pid, tid, name }: &Thread) -> String {
    match pid {
        _ if *tid < 0 => format!("`{name}`, outside the recorder's pid namespace"),
        ..0 => format!("`{name}` (thread {tid})"),
        _ => format!("`{name}` (process {pid}, thread {tid})"),
    }
}

fn write_story(out: &mut dyn Write, indent: usize, lead: &str, story: &Story) -> io::Result<()> {
    let parts = [
        (story.running_ns, "running"),
        (story.queued_ns(), "waiting for a CPU"),
        (story.blocked_ns(), "blocked"),
        (story.unrecorded_ns, "not recorded"),
    ];
    let whole: u64 = parts.iter().map(|(ns, _)| ns).sum();
    let terms =
        parts.iter().filter(|(ns, _)| *ns > 0).map(|(ns, what)| format!("{} {what}", time(*ns)));
    writeln!(out, "{:indent$}{lead} {} = {}", "", time(whole), Vec::from_iter(terms).join(" + "))?;
    let (indent, matters) = (indent + 2, |ns: u64| ns > whole / LEAST_SHARE);

    for wait in story.waits.iter().take(MOST_ROWS).filter(|it| matters(it.ns)) {
        write_wait(out, indent, wait)?;
    }
    for (rival, ns) in story.queues.iter().take(MOST_ROWS).filter(|(_, ns)| matters(*ns)) {
        writeln!(
            out,
            "{:indent$}{} waiting for a CPU, while {}",
            "",
            time(*ns),
            words::rival(rival)
        )?;
    }
    let samples: u64 = story.hot_stacks.iter().map(|(_, count)| count).sum();
    if matters(story.running_ns) && samples > 0 {
        let activity = words::activity(Activity::Running(story.hot_function.as_deref()), false);
        writeln!(
            out,
            "{:indent$}{} {activity}, by {}:",
            "",
            time(story.running_ns),
            counted(samples, "sample")
        )?;
        for (stack, count) in story.hot_stacks.iter().take(MOST_ROWS) {
            writeln!(out, "{:indent$}  {:3}% {}", "", 100 * count / samples, stack_text(stack))?;
        }
    }
    Ok(())
}

fn write_wait(out: &mut dyn Write, indent: usize, wait: &Wait) -> io::Result<()> {
    write!(
        out,
        "{:indent$}{} {}",
        "",
        time(wait.ns),
        words::activity(Activity::Blocked(wait), false)
    )?;
    if wait.count > 1 {
        write!(out, ", in {} waits", wait.count)?;
    }
    if wait.lock != 0 {
        write!(out, " (futex {:#x})", wait.lock)?;
    }
    writeln!(out)?;
    let indent = indent + 2;
    write_stack(out, indent + 2, wait.stack.as_ref())?;
    match &wait.waker {
        Waker::Nobody | Waker::Timer | Waker::Signal => Ok(()),
        Waker::Interrupt(name) => writeln!(out, "{:indent$}The interrupt {name} woke it.", ""),
        Waker::Thread(waker) => {
            let deed = match waker.overtakers {
                _ if waker.still_holds => "still held the lock".into(),
                0 => "woke it".into(),
                count => format!(
                    "released the lock, which then passed through {}",
                    counted(count, "other waiter")
                ),
            };
            writeln!(out, "{:indent$}{} {deed}.", "", thread_text(&waker.thread))?;
            write_stack(out, indent + 2, waker.stack.as_ref())?;
            let story = waker
                .story
                .iter()
                .filter(|it| it.running_ns + it.queued_ns() + it.blocked_ns() > 0);
            { story }.try_for_each(|story| write_story(out, indent, "Meanwhile its", story))
        }
    }
}

fn write_stack(out: &mut dyn Write, indent: usize, stack: Option<&CallStack>) -> io::Result<()> {
    stack.map_or(Ok(()), |stack| writeln!(out, "{:indent$}at {}", "", stack_text(stack)))
}

/// A stack on one line, leaf first, without the kernel's frames that all waits and wake-ups have.
fn stack_text(stack: &CallStack) -> String {
    const PLUMBING: [&str; 15] = [
        "finish_task_switch",
        "__schedule",
        "schedule",
        "bpf_",
        "__bpf_",
        "__traceiter",
        "try_to_wake_up",
        "wake_up_q",
        "__wake_up",
        "syscall_exit",
        "irqentry_exit",
        "do_syscall_64",
        "entry_SYSCALL",
        "x64_sys_call",
        "el0",
    ];
    let labels = |is_kernel: bool, most: usize| {
        let labels = stack
            .frames()
            .filter(|it| (it.cpumode == misc::KERNEL) == is_kernel)
            .map(|it| it.label());
        let mut labels = Vec::from_iter(
            labels.filter(|it| !is_kernel || !PLUMBING.iter().any(|own| it.starts_with(own))),
        );
        if labels.len() > most + 1 {
            labels.splice(most.., ["...".into()]);
        }
        labels
    };
    [labels(true, MOST_KERNEL_FRAMES), labels(false, MOST_USER_FRAMES)].concat().join(" < ")
}
