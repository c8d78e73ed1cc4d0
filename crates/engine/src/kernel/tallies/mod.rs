//! The totals that programs make in the kernel.

mod names;
mod rows;

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, ensure};
use probeline_analysis::escaped;
use probeline_analysis::profile::{MeasuredField, Unit};
use probeline_analysis::totals::{Row, Table, TableBuilder};
use probeline_bpf::code::tally::layout::{FixedRow, KEY_HEADER, KEY_TALLY, ROW_COUNT, row_size};
use probeline_bpf::code::tally::{EPOCH, TallyMaps, ZEROS};
use probeline_host::capabilities::Capabilities;
use probeline_host::cpus;
use probeline_sys::bpf::{Link, Map, MapDefinition, Program, ProgramType, map_type};
use probeline_sys::shared_memory::SharedMemory;

use self::names::Names;
use super::perf_events::{DescriptorId, PerfEvents};
use crate::event::{Event, EventId, EventTally, Events, Writer};
use crate::facts;
use crate::plan::TableSize;

/// The kernel sets up every row of the table at the start, which takes time.
const USUAL_ROWS: u32 = 4096;
/// A histogram takes a row for each of its slots.
const ROWS_WITH_SLOTS: u32 = 32768;
/// Each CPU has a copy of every row. Unless that leaves fewer than [`USUAL_ROWS`], all fit in this.
const USUAL_BYTES: u32 = 128 << 20;

pub struct Tallies {
    /// The programs on the samples of hardware and software events, and their first attachments.
    samplers: Vec<(EventId, Program, Vec<Link>)>,
    table: Option<Map>,
    fixed_rows: Map,
    shared: (Map, SharedMemory),
    names: Names,
}

fn tallied(events: &Events) -> impl Iterator<Item = (EventId, &Event, &EventTally)> {
    events.iter_enumerated().filter_map(|(id, event)| Some((id, event, event.tally.as_deref()?)))
}

impl Tallies {
    /// Makes the maps, if any event has a tally.
    pub fn create(events: &Events, size: TableSize) -> Result<Option<Self>> {
        let all: Vec<_> = tallied(events).map(|(.., planned)| &planned.tally).collect();
        let Some(value_size) = all.iter().map(|it| row_size(it.values.len()) as u32).max() else {
            return Ok(None);
        };
        let mut table = None;
        if all.iter().any(|tally| tally.is_keyed()) {
            let ends = all.iter().flat_map(|it| &it.key).map(|part| part.offset + part.size);
            let has_slots = all.iter().flat_map(|it| &it.values).any(|value| value.has_slots);
            let wanted = if has_slots { ROWS_WITH_SLOTS } else { USUAL_ROWS };
            let affordable = USUAL_BYTES / value_size / cpus::possible()?;
            let rows = size.rows.unwrap_or(affordable.clamp(USUAL_ROWS, wanted));
            // An interval's rows stay until they are taken, while the next one's are added.
            let max_entries = rows.saturating_mul(1 + u32::from(size.has_intervals));
            let made = Map::create(MapDefinition {
                name: "probeline_rows".into(),
                map_type: map_type::PERCPU_HASH,
                key_size: ends.max().unwrap_or(KEY_HEADER) as u32,
                value_size,
                max_entries,
                flags: 0,
            });
            table = Some(made.with_context(|| {
                format!("cannot make a table of {rows} rows (--rows sets their number)")
            })?);
        }
        let fixed = all.len() as u32 * FixedRow::COUNT;
        let fixed_rows = Map::array("probeline_rest", map_type::PERCPU_ARRAY, value_size, fixed);
        Ok(Some(Self {
            samplers: Vec::new(),
            table,
            fixed_rows: fixed_rows.context("cannot make a map")?,
            shared: Map::shared("probeline_epoch", ZEROS + value_size)
                .context("cannot make a map")?,
            names: Names::default(),
        }))
    }

    pub fn maps(&self) -> TallyMaps {
        TallyMaps {
            table: self.table.as_ref().map(Map::as_raw_fd),
            key_size: self.table.as_ref().map_or(0, |it| it.definition().key_size as usize),
            fixed_rows: self.fixed_rows.as_raw_fd(),
            shared: self.shared.0.as_raw_fd(),
        }
    }

