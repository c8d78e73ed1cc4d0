//! `-D`: each record's place in the file, its bytes and its fields.

use std::io::{self, Write};

use probeline_analysis::walk::{Consumer, ResolvedSample, SideBandRecord};
use probeline_perf_data::write::put_stored;
use probeline_perf_data::{Branch, Origin, Record};

use super::side_band;

/// Prints every record of the kernel's.
pub struct Dump;

// Writing to memory cannot fail.
impl Consumer for Dump {
    type Worker = ();
    type Chunk = Vec<u8>;

    fn sample(&self, (): &mut (), out: &mut Vec<u8>, sample: &ResolvedSample<'_>) {
        let _ = write_bytes(out, sample.record, sample.offset, sample.origin);
        let _ = write_sample(out, sample);
    }

    fn splits_groups(&self) -> bool {
        false
    }

    fn wants(&self, _: u32) -> bool {
        true
    }

    fn side_band(&self, out: &mut Vec<u8>, side_band: &SideBandRecord<'_>) {
        let _ = write_bytes(out, side_band.record, side_band.offset, side_band.origin);
        let _ = side_band::write(out, side_band);
    }
}

/// Ends inside the line that names the record.
fn write_bytes(out: &mut Vec<u8>, record: Record, offset: u64, origin: Origin) -> io::Result<()> {
    let (kind, size) = (record.kind, record.size());
    writeln!(
        out,
        "\n{offset:#x} [{size:#x}]: event: {kind}\n.\n. ... raw event: size {size} bytes"
    )?;
    let mut stored = Vec::new();
    put_stored(&mut stored, record);
    for (number, row) in stored.chunks(16).enumerate() {
        write!(out, ".  {:04x}: ", 16 * number)?;
        row.iter().try_for_each(|byte| write!(out, " {byte:02x}"))?;
        out.resize(out.len() + 3 * (16 - row.len()) + 2, b' ');
        out.extend(row.iter().map(|&byte| if matches!(byte, b' '..=b'~') { byte } else { b'.' }));
        out.push(b'\n');
    }
    let cpu = if origin.cpu < 0 { String::new() } else { format!("{} ", origin.cpu) };
    write!(out, "\n{cpu}{} {offset:#x} [{size:#x}]: ", origin.time)
}

fn write_sample(out: &mut Vec<u8>, sample: &ResolvedSample<'_>) -> io::Result<()> {
    let (misc, period) = (sample.record.misc, sample.period);
    let (Origin { pid, tid, .. }, ip) = (sample.origin, sample.ip);
    let address = probeline_analysis::text::alternate_hex(sample.addr);
    writeln!(
        out,
        "PERF_RECORD_SAMPLE(IP, {misc:#x}): {pid}/{tid}: {ip:#x} period: {period} addr: {address}"
    )?;
    if !sample.callchain.is_empty() {
        writeln!(out, "... FP chain: nr:{}", sample.callchain.len())?;
    }
    for (number, word) in sample.callchain.iter().enumerate() {
        writeln!(out, "..... {number:2}: {:016x}", word.get())?;
    }
    if !sample.branches.is_empty() {
        writeln!(out, "... branch stack: nr:{}", sample.branches.len())?;
    }
    for (number, Branch { from, to, .. }) in sample.branches.iter().map(Branch::from).enumerate() {
        writeln!(out, "..... {number:2}: {from:016x} -> {to:016x}")?;
    }
    writeln!(out, " ... thread: {}:{tid}", sample.shown_thread_name())
}
