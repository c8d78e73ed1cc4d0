//! The totals of one event.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::query::{Measure, Query, Statistic};
use crate::distribution::Distribution;
use crate::profile::{KeyValue, Unit, ValueKind};

/// The value of one key in one row. Its texts are escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    /// An integer.
    Number(i128),
    /// Anything else that has a text.
    Text(String),
    /// The functions of a call chain, leaf first.
    Stack(Vec<String>),
    /// The hits have no such value.
    Missing,
}

impl From<&KeyValue> for Cell {
    fn from(value: &KeyValue) -> Self {
        let text = value.text.trim_start();
        match value.kind {
            ValueKind::Missing => Self::Missing,
            ValueKind::Plain if text.parse() == Ok(value.number) => Self::Number(value.number),
            _ => Self::Text(value.text.clone()),
        }
    }
}

/// One statistic of every row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    /// What it is.
    pub measure: Measure,
    /// The index of its field in [`Row::values`].
    pub value: usize,
    /// The unit of that field.
    pub unit: Unit,
}

/// The hits that have one value for each key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// Those values.
    pub key: Vec<Cell>,
    /// How many hits there are.
    pub count: u64,
    /// The values of each measured field.
    pub values: Vec<Distribution>,
}

/// The totals of one event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    /// The event's name, escaped.
    pub event: String,
    /// The names of the keys, not yet escaped.
    pub keys: Vec<String>,
    /// The statistics.
    pub columns: Vec<Column>,
    /// The rows, by their sums or else by their counts, greatest first.
    pub rows: Vec<Row>,
    /// The hits that found the kernel's table full. They have no key and no histogram.
    pub rest: Option<Row>,
    /// How often the kernel skipped the event's programs, in any task.
    pub skipped: u64,
    /// How many samples were lost on their way to the totals.
    pub lost: u64,
}

/// Adds up the rows that have equal keys.
pub struct TableBuilder {
    table: Table,
    rows: BTreeMap<Vec<Cell>, Row>,
}

impl Row {
    /// Adds the hits of another.
    pub fn merge(&mut self, count: u64, values: &[Distribution]) {
        self.count += count;
        Distribution::merge_each(&mut self.values, values);
    }
}

impl Table {
    /// The column of this statistic, if it has one.
    pub fn column(&self, statistic: Statistic) -> Option<&Column> {
        self.columns.iter().find(|it| it.measure.statistic == statistic)
    }
}

impl TableBuilder {
    /// `event` is escaped. `unit` gives the unit of a measured field.
    pub fn new(event: String, query: &Query, unit: impl Fn(&str) -> Unit) -> Self {
        let fields = query.fields();
        let column = |measure: &Measure| Column {
            measure: measure.clone(),
            value: fields.iter().position(|&field| field == measure.field).unwrap_or_default(),
            unit: unit(&measure.field),
        };
        let keys = query.keys.iter().map(|key| key.name.clone()).collect();
        let columns = query.measures.iter().map(column).collect();
        Self { table: Table { event, keys, columns, ..Table::default() }, rows: BTreeMap::new() }
    }

    /// `values` are in the order of [`Query::fields`].
    pub fn add(&mut self, key: Vec<Cell>, count: u64, values: &[Distribution]) {
        self.rows.entry(key).or_default().merge(count, values);
    }

    /// Sorts the rows.
    pub fn finish(self) -> Table {
        let mut rows: Vec<_> = self.rows.into_iter().map(|(key, row)| Row { key, ..row }).collect();
        let summed = self.table.column(Statistic::Sum);
        rows.sort_by_cached_key(|row| {
            let sum = summed.and_then(|column| Some(row.values[column.value].summary()?.sum));
            Reverse((sum, row.count))
        });
        Table { rows, ..self.table }
    }
}
