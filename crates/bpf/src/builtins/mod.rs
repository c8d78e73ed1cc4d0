//! The BPF programs that ship inside probeline, and are chosen by name.
//!
//! Each has a global `__u64 dropped` if it can fail to keep track of an event.

/// One program.
#[derive(Debug)]
pub struct Builtin {
    /// What follows `-e`.
    pub name: &'static str,
    /// What it records, in a line.
    pub summary: &'static str,
    /// Its C source, which needs [`HEADERS`] and libbpf's.
    pub source: &'static str,
    /// Its compiled object.
    pub object: &'static [u8],
    /// The same for a kernel that lacks something which that one uses.
    pub fallback_object: &'static [u8],
    /// Its default terms, in event syntax. The user's own override them.
    pub terms: &'static str,
    /// The short terms that it accepts.
    pub settings: &'static [Setting],
    /// What it times, if anything. It then has the iterator of `threads.h`.
    pub timing: Option<Timing>,
    /// The types that it sends to its map `events`, unless its terms name the only one.
    pub payloads: &'static [&'static str],
    /// The events that it has beside that one.
    pub side_events: &'static [SideEvent],
    /// The saved maps that a recording gets only if they have counted something.
    pub rare_maps: &'static [&'static str],
}

/// An event that a program sends to through a further map.
#[derive(Debug)]
pub struct SideEvent {
    /// The event's name. Its map has the same, with underscores for dashes.
    pub name: &'static str,
    /// The type that is sent.
    pub payload: &'static str,
    /// Whether its samples have stacks, if the program's own do.
    pub has_stacks: bool,
}

/// How a program keeps track of what is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// It times function calls, with `calls.h`.
    Calls,
    /// It times the waits of threads, with `waits.h`.
    Waits,
    /// It times the waits that threads spend off the CPU, with `sleeps.h`.
    Sleeps,
}

/// A short term, such as `min=`.
#[derive(Debug)]
pub struct Setting {
    /// Its name.
    pub term: &'static str,
    /// What it sets.
    pub meaning: &'static str,
    /// The general term that gets its value. It is the short one itself if there is no such term.
    pub stands_for: &'static str,
    /// Whether the program cannot run without it, or without a [`FROM`] in its place.
    pub required: bool,
}

/// The headers that the sources share, by the name that they include.
pub const HEADERS: &[(&str, &str)] = &[
    ("probeline/builtin.h", include_str!("../../programs/probeline/builtin.h")),
    ("probeline/kernel_calls.h", include_str!("../../programs/probeline/kernel_calls.h")),
    ("probeline/arguments.h", include_str!("../../programs/probeline/arguments.h")),
    ("probeline/calls.h", include_str!("../../programs/probeline/calls.h")),
    ("probeline/threads.h", include_str!("../../programs/probeline/threads.h")),
    ("probeline/unfinished.h", include_str!("../../programs/probeline/unfinished.h")),
    ("probeline/waits.h", include_str!("../../programs/probeline/waits.h")),
    ("probeline/syscalls.h", include_str!("../../programs/probeline/syscalls.h")),
    ("probeline/interrupts.h", include_str!("../../programs/probeline/interrupts.h")),
    ("probeline/sleeps.h", include_str!("../../programs/probeline/sleeps.h")),
    ("probeline/off_cpu.h", include_str!("../../programs/probeline/off_cpu.h")),
    probeline_ctypes::arch::syscalls::HEADERS[0],
    probeline_ctypes::arch::syscalls::HEADERS[1],
    probeline_ctypes::arch::syscalls::HEADERS[2],
    probeline_ctypes::arch::syscalls::HEADERS[3],
];

/// The fallback of `THREAD_MAP` declares a variable whose name is the map's with this behind it.
pub const THREAD_MAP_MARK: &str = "__is_by_task";

/// A program whose name starts with this only keeps notes for the others. It sends nothing.
pub const NOTING_PREFIX: &str = "note_";

