//! What every format must show alike.

use crate::recordings::*;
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
