//! Where a filter finds each word, in the moment before the kernel writes a sample.

use probeline_symbols::probes::Architecture;
use probeline_syntax::filter::sample::Word;
use probeline_sys::bpf::instruction::{FRAME, R0, R1, R2, R3, Register};
pub(super) use probeline_sys::bpf::instruction::{R6 as CONTEXT, R8 as SAMPLE, R9 as SAMPLE_FLAGS};

use crate::code::assembler::Condition::*;
use crate::code::assembler::Operation::*;
use crate::code::assembler::Width::*;
use crate::code::assembler::{Assembler, Width};
use crate::helper::Helper;

/// The 16 bytes of stack through which helpers return values.
pub(super) const SPARE: i16 = -16;
/// In a program's context the period and the address follow the registers.
pub(in crate::code) const PERIOD: i16 = Architecture::NATIVE.registers_size;
const ADDRESS: i16 = PERIOD + 8;
/// What a sample says when its PMU knows of no data source.
const NO_DATA_SOURCE: i32 = 0x0508_0021;

/// What a filter's code depends on.
#[derive(Clone, Copy)]
pub struct KernelFacts<'a> {
    /// Whether a sample is filled in before its program runs, as it is since Linux 6.3.
    pub prepares_samples: bool,
    /// Whether samples have the cgroups of the unified hierarchy.
    pub has_unified_cgroups: bool,
    /// Whether samples have the process ids of the initial pid namespace.
    pub has_first_pids: bool,
    /// The offset of a member of one of its structs.
    pub offset_of: &'a dyn Fn(&'static str, &'static str) -> Option<u32>,
}

/// The kernel lacks something that the code must read.
#[derive(Debug, thiserror::Error)]
#[error("the kernel's BTF does not have {0}.{1}")]
pub struct MissingMember(&'static str, &'static str);

#[derive(Clone, Copy)]
pub(super) enum WordSource {
    Context(i16),
    Helper(Helper),
    LowHalf(Helper),
    HighHalf(Helper),
    /// At this offset in the running thread's name.
    Name(i16),
    /// In a member of the kernel's `perf_sample_data`, which is valid only if its field is flagged.
    Sample {
        member: &'static str,
        offset: u32,
        size: u8,
    },
}

impl WordSource {
    pub const fn sample(member: &'static str) -> Self {
        Self::Sample { member, offset: 0, size: 8 }
    }

    /// The helper's whole result in place of a half, so that one call serves both halves.
    pub fn whole(self) -> Self {
        match self {
            Self::LowHalf(helper) | Self::HighHalf(helper) => Self::Helper(helper),
            other => other,
        }
    }

    /// Turns the [whole](Self::whole) in `r0` into this source's word.
    pub fn keep_own_half(self, code: &mut Assembler) {
        match self {
            Self::LowHalf(_) => code.set_32(R0, R0),
            Self::HighHalf(_) => code.apply(ShiftRight, R0, 32),
            _ => {}
        }
    }
}

