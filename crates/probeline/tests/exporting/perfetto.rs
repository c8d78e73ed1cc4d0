//! `--to-perfetto`, as Perfetto's trace processor understands it.

use probeline_perf_data::attr::{SampleType as S, pmu, software};
use probeline_perf_data::tracepoint::tracing_data;
use probeline_perf_data::{feature, kind};
use zerocopy::IntoBytes;

use crate::builder::{At, Recording, at, attr, padded, string};
use crate::recordings::*;
use crate::support::{payload_types, stock_recordings};
use crate::trace_processor::{decode, query};
use crate::workplace::*;

/// Times are in milliseconds after [`START`].
const STATES: &str = "SELECT t.tid, (ts - 1000000000) / 1000000, iif(dur < 0, NULL, dur / 1000000),
        state, cpu, waker.tid
    FROM thread_state s JOIN thread t USING (utid) LEFT JOIN thread waker ON waker.utid = waker_utid
    WHERE t.tid > 0 ORDER BY t.tid, ts";
const THREAD_SLICES: &str = "SELECT tid, s.name, (ts - 1000000000) / 1000000, dur / 1000000, depth
    FROM slice s JOIN thread_track t ON track_id = t.id JOIN thread USING (utid) ORDER BY tid, ts, dur";
const ARROWS: &str = "WITH mark AS (SELECT s.id, s.name, ts, tid FROM slice s
        JOIN thread_track t ON track_id = t.id JOIN thread USING (utid))
    SELECT a.tid, a.name, b.tid, b.name, (b.ts - 1000000000) / 1000000
    FROM flow JOIN mark a ON a.id = slice_out JOIN mark b ON b.id = slice_in ORDER BY b.ts";

fn slices_on(track: &str) -> String {
    format!(
        "SELECT s.name, (ts - 1000000000) / 1000000, dur / 1000000, (SELECT group_concat(
            substr(key, 7) || '=' || display_value, ' ') FROM args WHERE arg_set_id = s.arg_set_id
            AND key LIKE 'debug.%')
        FROM slice s JOIN track t ON track_id = t.id WHERE t.name = '{track}' ORDER BY ts, s.name"
    )
}

/// Converts a recording of which Perfetto must have no complaint, and answers the queries.
fn answers<const N: usize>(recording: &Recording, queries: [&str; N]) -> [String; N] {
    let place = Workplace::with(&recording.file());
    place.probeline("data convert --to-perfetto trace");
    decode(&place);
    let (answers, complaints) = query(&place, queries);
    assert_eq!(complaints, "");
    answers
}

/// The event at this index, in a thread of the process 42.
fn thread(event: u64, tid: i32, ms: u64) -> At {
    At { task: [if tid > 0 { 42 } else { tid }, tid], ..server(event, ms) }
}

