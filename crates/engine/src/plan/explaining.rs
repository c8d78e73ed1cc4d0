//! The events that `--explain` adds. They see every task, since any can be a waker or take the CPU.

use probeline_bpf::builtins::SCHEDULER;

/// A wait gets stacks if it is at least this share of the shortest call that is recorded.
const WAITS_PER_CALL: u64 = 10;
const LEAST_WAIT_NS: u64 = 1_000_000;
const MOST_WAIT_NS: u64 = 100_000_000;
/// The clock's rate aims at this many samples in such a call.
const SAMPLES_PER_CALL: u64 = 10;
/// This stands in for a threshold that is not known, or that is zero.
const USUAL_CALL_NS: u64 = 50_000_000;

/// The events, in the syntax of `-e`. `has_frequency` tells that the user has chosen how often to sample.
pub fn events(shortest_call_ns: Option<u64>, has_frequency: bool) -> [String; 2] {
    let call_ns = shortest_call_ns.filter(|&it| it > 0).unwrap_or(USUAL_CALL_NS);
    let wait_ns = (call_ns / WAITS_PER_CALL).clamp(LEAST_WAIT_NS, MOST_WAIT_NS);
    // A rate that is not round does not beat with periodic work.
    let frequency = (SAMPLES_PER_CALL * 1_000_000_000 / call_ns).clamp(100, 250) - 1;
    let rate = if has_frequency { String::new() } else { format!(",freq={frequency}") };
    [
        format!("{}/min={wait_ns}ns,call-graph=full/", SCHEDULER.name),
        format!("cpu-clock/name=cpu-clock,call-graph=full{rate}/I"),
    ]
}
