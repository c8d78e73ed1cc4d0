//! `--filter` in its three forms, `--setup-filter`, and the workloads of `test`.

use std::collections::BTreeSet;
use std::ops::Range;

use probeline_kernel_tests::*;

use crate::reading::*;

cases![
    the_first_example_runs_as_written,
    generated_filters_agree_with_a_full_recording => 400,
    every_term_has_the_value_that_is_recorded,
    the_longest_filters_work,
    another_tracer_of_the_event_changes_nothing,
    drops_are_counted_exactly_and_apart_from_losses,
    ids_of_users_and_tasks,
    cgroups_and_times,
    sixteen_recordings_by_two_users,
    one_user_cannot_use_up_or_reach_anothers,
    pinning_repeats_and_disturbs_nothing,
    tracepoints_take_field_expressions,
    programs_events_are_filtered_too,
    the_recorder_can_be_left_out,
    bad_filters_are_refused_before_the_command_runs,
    workloads_have_perfs_shapes,
];

/// The addresses at which `faults` takes its known page faults.
const REGION: Range<u64> = 0x1000_0000..0x1010_0000;
const IN_REGION: &str = "--filter 'addr >= 256m, addr < 0x10100000'";
const PIN: &str = "probeline record --setup-filter pin";
const UNPIN: &str = "probeline record --setup-filter unpin";

/// A machine as distributions set it up, on which ordinary users may record.
fn usual_machine() {
    sysctl("kernel.perf_event_paranoid", 2);
    sysctl("kernel.unprivileged_bpf_disabled", 2);
    sh("chmod 700 /sys/fs/bpf && mkdir -m 1777 out").ok();
}

/// The pinned filter, until this is dropped.
struct Pins;

impl Pins {
    fn exist() -> bool {
        kernel() >= (5, 15)
    }

    /// On a kernel that cannot have it, this ends the case.
    fn new() -> Self {
        if !Self::exist() {
            assert_has(
                &sh(PIN).fails().stderr,
                "requires system call programs, which this kernel lacks",
            );
            skip("this kernel can have no pinned filter");
        }
        sh(PIN).ok();
        Self
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        let _ = sh(UNPIN);
    }
}

/// What runs a command as a user who is in no list of accounts.
fn user(uid: u32) -> String {
    format!("setpriv --reuid {uid} --regid {} --clear-groups", uid + 1)
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Form {
    Compiled,
    Pinned,
    UserSpace,
}

impl Form {
    /// Calls `check` with the machine set up for each form.
    fn each(mut check: impl FnMut(Self)) {
        usual_machine();
        check(Self::UserSpace);
        check(Self::Compiled);
        if Pins::exist() {
            let _pins = Pins::new();
            check(Self::Pinned);
        }
    }

    fn recorder(self) -> String {
        let user = if self == Self::Compiled { String::new() } else { user(1000) };
        format!("{user} probeline record -o out/{self:?}")
    }

    /// Records, checks that this form did the dropping, and returns the recorder's messages.
    fn record(self, arguments: &str) -> String {
        let messages = sh(format!("{} {arguments}", self.recorder())).ok().stderr;
        let summaries = messages.lines().filter(|line| line.starts_with("[ filter on"));
        let place = ["in the kernel", "by the pinned filter", "in user space"][self as usize];
        summaries.for_each(|summary| assert_has(summary, place));
        assert_has(&messages, place);
        messages
    }

    fn script(self, fields: &str) -> String {
        sh(format!("probeline script -f -i out/{self:?} -F {fields}")).ok().stdout
    }

    fn count(self, arguments: &str) -> usize {
        self.record(arguments);
        self.script("tid").lines().count()
    }
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).expect(text)
}

