//! `report`: a profile as tables of rows, each with its call graph.
//!
//! [`tables`] adds the profile's stacks to rows. A row's [`CallTree`] is worked out only as far as
//! it is shown.

mod builder;
mod calls;
mod graph_style;
mod graph_text;
mod grid;
mod histogram;
mod options;
mod stats;
mod table;
mod text;

pub use self::builder::tables;
pub use self::calls::{CallSegment, CallTree};
pub use self::graph_style::{GraphStyle, Order, Shape};
pub use self::grid::Grid;
pub use self::histogram::write_histograms;
pub(crate) use self::histogram::write_slots;
pub use self::options::{Options, SortKeys};
pub use self::stats::Stats;
pub use self::table::{Row, Table};
pub use self::text::write_tables;
