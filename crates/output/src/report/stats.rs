//! `--stats`: how many records there are of each type, and what is missing.

use std::io::{self, Write};

use probeline_analysis::loss::EventLosses;
use probeline_analysis::walk::{Consumer, ResolvedSample, Walk};
use probeline_analysis::{Account, escaped, loss};
use probeline_perf_data::attachment::{EventAccount, Gap, ProgramSummary};
use probeline_perf_data::attr::{Flags, ReadFormat, software};
use probeline_perf_data::{Reader, kind};

use crate::text::percent;

/// Counts each event's samples.
pub struct Stats;

impl Consumer for Stats {
    /// The number of samples of each event.
    type Worker = Vec<u64>;
    type Chunk = ();

    fn sample(&self, counts: &mut Vec<u64>, (): &mut (), sample: &ResolvedSample<'_>) {
        counts.resize(counts.len().max(sample.event + 1), 0);
        counts[sample.event] += 1;
    }
}

impl Stats {
    /// Writes the counts of a finished walk over `reader`.
    pub fn write(
        out: &mut dyn Write,
        walk: &mut Walk<'_, Self>,
        reader: &Reader<'_>,
    ) -> io::Result<()> {
        let total: u64 = reader.counts().map(|(_, count)| count).sum();
        writeln!(out, "\nAggregated stats:\n{:>20} events: {total:10}", "TOTAL")?;
        for (kind, count) in reader.counts() {
            let name = kind::name(kind).map_or_else(|| format!("type {kind}"), String::from);
            writeln!(out, "{name:>20} events: {count:10}  ({:4.1}%)", percent(count, total))?;
        }
        let workers = walk.take_workers();
        let samples_of =
            |event| workers.iter().filter_map(|counts: &Vec<u64>| counts.get::<usize>(event)).sum();
        for (event, name) in walk.events().names.iter().enumerate() {
            let samples = samples_of(event);
            let EventLosses { lost, filtered, throttles } = walk.losses().of_event(event);
            let counts = [
                ("SAMPLE", samples),
                ("LOST_SAMPLES", lost),
                ("LOST_SAMPLES (BPF)", filtered),
                ("THROTTLE", throttles),
            ];
            let counts: Vec<_> = counts.into_iter().filter(|&(_, count)| count > 0).collect();
            if !counts.is_empty() {
                writeln!(out, "{name} stats:")?;
            }
            for (what, count) in counts {
                writeln!(out, "{what:>20} events: {count:10}")?;
            }
        }
        if let lost @ 1.. = walk.losses().in_rings() {
            writeln!(out, "Ring buffer stats:\n{:>20} events: {lost:10}", "LOST")?;
        }
        reader.metadata().attachments.programs.iter().try_for_each(|it| write_program(out, it))?;

        // With only some of the samples selected, the sums would not add up.
        let stored = reader.counts().find(|&(kind, _)| kind == kind::SAMPLE).map_or(0, |it| it.1);
        if workers.iter().flatten().sum::<u64>() == stored {
            write_accounts(out, walk, reader, samples_of)?;
        }
        Ok(())
    }
}

fn write_accounts(
    out: &mut dyn Write,
    walk: &Walk<'_, Stats>,
    reader: &Reader<'_>,
    samples_of: impl Fn(usize) -> u64,
) -> io::Result<()> {
    let (metadata, losses) = (reader.metadata(), walk.losses());
    let is_ours = loss::is_ours(metadata);
    if !is_ours && losses.total() == 0 {
        return Ok(());
    }
    // A finished probeline file has each event's own count of losses. A ring's count can include
    // losses from an earlier file.
    let is_counted =
        !metadata.is_checkpoint && (is_ours || losses.in_rings() <= losses.attributed());
    writeln!(out, "Accounts:")?;
    for (event, name) in walk.events().names.iter().enumerate() {
        let attr = &metadata.events[event].attr;
        let EventAccount { produced, gap } =
            metadata.attachments.accounts.get(&event).copied().unwrap_or_default();
        let gap = if !is_counted || !(is_ours || attr.read_format.contains(ReadFormat::LOST)) {
            Gap::Uncounted
        } else if !is_ours && attr.flags.contains(Flags::WRITE_BACKWARD) {
            Gap::Overwritten
        } else {
            gap
        };
        let EventLosses { lost, filtered, .. } = losses.of_event(event);
        if !attr.is_software(software::DUMMY) {
            let recorded = Some(samples_of(event));
            writeln!(out, "  {name}: {}", Account { produced, recorded, lost, filtered, gap })?;
        }
    }
    if losses.has_full_rings() {
        writeln!(out, "To lose less, record with larger rings (see -m), or fewer samples.")?;
    }
    Ok(())
}

fn write_program(out: &mut dyn Write, program: &ProgramSummary) -> io::Result<()> {
    let ProgramSummary { name, runs, emitted, lost, missed } = program;
    writeln!(out, "BPF program {} stats:", escaped(name))?;
    for (what, count) in [("runs", runs), ("emitted", emitted), ("lost", lost), ("missed", missed)]
    {
        let count = count.map_or("unknown".into(), |count| count.to_string());
        writeln!(out, "{what:>27}: {count:>10}")?;
    }
    Ok(())
}