/// A recording of programs that each send a `struct event`, in the threads 42, 50 and 51.
fn of_programs(programs: &[(&'static str, &str)]) -> Recording {
    let mut recording = described();
    let sent = attr(pmu::SOFTWARE, software::BPF_OUTPUT, S::PERIOD | S::CALLCHAIN | S::RAW);
    recording.events = programs.iter().map(|&(name, _)| (sent, name)).collect();
    recording.features.push((feature::OSRELEASE, string("6.12.0")));
    recording.records[0] = attached(|records| {
        for (id, (_, declarations)) in (1..).zip(programs) {
            records.payload_types(id, &payload_types(declarations, "sizeof e")).unwrap();
        }
    });
    recording.records.extend(
        [(50, "holder"), (51, "waiter")]
            .map(|(tid, name)| At { time: 3, ..thread(0, tid, 0) }.comm(name.as_bytes())),
    );
    recording
}

fn sent(at: At, fields: &[u64]) -> Vec<u8> {
    sample(at, 0, &[MAIN, PARSE], &raw(&[fields.as_bytes()]))
}

const SWITCHES: (&str, &str) = (
    "any-name",
    "enum state : long { runnable, sleeping, blocked, stopped, idle, exited };
    struct event {
        unsigned long ran_ns; enum state prev_state; long next_tid;
        unsigned long next_runnable_ns; enum state next_state; long waker_tid;
    };",
);
const RUNNABLE: u64 = 0;
const SLEEPING: u64 = 1;
const BLOCKED: u64 = 2;
const IDLE: u64 = 4;
const EXITED: u64 = 5;

#[test]
fn samples_keep_their_stacks_fields_and_lengths() {
    let stacks = "WITH RECURSIVE path(id, names) AS (
            SELECT c.id, f.name FROM stack_profile_callsite c JOIN stack_profile_frame f
                ON frame_id = f.id WHERE parent_id IS NULL
            UNION ALL SELECT c.id, names || ';' || f.name FROM path
                JOIN stack_profile_callsite c ON parent_id = path.id
                JOIN stack_profile_frame f ON frame_id = f.id)
        SELECT thread.name, cpu, cpu_mode, names FROM perf_sample JOIN path ON path.id = callsite_id
        JOIN thread USING (utid) ORDER BY ts";
    let counts =
        "SELECT t.name, max(value) FROM counter JOIN perf_counter_track t ON track_id = t.id
        GROUP BY t.id";
    let [writes, waits, losses] =
        ["app:write", "offcpu-time", "Losses and warnings"].map(slices_on);
    let [stacks, counts, slices, writes, waits, losses] =
        answers(&mixed(), [stacks, counts, THREAD_SLICES, &writes, &waits, &losses]);
    assert_eq!(
        stacks,
        format!(
            "server 0 kernel main;operator[]\nserver 0 kernel main;parse\n\
            server 1 kernel main;parse;parse\nserver 0 kernel main;parse;parse\n\
            {SHOWN} 0 kernel {SHOWN}"
        )
    );
    assert_eq!(counts, "cpu-clock 7000000\ncpu-clock 3000000");
    assert_eq!(
        slices,
        "42 app:write 5 0 0\n42 app:write 6 0 0\n42 app:write 7 0 0\n\
        42 offcpu-time 10 30 0\n42 offcpu-time 70 10 0"
    );
    for field in ["bytes=-11", "args[1]=255", &format!("string={SHOWN}"), "call stack=parse\nmain"]
    {
        assert_has(&writes, field);
    }
    for field in ["state=sleeping", "low=-1", "grid[1][1]=-4", "peers[1].port=443", "ratio=1.5"] {
        assert_has(&waits, field);
    }
    assert_has(&losses, "lost records 8 0 count=7 cpu=0");
    assert_has(losses.lines().next().unwrap(), " 7 ");
}

#[test]
fn a_programs_switches_give_threads_their_states() {
    let mut recording = of_programs(&[SWITCHES]);
    recording.records.extend([
        sent(thread(0, 51, 10), &[4 * MS, SLEEPING, 50, 0, RUNNABLE, 0]),
        // 50 wakes 51 at 17, and is preempted by it at 20.
        sent(thread(0, 50, 20), &[10 * MS, RUNNABLE, 51, 3 * MS, SLEEPING, 50]),
        sent(thread(0, 51, 25), &[5 * MS, BLOCKED, 0, 0, RUNNABLE, 0]),
        on_cpu(1, sent(thread(0, 0, 26), &[0, RUNNABLE, 50, 6 * MS, RUNNABLE, 0])),
        on_cpu(1, sent(thread(0, 50, 28), &[2 * MS, IDLE, 0, 0, RUNNABLE, 0])),
        // A disk wakes 51 at 29. Its last sample has no tid, as it has been reaped.
        sent(thread(0, 0, 30), &[5 * MS, RUNNABLE, 51, MS, BLOCKED, 0]),
        sent(thread(0, -1, 33), &[3 * MS, EXITED, -1_i64 as u64, 0, RUNNABLE, 0]),
        sent(thread(0, 0, 35), &[2 * MS, SLEEPING, 0, 0, RUNNABLE, 0]),
    ]);
    let cpus = "SELECT cpu, name, dur / 1000000 FROM sched JOIN thread USING (utid)
        WHERE tid > 0 ORDER BY ts";
    let [states, cpus] = answers(&recording, [STATES, cpus]);
    let expected = [
        "50 10 10 Running 0 -",
        "50 20 6 R - -",
        "50 26 2 Running 1 -",
        "50 28 - I - -",
        "51 6 4 Running 0 -",
        "51 10 7 S - -",
        "51 17 3 R - 50",
        "51 20 5 Running 0 -",
        "51 25 4 D - -",
        "51 29 1 R - 0",
        "51 30 3 Running 0 -",
        "51 33 - X - -",
    ];
    assert_eq!(Vec::from_iter(states.lines().take(expected.len())), expected);
    assert_eq!(
        cpus,
        "0 waiter 4\n0 holder 10\n0 waiter 5\n1 holder 2\n0 waiter 3\n0 [other pid namespace] 2"
    );
}

#[test]
fn a_thread_that_was_woken_as_it_left_is_runnable() {
    let mut recording = of_programs(&[SWITCHES]);
    recording.records.extend([
        sent(thread(0, 51, 10), &[4 * MS, SLEEPING, 0, 0, RUNNABLE, 0]),
        sent(thread(0, 0, 20), &[10 * MS, RUNNABLE, 51, 10 * MS + 500, SLEEPING, 0]),
    ]);
    let [states] = answers(&recording, [STATES]);
    assert_has(&states, "51 10 0 S - -\n51 10 9 R - 0\n51 20 - Running");
}

#[test]
fn missing_switches_are_shown_and_warned_of() {
    let mut recording = of_programs(&[SWITCHES]);
    recording.records.extend([
        sent(thread(0, 51, 10), &[0, SLEEPING, 50, 0, RUNNABLE, 0]),
        sent(thread(0, 42, 30), &[4 * MS, SLEEPING, 0, 0, RUNNABLE, 0]),
        thread(0, 0, 39).side_band(kind::LOST, 0, &[[1_u64, 2].as_bytes()]),
        sent(thread(0, 0, 40), &[MS, RUNNABLE, 50, 0, RUNNABLE, 0]),
        sent(thread(0, 50, 45), &[5 * MS, SLEEPING, 0, 0, RUNNABLE, 0]),
    ]);
    let place = Workplace::with(&recording.file());
    let (_, messages) = place.probeline("data convert --to-perfetto trace");
    assert_has(&messages, "warning: context switches may be missing in 2 places,");
    let ([gaps, warnings, states], _) =
        query(&place, [&slices_on("Missing switches"), &slices_on("Losses and warnings"), STATES]);
    assert_eq!(gaps, "CPU 0 10 16 -\nCPU 0 30 10 -");
    assert_has(&warnings, "context switches may be missing");
    assert_has(&states, "42 26 4 Running 0 -\n");
}

#[test]
fn the_schedulers_tracepoints_give_threads_their_states() {
    let format = |name: &str, id: u32, fields: &[&str]| {
        let mut text = format!("name: {name}\nID: {id}\nformat:\n");
        for (index, field) in fields.iter().enumerate() {
            let field = if field.ends_with("comm") {
                format!("char {field}[8]")
            } else {
                format!("long {field}")
            };
            text += &format!("\tfield:{field};\toffset:{};\tsize:8;\tsigned:1;\n", 8 * index);
        }
        text + "\nprint fmt: \"\"\n"
    };
    let switch =
        ["prev_comm", "prev_pid", "prev_prio", "prev_state", "next_comm", "next_pid", "next_prio"];
    let waking = ["comm", "pid", "prio", "target_cpu"];
    let formats = [
        format("sched_switch", 1, &switch),
        format("sched_wakeup", 2, &waking),
        format("sched_waking", 3, &waking),
    ];
    let formats = formats.each_ref().map(|text| ("sched", &**text));
    let event = |id, name| (attr(pmu::TRACEPOINT, id, S::PERIOD | S::CALLCHAIN | S::RAW), name);
    let [one, two] = [b"one\0\0\0\0\0", b"two\0\0\0\0\0"].map(|name| u64::from_ne_bytes(*name));
    let recording = Recording {
        events: vec![
            event(1, "renamed"),
            event(2, "sched:sched_wakeup"),
            event(3, "sched:sched_waking"),
        ],
        features: vec![
            (feature::TRACING_DATA, tracing_data::encode(4096, &formats, b"")),
            (feature::OSRELEASE, string("6.12.0")),
        ],
        records: vec![
            sent(thread(0, 51, 10), &[one, 51, 120, 2, two, 50, 98]),
            sent(thread(2, 50, 14), &[one, 51, 120, 0]),
            sent(thread(1, 50, 15), &[one, 51, 120, 0]),
            sent(thread(0, 50, 20), &[two, 50, 98, 0x100, one, 51, 120]),
        ],
    };
    let priorities = "SELECT name, priority FROM sched JOIN thread USING (utid) ORDER BY ts";
    let [states, priorities, slices] = answers(&recording, [STATES, priorities, THREAD_SLICES]);
    assert_eq!(
        states,
        "50 10 10 Running 0 -\n50 20 - R+ - -\n51 10 4 D - -\n51 14 6 R - 50\n51 20 - Running 0 -"
    );
    assert_eq!(priorities, "two 98\none 120");
    assert_eq!(slices, "50 sched:sched_wakeup 15 0 0");
}

#[test]
fn calls_nest_and_those_that_cross_keep_their_lengths() {
    let mut recording = of_programs(&[("call", "struct event { unsigned long latency_ns; };")]);
    let calls = [[12, 14], [15, 18], [10, 20], [30, 40], [35, 50], [60, 61], [60, 65]];
    let call = |[start, end]: [u64; 2]| sent(thread(0, 50, end), &[(end - start) * MS]);
    recording.records.extend(calls.map(call));
    let unlike =
        "SELECT count(*) FROM slice WHERE dur != extract_arg(arg_set_id, 'debug.latency_ns')";
    let [slices, unlike] = answers(&recording, [THREAD_SLICES, unlike]);
    assert_eq!(
        slices,
        "50 call 10 10 0\n50 call 12 2 1\n50 call 15 3 1\n50 call 30 10 0\n50 call 35 15 0\n\
        50 call 60 1 0\n50 call 60 5 0"
    );
    assert_eq!(unlike, "0");
}

#[test]
fn each_wait_gets_one_arrow_from_its_waker() {
    let mut recording = of_programs(&[
        ("wait", "struct event { unsigned long off_cpu_ns; long waker_tid; };"),
        ("lock", "struct event { unsigned long off_cpu_ns; long releaser_tid; };"),
        ("wakeup", "struct event { unsigned long waited_ns; long waiter_tid; };"),
        SWITCHES,
    ]);
    recording.records.extend([
        sent(thread(2, 50, 18), &[8 * MS, 51]),
        sent(thread(0, 51, 20), &[10 * MS, 50]),
        // The waker has no sample here, but a switch tells when it woke the thread.
        sent(thread(3, 0, 40), &[0, RUNNABLE, 51, 3 * MS, SLEEPING, 42]),
        sent(thread(0, 51, 40), &[10 * MS, 42]),
        sent(thread(1, 51, 60), &[10 * MS, 50]),
        sent(thread(0, 51, 80), &[10 * MS, 0]),
    ]);
    let [arrows] = answers(&recording, [ARROWS]);
    assert_eq!(arrows, "50 wakeup 51 woken 18\n42 wakes 51 woken 37\n50 wakes 51 woken 60");
}

#[test]
fn processes_last_from_fork_to_exit_and_may_share_a_pid() {
    let task = |pid, tid, ms| At { task: [pid, tid], ..server(0, ms) };
    let exec = |pid: i32, ms, name: &[u8]| {
        let parts = [[pid, pid].as_bytes(), &padded(name)].concat();
        task(pid, pid, ms).side_band(kind::COMM, kind::misc::COMM_EXEC, &[&parts])
    };
    let wrote = |pid, ms| {
        let mut sample = write(ms, 1, &[MAIN]);
        sample[24..32].copy_from_slice([pid, pid].as_bytes());
        sample
    };
    let mut recording = described();
    recording.records = vec![
        at(60, 0).comm(b"perf-exec"),
        at(70, 0).comm(b"daemon"),
        at(71, 0).comm(b"bystander"),
        exec(60, 0, b"make"),
        task(61, 61, 10).task_event(kind::FORK, 60),
        exec(61, 11, b"cc"),
        task(62, 62, 12).task_event(kind::FORK, 60),
        task(62, 63, 13).task_event(kind::FORK, 62),
        task(62, 62, 14).task_event(kind::EXIT, 60),
        wrote(61, 15),
        task(61, 61, 20).task_event(kind::EXIT, 60),
        task(62, 63, 25).task_event(kind::EXIT, 60),
        task(61, 61, 30).task_event(kind::FORK, 60),
        exec(61, 31, b"ld"),
        wrote(61, 32),
        task(61, 61, 40).task_event(kind::EXIT, 60),
        task(70, 70, 50).task_event(kind::EXIT, 1),
    ];
    let writers = "SELECT process.name, thread.name, upid = min(upid) OVER () FROM slice
        JOIN thread_track t ON track_id = t.id JOIN thread USING (utid) JOIN process USING (upid)
        ORDER BY ts";
    let [lives, writers] = answers(&recording, [&slices_on("Processes"), writers]);
    assert_eq!(
        lives,
        "daemon 0 50 pid=70 began_earlier=true\nmake 0 50 pid=60 unfinished=true\n\
        cc 10 10 pid=61 parent=60\nmake 12 13 pid=62 parent=60\nld 30 10 pid=61 parent=60"
    );
    assert_eq!(writers, "cc cc 1\nld ld 0");
}

#[test]
fn stacks_stay_right_when_their_tables_start_afresh() {
    const SAMPLES: u64 = 3000;
    let mut recording = described();
    recording.records.extend((0..SAMPLES).map(|number| {
        let bits = (0..120).map(|bit| if number >> (bit % 12) & 1 == 1 { PARSE } else { INDEX });
        sample(server(0, number), 1, &Vec::from_iter(bits), &[])
    }));
    let place = Workplace::with(&recording.file());
    place.probeline("data convert --to-perfetto trace");
    assert_eq!(decode(&place).matches("perf_sample_defaults").count(), 2);
    // The leaf stands for the highest of the twelve bits.
    let leaves =
        "SELECT f.name, count(*), min(ts - 1000000000) / 1000000, min(depth) FROM perf_sample
        JOIN stack_profile_callsite c ON c.id = callsite_id JOIN stack_profile_frame f
        ON f.id = frame_id GROUP BY 1";
    let ([leaves], complaints) = query(&place, [leaves]);
    assert_eq!((&*leaves, &*complaints), ("operator[] 2048 0 119\nparse 952 2048 119", ""));
}

#[test]
fn every_sample_that_perf_recorded_is_on_the_timeline() {
    let recordings = stock_recordings();
    for name in ["callgraph-6.12.data", "tracepoints-6.1.data", "systemwide-6.1.data"] {
        let recording = recordings.iter().find(|it| it.path.ends_with(name)).unwrap();
        let place = Workplace::with(&std::fs::read(&recording.path).unwrap());
        place.probeline("data convert --to-perfetto trace");
        let count =
            "SELECT (SELECT count(*) FROM perf_sample) + (SELECT count(*) FROM ftrace_event)
            + (SELECT count(*) FROM slice JOIN track t ON track_id = t.id WHERE t.name LIKE '%:%')";
        assert_eq!(query(&place, [count]).0, [recording.samples.to_string()], "{name}");
    }
}

#[test]
fn a_recording_without_times_is_refused() {
    let mut recording = described();
    recording.records.clear();
    recording.events.truncate(1);
    recording.events[0].0.sample_type -= S::TIME;
    let place = Workplace::with(&recording.file());
    place.refuses("data convert --to-perfetto trace", "have no times, which a timeline needs");
    assert!(place.names().is_empty());
}