/// The map of a program's own event.
pub const EVENTS_MAP: &str = "events";

const fn setting(term: &'static str, stands_for: &'static str, meaning: &'static str) -> Setting {
    Setting { term, meaning, stands_for, required: false }
}

/// The arguments that `slow-calls` keeps.
pub const ARGUMENTS: Setting =
    setting("args", "args", "the arguments to keep, written as for a probe");
/// The event at which a span of `slow-calls` begins.
pub const FROM: Setting = setting("from", "from", "an event that begins a call, in place of func=");
/// The event at which it ends.
pub const TO: Setting = setting("to", "to", "the event that ends it on the same thread");
/// A further file whose allocator `leaks` watches.
pub const ALLOCATOR: Setting = setting(
    "allocator",
    "allocator",
    "a library with its own malloc, if that is not found by itself",
);

const AGE: Setting =
    setting("age", "var:age_ns", "the least age of an allocation that counts (default 0)");

const FUNCTION: Setting = Setting {
    term: "func",
    meaning: "a kernel function, or FILE:FUNCTION in a program or library",
    stands_for: "attach",
    required: true,
};

const MINIMUM: Setting = setting("min", "var:min_ns", "the shortest time to record (default 1ms)");

const FAILED: Setting = setting("failed", "var:only_failed", "1 to record only the failures");

macro_rules! builtin {
    ($name:literal, $summary:literal, $terms:literal, $settings:expr) => {
        Builtin {
            name: $name,
            summary: $summary,
            source: include_str!(concat!("../../programs/", $name, ".bpf.c")),
            object: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".o")),
            fallback_object: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".fallback.o")),
            terms: $terms,
            settings: $settings,
            timing: None,
            payloads: &[],
            side_events: &[],
            rare_maps: &[],
        }
    };
}

const SLOW_CALLS: Builtin = Builtin {
    timing: Some(Timing::Calls),
    payloads: &["event", "unsigned_result", "pointer_result", "no_result", "unfinished_call"],
    rare_maps: &["unfinished_calls"],
    ..builtin!(
        "slow-calls",
        "The slow calls of a function, with their stacks",
        "name=slow-calls,call-graph=auto,var:is_built_in=1,map:unfinished_calls.save",
        &[FUNCTION, MINIMUM, ARGUMENTS, FROM, TO]
    )
};

/// The program behind `slow-calls` when it has `args=`.
pub const SLOW_CALLS_WITH_ARGUMENTS: Builtin = {
    let Builtin { object, fallback_object, .. } =
        builtin!("slow-calls-with-arguments", "", "", &[]);
    Builtin { object, fallback_object, ..SLOW_CALLS }
};

const OFF_CPU: Builtin = Builtin {
    timing: Some(Timing::Sleeps),
    payloads: &["event", "partial_wait", "unfinished_lock_wait", "woken", "woken_from_earlier"],
    ..builtin!(
        "off-cpu",
        "Where threads wait, for how long, and who wakes them",
        "name=offcpu-time,call-graph=auto,all-tasks:note_*",
        &[MINIMUM]
    )
};

/// The program that `record --explain` adds. It has no name that users can choose it by.
pub const SCHEDULER: Builtin = Builtin {
    timing: OFF_CPU.timing,
    payloads: OFF_CPU.payloads,
    side_events: &[
        SideEvent { name: "switches", payload: "context_switch", has_stacks: false },
        SideEvent { name: "wakeups", payload: "wakeup", has_stacks: true },
    ],
    ..builtin!("scheduler", "", "name=offcpu-time,all-tasks", &[MINIMUM])
};

/// The program for waits on futexes.
pub const LOCK_WAITS: Builtin = Builtin {
    timing: Some(Timing::Sleeps),
    payloads: &["event", "earlier_wait", "unfinished_lock_wait"],
    side_events: &[SideEvent { name: "lock-releases", payload: "wakeup", has_stacks: true }],
    ..builtin!(
        "lock-waits",
        "The waits for locks, with the stacks of the waiter and of the releaser",
        "name=lock-waits,call-graph=auto,all-tasks:note_*",
        &[MINIMUM]
    )
};