fn the_first_example_runs_as_written() {
    usual_machine();
    let example = |filter| {
        sh_as_nobody(format!(
            "probeline record -o- -e cycles:u --filter '{filter}' probeline test -w noploop | probeline script -i-"
        ))
    };
    let unpinned = example("period < 10000").ok();
    let advice: Vec<_> =
        unpinned.stderr.lines().filter(|l| l.contains("--setup-filter pin")).collect();
    assert_eq!((advice.len(), &*unpinned.stdout), (1, ""));

    let _pins = Pins::new();
    let run = example("period < 10000").ok();
    assert_eq!(run.stdout, "");
    assert_has(&run.stderr, "[ filter on cpu-clock:u: kept 0, dropped ");
    assert_has(&run.stderr, " by the pinned filter ]");
    assert_has(&run.stderr, "kept no sample of cpu-clock:u; as a clock, it has the period 250000");
    let run = example("period == 250us").ok();
    assert_has(&run.stdout, "noploop");
    assert_has(&run.stderr, &format!("kept {}, dropped 0 ", run.stdout.lines().count()));

    sysctl("kernel.perf_event_paranoid", 3);
    assert_has(&example("period < 10000").fails().stderr, "kernel.perf_event_paranoid is 3");
    assert_has(&sh(PIN).ok().stderr, "ordinary users cannot record");
}

struct Fault {
    event: String,
    name: String,
    /// In the order of [`NUMBERS`].
    numbers: [u64; 4],
}

const NUMBERS: [&str; 4] = ["addr", "ip", "cpu", "data_pgsz"];
const EVENTS: [&str; 2] = ["page-faults", "minor-faults"];

fn has_page_sizes() -> bool {
    kernel() >= (5, 11)
}

