//! `-F`: which pieces of a sample are printed.

use std::str::FromStr;

use bitflags::bitflags;
use probeline_perf_data::attr::{Attr, SampleType, pmu, software};

bitflags! {
    /// Pieces of a sample's text.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Fields: u32 {
        const COMM = 1 << 0;
        const PID = 1 << 1;
        const TID = 1 << 2;
        const CPU = 1 << 3;
        const TIME = 1 << 4;
        const PERIOD = 1 << 5;
        const EVENT = 1 << 6;
        const TRACE = 1 << 7;
        const ADDR = 1 << 8;
        const DATA_SRC = 1 << 9;
        const WEIGHT = 1 << 10;
        const INS_LAT = 1 << 11;
        const RETIRE_LAT = 1 << 12;
        const IP = 1 << 13;
        const SYM = 1 << 14;
        const SYMOFF = 1 << 15;
        const DSO = 1 << 16;
        const BPF_OUTPUT = 1 << 17;
        const PHYS_ADDR = 1 << 18;
        const DATA_PAGE_SIZE = 1 << 19;
        const CODE_PAGE_SIZE = 1 << 20;
        const MISC = 1 << 21;
        const TOD = 1 << 22;
        const CGROUP = 1 << 23;
        const DSOFF = 1 << 24;
        const SRCLINE = 1 << 25;
        const IREGS = 1 << 26;
        const UREGS = 1 << 27;
        const BRSTACK = 1 << 28;
        const BRSTACKSYM = 1 << 29;
        const BRSTACKOFF = 1 << 30;
    }
}

/// perf's other fields, which decode instructions, hardware traces, guests or `perf stat`'s counts.
const UNSUPPORTED: &str = "brstackinsn brstackinsnlen brstackdisasm brcntr callindent insn insnlen \
    disasm synth metric srccode ipc machine_pid vcpu flags";

/// Why a choice of fields cannot be honoured.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum FieldError {
    #[error("unknown field {0:?}; the fields are {all}", all = Fields::all().names())]
    Unknown(String),
    #[error("perf's field {0:?} is not supported; the fields are {all}", all = Fields::all().names())]
    Unsupported(String),
    #[error("unknown event type {0:?}; the types are hw, sw, trace, raw and break")]
    UnknownType(String),
    #[error("no fields are named")]
    Empty,
    #[error("a list either names all its fields or adjusts the defaults with + and -, not both")]
    Mixed,
    // In perf's words, which BOLT looks for.
    #[error(
        "Samples for '{event}' event do not have {attribute} attribute set. \
         Cannot print '{field}' field."
    )]
    NotSampled { event: String, attribute: &'static str, field: String },
    #[error("cannot print tod: the recording does not tie its clock to the date; record with -k")]
    NoClock,
    #[error("cannot print {field} without {needs}; add that to -F")]
    Needs { field: String, needs: &'static str },
}

impl Fields {
    const LOCATION: Self = Self::IP.union(Self::SYM).union(Self::SYMOFF).union(Self::DSO);
    /// The fields that describe an address.
    pub const ADDRESS_DETAILS: Self = Self::LOCATION.union(Self::DSOFF).union(Self::SRCLINE);
    pub const BRANCHES: Self = Self::BRSTACK.union(Self::BRSTACKSYM).union(Self::BRSTACKOFF);

    fn names(self) -> String {
        let names = self.iter_names().map(|(name, _)| name.to_lowercase());
        names.collect::<Vec<_>>().join(", ").replace("bpf_output", "bpf-output")
    }

    fn named(name: &str) -> Result<Self, FieldError> {
        Self::all().iter().find(|field| field.names() == name).ok_or_else(|| {
            if UNSUPPORTED.split(' ').any(|known| known == name) {
                FieldError::Unsupported(name.into())
            } else {
                FieldError::Unknown(name.into())
            }
        })
    }

    /// The fields that the event's samples can fill.
    fn sampled_by(attr: &Attr) -> Self {
        let missing = NEEDS.into_iter().filter(|(_, bits)| !attr.sample_type.intersects(*bits));
        let mut fields = missing.fold(Self::all(), |fields, (missing, _)| fields - missing);
        fields.set(Self::TRACE, attr.pmu == pmu::TRACEPOINT);
        fields.set(Self::BPF_OUTPUT, attr.is_software(software::BPF_OUTPUT));
        fields
    }
}

/// Fields, and the bits of which an event must sample one to fill them.
const NEEDS: [(Fields, SampleType); 15] = {
    use Fields as F;
    use SampleType as S;
    [
        (F::PID.union(F::TID), S::TID),
        (F::CPU, S::CPU),
        (F::TIME.union(F::TOD), S::TIME),
        (F::ADDR, S::ADDR),
        (F::DATA_SRC, S::DATA_SRC),
        (F::WEIGHT, S::WEIGHT.union(S::WEIGHT_STRUCT)),
        (F::INS_LAT.union(F::RETIRE_LAT), S::WEIGHT_STRUCT),
        (F::CGROUP, S::CGROUP),
        (F::IP, S::IP),
        (F::IREGS, S::REGS_INTR),
        (F::UREGS, S::REGS_USER),
        (F::BRANCHES, S::BRANCH_STACK),
        (F::PHYS_ADDR, S::PHYS_ADDR),
        (F::DATA_PAGE_SIZE, S::DATA_PAGE_SIZE),
        (F::CODE_PAGE_SIZE, S::CODE_PAGE_SIZE),
    ]
};

/// The kinds of event that have their own default fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EventType {
    Hardware,
    Software,
    Tracepoint,
    Raw,
    Breakpoint,
    Other,
}

