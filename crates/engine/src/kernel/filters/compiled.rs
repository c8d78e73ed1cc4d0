//! A filter with a program of its own.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use probeline_bpf::code::filter::{KernelFacts, compiled};
use probeline_syntax::filter::Verdicts;
use probeline_syntax::filter::steps::Step;
use probeline_sys::bpf::{Map, Program, ProgramType};
use probeline_sys::shared_memory::SharedMemory;

/// They are mapped, since the kernel discards the samples that interrupt a map's system call.
pub struct Counts(SharedMemory);

pub fn load(
    steps: &[Step],
    kernel: &KernelFacts,
    next: Option<RawFd>,
) -> Result<(Program, Counts)> {
    let (map, memory) = Map::shared("probeline_count", compiled::COUNTS_SIZE)?;
    let code = compiled::assemble(steps, kernel, map.as_raw_fd(), next)?;
    Ok((Program::load("probeline_keep", ProgramType::Sample, &code)?, Counts(memory)))
}

impl Counts {
    pub fn verdicts(&self) -> Verdicts {
        let sum =
            |kept| compiled::counts(kept).map(|at| self.0.double_word(at).load(Relaxed)).sum();
        Verdicts { kept: sum(true), dropped: sum(false) }
    }
}
