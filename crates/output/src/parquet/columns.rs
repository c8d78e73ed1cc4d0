//! The schema, and how each column is written from a group of rows.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

use super::encoder::Encoder;
use super::fields::{Cell, Kind};
use super::rows::{Layout, Row};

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
    /// Encodes the column at this index of the schema.
    pub fn encode(&self, layout: &Layout, index: usize, column: &mut Encoder<'_>) -> Result<()> {
        let rows = self.rows.iter();
        match COLUMNS.get(index).map(|(_, source)| source) {
            Some(Source::Integer(read) | Source::Timestamp(read)) => {
                column.integers(rows.map(|row| read(layout, row).map(i128::from)))
            }
            Some(Source::Text(read)) => {
                column.values::<ByteArrayType>(rows.map(|row| read(layout, row).cloned()))
            }
            Some(Source::Stack) => column.lists(rows.map(|row| &row.stack.functions[..])),
            None => {
                let field = index - COLUMNS.len();
                column.field(layout.fields.kinds[field], self.cells(field))
            }
        }
    }

    /// A field's value in each row.
    fn cells(&self, field: usize) -> impl Iterator<Item = Option<&Cell>> {
        let mut cells = self.fields.get(field).into_iter().flatten().peekable();
        (0..self.rows.len()).map(move |row| cells.next_if(|it| it.0 == row).map(|it| &it.1))
    }
}