impl EventType {
    pub fn of(attr: &Attr) -> Self {
        match attr.pmu {
            pmu::HARDWARE | pmu::HW_CACHE => Self::Hardware,
            pmu::SOFTWARE => Self::Software,
            pmu::TRACEPOINT => Self::Tracepoint,
            pmu::RAW => Self::Raw,
            pmu::BREAKPOINT => Self::Breakpoint,
            _ => Self::Other,
        }
    }

    fn defaults(self, tracepoint_chains: bool) -> Fields {
        let common = Fields::COMM | Fields::TID | Fields::CPU | Fields::TIME | Fields::EVENT;
        match self {
            Self::Tracepoint if tracepoint_chains => common | Fields::TRACE | Fields::LOCATION,
            Self::Tracepoint => common | Fields::TRACE,
            Self::Raw => {
                let access = Fields::ADDR | Fields::DATA_SRC | Fields::WEIGHT | Fields::PHYS_ADDR;
                let latencies = Fields::INS_LAT | Fields::RETIRE_LAT;
                let page_sizes = Fields::DATA_PAGE_SIZE | Fields::CODE_PAGE_SIZE;
                Self::Other.defaults(tracepoint_chains)
                    | Fields::TRACE
                    | access
                    | latencies
                    | page_sizes
            }
            _ => common | Fields::PERIOD | Fields::LOCATION | Fields::BPF_OUTPUT,
        }
    }
}

/// One `-F` option: `[TYPE:]a,b` or `[TYPE:]+a,-b`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldChoice {
    only: Option<EventType>,
    added: Fields,
    removed: Fields,
}

impl FieldChoice {
    /// Whether it names all its fields, so that the text is likely to be for a program.
    pub(super) fn replaces_defaults(&self) -> bool {
        self.removed.is_all()
    }
}

impl FromStr for FieldChoice {
    type Err = FieldError;