    /// Puts a program on each hardware or software event that has a tally, before that is enabled.
    pub fn attach_to_samples(
        &mut self,
        events: &Events,
        perf_events: &PerfEvents,
        capabilities: Capabilities,
    ) -> Result<()> {
        for (id, event, planned) in tallied(events).filter(|(_, it, _)| it.writer == Writer::Kernel)
        {
            let name = &event.name;
            ensure!(
                !perf_events.is_absent(id),
                "this machine cannot sample {name}\n'probeline list' shows its events. Every machine has cpu-clock."
            );
            let attached = facts::with_kernel(capabilities, |kernel| {
                let code = planned.tally.assemble_for_samples(self.maps(), kernel)?;
                let program = Program::load("probeline_tally", ProgramType::Sample, &code)?;
                let links = perf_events.attach(id, &program)?;
                Ok((id, program, links))
            });
            self.samplers.push(attached.with_context(|| format!("cannot total {name}"))?);
        }
        Ok(())
    }

    /// Does the same for descriptors that were opened late.
    pub fn attach_again(&self, perf_events: &mut PerfEvents, added: &[DescriptorId]) -> Result<()> {
        for (event, program, _) in &self.samplers {
            perf_events.attach_added(*event, program, added)?;
        }
        Ok(())
    }

    /// Each CPU's copy of a row that is not in the table.
    fn fixed_row(&self, planned: &EventTally, row: FixedRow) -> io::Result<Vec<u8>> {
        Ok(self.fixed_rows.get(&row.of(planned.tally.number).to_ne_bytes())?.unwrap_or_default())
    }

    fn copies<'a>(&self, row: &'a [u8]) -> std::slice::Chunks<'a, u8> {
        row.chunks(self.fixed_rows.definition().value_size as usize)
    }

    /// The count on each CPU of a tally without keys, in a run that never [takes](Self::take) it.
    pub fn counts(&self, planned: &EventTally) -> io::Result<Vec<u64>> {
        let row = self.fixed_row(planned, FixedRow::Rest(0))?;
        Ok(self.copies(&row).map(|copy| rows::word(copy, ROW_COUNT)).collect())
    }

    /// How many samples a tally's filter has dropped.
    pub fn filtered(&self, planned: &EventTally) -> io::Result<u64> {
        let row = self.fixed_row(planned, FixedRow::Filtered)?;
        Ok(self.copies(&row).map(|copy| rows::word(copy, ROW_COUNT)).sum())
    }

    /// The keys and rows of an epoch. Programs that `are_running` get the room back.
    fn take_rows(&self, epoch: u32, are_running: bool) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let Some(table) = &self.table else { return Ok(Vec::new()) };
        let mut rows = Vec::new();
        for key in table.keys()? {
            if rows::word(&key, KEY_TALLY) as u32 % 2 == epoch {
                let row = if are_running { table.take(&key)? } else { table.get(&key)? };
                rows.extend(row.map(|row| (key, row)));
            }
        }
        Ok(rows)
    }

    /// Each event's totals since the last call. If the programs `are_running`, they go on meanwhile.
    pub fn take(&mut self, events: &Events, are_running: bool) -> Result<Vec<(EventId, Table)>> {
        let epoch = self.shared.1.word(EPOCH).fetch_xor(1, SeqCst);
        if are_running {
            cpus::wait_for_writers();
        }
        self.names.forget();
        let all: Vec<_> = tallied(events).collect();
        let builder = |(_, event, planned): &(_, &Event, &EventTally)| {
            TableBuilder::new(escaped(&event.name), &planned.query, |field| match field {
                MeasuredField::PERIOD => Unit::of_period(&event.attr),
                _ => Unit::of_field(field),
            })
        };
        let mut builders: Vec<_> = all.iter().map(builder).collect();
        for (key, row) in self.take_rows(epoch, are_running).context("cannot read the totals")? {
            let number = rows::word(&key, KEY_TALLY) as u32 as usize / 2;
            let planned = all[number].2;
            let (count, values) = rows::totals(planned, rows::slot(&key), self.copies(&row));
            builders[number].add(rows::cells(planned, &key, &mut self.names), count, &values);
        }
        let mut tables = Vec::new();
        for ((id, _, planned), mut builder) in all.into_iter().zip(builders) {
            let row = self.fixed_row(planned, FixedRow::Rest(epoch))?;
            self.fixed_rows
                .set(&FixedRow::Rest(epoch).of(planned.tally.number).to_ne_bytes(), &[])?;
            let (count, values) = rows::totals(planned, 0, self.copies(&row));
            let mut rest = None;
            match (count, planned.tally.is_keyed()) {
                (0, _) => {}
                (_, true) => rest = Some(Row { key: Vec::new(), count, values }),
                (_, false) => builder.add(Vec::new(), count, &values),
            }
            tables.push((id, Table { rest, ..builder.finish() }));
        }
        Ok(tables)
    }
}
