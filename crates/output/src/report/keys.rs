//! `--sort`: what rows are told apart by.

use std::str::FromStr;

/// What a column shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Key {
    /// Something about the sampled address or, with `--children`, about each frame.
    Place(PlaceKey),
    /// Something about the sample as a whole.
    Sample(SampleKey),
    /// Something about one of its branches.
    Branch(BranchKey),
    /// A column for each field of the event.
    AllFields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PlaceKey {
    Object,
    Symbol,
    SymbolOffset,
    Address,
    SourceLine,
    SourceFile,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum SampleKey {
    Comm,
    Thread,
    Process,
    Cpu,
    Time,
    Cgroup,
    Trace,
    /// `FIELD` or `EVENT.FIELD`.
    Field(String),
    /// The power of two that a field's value reaches.
    Magnitude(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BranchKey {
    From(PlaceKey),
    To(PlaceKey),
    Cycles,
    Mispredicted,
}

/// Each key's name and heading.
const KEYS: [(&str, &str, Key); 24] = {
    use {BranchKey as B, PlaceKey as P, SampleKey as S};
    [
        ("comm", "Command", Key::Sample(S::Comm)),
        ("pid", "    Pid:Command", Key::Sample(S::Thread)),
        ("tid", "    Pid:Command", Key::Sample(S::Thread)),
        ("tgid", "   Tgid", Key::Sample(S::Process)),
        ("cpu", "CPU", Key::Sample(S::Cpu)),
        ("time", "Time        ", Key::Sample(S::Time)),
        ("cgroup", "Cgroup", Key::Sample(S::Cgroup)),
        ("trace", "Trace output", Key::Sample(S::Trace)),
        ("trace_fields", "", Key::AllFields),
        ("dso", "Shared Object", Key::Place(P::Object)),
        ("sym", "Symbol", Key::Place(P::Symbol)),
        ("symbol", "Symbol", Key::Place(P::Symbol)),
        ("symoff", "Symbol Offset", Key::Place(P::SymbolOffset)),
        ("addr", "Address", Key::Place(P::Address)),
        ("srcline", "Source:Line", Key::Place(P::SourceLine)),
        ("srcfile", "Source File", Key::Place(P::SourceFile)),
        ("dso_from", "Source Shared Object", Key::Branch(B::From(P::Object))),
        ("dso_to", "Target Shared Object", Key::Branch(B::To(P::Object))),
        ("symbol_from", "Source Symbol", Key::Branch(B::From(P::Symbol))),
        ("symbol_to", "Target Symbol", Key::Branch(B::To(P::Symbol))),
        ("addr_from", "Source Address", Key::Branch(B::From(P::SymbolOffset))),
        ("addr_to", "Target Address", Key::Branch(B::To(P::SymbolOffset))),
        ("cycles", "Basic Block Cycles", Key::Branch(B::Cycles)),
        ("mispredict", "Branch Mispredicted", Key::Branch(B::Mispredicted)),
    ]
};

impl Key {
    pub fn named(name: &str) -> Self {
        let known = KEYS.into_iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
        known.map_or_else(|| Self::Sample(SampleKey::Field(name.into())), |(_, _, key)| key)
    }

    pub fn names() -> String {
        KEYS.map(|(name, ..)| name).join(", ")
    }

    pub fn heading(&self) -> &str {
        match self {
            Self::Sample(SampleKey::Field(name) | SampleKey::Magnitude(name)) => name,
            _ => {
                KEYS.into_iter().find(|(.., key)| key == self).map_or("", |(_, heading, _)| heading)
            }
        }
    }
}

/// A list of keys with commas. One that starts with `+` follows the default keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SortKeys {
    pub(super) replaces_defaults: bool,
    pub(super) keys: Vec<Key>,
    /// perf's `sample` and `period` ask for a column of totals.
    pub(super) shows_samples: bool,
    pub(super) shows_period: bool,
}

impl FromStr for SortKeys {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let list = text.strip_prefix('+');
        let mut sort = Self { replaces_defaults: list.is_none(), ..Self::default() };
        for name in list.unwrap_or(text).split(',').map(str::trim) {
            match name {
                "" => return Err("expected keys with commas between them, such as comm,dso"),
                // Rows are always in this order.
                "overhead" => {}
                "sample" => sort.shows_samples = true,
                "period" => sort.shows_period = true,
                _ => sort.keys.push(Key::named(name.strip_suffix("/raw").unwrap_or(name))),
            }
        }
        Ok(sort)
    }
}
