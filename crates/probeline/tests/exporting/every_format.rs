//! What every format must show alike.

use crate::recordings::*;
use crate::support::payload_types;
use crate::workplace::*;
use crate::{ctf, pprof};

#[test]
fn a_stack_that_was_cut_short_has_a_root_that_says_so() {
    let mut recording = described();
    recording.records.push(sample(server(0, 0), MS, &[PARSE; 127], &[]));
    recording.records.push(sample(server(0, 1), MS, &[INDEX; 126], &[]));
    let place = Workplace::with(&recording.file());

    let (folded, _) = place.probeline("flamegraph --folded");
    assert_has(&folded, "server;[truncated];parse;");
    assert_has(&folded, "server;operator[];");
    for (format, root) in [
        ("jsonl", r#""symbol":"[truncated]""#),
        ("json", r#""symbol": "[truncated]""#),
        ("firefox", r#""stringArray":["[truncated]""#),
    ] {
        let (text, _) = place.probeline(&format!("data convert --to-{format} -"));
        assert_eq!(text.matches(root).count(), 1, "{text}");
    }
    assert_has(&pprof::show(&place, "", "-top"), " 1ms 50.00% [truncated]\n");
    let (lines, _) = ctf::print(&place, "");
    assert!(lines[0].ends_with("[128] = 0x0 ] }") && !lines[1].contains("0x0 "), "{lines:?}");
}

#[test]
fn a_big_endian_field_has_the_value_that_script_prints() {
    let event = "typedef unsigned short __be16; struct event { __be16 port, others[3]; };";
    let types = payload_types(event, "sizeof e");
    let mut recording = described();
    recording.records[0] = attached(|records| records.payload_types(3, &types).unwrap());
    recording.records.push(sample(server(2, 0), 1, &[MAIN], &raw(&[&[1, 187, 0, 80, 0, 0, 0, 0]])));
    let place = Workplace::with(&recording.file());
    for (command, expected) in [
        ("script", "port=443 others=[80,"),
        ("data convert --to-jsonl -", r#""port":443,"others":[80,"#),
        ("data convert --to-json -", r#""port": "443""#),
        ("data convert --to-firefox -", "port=443 others=[80,"),
        ("flamegraph --folded --group-by port -w others[0]", "port=443;main 80\n"),
    ] {
        assert_has(&place.probeline(command).0, expected);
    }
    assert_has(&pprof::show(&place, "-w port", "-top"), "of 443 total");
    assert_has(&ctf::print(&place, "").0[0], "port = 443, others = [ [0] = 80,");
}