/// The program that finds leaks, whose samples the recorder makes at the end.
pub const LEAKS: Builtin = Builtin {
    payloads: &["event", "merged_leak"],
    ..builtin!(
        "leaks",
        "The allocations that are still live at the end, by stack",
        "name=leaks,call-graph=full,overwrite",
        &[AGE, ALLOCATOR]
    )
};

/// The object that reads Python's frames for the recorder. It is no event, and needs no fallbacks.
pub const PYTHON: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/python.fallback.o"));

/// Every program.
pub const ALL: &[Builtin] = &[
    SLOW_CALLS,
    Builtin {
        timing: Some(Timing::Calls),
        rare_maps: &["latency_unfinished", "unfinished_calls"],
        ..builtin!(
            "latency",
            "A histogram of the time that a function takes",
            "map:latency.save=log2:ns,map:latency_unfinished.save=log2:ns,map:unfinished_calls.save",
            &[FUNCTION]
        )
    },
    OFF_CPU,
    LOCK_WAITS,
    LEAKS,
    Builtin {
        timing: Some(Timing::Waits),
        rare_maps: &["runqueue_latency_partial"],
        ..builtin!(
            "runqueue-latency",
            "A histogram of the time that runnable threads wait for a CPU",
            "all-tasks:on_wakeup,all-tasks:on_first_wakeup,map:runqueue_latency.save=log2:ns,\
             map:runqueue_latency_partial.save=log2:ns",
            &[]
        )
    },
    Builtin {
        timing: Some(Timing::Waits),
        payloads: &["event", "earlier_call", "unfinished_call"],
        ..builtin!(
            "slow-syscalls",
            "The slow system calls, with their stacks",
            "name=slow-syscalls,call-graph=auto",
            &[MINIMUM]
        )
    },
    builtin!(
        "syscall-counts",
        "How often each system call is made",
        "map:syscall_counts.save",
        &[]
    ),
    builtin!(
        "opens",
        "The files that are opened, with the flags and the result",
        "name=opens,map:events.type=event",
        &[FAILED]
    ),
    builtin!(
        "execs",
        "The programs that are started, with their arguments",
        "name=execs,map:events.type=event",
        &[]
    ),
    builtin!(
        "system-calls",
        "Every system call with its arguments' contents, for probeline trace -i",
        "name=system-calls,map:events.type=call",
        &[]
    ),
];

/// The program behind a probe that is given as an event. It has no name that chooses it.
pub const PROBE: Builtin = builtin!("probe", "Every hit of a probe", "", &[]);

/// The program behind `latency` when the kernel totals its calls by key.
pub const TIMED_CALLS: Builtin = Builtin {
    name: "latency",
    timing: Some(Timing::Calls),
    ..builtin!("timed-calls", "The time of each call", "name=latency", &[FUNCTION])
};

/// The program behind `latency` when the recorder does.
pub const RECORDED_CALLS: Builtin = Builtin {
    name: "latency",
    terms: "name=latency,var:is_built_in=1,var:min_ns=0",
    settings: &[FUNCTION],
    ..SLOW_CALLS
};

/// The field that has the time of a call.
pub const LATENCY_FIELD: &str = "latency_ns";

/// The program of this name.
pub fn find(name: &str) -> Option<&'static Builtin> {
    ALL.iter().find(|builtin| builtin.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_hold_no_path_of_the_build() {
        for Builtin { name, object, .. } in ALL {
            let text = String::from_utf8_lossy(object);
            assert!(text.contains(".BTF.ext"), "{name}");
            assert!(!text.contains(env!("CARGO_MANIFEST_DIR")), "{name}");
            assert!(!text.contains("libbpf-sys"), "{name}");
        }
    }
}
