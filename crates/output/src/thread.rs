//! Profiles by thread, as pprof and the Firefox Profiler require them.

use probeline_analysis::profile::{FrameDetail, Key, Options, Profile, SampleKey, Stack};

/// The options of a profile whose stacks each belong to one thread.
pub fn profile_options(weight: Option<String>) -> Options {
    Options {
        keys: [SampleKey::Process, SampleKey::Thread, SampleKey::Comm].map(Key::Sample).into(),
        weight,
        branches: Some(false),
        chains: true,
        detail: FrameDetail::Mapping,
        ..Options::default()
    }
}

/// The thread that a stack was sampled in. An id that was not sampled is -1.
pub struct Thread<'a> {
    pub pid: i32,
    pub tid: i32,
    /// The thread's name at the time, escaped.
    pub name: &'a str,
}

impl<'a> Thread<'a> {
    pub fn of(stack: &Stack, profile: &'a Profile) -> Self {
        let [pid, tid, comm] = [0, 1, 2].map(|key| profile.value(stack, key));
        Self { pid: pid.number as i32, tid: tid.number as i32, name: &comm.text }
    }
}
