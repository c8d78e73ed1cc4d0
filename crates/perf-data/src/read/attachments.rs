//! Puts probeline's additions to a recording together from their parts.

use std::mem;

use rustc_hash::FxHashMap;

use crate::attachment::{
    self, CallKind, EventAccount, Gap, Part, ProgramSummary, SIZE_LIMIT, TimedCall, UNKNOWN,
};
use crate::cursor::Cursor;
use crate::error::Corruption;
use crate::limit::{self, Limit};
use crate::stacks::ScriptFrame;
use crate::{Names, Record, Records, kind};

/// What probeline added to a recording. The ctypes crate decodes types and maps.
#[derive(Debug, Default)]
pub struct Attachments {
    /// The types of `bpf-output` payloads, by the index of their event.
    pub payload_types: FxHashMap<usize, Vec<u8>>,
    /// What the events that time calls are of, by their indices.
    pub timed_calls: FxHashMap<usize, TimedCall>,
    /// The kernel's types that the arguments of system calls point to.
    pub kernel_types: Vec<u8>,
    /// BPF maps as they were at the end. They follow the samples.
    pub saved_maps: Vec<Vec<u8>>,
    /// What each BPF program did. These follow the samples.
    pub programs: Vec<ProgramSummary>,
    /// What is known of each event's losses, by its index. These follow the samples.
    pub accounts: FxHashMap<usize, EventAccount>,
    /// Symbols and build ids from the recorded machine. For a stored file they are available before
    /// any record is read.
    pub names: Names,
    /// The frames of interpreted code, by their numbers. Each comes before the samples that have it.
    pub script_frames: Vec<ScriptFrame>,
    /// The name that the files of this series share, if it was recorded with `--max-total-size`.
    pub capped_series: Option<Vec<u8>>,
    /// Whether the reading has come to the signpost, which is the recorder's last record.
    pub has_ended: bool,
    /// Whether `names` were read ahead of the records.
    has_all_names: bool,
    /// How many are of a version or topic that this reader does not know.
    pub(super) unknown: u64,
    /// The event, topic and size of the attachment whose first parts are in `partial`.
    expected: Option<(usize, u16, u32)>,
    partial: Vec<u8>,
    /// The memory that all attachments take, which is limited.
    memory_used: usize,
}

impl Attachments {
    pub(super) fn has_partial(&self) -> bool {
        self.expected.is_some()
    }

    /// Reads the names in a stored file's `records` in advance, since the samples before them
    /// require them.
    pub(super) fn read_names_ahead(&mut self, records: &[u8], is_checkpoint: bool) {
        let is_any = |names: &Names| *names != Names::default();
        let mut names = names_at_end(records).filter(is_any);
        if names.is_none() && is_checkpoint {
            names = scattered_names(records).filter(is_any);
        }
        if let Some(names) = names {
            (self.names, self.has_all_names) = (names, true);
        }
    }

