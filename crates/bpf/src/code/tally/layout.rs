//! The keys and rows of the table that tallies add to. Offsets are in bytes.

use probeline_perf_data::tracepoint::{Field, FieldKind};

/// The longest key, which is built on the stack.
const LONGEST_KEY: usize = 480;
/// A string or a stack must get at least this much of it.
const SHORTEST_PART: usize = 32;

/// In a key, a `u32`: twice the tally's number, plus the epoch.
pub const KEY_TALLY: usize = 0;
/// In a key, an `i16`: the slot of the histogram's value.
pub const KEY_SLOT: usize = 4;
/// In a key, a `u16` with a bit for each part that could not be read.
pub const KEY_FAULTS: usize = 6;
/// The size of those three together.
pub const KEY_HEADER: usize = 8;
/// The slot of a hit whose value could not be read.
pub const NO_SLOT: i16 = i16::MIN;

/// In a row, the number of its hits. Like all of a row, it is a `u64`.
pub const ROW_COUNT: usize = 0;

/// What a row has for each measured value.
#[derive(Clone, Copy)]
pub enum RowWord {
    /// The hits in which it could not be read.
    Missing,
    /// The sum of the values' low halves. Adding the halves apart leaves room for 2³² carries.
    SumLow,
    /// The sum of their high halves.
    SumHigh,
    /// The greatest value, with its sign bit flipped if it has one, so that a new row is all zeros.
    Most,
    /// The same for the least, with every bit flipped once more.
    Least,
}

impl RowWord {
    /// Its offset, for the value with this index.
    pub fn of(self, value: usize) -> usize {
        row_size(value) + 8 * self as usize
    }
}

/// The size of a row that has this many values.
pub fn row_size(values: usize) -> usize {
    8 + values * 8 * (RowWord::Least as usize + 1)
}

/// The rows that each tally has outside the table.
#[derive(Clone, Copy)]
pub enum FixedRow {
    /// The hits of this epoch that have no key, or that found the table full.
    Rest(u32),
    /// The samples that a filter dropped.
    Filtered,
}

impl FixedRow {
    /// How many each tally has.
    pub const COUNT: u32 = 3;

    /// Its index in the array, for the tally with this number.
    pub fn of(self, tally: u32) -> u32 {
        tally * Self::COUNT + if let Self::Rest(epoch) = self { epoch } else { 2 }
    }
}

/// Where a part of a key comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the rest are facts of the running thread")]
pub enum KeySource {
    /// With its offset in `task_struct`, if a program can load it from there. That saves a call.
    Name(Option<i16>),
    Process,
    Thread,
    Cpu,
    User,
    Cgroup,
    KernelStack,
    /// The index in the attachment's cookie.
    Function,
    /// The bytes of one of the event's fields.
    Field(Field),
    /// A field that the event lacks.
    Absent,
}

/// One part of a key.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct KeyPart {
    pub source: KeySource,
    pub offset: usize,
    pub size: usize,
}

impl KeySource {
    /// `None` if it takes as much room as there is.
    fn size(&self) -> Option<usize> {
        match self {
            Self::Absent => Some(0),
            Self::Name(_) => Some(16),
            Self::KernelStack => None,
            Self::Field(field) => match field.kind {
                FieldKind::DataLoc | FieldKind::RelLoc => None,
                _ => Some((field.size + usize::from(field.is_string())).next_multiple_of(8)),
            },
            _ => Some(8),
        }
    }
}

/// Gives each source its place. `None` if they do not fit.
pub fn lay_out(sources: Vec<KeySource>) -> Option<Vec<KeyPart>> {
    let fixed: usize = sources.iter().filter_map(KeySource::size).sum();
    let flexible = sources.iter().filter(|source| source.size().is_none()).count();
    let share = (LONGEST_KEY.checked_sub(KEY_HEADER + fixed)? / flexible.max(1)) & !7;
    if (flexible > 0 && share < SHORTEST_PART) || sources.len() > u16::BITS as usize {
        return None;
    }
    let mut end = KEY_HEADER;
    let place = |source: KeySource| {
        let (offset, size) = (end, source.size().unwrap_or(share));
        end += size;
        KeyPart { source, offset, size }
    };
    Some(sources.into_iter().map(place).collect())
}