impl KernelFacts<'_> {
    /// Whether a program can get the value that the recording would have.
    pub fn knows(&self, word: Word) -> bool {
        self.source(word).is_some()
    }

    pub(super) fn source(&self, word: Word) -> Option<WordSource> {
        let prepared = |source| self.prepares_samples.then_some(source);
        let id = |offset| prepared(WordSource::Sample { member: "tid_entry", offset, size: 4 });
        Some(match word {
            Word::Ip => WordSource::Context(Architecture::NATIVE.ip as i16),
            Word::Period => WordSource::Context(PERIOD),
            Word::Address if self.prepares_samples => WordSource::Context(ADDRESS),
            Word::Cpu => WordSource::LowHalf(Helper::bpf_get_smp_processor_id),
            Word::Pid if self.has_first_pids => {
                WordSource::HighHalf(Helper::bpf_get_current_pid_tgid)
            }
            Word::Tid if self.has_first_pids => {
                WordSource::LowHalf(Helper::bpf_get_current_pid_tgid)
            }
            Word::Cgroup if self.has_unified_cgroups => {
                WordSource::Helper(Helper::bpf_get_current_cgroup_id)
            }
            Word::Uid => WordSource::LowHalf(Helper::bpf_get_current_uid_gid),
            Word::Gid => WordSource::HighHalf(Helper::bpf_get_current_uid_gid),
            Word::NameStart => WordSource::Name(0),
            Word::NameEnd => WordSource::Name(8),
            // These come from the PMU's driver, before the program runs.
            Word::Address => WordSource::sample("addr"),
            Word::Weight => WordSource::sample("weight"),
            Word::DataSource => WordSource::sample("data_src"),
            Word::Transaction => WordSource::sample("txn"),
            Word::Pid => id(0)?,
            Word::Tid => id(4)?,
            Word::Time => prepared(WordSource::sample("time"))?,
            Word::Id => prepared(WordSource::sample("id"))?,
            Word::Cgroup => prepared(WordSource::sample("cgroup"))?,
            Word::PhysicalAddress => prepared(WordSource::sample("phys_addr"))?,
            Word::DataPageSize => prepared(WordSource::sample("data_page_size"))?,
            Word::CodePageSize => prepared(WordSource::sample("code_page_size"))?,
        })
    }

    pub(super) fn offset(
        &self,
        structure: &'static str,
        member: &'static str,
    ) -> Result<u32, MissingMember> {
        (self.offset_of)(structure, member).ok_or(MissingMember(structure, member))
    }

    /// Sets [`SAMPLE`] and [`SAMPLE_FLAGS`]. A helper that reads the program's context sees the
    /// kernel's own struct, which points to the sample.
    pub(super) fn find_sample(&self, code: &mut Assembler) -> Result<(), MissingMember> {
        code.peek(8, CONTEXT, self.offset("bpf_perf_event_data_kern", "data")?);
        code.set(SAMPLE, R0);
        match (self.offset_of)("perf_sample_data", "sample_flags") {
            Some(flags) => code.peek(8, SAMPLE, flags),
            // A kernel without the flags fills in all that comes from the PMU's driver.
            None => code.set(R0, -1),
        }
        code.set(SAMPLE_FLAGS, R0);
        Ok(())
    }

    /// Puts `word` in `r0`.
    pub(super) fn fetch(
        &self,
        code: &mut Assembler,
        word: Word,
        source: WordSource,
    ) -> Result<(), MissingMember> {
        match source {
            WordSource::Context(offset) => code.load(U64, R0, CONTEXT, offset),
            WordSource::Helper(helper)
            | WordSource::LowHalf(helper)
            | WordSource::HighHalf(helper) => {
                code.call(helper);
                source.keep_own_half(code);
            }
            WordSource::Name(offset) => {
                // Some kernels leave the bytes after the NUL as they were.
                code.store(U64, FRAME, SPARE, 0);
                code.store(U64, FRAME, SPARE + 8, 0);
                code.copy_name(SPARE);
                code.load(U64, R0, FRAME, SPARE + offset);
            }
            WordSource::Sample { member, offset, size } => {
                let unflagged = code.label();
                code.set(R0, if word == Word::DataSource { NO_DATA_SOURCE } else { 0 });
                code.set(R1, SAMPLE_FLAGS);
                code.apply(And, R1, word.field().bits() as i32);
                code.jump_if(R1, Equal, 0, unflagged);
                code.peek(size, SAMPLE, self.offset("perf_sample_data", member)? + offset);
                code.place(unflagged);
            }
        }
        Ok(())
    }
}

impl Assembler {
    /// Puts in `r0` the `size` bytes of kernel memory at `offset` from `base`, or else zero.
    pub(super) fn peek(&mut self, size: u8, base: Register, offset: u32) {
        self.set_sum(R3, base, offset as i32);
        self.set_sum(R1, FRAME, i32::from(SPARE));
        self.set(R2, i32::from(size));
        self.call(Helper::bpf_probe_read_kernel);
        self.load(Width::of(size), R0, FRAME, SPARE);
    }

    /// Counts the verdict in `r0` in the pair of counts at `r1`.
    pub(super) fn count_verdict(&mut self) {
        self.set(R2, R0);
        self.apply(ShiftLeft, R2, 3);
        self.apply(Add, R1, R2);
        self.increment();
    }
}
