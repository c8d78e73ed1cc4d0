//! The schema, and how each column is written from a group of rows.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::writer::{SerializedColumnWriter, SerializedRowGroupWriter};
use parquet::schema::types::{Type, TypePtr};

use super::fields::{Cell, Kind};
use super::rows::{Layout, Row};

/// How many values are handed to the encoder at once. So few stay in the processor's cache.
const BATCH: usize = 4096;

pub const TIME: &str = "time_ns";
pub const WALL_TIME: &str = "wall_time";

/// How a column gets its value from a row.
enum Source {
    Integer(fn(&Layout, &Row) -> Option<u64>),
    /// Microseconds since 1970. Spark cannot read a timestamp in nanoseconds.
    Timestamp(fn(&Layout, &Row) -> Option<u64>),
    Text(for<'a> fn(&'a Layout, &'a Row) -> Option<&'a ByteArray>),
    Stack,
}

/// The columns that every file has. `fields` follows them.
const COLUMNS: [(&str, Source); 16] = [
    ("host", Source::Text(|layout, _| layout.host.as_ref())),
    (TIME, Source::Integer(|_, row| row.time)),
    (
        WALL_TIME,
        Source::Timestamp(|layout, row| Some(layout.clock?.wall_time_of(row.time?) / 1000)),
    ),
    ("event", Source::Text(|layout, row| Some(&layout.events[row.event][0]))),
    ("comm", Source::Text(|_, row| Some(&row.comm))),
    ("pid", Source::Integer(|_, row| row.place[0].try_into().ok())),
    ("tid", Source::Integer(|_, row| row.place[1].try_into().ok())),
    ("cpu", Source::Integer(|_, row| row.place[2].try_into().ok())),
    ("cgroup", Source::Text(|_, row| row.cgroup.as_deref())),
    ("period", Source::Integer(|_, row| row.period)),
    ("weight", Source::Integer(|_, row| row.weight)),
    ("unit", Source::Text(|layout, row| Some(&layout.events[row.event][1]))),
    ("symbol", Source::Text(|_, row| row.has_address.then_some(&row.stack.symbol))),
    ("dso", Source::Text(|_, row| row.has_address.then_some(&row.stack.dso))),
    ("stack", Source::Stack),
    ("raw", Source::Text(|_, row| row.raw.as_deref())),
];

/// The rows that are written together.
#[derive(Default)]
pub struct Group {
    pub rows: Vec<Row>,
    /// For each field's column, the rows that have a value, with that value.
    pub fields: Vec<Vec<(usize, Cell)>>,
}

fn leaf(name: &str, physical: Physical, logical: Option<LogicalType>) -> Result<TypePtr> {
    let leaf = Type::primitive_type_builder(name, physical).with_logical_type(logical);
    leaf.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
}

fn leaf_of(name: &str, kind: Kind) -> Result<TypePtr> {
    match kind {
        Kind::Integer => leaf(name, Physical::INT64, None),
        Kind::Double => leaf(name, Physical::DOUBLE, None),
        Kind::Text => leaf(name, Physical::BYTE_ARRAY, Some(LogicalType::String)),
    }
}

fn list_of_text(name: &str) -> Result<TypePtr> {
    let element = Type::primitive_type_builder("element", Physical::BYTE_ARRAY)
        .with_logical_type(Some(LogicalType::String))
        .with_repetition(Repetition::REQUIRED);
    let list = Type::group_type_builder("list")
        .with_repetition(Repetition::REPEATED)
        .with_fields(vec![element.build()?.into()]);
    let outer = Type::group_type_builder(name)
        .with_logical_type(Some(LogicalType::List))
        .with_repetition(Repetition::REQUIRED)
        .with_fields(vec![list.build()?.into()]);
    outer.build().map(Arc::new)
}

pub fn schema(layout: &Layout) -> Result<TypePtr> {
    let timestamp = || Some(LogicalType::timestamp(true, TimeUnit::MICROS));
    let columns = COLUMNS.iter().map(|(name, source)| match source {
        Source::Integer(_) => leaf_of(name, Kind::Integer),
        Source::Timestamp(_) => leaf(name, Physical::INT64, timestamp()),
        Source::Text(_) => leaf_of(name, Kind::Text),
        Source::Stack => list_of_text(name),
    });
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    // Parquet has no empty struct.
    if !layout.fields.kinds.is_empty() {
        let fields = layout.fields.kinds.iter().map(|(name, &kind)| leaf_of(name, kind));
        let fields = Type::group_type_builder("fields").with_fields(fields.collect::<Result<_>>()?);
        columns.push(fields.with_repetition(Repetition::REQUIRED).build()?.into());
    }
    Type::group_type_builder("sample").with_fields(columns).build().map(Arc::new)
}

