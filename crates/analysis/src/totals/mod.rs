//! Totals by key: how many, how much or how long, by what.
//!
//! A [`Query`] gives a [`Table`] for each event, whether the kernel has made the totals or a
//! [profile](crate::profile) has.

mod of_profile;
mod query;
mod table;

pub use self::of_profile::tables;
pub use self::query::{GroupKey, Grouping, Measure, Query, StackPart, Statistic};
pub use self::table::{Cell, Column, Row, Table, TableBuilder};
