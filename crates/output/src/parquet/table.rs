//! Collects rows into groups, and writes the file.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::mem;
use std::sync::Arc;

use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use probeline_perf_data::Metadata;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::columns::{self, Group, TIME, WALL_TIME};
use super::encoder::{Encoded, encode};
use super::fields::Cell;
use super::rows::{Layout, Row, RowReader, Rows};

/// A group is written when its rows take about this much memory.
const GROUP_SIZE: usize = 32 << 20;
/// More would only wait for the column of stacks.
const MAX_ENCODERS: usize = 4;

/// A Parquet file that is being written. It holds one group of rows.
pub struct Table<W: Write + Send> {
    /// The output, until the first group is written. That fixes the schema.
    out: Option<W>,
    file: Option<SerializedFileWriter<W>>,
    layout: Arc<Layout>,
    group: Group,
    group_size: usize,
    /// The walk's own threads cannot help, since they wait for the rows to be taken.
    encoders: ThreadPool,
    /// The columns in which a number was too large for a signed integer.
    wrapped: BTreeSet<String>,
    samples: u64,
}

impl<W: Write + Send> Table<W> {
    /// Writes nothing yet.
    pub fn new(out: W) -> io::Result<Self> {
        let cores = rayon::current_num_threads().min(MAX_ENCODERS);
        let encoders = ThreadPoolBuilder::new().num_threads(cores).build();
        Ok(Self {
            encoders: encoders.map_err(io::Error::other)?,
            out: Some(out),
            file: None,
            layout: Arc::default(),
            group: Group::default(),
            group_size: 0,
            wrapped: BTreeSet::new(),
            samples: 0,
        })
    }

    /// Takes the next rows, and leaves `chunk` empty.
    pub fn add(&mut self, chunk: &mut Rows) -> io::Result<()> {
        let Some(layout) = chunk.layout.take() else { return Ok(()) };
        if self.file.is_some() && layout.fields.kinds.len() > self.layout.fields.kinds.len() {
            return Err(io::Error::other(
                "the recording describes more fields after the columns were written; convert one event at a time with -e, or use --to-jsonl",
            ));
        }
        let Group { rows, fields } = &mut self.group;
        fields.resize_with(layout.fields.kinds.len(), Vec::new);
        self.layout = layout;
        for (row, column, cell) in chunk.cells.drain(..) {
            let length = if let Cell::Text(text) = &cell { text.len() } else { 0 };
            self.group_size += size_of::<(usize, Cell)>() + length;
            // Only a forged type has two fields of one name.
            if fields[column].last().is_none_or(|last| last.0 < rows.len() + row) {
                fields[column].push((rows.len() + row, cell));
            }
        }
        self.group_size += chunk.rows.iter().map(size_of_row).sum::<usize>();
        self.samples += chunk.rows.len() as u64;
        rows.append(&mut chunk.rows);
        if self.group_size >= GROUP_SIZE {
            self.write_group().map_err(plain_error)?;
        }
        Ok(())
    }

    /// How many samples it has been given.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Ends the file, with `caveats` and the number of `lost` samples in its metadata. Returns what
    /// there is to say about its columns.
    pub fn finish(
        mut self,
        reader: &RowReader,
        metadata: &Metadata,
        lost: u64,
        caveats: impl Iterator<Item = String>,
    ) -> io::Result<Vec<String>> {
        if self.file.is_none() {
            self.layout = Arc::clone(&reader.layout);
        }
        self.write_group().map_err(plain_error)?;
        let mut remarks = self.layout.fields.renamings.clone();
        if !self.wrapped.is_empty() {
            let columns = Vec::from_iter(mem::take(&mut self.wrapped)).join(", ");
            remarks.push(format!(
                "integers are signed in this format, so those from 2^63 up are negative in {columns}; add 2^64 to get them back"
            ));
        }
        let warnings: Vec<_> = caveats.chain(remarks.iter().cloned()).collect();
        if let Some(mut file) = self.file {
            for (key, value) in [
                ("probeline.command", crate::command_line(metadata)),
                ("probeline.lost_samples", lost.to_string()),
                ("probeline.warnings", warnings.join("\n")),
            ] {
                file.append_key_value_metadata(KeyValue::new(key.into(), value));
            }
            file.close().map_err(plain_error)?;
        }
        Ok(remarks)
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        if let Some(out) = self.out.take() {
            let schema = columns::schema(&self.layout)?;
            self.file = Some(SerializedFileWriter::new(out, schema, properties().into())?);
        }
        if let Some(file) = self.file.as_mut().filter(|_| !self.group.rows.is_empty()) {
            let (columns, properties) = (file.schema_descr().columns(), file.properties());
            let (group, layout) = (&self.group, &self.layout);
            let encoded = columns.par_iter().enumerate().with_max_len(1).map(|(index, column)| {
                encode(column.clone(), properties.clone(), |it| group.encode(layout, index, it))
            });
            let encoded: Result<Vec<_>, _> = self.encoders.install(|| encoded.collect());
            let mut out = file.next_row_group()?;
            for Encoded { pages, summary, has_wrapped } in encoded? {
                self.wrapped.extend(has_wrapped.then(|| summary.metadata.column_path().string()));
                out.append_column(&pages, summary)?;
            }
            out.close()?;
        }
        self.group.rows.clear();
        self.group.fields.clear();
        self.group_size = 0;
        Ok(())
    }
}

/// Rows mostly share their stacks, but need not, so each is charged a part of its own.
fn size_of_row(row: &Row) -> usize {
    size_of::<Row>() + 16 * row.stack.functions.len() + row.raw.as_ref().map_or(0, |raw| raw.len())
}

fn properties() -> WriterProperties {
    let stack = ColumnPath::new(["stack", "list", "element"].map(String::from).into());
    // Queries skip whole groups by their statistics. An index of pages would grow in memory.
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_column_statistics_enabled(stack, EnabledStatistics::None);
    for rising in [TIME, WALL_TIME] {
        properties = properties
            .set_column_dictionary_enabled(rising.into(), false)
            .set_column_encoding(rising.into(), Encoding::DELTA_BINARY_PACKED);
    }
    properties.build()
}

/// Unwraps a failure to write, so that a full disk or a closed pipe is reported as such.
fn plain_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |it| *it),
        other => io::Error::other(other),
    }
}
