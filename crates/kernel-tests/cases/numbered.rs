//! What the cases use to record the `numbered` workload, and to check its numbers.

use std::ops::RangeInclusive;

use probeline_kernel_tests::*;

use crate::reading::*;

pub struct Numbered(pub Background);

impl Numbered {
    /// On one CPU, so that one ring has all of its events.
    pub fn start() -> Self {
        let workload = spawn("taskset -c 1 numbered");
        workload.await_stdout("ready");
        Self(workload)
    }

    pub fn record(&self, arguments: &str) -> Background {
        start_recorder(&format!("-p {} {arguments}", self.0.pid()))
    }

    pub fn make(&self, request: impl ToString) {
        self.0.send(&request.to_string());
        self.0.await_stdout("done");
    }
}

/// The sizes of the writes in a listing.
pub fn numbers_in(text: &str) -> Vec<u64> {
    let number = |line: &str| match line.split_once("count: 0x") {
        Some((_, digits)) => u64::from_str_radix(digits.get(..8)?, 16).ok(),
        // A perf that is too old for the kernel's format lists the fields instead.
        None => values(line, "count").first()?.parse().ok(),
    };
    text.lines().filter_map(number).collect()
}

pub fn numbers(file: &str) -> Vec<u64> {
    numbers_in(&sh(format!("probeline script -i {file}")).ok().stdout)
}

/// The same, after checking that both versions of perf agree.
pub fn agreed_numbers(file: &str) -> Vec<u64> {
    let ours = numbers(file);
    for perf in ["perf", "perf-6.12"] {
        assert_numbers(&numbers_in(&sh(format!("{perf} script -G -i {file}")).ok().stdout), &ours);
    }
    ours
}

#[track_caller]
pub fn assert_numbers(found: &[u64], expected: &[u64]) {
    let place = found.iter().zip(expected).position(|(found, expected)| found != expected);
    let difference = place.map(|at| (at, found[at], expected[at]));
    assert_eq!((difference, found.len()), (None, expected.len()));
}

#[track_caller]
pub fn assert_run(found: &[u64], expected: RangeInclusive<u64>) {
    assert_numbers(found, &Vec::from_iter(expected));
}

/// Waits for the next finished file, and returns its name.
pub fn next_dump(recorder: &Background) -> String {
    let line = recorder.await_stderr("[ perf record: Dump ");
    line.split(' ').nth(4).expect("a name").to_owned()
}

pub fn switch(recorder: &Background) -> String {
    recorder.signal(Signal::USR2);
    next_dump(recorder)
}

/// The finished files, oldest first.
pub fn stamped_files() -> Vec<String> {
    sh("ls | grep -E '^perf.data.[0-9]{16}$'").ok().stdout.lines().map(Into::into).collect()
}

/// The number in front of `word` on the summary's line for the writes.
pub fn accounted(messages: &str, word: &str) -> u64 {
    let line = messages
        .lines()
        .find(|line| line.starts_with(&format!("[ event {WRITE}: ")))
        .expect(messages);
    let before = line.split_once(&format!(" {word}")).expect(line).0;
    before.rsplit(' ').next().and_then(|number| number.parse().ok()).expect(line)
}
