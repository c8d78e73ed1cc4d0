//! Encodes one column of a group into memory, so that all cores can each take one.

use bytes::Bytes;
use parquet::column::writer::{
    ColumnCloseResult, ColumnWriter, get_column_writer, get_typed_column_writer_mut,
};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::fields::{Cell, Kind};

/// How many values are handed to the encoder at once. So few stay in the processor's cache.
const BATCH: usize = 4096;

pub struct Encoder<'a> {
    writer: ColumnWriter<'a>,
    has_wrapped: bool,
}

pub struct Encoded {
    pub pages: Bytes,
    pub summary: ColumnCloseResult,
    /// Whether a number was too large for a signed integer.
    pub has_wrapped: bool,
}

/// Has `fill` give the column its values.
pub fn encode(
    column: ColumnDescPtr,
    properties: WriterPropertiesPtr,
    fill: impl FnOnce(&mut Encoder<'_>) -> Result<()>,
) -> Result<Encoded> {
    let mut pages = TrackedWrite::new(Vec::new());
    let (has_wrapped, summary) = {
        let out = Box::new(SerializedPageWriter::new(&mut pages));
        let writer = get_column_writer(column, properties, out);
        let mut encoder = Encoder { writer, has_wrapped: false };
        fill(&mut encoder)?;
        (encoder.has_wrapped, encoder.writer.close()?)
    };
    Ok(Encoded { pages: pages.into_inner()?.into(), summary, has_wrapped })
}

impl Encoder<'_> {
    pub fn field<'a>(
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

    pub fn integers(&mut self, numbers: impl Iterator<Item = Option<i128>>) -> Result<()> {
        let mut has_wrapped = false;
        self.values::<Int64Type>(numbers.map(|number| {
            has_wrapped |= number? > i64::MAX.into();
            Some(number? as i64)
        }))?;
        self.has_wrapped = has_wrapped;
        Ok(())
    }

    pub fn values<T: DataType>(
        &mut self,
        mut all: impl Iterator<Item = Option<T::T>>,
    ) -> Result<()> {
        let (mut values, mut are_present) = (Vec::new(), Vec::new());
        loop {
            for value in all.by_ref().take(BATCH) {
                are_present.push(i16::from(value.is_some()));
                values.extend(value);
            }
            if are_present.is_empty() {
                return Ok(());
            }
            get_typed_column_writer_mut::<T>(&mut self.writer).write_batch(
                &values,
                Some(&are_present),
                None,
            )?;
            values.clear();
            are_present.clear();
        }
    }

    /// Writes each list straight from its slice, which saves a copy of every element.
    pub fn lists<'a>(&mut self, lists: impl Iterator<Item = &'a [ByteArray]>) -> Result<()> {
        let writer = get_typed_column_writer_mut::<ByteArrayType>(&mut self.writer);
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
