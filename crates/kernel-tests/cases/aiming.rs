//! Naming a service that is already running.

use probeline_kernel_tests::*;
use serde_json::{Value, json};

use crate::confinement::Cgroups;
use crate::reading::*;
use crate::totals::counts_by;

cases![a_service_is_named_in_many_ways, a_summary_of_many_processes_has_a_total];

/// Starts a shell with two `server`s below it, one of them a grandchild. Each makes 10 writes for a
/// line in its FIFO. They run as the user 7, in the cgroup of a unit.
fn start_service() -> Background {
    write("service", "server 10 <>one & (cp /usr/bin/server helper; ./helper 10 <>two; :) & wait");
    sh("mkfifo -m 666 one two; chmod 777 .; mkdir -p /sys/fs/cgroup/a/shop.service").ok();
    let service = spawn("exec within a/shop.service setpriv --reuid 7 bash service");
    service.await_stdout("ready");
    service.await_stdout("ready");
    service
}

/// Runs probeline while each server serves one request. Returns its stderr.
fn serve_once(service: &Background, arguments: &str) -> String {
    let tool = spawn(format!("probeline {arguments} -- sh -c 'echo started; read line'"));
    tool.await_stdout("started");
    for fifo in ["one", "two"] {
        sh(format!("echo main >{fifo}")).ok();
        service.await_stdout("done");
    }
    tool.send("");
    tool.wait().ok().stderr
}

fn a_service_is_named_in_many_ways() {
    let _cgroups = Cgroups::new();
    let service = start_service();
    let (master, both) = (service.pid(), json!({"server": 10, "helper": 10}));
    let ids = sh("grep -lE '^(server|helper)$' /proc/[0-9]*/comm | cut -d/ -f3").ok().stdout;
    for (target, expected) in [
        (format!("-p {master}"), json!({})),
        (format!("-p {master} --tree"), both.clone()),
        (format!("-p {master} --tree -i"), both.clone()),
        (format!("-p '{ids}'"), both.clone()),
        ("-p helper".into(), json!({"helper": 10})),
        ("-p helper,server".into(), both.clone()),
        ("-u 7".into(), both.clone()),
        ("--unit shop".into(), both.clone()),
    ] {
        let text = serve_once(&service, &format!("stat --json -e {WRITE} --by comm {target}"));
        let rows: Vec<Value> = text.lines().flat_map(serde_json::from_str).collect();
        assert_eq!(counts_by("comm", &rows), expected, "{target}");
        let is_noted = text.contains("leaves out 2 children that are already running; add --tree");
        assert_eq!(is_noted, expected == json!({}), "{target}: {text}");
    }
    for target in [format!("-p {master} --tree"), "--unit shop.service".into()] {
        serve_once(&service, &format!("record -e {WRITE} {target}"));
        assert_eq!(samples_of(WRITE, &script()), 20, "{target}");
    }
    for (target, expected) in [
        ("-p absent", "no process is named 'absent'"),
        ("-p ''", "it names no process"),
        ("-u absent", "there is no user 'absent'"),
        ("-u nobody", "has no process"),
        ("--unit absent", "no unit named absent.service has a process"),
        ("--tree", "required"),
    ] {
        assert_has(&sh(format!("probeline record {target} true")).fails().stderr, expected);
    }
    service.ctrl_c();
    sh("cd /sys/fs/cgroup/a; while read pid <shop.service/cgroup.procs; do kill -9 $pid; done; until rmdir shop.service; do :; done").ok();
}

fn a_summary_of_many_processes_has_a_total() {
    let text = sh("probeline trace -s -e write forks 3 5").ok().stderr;
    let total = text.split_once(" Total of 3 processes, ").expect(&text).1;
    let words: Vec<_> = total.lines().last().unwrap().split_whitespace().take(3).collect();
    assert_eq!(words, ["write", "15", "0"]);
    let json = sh("probeline trace -s --json -e write forks 3 5").ok().stdout;
    assert_has(json.lines().last().unwrap(), r#"{"type":"total","name":"write","calls":15,"#);
    assert!(!sh("probeline trace -s -e write threads 3 5").ok().stderr.contains("Total"));
}
