//! The options of a report.

use std::str::FromStr;

use probeline_analysis::profile::{self, FrameDetail, Key, SampleKey, Spots};

use super::graph_style::{GraphStyle, Shape};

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
    /// A field, `period`, `samples` or `weight`.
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
    /// Whether there is a column with the number of samples.
    pub show_samples: bool,
    /// Whether there is a column with the sum of the weights.
    pub show_period: bool,
    /// Whether the comment lines are left out.
    pub quiet: bool,
}

impl Options {
    /// The options of the profile that the report is made from.
    pub fn profile(&self) -> profile::Options {
        let mut keys = self.sort.keys.clone();
        if let Some(field) = &self.histogram {
            keys.push(Key::Sample(SampleKey::Log2(
                field.strip_prefix('.').unwrap_or(field).into(),
            )));
            return profile::Options { keys, weight: Some("samples".into()), ..Default::default() };
        }
        let has_graphs = self.graph.shape != Shape::None;
        let shows_lines = has_graphs && self.graph.label != FrameDetail::Function;
        profile::Options {
            keys,
            default_keys: !self.sort.replaces_defaults,
            weight: self.weight.clone(),
            branches: self.branches,
            chains: has_graphs || self.children != Some(false),
            detail: if shows_lines { FrameDetail::Line } else { FrameDetail::Function },
            ..Default::default()
        }
    }

    /// The same for a profile whose rows can be annotated.
    pub fn profile_with_spots(&self) -> profile::Options {
        let spots = if self.children == Some(false) { Spots::Sampled } else { Spots::WithCallers };
        profile::Options { spots, ..self.profile() }
    }
}

/// A list of keys with commas between them. A list that starts with `+` follows the default keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SortKeys {
    replaces_defaults: bool,
    keys: Vec<Key>,
    /// perf's `sample` and `period` each ask for a column of totals.
    pub(super) shows_samples: bool,
    pub(super) shows_period: bool,
}

impl FromStr for SortKeys {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let list = text.strip_prefix('+');
        let mut sort = Self { replaces_defaults: list.is_none(), ..Self::default() };
        for name in list.unwrap_or(text).split(',').map(str::trim) {
            match name {
                "" => return Err("expected keys with commas between them, such as comm,dso"),
                // Rows are always in this order.
                "overhead" => {}
                "sample" => sort.shows_samples = true,
                "period" => sort.shows_period = true,
                _ => sort.keys.push(Key::named(name.strip_suffix("/raw").unwrap_or(name))),
            }
        }
        Ok(sort)
    }
}
