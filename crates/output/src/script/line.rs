//! The text of one sample.

use std::sync::Arc;

use jiff::tz::TimeZone;
use probeline_analysis::walk::{FrameCache, ResolvedSample};
use probeline_ctypes::payload::PayloadPrinter;
use probeline_perf_data::kind::misc;
use probeline_perf_data::tracepoint::Printer;
use probeline_perf_data::{ClockReference, Origin, Record, kind};

use super::fields::Fields;
use super::{bpf_output, branches, location, memory, registers};
use crate::text::{Text, date_and_time};

const NANOSECONDS: u64 = 1_000_000_000;
/// The fields that lie between the payload and the address.
const ACCESS: Fields = Fields::ADDR
    .union(Fields::DATA_SRC)
    .union(Fields::WEIGHT)
    .union(Fields::INS_LAT)
    .union(Fields::RETIRE_LAT)
    .union(Fields::CGROUP);
/// The fields that follow the address.
const EXTRAS: Fields = Fields::IREGS
    .union(Fields::UREGS)
    .union(Fields::BRANCHES)
    .union(Fields::BPF_OUTPUT)
    .union(Fields::PHYS_ADDR)
    .union(Fields::DATA_PAGE_SIZE)
    .union(Fields::CODE_PAGE_SIZE);

/// How the samples of one event are printed.
pub(super) struct EventLayout {
    /// A number that no other layout has had, which caches are keyed by.
    pub id: u64,
    pub fields: Fields,
    /// The event's name, aligned, with its colon. Empty if it is not printed.
    pub label: String,
    pub printer: Option<Printer>,
    pub payload: Option<PayloadPrinter>,
    /// The layout to use instead for samples whose payload has a known type.
    pub typed: Option<Box<EventLayout>>,
    /// Whether a call chain takes the place of the sampled address.
    pub chain: bool,
    /// Whether `addr` is one that has a symbol: that of a page fault.
    pub names_addr: bool,
    pub common: Arc<SharedLayout>,
}

/// What is the same for all events.
pub(super) struct SharedLayout {
    pub nanoseconds: bool,
    pub clock: Option<ClockReference>,
    pub zone: TimeZone,
    pub register_names: Vec<String>,
}

/// What one core keeps from sample to sample.
#[derive(Default)]
pub struct ScriptWorker {
    /// By CPU, the last line's text up to the fraction of its time.
    starts: Vec<(Option<StartKey>, Vec<u8>)>,
    /// The text of addresses, for each way of printing them.
    locations: Vec<((Fields, bool), LocationTexts)>,
    widest_data_source: usize,
}

type LocationTexts = FrameCache<Box<[u8]>>;

/// The layout, the thread's version, its tid, the CPU and the second.
type StartKey = (u64, u64, i32, i32, u64);
const CACHED_STARTS: usize = 512;

impl EventLayout {
    #[inline]
    fn has(&self, fields: Fields) -> bool {
        self.fields.intersects(fields)
    }

    /// The layout for a sample with this raw data.
    #[inline]
    pub fn suiting(&self, raw: &[u8]) -> &Self {
        let knows = |typed: &&Self| typed.payload.as_ref().is_some_and(|types| types.knows(raw));
        self.typed.as_deref().filter(knows).unwrap_or(self)
    }

    /// Appends who, where and when: the part that samples share with other records.
    pub fn write_origin(&self, out: &mut Vec<u8>, origin: &Origin, name: &str, record: Record<'_>) {
        self.write_start(out, origin, name, record);
        self.write_fraction(out, origin.time);
    }

