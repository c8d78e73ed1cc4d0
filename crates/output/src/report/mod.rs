//! `report`: samples added up by the values of chosen columns, with their call graphs.
//!
//! Each core counts the distinct stacks that it meets. [`Report::tables`] then adds those counts to
//! rows, and a row's [`Calls`] are worked out only as far as they are shown.

mod calls;
mod cells;
mod columns;
mod gather;
mod graph_style;
mod graph_text;
mod grid;
mod histogram;
mod interner;
mod keys;
mod plan;
mod stats;
mod table;
mod text;
mod threads;

pub use self::calls::{Call, Calls};
pub use self::gather::Report;
pub use self::graph_style::{GraphStyle, Order, Shape};
pub use self::grid::Grid;
pub use self::histogram::write_histograms;
pub use self::keys::SortKeys;
pub use self::stats::Stats;
pub use self::table::{Row, Table, Tally};
pub use self::text::write_tables;

/// What to add up, and how to show it. `None` is the choice that suits the recording.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The columns.
    pub sort: SortKeys,
    /// Whether a function's total includes the functions that it calls.
    pub children: Option<bool>,
    /// How call graphs are shown.
    pub graph: GraphStyle,
    /// Whether the branches in samples are counted in place of the samples.
    pub branches: Option<bool>,
    /// Whether all events share a table, or not even those of a group do.
    pub group: Option<bool>,
    /// The field that takes the place of the period.
    pub weight: Option<String>,
    /// The field whose values are counted by powers of two.
    pub histogram: Option<String>,
    /// The file names of the only objects to show.
    pub objects: Vec<String>,
    /// The only functions to show.
    pub symbols: Vec<String>,
    /// The name of the only thread that is selected, which then needs no column.
    pub only_thread: Option<String>,
    /// Whether percentages are of what is shown, and not of all threads and functions.
    pub relative: bool,
    /// Rows below this percentage are left out.
    pub percent_limit: f64,
    /// A column with the number of samples.
    pub show_samples: bool,
    /// A column with the sum of periods.
    pub show_period: bool,
    /// No comment lines.
    pub quiet: bool,
}
