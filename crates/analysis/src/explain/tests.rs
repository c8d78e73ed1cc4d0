//! A simulated CPU, whose switches are replayed with some of them lost.

use probeline_perf_data::Origin;

use super::facts::{Fact, SampledWait, Switch, What};
use super::schedule::{Block, WokenBy};
use super::story::Teller;
use super::*;

const MS: u64 = 1_000_000;

fn switch(time: u64, tid: i32, switch: Switch) -> Fact {
    let origin = Origin { pid: 1, tid, time, cpu: 0, ..Origin::default() };
    Fact { origin, name: Some(format!("thread{tid}").into()), what: What::Switch(switch) }
}

#[test]
fn the_parts_add_up_and_a_lost_switch_is_never_guessed() {
    let mut random = fastrand::Rng::with_seed(18);
    for round in 0..300 {
        let (mut replay, mut time, mut running) = (Replay::default(), MS, 1);
        let (mut left, mut first, mut last) = ([0; 4], None, 0);
        // The time that thread 1 really spent running, queued and blocked, and the part that was lost.
        let (mut truth, mut lost) = ([0; 3], 0);
        for _ in 0..random.usize(..60) {
            let (ran, next) = (random.u64(1..9) * MS, 1 + (running + random.usize(..2)) % 3);
            time += ran;
            left[running] = time;
            let waited = if left[next] == 0 { 0 } else { time - left[next] };
            let runnable = random.u64(..=waited / MS) * MS;
            let block =
                Block { woken_by: WokenBy::Thread, other_tid: running as i32, ..Block::default() };
            let block = (waited > runnable).then(|| block.into());
            let parts = match (running, next) {
                (1, _) => [ran, 0, 0],
                (_, 1) => [0, runnable, waited - runnable],
                _ => [0; 3],
            };
            if parts != [0; 3] {
                (first, last) = (first.or(Some(time - ran)), time);
            }
            if round % 2 == 1 && random.u8(..5) == 0 {
                lost += parts.iter().sum::<u64>();
            } else {
                truth = [0, 1, 2].map(|it| truth[it] + parts[it]);
                let own = Switch {
                    ran,
                    waited,
                    runnable,
                    queued: runnable,
                    next: next as i32,
                    block,
                    ..Switch::default()
                };
                replay.add(switch(time, running as i32, own));
            }
            running = next;
        }
        let story = Teller::new(&replay.finish(true)).tell(1, &[[first.unwrap_or(0), last]]);
        assert_eq!([story.running_ns, story.queued_ns(), story.blocked_ns()], truth);
        assert_eq!(story.unrecorded_ns, lost);
    }
}

#[test]
fn a_queue_for_one_lock_leads_to_its_first_holder() {
    let mut replay = Replay::default();
    // Thread 1 runs for 100 ms and hands the lock to 2, which hands it to 3, and that one to 4.
    for tid in 1..4 {
        let time = (100 + tid as u64) * MS;
        let block = Some(
            Block { lock: 8, woken_by: WokenBy::Thread, other_tid: tid, ..Block::default() }.into(),
        );
        let ran = if tid == 1 { 100 * MS } else { MS };
        replay.add(switch(
            time,
            tid,
            Switch { ran, waited: time - MS, next: tid + 1, block, ..Switch::default() },
        ));
    }
    let story = Teller::new(&replay.finish(true)).tell(4, &[[MS, 103 * MS]]);
    let Waker::Thread(holder) = &story.waits[0].waker else { panic!("no thread has woken it") };
    assert_eq!((&*holder.thread.name, holder.overtakers), ("thread1", 2));
    assert_eq!(holder.story.as_ref().unwrap().running_ns, 100 * MS);
}

/// How much of the first 100 ms was queued, blocked and unrecorded, by one sample of a wait.
fn parts_of_wait(runnable: u64, is_unfinished: bool) -> [u64; 3] {
    let mut replay = Replay::default();
    replay.add(switch(MS, 2, Switch::default()));
    let block = Block { is_unfinished, ..Block::default() }.into();
    let what = What::Wait(SampledWait { length: 100 * MS, runnable, is_throttled: false, block });
    replay.add(Fact { what, ..switch(100 * MS, 1, Switch::default()) });
    let story = Teller::new(&replay.finish(true)).tell(1, &[[0, 100 * MS]]);
    [story.queued_ns(), story.blocked_ns(), story.unrecorded_ns].map(|it| it / MS)
}

#[test]
fn a_thread_that_was_woken_but_never_ran_is_not_called_blocked() {
    assert_eq!(parts_of_wait(90 * MS, true), [90, 10, 0]);
    assert_eq!(parts_of_wait(0, true), [0, 100, 0]);
}

#[test]
fn a_wait_whose_wake_up_was_missed_is_not_divided() {
    assert_eq!(parts_of_wait(0, false), [0, 0, 100]);
}