    fn write_start(&self, out: &mut Vec<u8>, origin: &Origin, name: &str, record: Record<'_>) {
        if self.has(Fields::COMM) {
            out.padded(name, if self.chain { 0 } else { 16 }, b' ');
            out.push(b' ');
        }
        if self.fields.contains(Fields::PID | Fields::TID) {
            out.decimal(origin.pid, 7, b' ');
            out.push(b'/');
            let start = out.len();
            out.number(origin.tid);
            out.resize(out.len().max(start + 7) + 1, b' ');
        } else if self.has(Fields::PID | Fields::TID) {
            out.decimal(if self.has(Fields::PID) { origin.pid } else { origin.tid }, 7, b' ');
            out.push(b' ');
        }
        if self.has(Fields::CPU) {
            out.push(b'[');
            out.decimal(origin.cpu, if origin.cpu < 0 { 0 } else { 3 }, b'0');
            out.put("] ");
        }
        if self.has(Fields::MISC) {
            write_misc(out, record);
        }
        if let Some(clock) = self.common.clock.filter(|_| self.has(Fields::TOD)) {
            let SharedLayout { zone, nanoseconds, .. } = &*self.common;
            out.put(date_and_time(clock.wall_time_of(origin.time), zone, *nanoseconds));
            out.push(b' ');
        }
        if self.has(Fields::TIME) {
            out.decimal(origin.time / NANOSECONDS, 5, b' ');
        }
    }

    #[inline]
    fn write_fraction(&self, out: &mut Vec<u8>, time: u64) {
        if self.has(Fields::TIME) {
            let nanoseconds = (time % NANOSECONDS) as usize;
            let digits = |scale: usize| THREE_DIGITS[nanoseconds / scale % 1000];
            let ([a, b, c], [d, e, f]) = (digits(1_000_000), digits(1000));
            if self.common.nanoseconds {
                let [g, h, i] = digits(1);
                out.put([b'.', a, b, c, d, e, f, g, h, i, b':', b' ']);
            } else {
                out.put([b'.', a, b, c, d, e, f, b':', b' ']);
            }
        }
    }

    /// The same as [`Self::write_origin`], from the text of an earlier sample where that is possible.
    #[inline]
    fn write_cached_origin(
        &self,
        out: &mut Vec<u8>,
        sample: &ResolvedSample<'_>,
        scratch: &mut ScriptWorker,
    ) {
        let origin = &sample.origin;
        if self.has(Fields::MISC | Fields::TOD) {
            return self.write_origin(out, origin, &sample.shown_thread_name(), sample.record);
        }
        let key =
            (self.id, sample.thread_version(), origin.tid, origin.cpu, origin.time / NANOSECONDS);
        scratch.starts.resize_with(CACHED_STARTS, Default::default);
        let slot = (origin.tid as usize).wrapping_add(sample.event * 67) % CACHED_STARTS;
        let (cached, text) = &mut scratch.starts[slot];
        if *cached != Some(key) {
            *cached = Some(key);
            text.clear();
            self.write_start(text, origin, &sample.shown_thread_name(), sample.record);
        }
        out.put(text);
        self.write_fraction(out, origin.time);
    }

    /// Appends a sample.
    #[inline]
    pub fn write_sample(
        &self,
        out: &mut Vec<u8>,
        sample: &ResolvedSample<'_>,
        scratch: &mut ScriptWorker,
    ) {
        let raw = sample.raw;
        self.write_cached_origin(out, sample, scratch);
        if self.has(Fields::PERIOD) {
            out.decimal(sample.period, 10, b' ');
            out.push(b' ');
        }
        out.put(&self.label);
        if let Some(printer) = self.printer.as_ref().filter(|_| !raw.is_empty()) {
            sample.print_tracepoint(out, printer);
        }
        if let Some(payload) = self.payload.as_ref().filter(|_| self.has(Fields::TRACE)) {
            payload.print(out, raw);
        }
        if self.has(ACCESS) {
            self.write_access(out, sample, scratch);
        }
        if self.has(Fields::IP) {
            self.write_locations(out, sample, scratch);
        }
        if self.has(EXTRAS) {
            self.write_extras(out, sample);
        }
        out.push(b'\n');
    }

