//! Flame graphs and conversions of real recordings.

use probeline_kernel_tests::*;
use serde_json::Value;

use crate::reading::{assert_has, script, start_recorder, stop_recorder, values};

cases![
    flame_graph_of_off_cpu_time,
    converted_json_is_perfs,
    an_unreadable_argument_is_no_zero,
    a_profile_has_only_build_ids_that_are_certain,
    a_timeline_understands_the_built_in_programs,
    the_manuals_recipe_ships_every_file,
];

/// The sum of the folded stacks that have these frames, one after another.
fn weight_through(folded: &str, frames: &str) -> u64 {
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').expect(line));
    let through = stacks.filter(|(stack, _)| format!(";{stack};").contains(&format!(";{frames};")));
    through.map(|(_, weight)| weight.parse::<u64>().expect(weight)).sum()
}

fn flame_graph_of_off_cpu_time() {
    sh("probeline record -e off-cpu/min=150ms/ -e cpu-clock -g -- sh -c 'spin 300; requests'").ok();
    let text = script();
    let waits = values(&text, "off_cpu_ns").into_iter().map(|time| time.parse::<u64>().unwrap());
    let waited: u64 = waits.sum();

    let folded = sh("probeline flamegraph --folded -e offcpu-time").ok().stdout;
    assert_eq!(weight_through(&folded, "__schedule"), waited, "{folded}");
    // Five sleeps of 300 ms. The rest is the shell's wait for its children.
    let slept = weight_through(&folded, "do_nanosleep");
    assert!((1_000_000_000..waited).contains(&slept), "{folded}");
    assert_eq!(weight_through(&folded, "serve;handle_request"), slept, "{folded}");
    let report = sh("probeline report --stdio -e offcpu-time").ok().stdout;
    assert_has(&report, &format!("Event count (approx.): {waited}\n"));
    let counted =
        sh("probeline flamegraph --folded -w samples --group-by comm,state -e offcpu-time");
    assert_eq!(weight_through(&counted.ok().stdout, "requests;state=sleeping"), 5);

    assert_has(&sh("probeline flamegraph --folded").fails().stderr, "choose one with -e");
    let both = sh("probeline flamegraph --folded --combine").ok().stdout;
    assert_eq!(weight_through(&both, "offcpu-time"), waited, "{both}");
    assert!(weight_through(&both, "main;spin_outer;spin_middle;spin_inner") > 0, "{both}");

    let live = "probeline record -o- -e off-cpu/min=150ms/ -- requests | probeline flamegraph";
    assert_has(&sh(live).ok().stderr, "[ offcpu-time: 5 samples, weighted by off_cpu_ns ]");
    sh("grep -q handle_request flamegraph.html").ok();
}

fn converted_json_is_perfs() {
    let events = "raw_syscalls:sys_enter,syscalls:sys_enter_write,syscalls:sys_exit_mmap,sched:sched_switch,\
        kmem:kmalloc,kmem:mm_page_alloc,exceptions:page_fault_user";
    sh(format!("probeline record -e {events} -- forks 2 3")).ok();
    sh("probeline data convert --to-json ours && perf-6.12 data convert --to-json theirs").ok();
    let [mut ours, mut theirs] = ["ours", "theirs"].map(|file| {
        serde_json::from_str::<Value>(&sh(format!("cat {file}")).ok().stdout).expect(file)
    });
    theirs["headers"].as_object_mut().unwrap().remove("cpuid");
    ours["headers"].as_object_mut().unwrap().remove("cpuid");
    assert_eq!(ours["headers"], theirs["headers"]);
    let (ours, theirs) =
        (ours["samples"].as_array_mut().unwrap(), theirs["samples"].as_array().unwrap());
    assert_eq!(ours.iter().filter(|it| it["event"] == "syscalls:sys_enter_write").count(), 6);
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.iter_mut().zip(theirs) {
        // That perf cannot read a newer kernel's `print fmt` for a write, and falls back on decimal.
        if ours.get("__buf_val").is_some() {
            for field in ["fd", "count"] {
                let digits = ours[field].as_str().unwrap().strip_prefix("0x").unwrap();
                ours[field] = u64::from_str_radix(digits, 16).unwrap().to_string().into();
            }
        }
        ours.as_object_mut().unwrap().retain(|key, _| !["event", "period"].contains(&&**key));
        assert_eq!(ours, theirs);
    }
}

