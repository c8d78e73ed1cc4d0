//! `--stats`: how many records there are of each type, and what is missing.

use std::io::{self, Write};

use probeline_format::attachment::ProgramSummary;
use probeline_format::{Metadata, Reader, kind};

use super::table::percent;
use crate::walk::{Consumer, Error, Hit, Walk};
use crate::{EventList, escaped};

/// Counts each event's samples.
pub struct Stats;

impl Consumer for Stats {
    /// By event.
    type Worker = Vec<u64>;
    type Piece = ();

    fn prepare(&mut self, _: &Metadata, _: &EventList, _: &[bool]) -> Result<(), Error> {
        Ok(())
    }

    fn sample(&self, counts: &mut Vec<u64>, (): &mut (), hit: &Hit<'_>) {
        counts.resize(counts.len().max(hit.event + 1), 0);
        counts[hit.event] += 1;
    }
}

impl Stats {
    /// Writes the counts of a finished walk over `reader`.
    pub fn write(
        out: &mut dyn Write,
        walk: &mut Walk<'_, Self>,
        reader: &Reader<'_>,
    ) -> io::Result<()> {
        let total = reader.counts().map(|(_, count)| count).sum();
        writeln!(out, "\nAggregated stats:\n{:>20} events: {total:10}", "TOTAL")?;
        for (kind, count) in reader.counts() {
            let name = kind::name(kind).map_or_else(|| format!("type {kind}"), String::from);
            writeln!(out, "{name:>20} events: {count:10}  ({:4.1}%)", percent(count, total))?;
        }
        let workers = walk.take_workers();
        for (event, name) in walk.events().names.iter().enumerate() {
            let samples = workers.iter().filter_map(|counts| counts.get(event)).sum();
            let counts = [("SAMPLE", samples)].into_iter().chain(walk.losses().of_event(event));
            let counts: Vec<_> = counts.filter(|&(_, count)| count > 0).collect();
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
        reader.metadata().attachments.programs.iter().try_for_each(|it| write_program(out, it))
    }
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
