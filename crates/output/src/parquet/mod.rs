//! Parquet: a row for each sample, in a layout that is the same for every host and event.
//!
//! All cores turn samples into [`Rows`]. The [`Table`] collects those in time order, and writes
//! them a group at a time.

mod columns;
mod encoder;
mod fields;
mod rows;
mod table;

pub use self::rows::{RowReader, Rows};
pub use self::table::Table;
