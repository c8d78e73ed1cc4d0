//! Places the two programs that time a function's calls, so that they see the same functions.

use std::path::PathBuf;

use probeline_bpf::builtins::Timing;
use probeline_bpf::code::Context;
use probeline_symbols::probes::fetch::{Fetch, Start};
use probeline_symbols::probes::{Architecture, ResultType, Site};

use super::hooks::Hooks;
use super::probes::{user_context, user_points};
use crate::plan::programs::point::ProbePoint;

const NATIVE: &Architecture = Architecture::NATIVE;

/// What the recorder needs to report the waits or calls that have not ended.
pub struct TimerPlan {
    pub timing: Timing,
    /// The index of the program that visits every thread.
    pub iterator: usize,
    /// The map that holds `min_ns`, and its offset there.
    pub threshold: Option<(String, usize)>,
}

pub struct TimedFunctions {
    pub sites: Vec<Site>,
    /// The program or library, unless they are the kernel's.
    pub file: Option<PathBuf>,
}

impl TimedFunctions {
    pub fn hooks(&self, is_return: bool) -> Hooks {
        let sites = self.sites.iter().cloned();
        let (context, points) = match &self.file {
            Some(file) => {
                let points: Vec<_> =
                    sites.flat_map(|site| user_points(site, file, is_return, false)).collect();
                (user_context(is_return, &points), points)
            }
            None => {
                let point = |site| ProbePoint { is_return, ..ProbePoint::new(site, None) };
                (Context::Kprobe, sites.map(point).collect())
            }
        };
        Hooks::of_probes(context, points, |site| is_return.then(|| self.registers_at_return(site)))
    }

    /// The result, extended to a whole register, and its `enum result_type` as the second argument.
    fn registers_at_return(&self, site: &Site) -> Vec<(u16, Fetch)> {
        let from = |start| Fetch { start, steps: Vec::new() };
        let whole = || from(Start::Register(NATIVE.return_value));
        let (result, result_type) = match &site.result {
            ResultType::None => (from(Start::Constant(0)), 0),
            ResultType::Unknown => (whole(), 1),
            ResultType::Signed(fetch) => (fetch.clone(), 1),
            ResultType::Unsigned(fetch) => (fetch.clone(), 2),
            ResultType::Pointer => (whole(), 3),
        };
        let mut registers = vec![
            (NATIVE.return_value, result),
            (NATIVE.arguments[1], from(Start::Constant(result_type))),
        ];
        if self.file.is_some() {
            registers.extend([NATIVE.ip, NATIVE.sp].map(|it| (it, from(Start::Register(it)))));
        }
        registers
    }
}
