//! The keys that samples are grouped by: `report --sort` and `flamegraph --group-by`.
//!
//! A new key needs a variant and a line in [`KEYS`] here. Its value comes from `key_value.rs` if it
//! describes a frame, and from `key_reader.rs` otherwise.

/// One property that samples are grouped by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    /// A property of the sampled address or, with `--children`, of each frame.
    Frame(FrameKey),
    /// A property of the sample as a whole.
    Sample(SampleKey),
    /// A property of one of the sample's branches.
    Branch(BranchKey),
    /// A key for each field of the events.
    AllFields,
}

/// A property of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the table of keys gives each one's name and heading")]
pub enum FrameKey {
    Object,
    Symbol,
    SymbolOffset,
    Address,
    SourceLine,
    SourceFile,
}

/// A property of a sample.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the table of keys gives each one's name and heading")]
pub enum SampleKey {
    Comm,
    Thread,
    Process,
    Cpu,
    Time,
    Cgroup,
    Trace,
    /// The function that a probe is on, or else the one that was sampled. Only totals have it.
    Function,
    /// The value of `FIELD` or `EVENT.FIELD`.
    Field(String),
    /// The slot of a histogram by powers of two that a field's value falls in.
    Log2(String),
}

/// A property of a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the table of keys gives each one's name and heading")]
pub enum BranchKey {
    From(FrameKey),
    To(FrameKey),
    Cycles,
    Mispredicted,
}

/// Each key's name and heading. As in perf, `pid` is the thread and `tgid` is the process.
const KEYS: [(&str, &str, Key); 24] = {
    use BranchKey as B;
    use FrameKey as F;
    use SampleKey as S;
    [
        ("comm", "Command", Key::Sample(S::Comm)),
        ("tid", "    Pid:Command", Key::Sample(S::Thread)),
        ("pid", "    Pid:Command", Key::Sample(S::Thread)),
        ("tgid", "   Tgid", Key::Sample(S::Process)),
        ("cpu", "CPU", Key::Sample(S::Cpu)),
        ("time", "Time        ", Key::Sample(S::Time)),
        ("cgroup", "Cgroup", Key::Sample(S::Cgroup)),
        ("trace", "Trace output", Key::Sample(S::Trace)),
        ("trace_fields", "", Key::AllFields),
        ("dso", "Shared Object", Key::Frame(F::Object)),
        ("sym", "Symbol", Key::Frame(F::Symbol)),
        ("symbol", "Symbol", Key::Frame(F::Symbol)),
        ("symoff", "Symbol Offset", Key::Frame(F::SymbolOffset)),
        ("addr", "Address", Key::Frame(F::Address)),
        ("srcline", "Source:Line", Key::Frame(F::SourceLine)),
        ("srcfile", "Source File", Key::Frame(F::SourceFile)),
        ("dso_from", "Source Shared Object", Key::Branch(B::From(F::Object))),
        ("dso_to", "Target Shared Object", Key::Branch(B::To(F::Object))),
        ("symbol_from", "Source Symbol", Key::Branch(B::From(F::Symbol))),
        ("symbol_to", "Target Symbol", Key::Branch(B::To(F::Symbol))),
        ("addr_from", "Source Address", Key::Branch(B::From(F::SymbolOffset))),
        ("addr_to", "Target Address", Key::Branch(B::To(F::SymbolOffset))),
        ("cycles", "Basic Block Cycles", Key::Branch(B::Cycles)),
        ("mispredict", "Branch Mispredicted", Key::Branch(B::Mispredicted)),
    ]
};

impl Key {
    /// The key that has this name, or else a field. A leading dot always marks a field.
    pub fn named(name: &str) -> Self {
        match KEYS.into_iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) {
            Some((.., key)) => key,
            None => Self::Sample(SampleKey::Field(name.strip_prefix('.').unwrap_or(name).into())),
        }
    }

    pub(super) fn all_names() -> String {
        KEYS.map(|(name, ..)| name).join(", ")
    }

    /// The key's usual name, not yet escaped.
    pub fn name(&self) -> &str {
        self.name_and_heading().0
    }

    /// The heading of the key's column, not yet escaped.
    pub fn heading(&self) -> &str {
        self.name_and_heading().1
    }

    /// The field that the key reads, if it reads one.
    pub(super) fn field_path(&self) -> Option<&str> {
        match self {
            Self::Sample(SampleKey::Field(path) | SampleKey::Log2(path)) => Some(path),
            _ => None,
        }
    }

    fn name_and_heading(&self) -> (&str, &str) {
        if let Some(path) = self.field_path() {
            return (path, path);
        }
        let row = KEYS.into_iter().find(|(.., key)| key == self);
        row.map_or(("", ""), |(name, heading, _)| (name, heading))
    }
}
