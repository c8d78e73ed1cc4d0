//! What the user should know about an answer that is otherwise complete.

use probeline_perf_data::Metadata;
use probeline_perf_data::attachment::Gap;
use probeline_perf_data::attr::software;
use probeline_perf_data::kind::CutMark;

use crate::escaped;

/// A gap in a recording, or in what could be made of it. Names are already escaped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Warning {
    #[error(transparent)]
    Format(#[from] probeline_perf_data::Warning),
    #[error("lost {0} records in all to full ring buffers")]
    LostRecords(u64),
    #[error("lost {count} records of event '{event}'")]
    LostOfEvent { event: String, count: u64 },
    #[error("lost {count} records of event '{event}' while its ring was paused for a snapshot")]
    LostWhilePaused { event: String, count: u64 },
    #[error("a filter dropped {count} samples of event '{event}'")]
    Filtered { event: String, count: u64 },
    #[error("left out {0} idle waits, whose stacks show no lock; --idle-waits shows them")]
    IdleWaits(u64),
    #[error(
        "a stream is read only once, so samples lack the arguments of their calls, and releases that end idle waits are kept"
    )]
    NoForesight,
    #[error("goroutines share threads, so other samples do not get the arguments of '{0}'")]
    GoroutineArguments(String),
    #[error("the kernel throttled event '{event}' {count} times, taking no samples meanwhile")]
    Throttled { event: String, count: u64 },
    #[error("the kernel skipped program '{program}' {count} times, in any task")]
    Missed { program: String, count: u64 },
    #[error("event '{0}' missed the first moment of a CPU that came online")]
    LateCpu(String),
    #[error("event '{0}' is pinned and found no counter, so it stopped early")]
    Evicted(String),
    #[error("event '{event}' missed an unknown number of samples {circumstance}")]
    Gap { event: String, circumstance: &'static str },
    #[error(
        "the pipe ends before its recorder had finished, so it may lack the last samples and losses"
    )]
    UnfinishedPipe,
    #[error("no kernel symbols: the recording is not known to be of the running kernel")]
    OtherKernel,
    #[error("no kernel symbols: the symbol list hides its addresses from this user")]
    HiddenKernelAddresses,
    #[error("no kernel symbols: the recording does not say where the kernel was loaded")]
    KernelNotPlaced,
    #[error("no kernel symbols: {0}")]
    BadKallsyms(String),
    #[error("no symbols for {path}: {reason}")]
    BadBinary { path: String, reason: String },
    #[error("no symbols for {path}: it is missing, {}", match build_id {
        Some(id) => format!("and no copy has its build id {id}"),
        None => "and has no recorded build id".into(),
    })]
    MissingBinary { path: String, build_id: Option<String> },
    #[error(
        "no symbols for {0}: it has no recorded build id, and the file at that path is not known to be the one that ran"
    )]
    ChangedBinary(String),
    #[error("inlined calls in {path} are not shown: {file} is missing or is from another build")]
    MissingDebugFile { path: String, file: String },
    #[error("generated code has no names: process {pid}{} left no perf map or jitdump file", match others {
        0 => String::new(),
        _ => format!(" and {others} more"),
    })]
    NoJitFile { pid: i32, others: usize },
    #[error("generated code may lack names from {path}: {reason}")]
    BadJitFile { path: String, reason: String },
    #[error("{0} has several functions at one address and another clock, so none of them is named")]
    UntimedJitDump(String),
    #[error("cannot unwind the copied stacks: only 64-bit tasks on x86-64 and arm64 are supported")]
    CannotUnwind,
    #[error("{count} of {total} stacks are truncated: {why}")]
    TruncatedStacks { count: u64, total: u64, why: Truncation },
    #[error("cannot read the tracepoint formats: {0}")]
    BadTracingData(String),
    #[error("the recording has no format for '{0}', so its fields are not shown")]
    NoFormat(String),
    #[error("cannot read the payload types of '{0}', so its fields are not shown")]
    BadPayloadTypes(String),
    #[error("left out {count} samples of '{event}': the event has no integer field '{field}'")]
    EventLacksField { event: String, field: String, count: u64 },
    #[error("event '{0}' is left out: it has no branches; --no-branch-stack shows its samples")]
    NoBranches(String),
    #[error("left out {count} samples of '{event}': their '{field}' is missing or negative")]
    SampleLacksWeight { event: String, field: String, count: u64 },
}

impl Warning {
    /// The gaps that the recorder noted when it finished the file. `names` are the events' names.
    pub fn of_attachments(metadata: &Metadata, names: &[String]) -> Vec<Self> {
        let attachments = &metadata.attachments;
        let missed = attachments.programs.iter().filter_map(|program| {
            let count = program.missed.filter(|&count| count > 0)?;
            Some(Self::Missed { program: escaped(&program.name), count })
        });
        // The event that tracks tasks has no samples to miss.
        let takes_samples =
            |event: usize| !metadata.events[event].attr.is_software(software::DUMMY);
        let events = names.iter().enumerate().filter(|&(event, _)| takes_samples(event));
        let gaps = events.filter_map(|(event, name)| match attachments.accounts.get(&event)?.gap {
            Gap::LateCpu => Some(Self::LateCpu(name.clone())),
            Gap::Evicted => Some(Self::Evicted(name.clone())),
            gap => Some(Self::Gap { event: name.clone(), circumstance: gap.circumstance()? }),
        });
        missed.chain(gaps).collect()
    }
}

/// Why a stack lacks its outermost frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum Truncation {
    #[error("they have as many frames as the event allows")]
    FrameLimit,
    #[error("they go on past the part of the stack that was copied")]
    EndOfCopy,
    #[error(
        "the kernel could not read them, as happens during exec and exit and on a page not in memory"
    )]
    Unreadable,
    #[error("they lead into code whose file or unwind table is missing")]
    Unwinder,
    #[error(
        "their user frames were deferred, and the thread exited or the recording ended first, or the frames were lost"
    )]
    Deferred,
    #[error("each stands for several paths to one allocation, and ends where those part")]
    Merged,
    #[error("a ring or the table of allocation sites was full when they were to be taken")]
    NoCopy,
}

impl From<CutMark> for Truncation {
    fn from(mark: CutMark) -> Self {
        match mark {
            CutMark::FrameLimit => Self::FrameLimit,
            CutMark::EndOfCopy => Self::EndOfCopy,
            CutMark::Unreadable => Self::Unreadable,
            CutMark::NoWayOn => Self::Unwinder,
            CutMark::Merged => Self::Merged,
            CutMark::NoCopy => Self::NoCopy,
        }
    }
}

impl Truncation {
    pub(crate) const ALL: [Self; 7] = [
        Self::FrameLimit,
        Self::EndOfCopy,
        Self::Unreadable,
        Self::Unwinder,
        Self::Deferred,
        Self::Merged,
        Self::NoCopy,
    ];
}
