//! Gives a recording an exact number of samples, by cutting it short or repeating it.

use std::fs::{self, File};
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use probeline_perf_data::attr::SampleType;
use probeline_perf_data::{Reader, Records, kind};

/// Where a file's header has the size of its records.
const DATA_SIZE_AT: u64 = 48;

/// The nanoseconds between repeats, in which one's processes end and the next one's start.
const GAP: u64 = 10_000_000_000;

/// Copies a file of one event. Each repeat has only the samples and the records that place them.
pub fn resize(from: &Path, to: &Path, mut samples: usize) -> Result<()> {
    let file = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
    let reader = Reader::from_slice(&file)?;
    let metadata = reader.metadata();
    let data = metadata.header.data.clone().context("the recording is not in file form")?;
    let times = metadata.sample_times.clone().context("the recording has no samples")?;
    let attr = &metadata.events[0].attr;
    ensure!(metadata.events.len() == 1 && !attr.sample_type.contains(SampleType::IDENTIFIER));

    let mut out = BufWriter::new(File::create(to)?);
    out.write_all(&file[..data.start as usize])?;
    for shift in (0..).map(|repeat| repeat * (times.end() - times.start() + GAP)) {
        let mut records = Records::new(&file[data.start as usize..data.end as usize]);
        while let (bytes, Some(record)) = (records.rest(), records.next().transpose()?) {
            let mut bytes = bytes[..record.size()].to_vec();
            let time_at = match record.kind {
                kind::SAMPLE if samples == 0 => continue,
                kind::SAMPLE => {
                    samples -= 1;
                    // After the header, the address and the task.
                    Some(24)
                }
                kind::FINISHED_ROUND => None,
                _ if shift > 0 && !record.is_from_kernel() => continue,
                _ if shift == 0 => None,
                _ => Some(bytes.len() - trailer_after_task(attr.sample_type)),
            };
            if let Some(time) = time_at.and_then(|at| bytes[at..].first_chunk_mut()) {
                let old = u64::from_ne_bytes(*time);
                if old == 0 {
                    continue;
                }
                *time = (old + shift).to_ne_bytes();
            }
            out.write_all(&bytes)?;
        }
        if samples == 0 {
            break;
        }
    }

    let end = out.stream_position()?;
    let (table, sections) = file[data.end as usize..].split_at(16 * metadata.header.features.len());
    for [offset, size] in table.as_chunks().0.as_chunks().0 {
        out.write_all(&(u64::from_ne_bytes(*offset) - data.end + end).to_ne_bytes())?;
        out.write_all(size)?;
    }
    out.write_all(sections)?;
    out.seek(SeekFrom::Start(DATA_SIZE_AT))?;
    out.write_all(&(end - data.start).to_ne_bytes())?;
    Ok(out.flush()?)
}

/// The size of a record's trailer from its time on.
fn trailer_after_task(fields: SampleType) -> usize {
    use SampleType as S;
    8 * (fields & (S::TIME | S::ID | S::STREAM_ID | S::CPU)).bits().count_ones() as usize
}
