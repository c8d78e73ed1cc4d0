//! The text of one sample.

use probeline_format::kind::misc;
use probeline_format::{Origin, Sample};
use probeline_payload::PayloadPrinter;
use probeline_tracepoint::{Printer, escape_into};

use super::fields::Fields;
use super::{bpf_output, memory};
use crate::text::Text;
use crate::walk::Hit;
use crate::{Location, Resolver};

const NANOSECONDS: u64 = 1_000_000_000;

/// How the samples of one event are printed.
pub(super) struct Layout {
    pub fields: Fields,
    /// The event's name, aligned, with its colon.
    pub label: String,
    pub printer: Option<Printer>,
    pub payload: Option<PayloadPrinter>,
    /// What takes this layout's place for the samples that its `payload` knows.
    pub typed: Option<Box<Layout>>,
    /// Whether a call chain takes the place of the sampled address.
    pub chain: bool,
    /// Whether `addr` is one that has a symbol: that of a page fault.
    pub names_addr: bool,
    /// Whether the weight is a struct of latencies.
    pub split_weight: bool,
    pub nanoseconds: bool,
}

/// What printing keeps from one sample to the next.
#[derive(Default)]
pub struct Scratch {
    widest_data_source: usize,
}

impl Layout {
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
    pub fn write_origin(&self, out: &mut Vec<u8>, origin: &Origin, thread_name: Option<&str>) {
        if self.has(Fields::COMM) {
            let width = if self.chain { 0 } else { 16_usize };
            if let Some(name) = thread_name {
                out.padded(name, width, b' ');
            } else {
                let mut digits = itoa::Buffer::new();
                let tid = digits.format(origin.tid);
                out.padded(":", width.saturating_sub(tid.len()), b' ');
                out.put(tid);
            }
            out.push(b' ');
        }
        if self.fields.contains(Fields::PID | Fields::TID) {
            out.decimal(origin.pid, 7, b' ');
            out.push(b'/');
            let start = out.len();
            out.decimal(origin.tid, 0, b' ');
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
        if self.has(Fields::TIME) {
            out.decimal(origin.time / NANOSECONDS, 5, b' ');
            out.push(b'.');
            match self.nanoseconds {
                true => out.decimal(origin.time % NANOSECONDS, 9, b'0'),
                false => out.decimal(origin.time % NANOSECONDS / 1000, 6, b'0'),
            }
            out.put(": ");
        }
    }

    /// Appends a sample.
    pub fn write_sample(&self, out: &mut Vec<u8>, hit: &Hit<'_>, scratch: &mut Scratch) {
        let Hit { sample, period, resolver, .. } = *hit;
        self.write_origin(out, &sample.origin, hit.thread_name);
        if self.has(Fields::PERIOD) {
            out.decimal(period, 10, b' ');
            out.push(b' ');
        }
        if self.has(Fields::EVENT) {
            out.put(&self.label);
        }
        if let Some(printer) = self.printer.as_ref().filter(|_| !sample.raw.is_empty()) {
            printer.print(out, sample.raw, &mut |address, out| {
                let (name, offset) = resolver.locate(misc::KERNEL, address).symbol?;
                escape_into(out, name.as_bytes());
                Some(offset)
            });
        }
        if let Some(payload) = self.payload.as_ref().filter(|_| self.has(Fields::TRACE)) {
            payload.print(out, sample.raw);
        }
        self.write_access(out, sample, resolver, scratch);
        if self.chain {
            self.write_chain(out, hit);
        } else if self.has(Fields::IP) {
            out.push(b' ');
            out.hex(sample.ip, 16, b' ');
            if self.has(Fields::SYM | Fields::DSO) {
                self.write_location(out, resolver.locate(sample.cpumode, sample.ip));
            }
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
        out.push(b'\n');
    }

    fn write_access(
        &self,
        out: &mut Vec<u8>,
        sample: &Sample<'_>,
        resolver: Resolver<'_>,
        scratch: &mut Scratch,
    ) {
        if self.has(Fields::ADDR) {
            out.hex(sample.addr, 16, b' ');
            if self.names_addr && self.has(Fields::SYM | Fields::DSO) {
                self.write_location(out, resolver.locate_data(sample.addr));
            }
        }
        if self.has(Fields::DATA_SRC) {
            memory::write_data_source(out, sample.data_src, &mut scratch.widest_data_source);
        }
        if self.has(Fields::WEIGHT) {
            let mask = if self.split_weight { u32::MAX.into() } else { u64::MAX };
            out.decimal(sample.weight & mask, 16, b' ');
        }
        if self.has(Fields::INS_LAT) {
            out.decimal((sample.weight >> 32) as u16, 16, b' ');
        }
        if self.has(Fields::RETIRE_LAT) {
            out.decimal(sample.weight >> 48, 16, b' ');
        }
    }

    fn write_chain(&self, out: &mut Vec<u8>, hit: &Hit<'_>) {
        out.push(b'\n');
        hit.chain(|cpumode, address| {
            out.push(b'\t');
            out.hex(address, 16, b' ');
            self.write_location(out, hit.resolver.locate(cpumode, address));
            out.push(b'\n');
        });
    }

    #[inline]
    fn write_location(&self, out: &mut Vec<u8>, location: Location<'_>) {
        match location.symbol {
            _ if !self.has(Fields::SYM) => {}
            None => out.put(" [unknown]"),
            Some((name, offset)) => {
                out.push(b' ');
                escape_into(out, name.as_bytes());
                if self.has(Fields::SYMOFF) {
                    out.put("+0x");
                    out.hex(offset, 0, b' ');
                }
            }
        }
        if self.has(Fields::DSO) {
            out.put(" (");
            out.put(location.object.unwrap_or("[unknown]"));
            out.push(b')');
        }
    }
}