fn an_unreadable_argument_is_no_zero() {
    // The count is no address.
    sh("probeline record -e 'vfs_write count lost=+0(%dx):u64' writes 1 1").ok();
    assert_eq!(values(&script(), "lost"), ["0(fault)"]);
    for (command, expected) in [
        ("trace -i perf.data", "(count: 8192, lost: (fault))\n"),
        ("trace -i perf.data --json", r#""fields":{"count":8192,"lost":null}"#),
        ("data convert --to-jsonl -", r#""count":8192,"lost":null"#),
        ("data convert --to-firefox -", r#""count=8192 lost=(fault)""#),
        ("flamegraph --folded --group-by lost", "lost=(fault);vfs_write 1\n"),
    ] {
        assert_has(&sh(format!("probeline {command}")).ok().stdout, expected);
    }
    assert_has(&sh("probeline flamegraph -w lost").fails().stderr, "left out 1 samples");
}

fn a_profile_has_only_build_ids_that_are_certain() {
    let id_of = |name: &str, command: &str| {
        let record = format!("probeline record -o- -e page-faults -c 1 {command}");
        let text = sh(format!("{record} | probeline data convert --to-firefox -")).ok().stdout;
        let profile: Value = serde_json::from_str(&text).unwrap();
        let mut libraries = profile["libs"].as_array().unwrap().iter();
        libraries.find(|it| it["name"] == name).expect(name)["codeId"].clone()
    };
    let expected = sh("perf buildid-list -i /usr/bin/spin").ok().stdout;
    assert_eq!(id_of("spin", "spin 10"), expected.trim());
    let twice = "sh -c 'for new in spin maze; do rm -f app; cp /usr/bin/$new app; ./app 10; done'";
    assert_eq!(id_of("app", twice), Value::Null);
}

/// The host's tests read timelines with Perfetto. This checks that they assume the right fields.
fn a_timeline_understands_the_built_in_programs() {
    let calls = "slow-calls/func=/usr/bin/stalls:handle_request,min=100ms/";
    sh(format!("probeline record --explain -m 8M -F 19 -e {calls} -- stalls lock")).ok();
    sh("probeline data convert --to-perfetto trace").ok();
    let has = |text: &str| sh(format!("grep -qa {text} trace")).status == Some(0);
    for text in ["latency_ns", "call.stack", "woken", "swapper", "Processes"] {
        assert!(has(text), "{text}");
    }
    assert!(!has("next_runnable_ns"), "a switch became an instant with arguments");
}

fn the_manuals_recipe_ships_every_file() {
    let _cgroups = crate::confinement::Cgroups::new();
    let here = sh("pwd").ok().stdout;
    let manual = sh("cat /opt/manual/fleets.md").ok().stdout;
    let manual = manual.replace("/mnt", here.trim()).replace("/usr/local/bin", here.trim());
    let mut blocks = manual.split("```sh\n").skip(1).filter_map(|it| it.split("```").next());
    write("ship-recording", blocks.next().unwrap());
    write("options", blocks.next().unwrap());
    let options = sh("chmod +x ship-recording && . ./options && echo $OPTIONS").ok().stdout;

    let recorder = start_recorder(options.trim());
    sh("spin 200").ok();
    recorder.signal(Signal::USR2);
    recorder.await_stderr("into Parquet data");
    assert!(!recorder.await_stderr("and wrote").contains("(0 samples"));
    let messages = stop_recorder(recorder);
    assert!(!messages.contains("--switch-command failed"), "{messages}");
    let ends = sh("for file in fleet/day=*/*.parquet; do tail -c 4 $file; done").ok().stdout;
    assert_eq!(ends, "PAR1PAR1");
    assert!(!sh("ls").ok().stdout.contains("perf.data"));
}
