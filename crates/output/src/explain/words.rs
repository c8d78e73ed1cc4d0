//! The phrases that say what a thread did. All names in them are already escaped.

use probeline_analysis::explain::{Activity, Awaited, Explained, Rival, Wait, Waker};

pub const UNTIED: &str =
    "its time cannot be followed, since it shares its threads with other tasks";

/// A time with two or three digits.
pub fn time(ns: u64) -> String {
    let units = [(999_500_000, 1e9, "s"), (999_500, 1e6, "ms"), (1000, 1e3, "us")];
    let Some((_, size, unit)) = units.into_iter().find(|(least, ..)| ns >= *least) else {
        return format!("{ns} ns");
    };
    let value = ns as f64 / size;
    format!("{value:.*} {unit}", usize::from(value < 9.95))
}

/// The answer for one call, in a line.
pub fn headline(explained: &Explained) -> String {
    let call = &explained.call;
    let verb = if call.is_unfinished { "had not returned after" } else { "took" };
    let part = explained.story.as_ref().filter(|_| explained.deadlock.is_empty());
    let part = part.map(|story| time(story.main_activity().1) + " ").unwrap_or_default();
    format!("`{}` {verb} {}: {part}{}", call.name, time(call.duration()), cause(explained))
}

/// The same without names of calls or times, so that calls with one cause have one text.
pub fn cause(Explained { story, deadlock, .. }: &Explained) -> String {
    match (story, deadlock.first()) {
        (None, _) => UNTIED.into(),
        (Some(story), None) => activity(story.main_activity().0, true),
        (_, Some((first, _))) => {
            let holders = deadlock[1..].iter().map(|(thread, _)| thread).chain([first]);
            let waits =
                Vec::from_iter(holders.map(|it| format!("waits for a lock held by `{}`", it.name)));
            format!("a deadlock, in which `{}` {}", first.name, waits.join(", which "))
        }
    }
}

/// With `follows`, it goes on from waker to waker.
pub fn activity(activity: Activity<'_>, follows: bool) -> String {
    match activity {
        Activity::Running(Some(function)) => format!("running `{function}`"),
        Activity::Running(None) => "running".into(),
        Activity::Queued(Rival::Unknown) => "waiting for a CPU".into(),
        Activity::Queued(reason) => format!("waiting for a CPU while {}", rival(reason)),
        Activity::Blocked(own) => wait(own, follows),
        Activity::Unrecorded => "not recorded".into(),
    }
}

pub fn rival(rival: &Rival) -> String {
    match rival {
        Rival::Threads(name) => format!("`{name}` had it"),
        Rival::Throttling => "its cgroup was throttled".into(),
        Rival::IdleCpu => "that CPU was leaving its idle state".into(),
        Rival::Unknown => "the recording does not say who had it".into(),
    }
}

fn wait(wait: &Wait, follows: bool) -> String {
    let place = wait.function.as_deref().or(wait.syscall.as_deref());
    let place = place.map(|name| format!(" in `{name}`")).unwrap_or_default();
    let what = match wait.awaited {
        Awaited::Lock => "waiting for a lock",
        Awaited::InterpreterLock => "waiting for Python's global lock",
        Awaited::Condition => "waiting on a condition",
        Awaited::Futex => "waiting on a futex",
        Awaited::Disk => "waiting for the disk",
        Awaited::Network => "waiting on a socket",
        Awaited::Pipe => "waiting on a pipe",
        Awaited::Timer => "sleeping",
        Awaited::PageFault => "waiting in a page fault",
        Awaited::Child => "waiting",
        Awaited::Continuation => "stopped",
        Awaited::Other => "blocked",
    };
    let waker = match (&wait.waker, wait.awaited) {
        (Waker::Thread(waker), awaited) if awaited != Awaited::Disk => waker,
        (Waker::Signal, _) => return format!("{what}{place} until a signal cut that short"),
        // The interpreter waits for its lock a few milliseconds at a time.
        (Waker::Timer, awaited)
            if !matches!(awaited, Awaited::Timer | Awaited::InterpreterLock) =>
        {
            return format!("{what}{place} until a timeout");
        }
        (Waker::Interrupt(name), Awaited::Other) => {
            return format!("{what}{place} until the interrupt {name}");
        }
        _ => return format!("{what}{place}"),
    };
    let name = &waker.thread.name;
    let mut text = match wait.awaited {
        Awaited::Lock if waker.still_holds => format!("{what} held by `{name}`"),
        Awaited::Lock => format!("{what} released by `{name}`"),
        Awaited::InterpreterLock => format!("{what}, released by `{name}`"),
        Awaited::Child => format!("{what} for its child `{name}`"),
        Awaited::Timer | Awaited::Continuation | Awaited::Other => {
            format!("{what}{place} until woken by `{name}`")
        }
        _ => format!("{what} for `{name}`"),
    };
    match waker.story.as_ref().filter(|_| follows).map(|story| story.main_activity().0) {
        None | Some(Activity::Unrecorded) => {}
        Some(own) => text += &format!(", which was {}", activity(own, true)),
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_two_or_three_digits() {
        let times = [
            0,
            999,
            1000,
            9_949,
            9_960,
            999_499,
            999_500,
            82_400_000,
            2_040_000_000,
            700_000_000_000,
        ];
        let texts = [
            "0 ns", "999 ns", "1.0 us", "9.9 us", "10 us", "999 us", "1.0 ms", "82 ms", "2.0 s",
            "700 s",
        ];
        assert_eq!(times.map(time), texts);
    }
}