    fn write_access(
        &self,
        out: &mut Vec<u8>,
        sample: &ResolvedSample<'_>,
        scratch: &mut ScriptWorker,
    ) {
        let resolver = sample.resolver;
        if self.has(Fields::ADDR) {
            out.hex(sample.addr, 16, b' ');
            if self.names_addr {
                let frame = resolver.frame(resolver.cpumode_of(sample.addr), sample.addr);
                location::write_names(out, &frame, self.fields);
            }
        }
        if self.has(Fields::DATA_SRC) {
            memory::write_data_source(out, sample.data_src, &mut scratch.widest_data_source);
        }
        if self.has(Fields::WEIGHT) {
            out.decimal(sample.hardware_weight(), 16, b' ');
        }
        if self.has(Fields::INS_LAT) {
            out.decimal((sample.weight >> 32) as u16, 16, b' ');
        }
        if self.has(Fields::RETIRE_LAT) {
            out.decimal(sample.weight >> 48, 16, b' ');
        }
        if self.has(Fields::CGROUP) {
            out.push(b' ');
            out.put(sample.cgroup().unwrap_or("unknown"));
        }
    }

    #[inline]
    fn write_locations(
        &self,
        out: &mut Vec<u8>,
        sample: &ResolvedSample<'_>,
        scratch: &mut ScriptWorker,
    ) {
        let style = (self.fields & Fields::ADDRESS_DETAILS, self.chain);
        let known =
            scratch.locations.iter().position(|(of, _)| *of == style).unwrap_or_else(|| {
                scratch.locations.push((style, FrameCache::default()));
                scratch.locations.len() - 1
            });
        let cache = &mut scratch.locations[known].1;
        out.put(if self.chain { "\n" } else { "" });
        let mut write = |site| {
            let texts =
                sample.frames_at(site, cache, |frame| location::text(frame, style.0, style.1));
            texts.iter().for_each(|text| out.put(text));
        };
        if self.chain {
            // perf's text has no frame for a cut, which only the closing warning tells of.
            sample.chain(write);
        } else {
            write(sample.sampled_address());
        }
    }

    fn write_extras(&self, out: &mut Vec<u8>, sample: &ResolvedSample<'_>) {
        if self.has(Fields::IREGS) {
            registers::write(out, &sample.intr_regs, &self.common.register_names);
        }
        if self.has(Fields::UREGS) {
            registers::write(out, &sample.user_regs, &self.common.register_names);
        }
        if self.has(Fields::BRANCHES) {
            branches::write(out, sample, self.fields);
        }
        if self.has(Fields::BPF_OUTPUT) {
            bpf_output::write(out, sample.raw);
        }
        if self.has(Fields::PHYS_ADDR) {
            out.hex(sample.phys_addr, 16, b' ');
        }
        if self.has(Fields::DATA_PAGE_SIZE) {
            memory::write_page_size(out, sample.data_page_size);
        }
        if self.has(Fields::CODE_PAGE_SIZE) {
            memory::write_page_size(out, sample.code_page_size);
        }
    }
}

static THREE_DIGITS: [[u8; 3]; 1000] = {
    let (mut table, mut n) = ([[0; 3]; 1000], 0);
    while n < 1000 {
        table[n] = [b'0' + (n / 100) as u8, b'0' + (n / 10 % 10) as u8, b'0' + (n % 10) as u8];
        n += 1;
    }
    table
};

/// A letter for the CPU's mode, and one for each flag of the record's header.
fn write_misc(out: &mut Vec<u8>, record: Record<'_>) {
    let start = out.len();
    out.put(["", "K", "U", "H", "G", "g"].get(usize::from(record.cpumode())).unwrap_or(&""));
    let flagged = |bit| record.misc & bit != 0;
    out.put(match record.kind {
        kind::MMAP | kind::MMAP2 if flagged(misc::MMAP_DATA) => "M",
        kind::COMM if flagged(misc::COMM_EXEC) => "E",
        kind::SWITCH | kind::SWITCH_CPU_WIDE if flagged(misc::SWITCH_OUT) => {
            if flagged(misc::SWITCH_OUT_PREEMPT) { "Sp" } else { "S" }
        }
        _ => "",
    });
    out.resize(start + 6, b' ');
}