impl Group {
    /// Adds to `wrapped` the columns in which a number was too large for a signed integer.
    pub fn write<W: Write + Send>(
        &self,
        layout: &Layout,
        out: &mut SerializedRowGroupWriter<'_, W>,
        wrapped: &mut BTreeSet<String>,
    ) -> Result<()> {
        let mut column = |name: &str, write: &dyn Fn(&mut Column<'_, '_>) -> Result<()>| {
            let missing = || ParquetError::General(format!("the schema lacks {name}"));
            let mut writer = out.next_column()?.ok_or_else(missing)?;
            let mut column = Column { writer: &mut writer, has_wrapped: false };
            write(&mut column)?;
            wrapped.extend(column.has_wrapped.then(|| name.into()));
            writer.close()
        };
        let rows = || self.rows.iter();
        for (name, source) in &COLUMNS {
            column(name, &|column| match source {
                Source::Integer(read) | Source::Timestamp(read) => {
                    column.integers(rows().map(|row| read(layout, row).map(i128::from)))
                }
                Source::Text(read) => {
                    column.values::<ByteArrayType>(rows().map(|row| read(layout, row).cloned()))
                }
                Source::Stack => column.lists(rows().map(|row| &row.stack.functions[..])),
            })?;
        }
        for (index, (name, kind)) in layout.fields.kinds.iter().enumerate() {
            column(&format!("fields.{name}"), &|column| column.field(*kind, self.cells(index)))?;
        }
        Ok(())
    }

    /// A field's value in each row.
    fn cells(&self, field: usize) -> impl Iterator<Item = Option<&Cell>> {
        let mut cells = self.fields.get(field).into_iter().flatten().peekable();
        (0..self.rows.len()).map(move |row| cells.next_if(|it| it.0 == row).map(|it| &it.1))
    }
}

struct Column<'a, 'w> {
    writer: &'a mut SerializedColumnWriter<'w>,
    has_wrapped: bool,
}

impl Column<'_, '_> {
    fn field<'a>(
        &mut self,
        kind: Kind,
        cells: impl Iterator<Item = Option<&'a Cell>>,
    ) -> Result<()> {
        match kind {
            Kind::Integer => self.integers(cells.map(|cell| match *cell? {
                Cell::Signed(number) => Some(number.into()),
                Cell::Unsigned(number) => Some(number.into()),
                _ => None,
            })),
            Kind::Double => self.values::<DoubleType>(cells.map(|cell| match *cell? {
                Cell::Double(number) => Some(number),
                _ => None,
            })),
            Kind::Text => self.values::<ByteArrayType>(cells.map(|cell| match cell? {
                Cell::Text(text) => Some(text.clone()),
                _ => None,
            })),
        }
    }

    fn integers(&mut self, numbers: impl Iterator<Item = Option<i128>>) -> Result<()> {
        let mut has_wrapped = false;
        self.values::<Int64Type>(numbers.map(|number| {
            has_wrapped |= number? > i64::MAX.into();
            Some(number? as i64)
        }))?;
        self.has_wrapped = has_wrapped;
        Ok(())
    }

    fn values<T: DataType>(&mut self, mut all: impl Iterator<Item = Option<T::T>>) -> Result<()> {
        let (mut values, mut are_present) = (Vec::new(), Vec::new());
        loop {
            for value in all.by_ref().take(BATCH) {
                are_present.push(i16::from(value.is_some()));
                values.extend(value);
            }
            if are_present.is_empty() {
                return Ok(());
            }
            self.writer.typed::<T>().write_batch(&values, Some(&are_present), None)?;
            values.clear();
            are_present.clear();
        }
    }

    /// Writes each list straight from its slice, which saves a copy of every element.
    fn lists<'a>(&mut self, lists: impl Iterator<Item = &'a [ByteArray]>) -> Result<()> {
        let writer = self.writer.typed::<ByteArrayType>();
        // A level of 0 starts a row. The elements of a list all have the level 1 for being present.
        let mut levels = vec![0, 1];
        for list in lists {
            levels.resize(levels.len().max(list.len() + 1), 1);
            let (present, repeated) = match list.len() {
                0 => (&levels[..1], &levels[..1]),
                length => (&levels[1..=length], &levels[..length]),
            };
            writer.write_batch(list, Some(present), Some(repeated))?;
        }
        Ok(())
    }
}