    /// Adds one part of an attachment. Returns whether that completed a set of types.
    pub(super) fn add(&mut self, event: usize, mut body: Cursor<'_>) -> Result<bool, Corruption> {
        let part: Part = body.read().ok_or(Corruption::Attachment)?;
        if part.version != attachment::VERSION {
            self.unknown += 1;
            return Ok(false);
        }
        let (identity, expected) = ((event, part.topic, part.total), self.expected.take());
        let mut whole = mem::take(&mut self.partial);
        let bytes = body.bytes(part.length).ok_or(Corruption::Attachment)?;
        if expected.is_some_and(|expected| expected != identity)
            || part.offset as usize != whole.len()
            || whole.len() + bytes.len() > part.total as usize
        {
            return Err(Corruption::Attachment);
        }
        if expected.is_none() {
            self.memory_used += part.total as usize + limit::OVERHEAD;
            if part.total as usize > SIZE_LIMIT || self.memory_used > limit::ATTACHMENTS {
                return Err(Limit::Attachments.into());
            }
            whole.reserve_exact(part.total as usize);
        }
        whole.extend_from_slice(bytes);
        if whole.len() < part.total as usize {
            (self.expected, self.partial) = (Some(identity), whole);
            return Ok(false);
        }
        match part.topic {
            attachment::PAYLOAD_TYPES => drop(self.payload_types.insert(event, whole)),
            attachment::TIMED_CALL => {
                let call = timed_call(Cursor(&whole)).ok_or(Corruption::Attachment)?;
                self.timed_calls.insert(event, call);
            }
            attachment::KERNEL_TYPES => self.kernel_types = whole,
            attachment::SAVED_MAP => self.saved_maps.push(whole),
            attachment::PROGRAM_SUMMARY => {
                self.programs.push(summary(Cursor(&whole)).ok_or(Corruption::Attachment)?);
            }
            attachment::SCRIPT_FRAMES => {
                let frames = Cursor(&whole).list(ScriptFrame::decode);
                self.script_frames.extend(frames.ok_or(Corruption::Attachment)?);
            }
            topic if attachment::OF_NAMES.contains(&topic) => {
                // A pipe reports the same files again and again, which takes no more memory.
                self.memory_used -= whole.len() + limit::OVERHEAD;
                if !self.has_all_names {
                    self.memory_used +=
                        self.names.add(part.topic, &whole).ok_or(Corruption::Attachment)?;
                }
            }
            attachment::EVENT_ACCOUNT => {
                self.accounts.insert(event, account(Cursor(&whole)).ok_or(Corruption::Attachment)?);
            }
            attachment::CAPPED_SERIES => self.capped_series = Some(whole),
            attachment::SIGNPOST => self.has_ended = true,
            _ => self.unknown += 1,
        }
        Ok(matches!(part.topic, attachment::PAYLOAD_TYPES | attachment::KERNEL_TYPES))
    }
}

/// The names at the end of a finished file's `records`. Damage is reported later, when the
/// records are read in order.
fn names_at_end(records: &[u8]) -> Option<Names> {
    let (before, last) = records.split_at(records.len().checked_sub(attachment::SIGNPOST_SIZE)?);
    let mut signpost = part_in(Record::first(last).ok()??)?;
    signpost.read::<Part>().filter(|part| part.topic == attachment::SIGNPOST)?;
    let start = before.len().checked_sub(signpost.read::<u64>()?.try_into().ok()?)?;
    let mut attachments = Attachments::default();
    for record in Records::new(&before[start..]) {
        attachments.add(0, part_in(record.ok()?)?).ok()?;
    }
    Some(attachments.names)
}

/// The names that are scattered among the records of a file that was never finished.
fn scattered_names(records: &[u8]) -> Option<Names> {
    let mut attachments = Attachments::default();
    for part in Records::new(records).map_while(Result::ok).filter_map(part_in) {
        if attachment::OF_NAMES.contains(&{ part }.read::<Part>()?.topic) {
            attachments.add(0, part).ok()?;
        }
    }
    Some(attachments.names)
}

pub(super) fn is_part(record: Record<'_>) -> bool {
    part_in(record).is_some()
}

fn part_in(record: Record<'_>) -> Option<Cursor<'_>> {
    let mut body = Cursor(record.body);
    let [what, _id]: [u64; 2] = body.read()?;
    (record.kind == kind::EVENT_UPDATE && what == attachment::UPDATE_KIND).then_some(body)
}

fn account(mut body: Cursor<'_>) -> Option<EventAccount> {
    let [produced, gap]: [u64; 2] = body.read()?;
    let gap = Gap::from_number(gap);
    Some(EventAccount { produced: (produced != UNKNOWN).then_some(produced), gap })
}

fn timed_call(mut body: Cursor<'_>) -> Option<TimedCall> {
    let kind = match body.read::<u32>()? {
        0 => CallKind::Span,
        1 => CallKind::Function,
        _ => CallKind::Goroutine,
    };
    let has_threshold = body.read::<u32>()? != 0;
    Some(TimedCall { name: String::from_utf8_lossy(body.string()?).into(), kind, has_threshold })
}

fn summary(mut body: Cursor<'_>) -> Option<ProgramSummary> {
    let counts: [u64; 4] = body.read()?;
    let [runs, emitted, lost, missed] = counts.map(|count| (count != UNKNOWN).then_some(count));
    let name = String::from_utf8_lossy(body.string()?).into();
    Some(ProgramSummary { name, runs, emitted, lost, missed })
}