/// The known faults, as stock perf records and reads them.
fn all_faults() -> Vec<Fault> {
    let (option, field) =
        if has_page_sizes() { ("--data-page-size", ",data_page_size") } else { ("", "") };
    let options = format!("-B --no-bpf-event -c 1 -d --sample-cpu {option}");
    sh(format!("perf-6.12 record {options} -e page-faults:u,minor-faults:u faults")).ok();
    let text = sh(format!("perf-6.12 script -F comm,cpu,event,addr,ip{field}")).ok().stdout;
    let fault = |line: &str| {
        let [name, cpu, event, address, ip, ref size @ ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let size = if size == ["4K"] { 4096 } else { 0 };
        let numbers = [hex(address), hex(ip), hex(cpu.trim_matches(['[', ']'])), size];
        Fault { event: event.into(), name: name.into(), numbers }
    };
    let faults: Vec<_> =
        text.lines().map(fault).filter(|f| REGION.contains(&f.numbers[0])).collect();
    assert_eq!(faults.len(), 2 * 320);
    faults
}

/// A filter, and the positions of the faults that it means.
fn generate(random: &mut fastrand::Rng, all: &[Fault], depth: u32) -> (String, BTreeSet<usize>) {
    let those =
        |keeps: &dyn Fn(&Fault) -> bool| (0..all.len()).filter(|&at| keeps(&all[at])).collect();
    let example = &all[random.usize(..all.len())];
    match random.u8(if depth == 0 { 3..8 } else { 0..3 }) {
        kind @ 0..3 => {
            let [(left, first), (right, second)] =
                [(); 2].map(|()| generate(random, all, depth - 1));
            let everything: BTreeSet<_> = (0..all.len()).collect();
            match kind {
                0 => (format!("({left} || {right})"), &first | &second),
                1 => (format!("({left}&&{right})"), &first & &second),
                _ => (format!("!({left}, {right})"), &everything - &(&first & &second)),
            }
        }
        3 if random.bool() => {
            (format!("comm == {}", example.name), those(&|fault| fault.name == example.name))
        }
        3 => {
            let start = &example.name[..random.usize(1..example.name.len())];
            (format!("comm ~ \"{start}*\""), those(&|fault| fault.name.starts_with(start)))
        }
        _ => {
            let term = [0, 0, 0, 1, 2, 3][random.usize(..5 + usize::from(has_page_sizes()))];
            let (name, value, bit) = (NUMBERS[term], example.numbers[term], 1 << random.u8(..16));
            let compare = |symbol, holds: fn(&u64, &u64) -> bool| {
                (format!("{name} {symbol} {value}"), those(&|f| holds(&f.numbers[term], &value)))
            };
            match random.u8(..7) {
                0 => compare("==", u64::eq),
                1 => compare("!=", u64::ne),
                2 => compare("<", u64::lt),
                3 => compare("<=", u64::le),
                4 => compare(">", u64::gt),
                5 => compare(">=", u64::ge),
                _ => (format!("{name} & {bit:#x}"), those(&|f| f.numbers[term] & bit != 0)),
            }
        }
    }
}

fn generated_filters_agree_with_a_full_recording() {
    let all = all_faults();
    let mut random = fastrand::Rng::with_seed(4);
    let mut runs = Vec::new();
    // The last has 32 comparisons, to show that the verifier follows a long filter.
    for depths in [[0, 1], [1, 2], [2, 2], [2, 3], [3, 3], [3, 5]] {
        let (mut arguments, mut expected) = ("-c 1".to_owned(), Vec::new());
        for (event, depth) in EVENTS.into_iter().zip(depths) {
            // One that keeps everything or nothing would show little.
            let is_telling = |(_, kept): &(String, BTreeSet<_>)| (40..600).contains(&kept.len());
            let mut filters = std::iter::repeat_with(|| generate(&mut random, &all, depth));
            let (filter, kept) = filters.find(is_telling).expect("there is no end to them");
            arguments += &format!(" -e {event}:u {IN_REGION} --filter '{filter}'");
            let own = kept.into_iter().map(|at| &all[at]).filter(|f| f.event.starts_with(event));
            expected
                .extend(own.map(|f| format!("{} {:x} {:x}", f.event, f.numbers[0], f.numbers[1])));
        }
        expected.sort();
        runs.push((arguments, expected));
    }

    Form::each(|form| {
        for (arguments, expected) in &runs {
            form.record(&format!("{arguments} faults"));
            let text = form.script("event,addr,ip");
            let plain = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
            let mut found: Vec<_> = text.lines().map(plain).collect();
            found.sort();
            assert_same_lines(&found.join("\n"), &expected.join("\n"));
        }
    });
}

fn every_term_has_the_value_that_is_recorded() {
    if kernel() < (5, 12) {
        skip("samples have had page sizes and latencies since Linux 5.12");
    }
    let filter = "period == 1, ip > 0, pid > 1, tid > 1, time > 1ms, id > 0, txn == 0, code_pgsz == 4k, \
        weight == 0, ins_lat == 0, retire_lat == 0, mem_op == na, mem_snoop == na, mem_lock == na, \
        mem_dtlb == na, mem_remote != remote, mem_blk == 0, mem_hops < hops0, mem_lvl != l1";
    Form::each(|form| {
        let arguments = format!("-c 1 -e minor-faults:u {IN_REGION} --filter '{filter}' faults");
        let messages = form.record(&arguments);
        assert_has(&messages, "kept 320, ");
        let is_deferred = kernel() == (6, 1) && form != Form::UserSpace;
        assert_eq!(messages.contains("cannot judge code_pgsz, id, time here"), is_deferred);
        // A clock has no address, and on 6.1 the stack's leftovers stand in its place.
        assert_eq!(form.count("-F 500 -e cpu-clock --filter 'addr != 0' spin 50"), 0);

        let physical =
            format!("-c 1 -e minor-faults:u {IN_REGION} --filter 'phys_addr > 0' faults");
        match form {
            // The page that a first read finds has none.
            Form::Compiled => assert_eq!(form.count(&physical), 256),
            _ => {
                let refusal = sh(format!("{} {physical}", form.recorder())).fails().stderr;
                assert_has(&refusal, "kernel.perf_event_paranoid=1");
            }
        }
    });
}

fn the_longest_filters_work() {
    let of_pages = |count: u64| {
        let is_write = |page| format!("addr == {}", REGION.start + 4097 * page);
        let filter = (1..=count).map(is_write).collect::<Vec<_>>().join(" || ");
        format!("-c 1 -e faults:u --filter '{filter}' faults")
    };
    usual_machine();
    let _pins = Pins::new();
    assert_eq!(Form::Compiled.count(&of_pages(256)), 255);
    assert_eq!(Form::Pinned.count(&of_pages(64)), 64);
    let messages = Form::UserSpace.record(&of_pages(65));
    assert_has(&messages, "the pinned filter holds only 64 comparisons");
    assert_has(&messages, "kept 65, ");
}

/// On 6.12 the inner recording's ids stand in the outer one's samples.
fn another_tracer_of_the_event_changes_nothing() {
    Form::each(|form| {
        sysctl("kernel.perf_event_paranoid", 0);
        let inner =
            format!("probeline record -m 8 -o out/inner{form:?} -d -c 1 -e faults:u faults");
        let messages = form
            .record(&format!("-m 64 -a -c 1 -e faults:u {IN_REGION} --filter 'cpu == 0' {inner}"));
        assert_has(&messages, "kept 80, ");
        let own = sh(format!("probeline script -f -i out/inner{form:?} -F addr")).ok().stdout;
        assert_eq!(own.lines().filter(|line| REGION.contains(&hex(line.trim()))).count(), 320);
        assert_eq!(form.script("addr").lines().count(), 80);
    });
}

fn drops_are_counted_exactly_and_apart_from_losses() {
    let event = format!("mem:{}/8:w:u", sh("stores --address").ok().stdout.trim());
    let workload = "sh -c 'taskset -c 0 stores 70; taskset -c 1 stores 30'";
    Form::each(|form| {
        let messages = form.record(&format!("-e {event} --filter 'cpu == 1' {workload}"));
        assert_has(&messages, "kept 30, dropped 70 ");
        let read = sh(format!("probeline script -f -i out/{form:?}")).ok();
        assert_eq!(read.stdout.lines().count(), 30);
        assert_has(&read.stderr, "note: a filter dropped 70 samples of event 'mem:");
        assert_none_lost(&(messages + &read.stderr));

        let stats = sh(format!("perf-6.12 report -f --stats -i out/{form:?}")).ok().stdout;
        let stats = stats.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_has(&stats, "SAMPLE events: 30 LOST_SAMPLES (BPF) events: 70");
    });
    let older = sh("perf script -i out/Compiled").ok().stdout;
    assert_eq!(older.lines().count(), 30);
}

fn ids_of_users_and_tasks() {
    Form::each(|form| {
        let faults = |filter: &str| format!("-c 1 -e faults:u {IN_REGION} --filter '{filter}'");
        let (uid, gid) = if form == Form::Compiled { (0, 0) } else { (1000, 1001) };
        let by_owner = faults(&format!("uid == {uid} && (gid != {gid} || cpu == 0)")) + " faults";
        if form == Form::UserSpace {
            let refusal = sh(format!("{} {by_owner}", form.recorder())).fails().stderr;
            assert_has(&refusal, "'uid' is in no sample");
            assert_has(&refusal, "--setup-filter pin");
        } else {
            assert_eq!(form.count(&by_owner), 80);
        }

        let target = spawn(format!("{} faults --wait", user(1000)));
        target.await_stdout("ready");
        let pid = target.pid();
        let filter = faults(&format!("pid == {pid}, tid != {pid} || comm == faults"));
        let recorder = spawn(format!("{} {filter} -p {pid}", form.recorder()));
        recorder.await_stderr("Press Ctrl-C");
        target.wait().ok();
        assert_has(&recorder.wait().ok().stderr, "kept 160, ");

        // Here the recorder is 1, the command 2, its thread 3 and its child 4.
        let inside = format!(
            "unshare -pf --mount-proc {} {}",
            form.recorder(),
            faults("pid == 4 || tid == 3")
        );
        assert_has(&sh(format!("{inside} faults")).ok().stderr, "kept 160, ");
    });

    let _pins = Pins::new();
    sysctl("kernel.perf_event_paranoid", 0);
    let everyones = format!("{} -a -e cs --filter 'uid == 0' true", Form::Pinned.recorder());
    assert_has(&sh(everyones).fails().stderr, "can test 'uid' only for your own tasks");
    let by_name = format!("-a -c 1 -e faults:u {IN_REGION} --filter 'comm == renamed' faults");
    assert_eq!(Form::Pinned.count(&by_name), 80);
}

fn cgroups_and_times() {
    let dormant = sh("probeline record --filter 'cgroup == /' true").ok().stderr;
    sh(dormant.lines().find_map(|line| line.split_once("; run: ")).expect("advice").1).ok();
    let own = sh("cut -d: -f3 /proc/self/cgroup").ok().stdout;
    Form::each(|form| {
        for (filter, count) in [
            (format!("cgroup == {}, time > 1s", own.trim()), 320),
            ("cgroup == /sys/fs/cgroup || time < 1s || cpu == 0".into(), 80),
        ] {
            let arguments = format!("-c 1 -e faults:u {IN_REGION} --filter '{filter}' faults");
            assert_eq!(form.count(&arguments), count);
        }
    });
    sh("echo -pids > /sys/fs/cgroup/cgroup.subtree_control").ok();
    let joined = sh("probeline record -e faults --filter 'uid == 1 || time > 1s' true");
    match kernel() {
        (5, 10) | (6, 1) => {
            assert_has(&joined.fails().stderr, "'uid' is known only in the kernel, and time")
        }
        _ => assert_has(&joined.ok().stderr, "dropped 0 in the kernel"),
    }
}

/// Starts a user's recording of the faults in the first `pages` pages, which waits for its input.
fn start_waiting(uid: u32, pages: u64) -> Background {
    let filter = format!("addr >= {}, addr < {}", REGION.start, REGION.start + 4096 * pages);
    let arguments = format!("-o out/{pages} -m 16 -c 1 -e faults:u --filter '{filter}'");
    spawn(format!("{} probeline record {arguments} faults --wait", user(uid)))
}

fn assert_pinned_result(recorder: Background, pages: u64) {
    let messages = recorder.wait().ok().stderr;
    assert_has(&messages, "by the pinned filter ]");
    let text = sh(format!("probeline script -f -i out/{pages} -F addr")).ok().stdout;
    let found: Vec<_> = text.lines().map(|line| hex(line.trim()) - REGION.start).collect();
    let read = |page| (page % 4 == 0).then_some(page * 4096);
    let expected = (0..pages).flat_map(|page| read(page).into_iter().chain([page * 4097]));
    assert_eq!(found, expected.collect::<Vec<_>>());
}

fn sixteen_recordings_by_two_users() {
    usual_machine();
    let _pins = Pins::new();
    let start = |number: u64| (start_waiting(1000 + number as u32 % 2, 15 * number), 15 * number);
    let recorders: Vec<_> = (1..=16).map(start).collect();
    recorders.iter().for_each(|(recorder, _)| _ = recorder.await_stdout("ready"));
    recorders.iter().for_each(|(recorder, _)| recorder.send("go"));
    recorders.into_iter().for_each(|(recorder, pages)| assert_pinned_result(recorder, pages));
}

fn one_user_cannot_use_up_or_reach_anothers() {
    usual_machine();
    write("/etc/subuid", "1000:100000:65536\n");
    let _pins = Pins::new();
    sh("rm /etc/subuid").ok();
    let listing =
        sh("cd /run/probeline-filter && stat -c '%n %a %U' . *-1 && ls | wc -l").ok().stdout;
    assert_eq!(listing, ". 1755 root\nfilter-1 444 root\nkeeper-1 444 root\n2\n");

    let events = ["cpu-clock:u"; 64].join(",");
    let arguments = format!("-o out/all -m 1 -F 1 -e {events} --filter 'cpu > 9' faults --wait");
    let greedy = spawn(format!("{} probeline record {arguments}", user(1000)));
    greedy.await_stdout("ready");
    assert_pinned_result(start_waiting(2000, 10), 10);
    for (uid, pages, reason) in
        [(1000, 20, "all 64 of your places"), (100_007, 24, "subordinate uids")]
    {
        let messages = start_waiting(uid, pages).wait().ok().stderr;
        assert_has(&messages, reason);
        assert_has(&messages, &format!("kept {}, ", pages + pages / 4));
    }

    greedy.signal(Signal::KILL);
    assert_eq!(greedy.wait().signal, Some(Signal::KILL));
    assert_pinned_result(start_waiting(1000, 30), 30);
}

fn pinning_repeats_and_disturbs_nothing() {
    usual_machine();
    sh("mkdir -m 750 /sys/fs/bpf/other").ok();
    let state =
        || sh("stat -c '%n %a' /sys/fs/bpf /sys/fs/bpf/*; cat /proc/self/mounts").ok().stdout;
    let before = state();
    assert_has(&sh_as_nobody(PIN).fails().stderr, "requires root");
    assert_has(&sh(UNPIN).ok().stderr, "Nothing was pinned");

    let pins = Pins::new();
    let first = start_waiting(1000, 100);
    first.await_stdout("ready");
    let unit = include_str!("../../../packaging/probeline-filter.service");
    let command = |key| unit.lines().find_map(|line| line.strip_prefix(key)).expect(key);
    sh(format!("umask 077; {}", command("ExecStart="))).ok();
    let pinned = state();
    assert_eq!(pinned.lines().count(), before.lines().count() + 1);
    assert!(pinned.starts_with(&before));
    let second = start_waiting(1000, 200);
    second.await_stdout("ready");
    sh(command("ExecStop=")).ok();
    drop(pins);

    assert_pinned_result(first, 100);
    assert_pinned_result(second, 200);
    assert_eq!(state(), before);
    sh("rmdir /sys/fs/bpf/other && test ! -e /run/probeline-filter").ok();
}

fn tracepoints_take_field_expressions() {
    for (filters, count) in [
        ("--filter 'count > 4k'", 10),
        ("--filter '!(count >= 0x2000 || fd < 3), comm ~ \"wr*\"'", 90),
        ("--filter 'count == 0100' --filter 'comm != writes'", 0),
    ] {
        assert_eq!(recorded(WRITE, &format!("-e {WRITE} {filters} writes 100")), count);
    }
    let exec = "sched:sched_process_exec";
    let events = format!(
        "-e {exec} --filter 'filename ~ \"*/forks\"' -e {WRITE} -e syscalls:sys_exit_write"
    );
    sh(format!("probeline record {events} --filter 'ret < 0' sh -c 'forks 2 5; writes 1'")).ok();
    let text = agreed_script();
    let counts = [exec, WRITE, "syscalls:sys_exit_write"].map(|event| samples_of(event, &text));
    assert_eq!(counts, [1, 11, 0]);

    let open = "syscalls:sys_enter_openat";
    let by_path =
        format!("-e {open} --filter 'filename.ustring == /dev/null' sh -c 'true </dev/null'");
    assert_eq!(recorded(open, &by_path), 1);
    let unknown = "probeline record -e kmem:kmalloc --filter 'call_site.function == no_such' true";
    assert_has(&sh(unknown).fails().stderr, "the kernel refuses 'call_site.function == no_such");
}

fn programs_events_are_filtered_too() {
    let workload = "sh -c 'writes 100; taskset -c 1 forks 2 3'";
    let filter = "--filter 'count == 8k && comm == forks && CPU == 1'";
    let messages =
        sh(format!("probeline record -e large_writes.o {filter} {workload}")).ok().stderr;
    assert_has(&messages, "kept 6, dropped 10 in user space");
    assert_eq!(samples_of(WRITE, &agreed_script()), 6);
    assert_eq!(
        recorded(WRITE, &format!("-e {WRITE} --filter 'count == 8k' {filter} {workload}")),
        6
    );

    compile("senders.bpf.c/only=to_array/ -e during_orders.bpf.c -e cpu-clock");
    for (program, map) in [("to_array", "array"), ("by_reserve", "ring")] {
        let arguments =
            format!("-e senders.bpf.o/only={program}/ --filter 'comm == forks' {workload}");
        assert_eq!(recorded(map, &arguments), 6);
    }
    let events = "-F 500 -e during_orders.bpf.o -e cpu-clock --filter 'cpu == 0'";
    let messages = sh(format!("probeline record {events} taskset -c 1 orders busy")).ok().stderr;
    assert_has(&messages, "since the event has a BPF program already");
    assert_has(&messages, "the filter kept no sample of cpu-clock");

    let pointer = "probeline record -e large_writes.o --filter 'buf == text' true";
    assert_has(&sh(pointer).fails().stderr, "by 'buf == \"text\"'");
}

fn the_recorder_can_be_left_out() {
    let event = "raw_syscalls:sys_enter";
    for (prefix, option) in
        [("", ""), ("", "--exclude-perf"), ("unshare -pf --mount-proc", "--exclude-perf")]
    {
        let recorder = format!("probeline record -a -e {event} {option} writes 3");
        let own = sh(format!("{prefix} sh -c 'echo $$; exec {recorder}'")).ok().stdout;
        let text = sh("probeline script -F comm,pid").ok().stdout;
        assert_has(&text, "writes");
        let has_own = text.split_whitespace().any(|word| word == own.trim());
        assert_eq!(has_own, option.is_empty(), "{prefix} {option}");
    }
}

fn bad_filters_are_refused_before_the_command_runs() {
    for (arguments, expected) in [
        (
            "-e cs --filter 'cpu == 0 || peroid < 5'",
            "filter syntax error: 'cpu == 0 || peroid < 5'\n                                  \\___ unknown term 'peroid'\n\nDid you mean period?",
        ),
        ("--filter 'cpu == 0' -e cs", "go after the -e"),
        ("--filter 'cgroup == /no/such'", "there is no such cgroup in /sys/fs/cgroup"),
        (
            "-e syscalls:sys_enter_write --filter 'period > 1'",
            "sys_enter_write has no field 'period'",
        ),
        ("--setup-filter pin", "cannot be used with"),
        ("--setup-filter stick", "possible values: pin, unpin"),
    ] {
        let run = sh(format!("probeline record {arguments} touch ran"));
        assert_eq!(run.status, Some(129));
        assert_has(&run.stderr, expected);
    }
    sh("test ! -e ran && test ! -e perf.data").ok();
}

fn workloads_have_perfs_shapes() {
    for (workload, function, threads) in [
        ("noploop 0.3", "::noploop", 1),
        ("thloop 0.4", "::test_loop", 2),
        ("sqrtloop 0.3", "::sqrtloop", 1),
        ("brstack 3000000", "::brstack_foo", 1),
    ] {
        let run =
            sh(format!("probeline record -F 300 -e cpu-clock:u probeline test -w {workload}")).ok();
        assert_eq!(run.stdout, "");
        let text = sh("probeline script -F tid,ip,sym").ok().stdout;
        let inside = text.lines().filter(|line| line.ends_with(function));
        let tids: BTreeSet<_> = inside.filter_map(|line| line.split_whitespace().next()).collect();
        assert_eq!(tids.len(), threads, "{workload}");
    }
    sh("probeline record -F 50 -e cpu-clock:u --call-graph dwarf probeline test -w leafloop 0.3")
        .ok();
    let text = script();
    let is_leaf = |pair: &[&str]| pair[0].ends_with("::leaf") && pair[1].ends_with("::parent");
    assert!(chains(&text).iter().any(|chain| chain.windows(2).any(is_leaf)));

    assert_eq!(
        recorded(
            "sched:sched_process_fork",
            "-e sched:sched_process_fork probeline test -w sqrtloop 0.01"
        ),
        1
    );
    assert_eq!(
        sh("probeline record -F 300 -e cpu-clock:u timeout 0.5 probeline test -w datasym").status,
        Some(124)
    );
    assert_has(&script(), "::datasym");
    assert_has(
        &sh("probeline test -w noploop soon").fails().stderr,
        "'soon' is not a number of seconds",
    );
}