    fn from_str(text: &str) -> Result<Self, FieldError> {
        let (only, list) = match text.split_once(':') {
            None if text.is_empty() => return Err(FieldError::Empty),
            None => (None, text),
            Some(("hw", list)) => (Some(EventType::Hardware), list),
            Some(("sw", list)) => (Some(EventType::Software), list),
            Some(("trace", list)) => (Some(EventType::Tracepoint), list),
            Some(("raw", list)) => (Some(EventType::Raw), list),
            Some(("break", list)) => (Some(EventType::Breakpoint), list),
            Some((other, _)) => return Err(FieldError::UnknownType(other.into())),
        };
        let adjusts = list.starts_with(['+', '-']);
        let mut added = Fields::empty();
        let mut removed = if adjusts { Fields::empty() } else { Fields::all() };
        for item in list.split(',').filter(|item| !item.is_empty()) {
            let name = item.strip_prefix(['+', '-']);
            if name.is_some() != adjusts {
                return Err(FieldError::Mixed);
            }
            let field = Fields::named(name.unwrap_or(item))?;
            added.set(field, !item.starts_with('-'));
            removed |= field;
        }
        Ok(Self { only, added, removed })
    }
}

/// The fields to print for each event. A later choice overrides an earlier one.
/// An event that `is_typed` has the defaults of a tracepoint.
pub(super) fn choose(
    choices: &[FieldChoice],
    attrs: &[&Attr],
    names: &[String],
    is_typed: impl Fn(usize) -> bool,
    show_chains: bool,
) -> Result<Vec<Fields>, FieldError> {
    let tracepoint_chains = show_chains
        && (attrs.iter())
            .any(|it| it.pmu == pmu::TRACEPOINT && it.sample_type.contains(SampleType::CALLCHAIN));
    let (mut asked, mut granted) = (Fields::empty(), Fields::empty());
    let (mut chosen, mut asked_of) = (Vec::new(), Vec::new());
    for (index, attr) in attrs.iter().enumerate() {
        let of_type = EventType::of(attr);
        let (mut fields, mut named) = (of_type.defaults(tracepoint_chains), Fields::empty());
        let mut sampled = Fields::sampled_by(attr);
        if is_typed(index) {
            let has_chain = attr.sample_type.contains(SampleType::CALLCHAIN);
            fields = EventType::Tracepoint.defaults(show_chains && has_chain);
            sampled |= Fields::TRACE;
        }
        for choice in choices.iter().filter(|it| it.only.is_none_or(|only| only == of_type)) {
            fields = (fields - choice.removed) | choice.added;
            named = (named - choice.removed) | choice.added;
        }
        fields &= sampled;
        if !attr.is_software(software::DUMMY) {
            asked |= named;
            asked_of.push((named, &names[index]));
            granted |= named & fields & printable(fields);
        }
        chosen.push(fields);
    }
    // Payloads are printed for whichever events have one, so asking for them is never an error.
    let refused = asked - granted - Fields::TRACE - Fields::BPF_OUTPUT;
    for (needing, bits) in NEEDS {
        let Some(field) = (refused & needing).iter().next() else { continue };
        let event = asked_of.iter().find(|(named, _)| named.contains(field));
        return Err(FieldError::NotSampled {
            event: event.map(|&(_, name)| name.clone()).unwrap_or_default(),
            attribute: bits.iter_names().next().map_or("", |(name, _)| name),
            field: field.names(),
        });
    }
    let Some(field) = refused.iter().next() else { return Ok(chosen) };
    let needs = match field {
        Fields::SYMOFF => "sym",
        Fields::SRCLINE => "ip",
        _ => "ip or addr",
    };
    Err(FieldError::Needs { field: field.names(), needs })
}

/// Leaves out the fields that only describe another one, which is absent.
fn printable(mut fields: Fields) -> Fields {
    if !fields.contains(Fields::IP) {
        fields -= Fields::SRCLINE;
    }
    if !fields.intersects(Fields::IP | Fields::ADDR) {
        let of_branches = fields.intersects(Fields::BRANCHES);
        fields -= if of_branches { Fields::SYM } else { Fields::ADDRESS_DETAILS };
    }
    if !fields.contains(Fields::SYM) {
        fields -= Fields::SYMOFF;
    }
    fields
}
