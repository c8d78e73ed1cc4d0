//! What each kind of event holds: its declaration, and its bytes.

use probeline_analysis::walk::{ResolvedSample, SideBandRecord};
use probeline_analysis::{CodeAddress, EventFields, Frame};
use probeline_ctypes::payload::{FieldRef, Payload, Shape, Type};
use probeline_perf_data::attr::{Attr, SampleType, pmu, software};
use probeline_perf_data::kind::misc;
use probeline_perf_data::tracepoint::{Field, FieldKind, Machine};
use probeline_perf_data::{SideBand, context, kind};

use super::MarkKind;
use super::members::{self, HEX32, HEX64, Members, S32, STRING, U32, U64};
use crate::{IndexSet, MAX_FIELDS_SIZE};

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub name: String,
    /// The declaration of its struct.
    pub fields: String,
}

fn register(classes: &mut IndexSet<Class>, name: &str, members: Members) -> u32 {
    classes.insert_full(Class { name: name.into(), fields: members.into_struct() }).0 as u32
}

fn header(out: &mut Vec<u8>, id: u32, time: u64) {
    out.extend(id.to_le_bytes());
    out.extend(time.to_le_bytes());
}

type Getter = fn(&ResolvedSample<'_>) -> u64;

/// The fields that any event can sample: when each is there, its name, its type and its value.
const GENERIC: [(SampleType, &str, &str, Getter); 11] = {
    use SampleType as S;
    [
        (S::IP, "perf_ip", HEX64, |sample| sample.ip),
        (S::TID, "perf_tid", S32, |sample| sample.origin.tid as u64),
        (S::TID, "perf_pid", S32, |sample| sample.origin.pid as u64),
        (S::ID.union(S::IDENTIFIER), "perf_id", U64, |sample| sample.origin.id),
        (S::STREAM_ID, "perf_stream_id", U64, |sample| sample.origin.stream_id),
        (S::PERIOD.union(S::READ), "perf_period", U64, |sample| sample.period),
        (S::WEIGHT, "perf_weight", U64, |sample| sample.weight),
        (S::WEIGHT_STRUCT, "perf_weight", U64, |sample| sample.hardware_weight()),
        (S::DATA_SRC, "perf_data_src", U64, |sample| sample.data_src),
        (S::TRANSACTION, "perf_transaction", U64, |sample| sample.transaction),
        (S::ADDR, "perf_addr", HEX64, |sample| sample.addr),
    ]
};

/// The classes of one event's samples.
pub(super) struct SampleClasses {
    /// Each value, and its size.
    generic: Vec<(Getter, usize)>,
    has_chain: bool,
    /// Whether the processor records the calls, in place of the kernel.
    has_call_branches: bool,
    has_raw: bool,
    /// The class that has none of the event's own fields.
    untyped: u32,
    typed: Typed,
}

enum Typed {
    Nothing,
    Tracepoint(u32, Vec<(Field, Type)>, Machine),
    /// A typed payload, with a class for each variant.
    Payload(Vec<u32>, Payload),
}

impl SampleClasses {
    pub fn new(attr: &Attr, name: &str, fields: &EventFields, all: &mut IndexSet<Class>) -> Self {
        let has = |field| attr.sample_type.intersects(field);
        let (mut common, mut generic) = (Members::default(), Vec::new());
        for (_, name, of, value) in GENERIC.into_iter().filter(|it| has(it.0)) {
            common.add(of, name);
            generic.push((value, if of == S32 { 4 } else { 8 }));
        }
        let has_chain = has(SampleType::CALLCHAIN);
        if has_chain {
            common.add_sequence(HEX64, "perf_callchain_size", "perf_callchain");
        }
        let has_raw = has(SampleType::RAW)
            && (attr.pmu == pmu::TRACEPOINT || attr.is_software(software::BPF_OUTPUT));
        let mut with_raw = common.clone();
        if has_raw {
            with_raw.add_sequence(HEX32, "raw_len", "raw_data");
        }
        let typed = match (fields.tracepoint(), fields.payload()) {
            _ if !has_raw => Typed::Nothing,
            (Some((fields, machine)), _) => {
                let fields: Vec<_> = fields.iter().map(with_length).collect();
                common.reserve(fields.iter().map(|(field, _)| &*field.name));
                for (field, of) in &fields {
                    common.add_typed(&field.name, of, false, field.is_hexadecimal());
                }
                Typed::Tracepoint(register(all, name, common), fields, machine)
            }
            (_, Some(payload)) => {
                let ids = payload.variants().iter().map(|variant| {
                    let mut members = with_raw.clone();
                    members.add_fields(&variant.of, variant.size != Some(variant.of.size()));
                    register(all, name, members)
                });
                Typed::Payload(ids.collect(), payload.clone())
            }
            _ => Typed::Nothing,
        };
        let has_call_branches = attr.has_call_branches();
        Self {
            generic,
            has_chain,
            has_call_branches,
            has_raw,
            untyped: register(all, name, with_raw),
            typed,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>, sample: &ResolvedSample<'_>) -> MarkKind {
        let (start, raw) = (out.len(), sample.raw);
        header(out, self.untyped, sample.origin.time);
        for (value, size) in &self.generic {
            out.extend_from_slice(&value(sample).to_le_bytes()[..*size]);
        }
        if self.has_chain {
            chain(out, sample, self.has_call_branches);
        }
        let untyped_end = out.len();
        if let Some(id) = self.encode_typed(out, raw) {
            out[start..start + 4].copy_from_slice(&id.to_le_bytes());
            return MarkKind::Sample;
        }
        out.truncate(untyped_end);
        if self.has_raw {
            words(out, raw);
        }
        if matches!(self.typed, Typed::Nothing) { MarkKind::Sample } else { MarkKind::UnfitSample }
    }

    /// The class whose fields it has appended, if the data has them all.
    fn encode_typed(&self, out: &mut Vec<u8>, raw: &[u8]) -> Option<u32> {
        let limit = out.len() + MAX_FIELDS_SIZE;
        match &self.typed {
            Typed::Nothing => None,
            Typed::Tracepoint(id, fields, machine) => {
                for (field, of) in fields {
                    members::encode(
                        out,
                        FieldRef::whole(of),
                        field.bytes(raw, *machine)?,
                        false,
                        limit,
                    )?;
                }
                Some(*id)
            }
            Typed::Payload(ids, payload) => {
                let (index, bytes) = payload.identify(raw)?;
                let variant = &payload.variants()[index];
                words(out, raw);
                let is_open = variant.size != Some(variant.of.size());
                members::encode(out, FieldRef::whole(&variant.of), bytes, is_open, limit)?;
                Some(ids[index])
            }
        }
    }
}

/// Gives a fixed-size array its length, which the field's type leaves open.
fn with_length((field, of): &(Field, Type)) -> (Field, Type) {
    let fixed = match (of.shape(), field.kind) {
        (Shape::Array { element, .. }, FieldKind::Array | FieldKind::Scalar) => {
            let length = field.size.checked_div(element.size() as usize).unwrap_or(0);
            length.try_into().ok().and_then(|length| Type::array((**element).clone(), length))
        }
        _ => None,
    };
    (field.clone(), fixed.unwrap_or_else(|| of.clone()))
}

/// The payload's bytes in their own order, which the metadata calls little-endian words.
fn words(out: &mut Vec<u8>, raw: &[u8]) {
    let count = raw.len().div_ceil(4);
    out.extend((count as u32).to_le_bytes());
    let end = out.len() + 4 * count;
    out.extend_from_slice(raw);
    out.resize(end, 0);
}

/// Writes the call chain with its context markers. A copied stack is unwound and written as the
/// kernel would write it.
/// The root of a stack that was cut short is an address that no code has.
fn chain(out: &mut Vec<u8>, sample: &ResolvedSample<'_>, has_call_branches: bool) {
    let start = out.len();
    out.extend([0; 4]);
    let mut put = |word: u64| out.extend(word.to_le_bytes());
    let is_stored_whole =
        sample.user_stack.is_empty() && !has_call_branches && sample.deferred_cookie().is_none();
    let cut = if is_stored_whole {
        sample.callchain.iter().for_each(|word| put(word.get()));
        sample.chain(|_| {})
    } else {
        let mut previous = None;
        sample.chain(|CodeAddress { cpumode, address, .. }| {
            if previous.replace(cpumode) != Some(cpumode) {
                put(if cpumode == misc::USER { context::USER } else { context::KERNEL });
            }
            put(address);
        })
    };
    if cut.is_some() {
        put(Frame::TRUNCATED.address);
    }
    let count = (out.len() - start - 4) as u32 / 8;
    out[start..start + 4].copy_from_slice(&count.to_le_bytes());
}

/// The classes of the records about tasks and mappings, by the records' kinds.
pub(super) struct SideBandClasses([(u32, u32); 5]);

impl SideBandClasses {
    pub fn new(all: &mut IndexSet<Class>) -> Self {
        let comm = &[(U32, "pid"), (U32, "tid"), (STRING, "comm")][..];
        let task = &[(U32, "pid"), (U32, "ppid"), (U32, "tid"), (U32, "ptid"), (U64, "time")];
        let mmap = &[(U32, "pid"), (U32, "tid"), (HEX64, "start"), (STRING, "filename")];
        let classes = [
            (kind::COMM, "perf_comm", comm),
            (kind::EXIT, "perf_exit", task),
            (kind::FORK, "perf_fork", task),
            (kind::MMAP, "perf_mmap", mmap),
            (kind::MMAP2, "perf_mmap2", mmap),
        ];
        Self(classes.map(|(record, name, fields)| {
            let mut members = Members::default();
            fields.iter().for_each(|(of, name)| members.add(of, name));
            (record, register(all, name, members))
        }))
    }

    pub fn id_of(&self, record: u32) -> Option<u32> {
        self.0.iter().find(|(known, _)| *known == record).map(|&(_, id)| id)
    }

    pub fn encode(&self, out: &mut Vec<u8>, side_band: &SideBandRecord<'_>) -> Option<()> {
        // Each record starts with the numbers of its class, in the same order.
        let (size, text) = match side_band.decoded {
            SideBand::Comm { name, .. } => (8, Some(name)),
            SideBand::Mmap(mmap) => (16, Some(mmap.path)),
            _ => (24, None),
        };
        header(out, self.id_of(side_band.record.kind)?, side_band.origin.time);
        let end = out.len() + size;
        out.extend(side_band.record.body.iter().take(size));
        out.resize(end, 0);
        if let Some(text) = text {
            members::string(out, text);
        }
        Some(())
    }
}
