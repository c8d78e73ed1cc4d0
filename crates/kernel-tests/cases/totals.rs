//! `stat --by`: exact totals of known workloads, which equal those of a recording.

use probeline_kernel_tests::*;
use serde_json::{Value, json};

use crate::confinement::Cgroups;
use crate::reading::*;

cases![
    a_tracepoint_is_totalled_by_every_key,
    probes_are_totalled_exactly_on_all_cpus,
    the_kernel_and_a_recording_agree,
    random_filters_keep_what_a_recording_keeps,
    latency_is_totalled_by_key,
    samples_are_totalled,
    the_recorder_totals_what_the_kernel_cannot,
    intervals_add_up,
    a_full_table_keeps_the_rest,
    preempted_user_probes_are_exact,
    a_preempted_count_is_exact,
    totals_have_three_layouts,
    bad_questions_get_the_choices,
];

/// How `-v` says that the kernel did not make the totals.
const IN_RECORDER: &str = "totalling in the recorder";
const HANDLE: &str = "exec=/usr/bin/workers;handle";

fn rows_in(text: &str) -> Vec<Value> {
    let lines = text.lines().filter(|line| line.starts_with('{'));
    lines.map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// The rows of `stat --json`, which must have been totalled where `is_in_kernel` says.
fn totals_made(is_in_kernel: bool, arguments: &str) -> Vec<Value> {
    let text = sh(format!("probeline stat -v --json {arguments}")).ok().stderr;
    assert_eq!(text.contains(IN_RECORDER), !is_in_kernel, "{text}");
    rows_in(&text)
}

pub fn totals(arguments: &str) -> Vec<Value> {
    totals_made(true, arguments)
}

/// The count of each row that has a key, by the key's only value.
pub fn counts_by(key: &str, rows: &[Value]) -> Value {
    let name = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
    let keyed = rows.iter().filter(|row| !row["key"].is_null());
    keyed.map(|row| (name(&row["key"][key]), row["count"].clone())).collect()
}

fn sum_of(member: &str, rows: &[Value]) -> u64 {
    rows.iter().map(|row| row[member].as_u64().expect(member)).sum()
}

fn a_tracepoint_is_totalled_by_every_key() {
    let _cgroups = Cgroups::new();
    let own = format!("-a -e {WRITE} --filter 'comm == writes'");
    assert_eq!(
        totals(&format!("{own} --by comm --sum count writes")),
        [json!({"key": {"comm": "writes"}, "count": 1000, "sum": 876_800})]
    );

    let script = "echo $$; exec taskset -c 1 setpriv --reuid 7 writes 5 0";
    let run = sh(format!(
        "probeline stat --json {own} --by pid,tid,cpu,uid,cgroup,fd,count within a/below sh -c '{script}'"
    ));
    let run = run.ok();
    let pid: u32 = run.stdout.trim().parse().unwrap();
    let key = json!({"pid": pid, "tid": pid, "cpu": 1, "uid": 7, "cgroup": "/a/below", "fd": 3, "count": 64});
    assert_eq!(rows_in(&run.stderr), [json!({"key": key, "count": 5})]);

    let hist =
        json!([{"from": 64, "to": 128, "count": 900}, {"from": 8192, "to": 16384, "count": 100}]);
    assert_eq!(
        totals(&format!("-e {WRITE} --min count --max count --avg count --hist count writes")),
        [json!({
            "key": {}, "count": 1000, "min": 64, "max": 8192, "avg": 876.8,
            "p50": 64, "p90": 64, "p99": 8192, "hist": hist,
        })]
    );

    // A field is told from the key of its name by a dot.
    let renames = totals("-e task:task_newtask --by comm,.comm forks 3");
    assert_eq!(renames, [json!({"key": {"comm": "forks", ".comm": "forks"}, "count": 3})]);
    let execs = totals("-e sched:sched_process_exec --by filename sh -c '/bin/true; /bin/true; :'");
    assert_eq!(execs[0], json!({"key": {"filename": "/bin/true"}, "count": 2}));
    let calls = totals("-e raw_syscalls:sys_enter --filter 'id == 1' --by 'args[2]' writes");
    assert_eq!(counts_by("args[2]", &calls), json!({"64": 900, "8192": 100}));
    let selected = totals("-e large_writes.o --by comm --sum count writes");
    assert_eq!(selected, [json!({"key": {"comm": "writes"}, "count": 100, "sum": 819_200})]);
    let each = totals("-e 'syscalls:sys_e*_write' --by ret writes 10 1");
    let seen: Vec<_> =
        each.iter().map(|it| json!([it["event"], it["key"]["ret"], it["count"]])).collect();
    let exit = "syscalls:sys_exit_write";
    assert_eq!(seen, [json!([WRITE, null, 10]), json!([exit, 64, 9]), json!([exit, 8192, 1])]);
}

fn probes_are_totalled_exactly_on_all_cpus() {
    let by_thread = totals("-e 'vfs_write count' --by tid --sum count threads 4 20000");
    let skipped = by_thread.iter().any(|row| row["kind"] == "skipped");
    assert!(!skipped && by_thread.len() == 4, "{by_thread:?}");
    assert!(by_thread.iter().all(|row| row["count"] == 20000 && row["sum"] == 20000 * 8192));
    let results = totals("-e 'vfs_write%return size=$retval' --by size,func writes");
    assert_eq!(results[0], json!({"key": {"size": 64, "func": "vfs_write"}, "count": 900}));

    let loads =
        format!("-e '{HANDLE} load=job->weight' --filter 'load < 3' --by load workers 4 500");
    assert_eq!(counts_by("load", &totals(&loads)), json!({"0": 200, "1": 200, "2": 200}));

    // The sums are beyond 64 bits.
    let balances = format!("-e '{HANDLE} b=job->balance' --by comm --sum b --min b --max b");
    let text = sh(format!("probeline stat -x, {balances} workers 2 400")).ok().stderr;
    let unit = 1_i128 << 61;
    let row = |name| format!("{name},400,{},{},{unit},\n", -200 * unit, -2 * unit);
    assert_eq!(
        text,
        format!("comm,count,sum,min,max,kind\n{}{}", row("worker-0"), row("worker-1"))
    );

    let notes = totals(&format!("-e '{HANDLE} note=job->note:string' --by note workers 1 20"));
    let cut = "n".repeat(471) + "...";
    assert_eq!(counts_by("note", &notes), json!({cut: 18, "(fault)": 2}));
    let unread = totals(&format!("-e '{HANDLE} n=job->note[0]' --avg n --hist n workers 1 20"));
    assert_eq!(
        [&unread[0]["count"], &unread[0]["avg"], &unread[0]["p50"]],
        [&json!(20), &json!(110.0), &json!(110)]
    );
}

/// The same question must have the same answer, live or stored.
fn the_kernel_and_a_recording_agree() {
    let probe = format!("'{HANDLE} w=job->weight b=job->balance kind=job->kind:string'");
    let all = "--sum w --min b --max b --avg w --hist b";
    for (events, question, command) in [
        (&*probe, &*format!("--by comm,kind {all}"), "workers 2 50"),
        (&probe, "--by func --hist w", "workers 2 50"),
        ("'exec=/usr/bin/workers;handle*'", "--by func", "workers 2 50"),
        ("'vfs_write count'", "--by count,cpu", "taskset -c 1 writes 100"),
        ("kmem:kmalloc --filter 'bytes_req == 4321'", "--by bytes_req", "true"),
        ("'vfs_write count'", "--by kstack --sum count", "writes 100"),
        ("sched:sched_process_fork", "--by parent_comm,kstack", "forks 3"),
    ] {
        sh(format!("probeline record -g -e {events} -- {command}")).ok();
        let stored = rows_in(&sh(format!("probeline report --json {question}")).ok().stdout);
        assert_eq!(totals(&format!("-e {events} {question} -- {command}")), stored, "{question}");
        assert!(!stored.is_empty() || command == "true", "{question}");
    }
}

fn random_filter(random: &mut fastrand::Rng, depth: u32) -> String {
    let order = *random.choice(&["==", "!=", "<", "<=", ">", ">=", "&"]).unwrap();
    let text = *random.choice(&["==", "!=", "~"]).unwrap();
    match random.u8(..if depth == 0 { 5 } else { 9 }) {
        0 => format!("w {order} {}", random.i32(-1..11)),
        1 => format!("b {order} {}", random.i64(-2..3) << 61),
        2 => {
            format!("kind {text} {}", random.choice(["odd", "even", "eve", "e*", "oddly"]).unwrap())
        }
        3 => format!("comm {text} {}", random.choice(["worker-1", "worker-", "worker*"]).unwrap()),
        4 => format!("note {text} n*"),
        5 => format!("!({})", random_filter(random, depth - 1)),
        _ => {
            let [left, right] = [(); 2].map(|()| random_filter(random, depth - 1));
            format!("({left} {} {right})", if random.bool() { "&&" } else { "||" })
        }
    }
}

fn random_filters_keep_what_a_recording_keeps() {
    let arguments = "w=job->weight b=job->balance kind=job->kind:string note=job->note:string";
    let mut random = fastrand::Rng::with_seed(16);
    let filters: Vec<_> = (0..16).map(|_| random_filter(&mut random, 3)).collect();
    let event = |(number, filter)| {
        format!("-e 'exec=/usr/bin/workers;f{number}=handle {arguments}' --filter '{filter}'")
    };
    let events = Vec::from_iter(filters.iter().enumerate().map(event)).join(" ");
    let live = totals(&format!("{events} --by comm,w,b workers 2 20"));

    sh(format!("probeline record -e '{HANDLE} {arguments}' workers 2 20")).ok();
    for (number, filter) in filters.iter().enumerate() {
        let stored = sh(format!("probeline report --json --by comm,w,b --filter '{filter}'")).ok();
        let own = live.iter().filter(|row| row["event"] == format!("probe_workers:f{number}"));
        let own = own.map(|row| json!({"key": row["key"], "count": row["count"]}));
        assert_eq!(Vec::from_iter(own), rows_in(&stored.stdout), "{filter}");
    }
    assert!((100..540).contains(&sum_of("count", &live)), "the filters decide nothing");
}

fn latency_is_totalled_by_key() {
    let of_kernel = totals("-e latency/func=vfs_write/ --by comm,result writes");
    let seen: Vec<_> = of_kernel.iter().map(|row| json!([row["key"], row["count"]])).collect();
    let key = |result| json!({"comm": "writes", "result": result});
    assert_eq!(seen, [json!([key(64), 900]), json!([key(8192), 100])]);
    assert_eq!(sum_of("count", of_kernel[0]["hist"].as_array().unwrap()), 900);
    let of_call = totals("-e latency/func=sys_write/ --by comm writes 30");
    assert_eq!(counts_by("comm", &of_call), json!({"writes": 30}));
    let renamed = totals("-e latency/func=sys_uname/ --by comm uname");
    assert_eq!(counts_by("comm", &renamed), json!({"uname": 1}));
    let mixed = totals(&format!("-e latency/func=vfs_write/,{WRITE} --by comm writes 30"));
    assert!(mixed[0]["max"].as_u64() > Some(0) && mixed[1]["count"] == 30, "{mixed:?}");
    let of_several = totals("-e 'latency/func=[kv]*s_write/' --by func writes 30");
    assert_eq!(counts_by("func", &of_several), json!({"vfs_write": 30, "ksys_write": 30}));

    // 5 of the 20 calls sleep for 300 ms.
    let requests = "-e latency/func=/usr/bin/requests:handle_request/";
    for (is_in_kernel, key) in [(true, "comm"), (false, "dso")] {
        let rows = totals_made(is_in_kernel, &format!("{requests} --by {key} requests"));
        let figure = |name: &str| rows[0][name].as_u64().unwrap();
        assert_eq!((rows.len(), figure("count")), (1, 20));
        assert!(figure("p50") < 300_000_000 && figure("p90") >= 300_000_000, "{rows:?}");
    }
    let slow = totals(&format!("{requests} --filter 'latency_ns >= 300ms' --by comm requests"));
    assert_eq!(slow[0]["count"], 5);
}

fn samples_are_totalled() {
    let own = "--filter 'addr >= 0x10000000, addr < 0x10100000'";
    let faults = totals(&format!("-e page-faults {own} --by pid faults"));
    assert_eq!(faults.iter().map(|row| &row["count"]).collect::<Vec<_>>(), [240, 80]);
    let address = sh("stores --address").ok().stdout;
    let stores = totals(&format!("-e mem:{}/8:w:u --by comm stores 77", address.trim()));
    assert_eq!(stores, [json!({"key": {"comm": "stores"}, "count": 77})]);

    // Each sample of a clock stands for its period.
    for (is_in_kernel, key, name) in [(true, "comm", "spin"), (false, "func", "spin_inner")] {
        let rows =
            totals_made(is_in_kernel, &format!("-e cpu-clock/period=1000000/ --by {key} spin 300"));
        assert_eq!(rows[0]["key"][key], name);
        assert_eq!(rows[0]["sum"], rows[0]["count"].as_u64().unwrap() * 1_000_000);
    }
}

fn the_recorder_totals_what_the_kernel_cannot() {
    let _cgroups = Cgroups::new();
    let in_recorder = |arguments: &str| totals_made(false, arguments);
    let pattern =
        format!("-a -e {WRITE} --filter 'comm ~ \"*rites\"' --by comm,cgroup --sum count");
    assert_eq!(
        in_recorder(&format!("{pattern} within b writes")),
        [json!({"key": {"comm": "writes", "cgroup": "/b"}, "count": 1000, "sum": 876_800})]
    );
    sh("cp /usr/bin/writes 7zip").ok();
    let digit = in_recorder(&format!("-e {WRITE} --filter 'comm ~ \"7?ip\"' --by comm ./7zip 7"));
    assert_eq!(counts_by("comm", &digit), json!({"7zip": 7}));
    sh(r"cp /usr/bin/writes 'a\b'").ok();
    let escaped = totals(&format!(r#"-e {WRITE} --filter 'comm ~ "a\\b"' --by fd './a\b' 7"#));
    assert_eq!(sum_of("count", &escaped), 7);
    let calls = in_recorder(
        "-e slow-syscalls/min=0/ --filter 'syscall == write' --by syscall,result writes",
    );
    assert_eq!(calls[0]["key"], json!({"syscall": "write", "result": 64}));
    assert_eq!(sum_of("count", &calls), 1000);

    let stacks = in_recorder(&format!("-e '{HANDLE}' --by ustack workers 1 10"));
    assert_eq!(
        (stacks.len(), &stacks[0]["key"]["ustack"][0], &stacks[0]["count"]),
        (1, &json!("handle"), &json!(10))
    );
    sh("probeline probe vfs_write").ok();
    let named = in_recorder("-e probe:vfs_write --by comm writes 7");
    sh("probeline probe -d vfs_write").ok();
    assert_eq!(counts_by("comm", &named), json!({"writes": 7}));

    // With the recorder stopped its rings overflow, and what is lost has a row.
    let flood = "sh -c 'kill -STOP $PPID; writes 150000; kill -CONT $PPID'";
    let rows = in_recorder(&format!("-e {WRITE} --by sym -- taskset -c 1 {flood}"));
    assert_eq!((sum_of("count", &rows), &rows[rows.len() - 1]["kind"]), (150_000, &json!("lost")));

    sysctl("kernel.perf_event_paranoid", 2);
    let own = "--filter 'addr >= 0x10000000, addr < 0x10100000'";
    let theirs =
        sh_as_nobody(format!("probeline stat --json -e page-faults:u {own} --by pid faults"));
    assert_eq!(sum_of("count", &rows_in(&theirs.ok().stderr)), 320);
}

fn intervals_add_up() {
    for (is_in_kernel, key) in [(true, "tid"), (false, "tid,dso")] {
        let arguments = format!("-I 20 -e {WRITE} --by {key} --max count threads 4 8000");
        let rows = totals_made(is_in_kernel, &arguments);
        assert_eq!(sum_of("count", &rows), 32000);
        assert!(rows[0]["interval"] != rows[rows.len() - 1]["interval"], "{rows:?}");

        let ticks = format!("-I 20 --interval-count 3 -a -e cpu-clock --by {key}");
        let text = sh(format!("probeline stat {ticks}")).ok().stderr;
        assert_eq!(text.matches("cpu-clock, until ").count(), 3, "{text}");
    }
}

fn a_full_table_keeps_the_rest() {
    let text =
        sh(format!("probeline stat --json --rows 3 -e {WRITE} --by tid --sum count threads 8 100"));
    let text = text.ok().stderr;
    let rows = rows_in(&text);
    assert!(rows[..3].iter().all(|row| row["count"] == 100), "{text}");
    assert_eq!(rows[3..], [json!({"key": null, "kind": "other", "count": 500, "sum": 500 * 8192})]);
    assert_has(&text, "give it more room with --rows");

    let rows = totals(&format!("--rows 4 -I 20 -e {WRITE} --by tid threads 4 20000"));
    assert!(rows.iter().all(|row| row["kind"] != "other"), "{rows:?}");
}

/// A real-time thread keeps preempting another that is in the same function.
fn a_preempted_count_is_exact() {
    for event in ["sys_getppid", "syscalls:sys_enter_getppid", "latency/func=sys_getppid/"] {
        let run =
            sh(format!("probeline stat --json -e {event} --by comm taskset -c 1 rivals 300")).ok();
        assert_eq!(
            sum_of("count", &rows_in(&run.stderr)).to_string(),
            run.stdout.trim(),
            "{}",
            run.stderr
        );
    }
}

/// Two runs of one program must not share a stack.
fn preempted_user_probes_are_exact() {
    let rivals = "taskset -c 1 rivals 1000";
    for event in ["'exec=libc.so.6;getppid'", "latency/func=libc.so.6:getppid/"] {
        let run = sh(format!("probeline stat --json -e {event} --by tid {rivals}")).ok();
        let mut counts: Vec<_> =
            rows_in(&run.stderr).iter().map(|row| row["count"].as_u64().unwrap()).collect();
        counts.sort_unstable();
        let mut expected = [1000, run.stdout.trim().parse::<u64>().unwrap() - 1000];
        expected.sort_unstable();
        assert_eq!(counts, expected, "{}", run.stderr);
    }
    let run = sh(format!("probeline record -e latency/func=libc.so.6:getppid/ {rivals}")).ok();
    assert!(!run.stderr.contains("unfinished"), "{}", run.stderr);
}

fn totals_have_three_layouts() {
    sh("cp /usr/bin/writes $'a,\"b\\e'").ok();
    let question = format!("-e {WRITE} --by comm,count --sum count --hist count -- ./a,* 10 1");
    let text = sh(format!("probeline stat {question}")).ok().stderr;
    let expected = r#"
 syscalls:sys_enter_write

  count  sum(count)  p50(count)  p90(count)  p99(count)  comm      count
      1        8192        8192        8192        8192  a,"b\x1b  8192
      9         576          64          64          64  a,"b\x1b  64

 comm = a,"b\x1b, count = 8192:
"#;
    assert_has(&text, expected);
    assert_has(&text, "  [64, 128)      9  ####");
    sh(format!("probeline stat -x, -o totals.csv {question}")).ok();
    let expected = r#"comm,.count,count,sum,p50,p90,p99,hist,kind
"a,""b\x1b",8192,1,8192,8192,8192,8192,8192:1,
"a,""b\x1b",64,9,576,64,64,64,64:9,
"#;
    assert_eq!(sh("cat totals.csv").ok().stdout, expected);
    assert_has(&sh(format!("probeline stat -e {WRITE} --by fd true")).ok().stderr, "no hits");
}

fn bad_questions_get_the_choices() {
    for (arguments, expected) in [
        (format!("-e {WRITE} --by size"), "The keys are comm, pid, tid, cpu, uid, cgroup, func"),
        (format!("-e {WRITE} --by size"), "the fields are __syscall_nr, fd, buf, count"),
        ("-e task:task_rename --sum newcomm".into(), "no integer field 'newcomm'"),
        ("-e execs --by size".into(), "the fields are "),
        (
            "-e execs --by uid".into(),
            "only the kernel can total by it, and here it cannot: execs is what a program sends",
        ),
        ("-e runqueue-latency --by comm".into(), "no event to total"),
        ("-e absent:event --by uid".into(), "unknown tracepoint"),
        ("-e cycles --by comm".into(), "this machine cannot sample cycles"),
        (format!("-e {WRITE} --sum fd --sum count"), "only one field"),
        (format!("-e {WRITE} --by fd -x ::"), "one ASCII character"),
        (format!("-e {WRITE} --by fd -r 2"), "cannot be used with"),
        (format!("-e {WRITE} --rows 5"), "required"),
    ] {
        assert_has(
            &sh(format!("probeline stat {arguments} -- touch ran")).fails().stderr,
            expected,
        );
    }
    sh("test ! -e ran").ok();
}
