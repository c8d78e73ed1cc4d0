//! The options that ask for totals by key, live or of a recording.

use probeline_analysis::totals::{GroupKey, Measure, Query, Statistic};
use probeline_output::stat::{Layout, Style};

use crate::messages::UsageError;

#[derive(clap::Args)]
#[group(id = "totals", multiple = true)]
pub struct TotalsArgs {
    /// A row for each value of these keys
    ///
    /// Keys: comm, pid, tid, cpu, uid, cgroup, func, stack, kstack, ustack; FIELD, or .FIELD if it has a key's name;
    /// and the other keys of report --sort.
    #[arg(long, value_name = "KEY,...", value_delimiter = ',', help_heading = "Totals")]
    by: Vec<GroupKey>,

    /// Add up this field in each row, and sort by that
    #[arg(long, value_name = "FIELD", help_heading = "Totals")]
    sum: Vec<String>,

    /// Show its least value
    #[arg(long, value_name = "FIELD", help_heading = "Totals")]
    min: Vec<String>,

    /// Show its greatest value
    #[arg(long, value_name = "FIELD", help_heading = "Totals")]
    max: Vec<String>,

    /// Show its mean
    #[arg(long, value_name = "FIELD", help_heading = "Totals")]
    avg: Vec<String>,

    /// Show its percentiles, and a histogram by powers of two
    #[arg(long, value_name = "FIELD", help_heading = "Totals")]
    hist: Vec<String>,
}

impl TotalsArgs {
    /// `None` if none of the options was given.
    pub fn query(&self) -> Result<Option<Query>, UsageError> {
        let options = [
            ("sum", Statistic::Sum, &self.sum),
            ("min", Statistic::Min, &self.min),
            ("max", Statistic::Max, &self.max),
            ("avg", Statistic::Avg, &self.avg),
            ("hist", Statistic::Hist, &self.hist),
        ];
        let mut query = Query::default();
        for (option, statistic, fields) in options {
            if fields.len() > 1 {
                return Err(UsageError(format!("--{option} accepts only one field")));
            }
            query.measures.extend(fields.iter().map(|it| Measure { statistic, field: it.clone() }));
        }
        for key in &self.by {
            if !query.groups_by(&key.grouping) {
                query.keys.push(key.clone());
            }
        }
        Ok((query.keys.len() + query.measures.len() > 0).then_some(query))
    }
}

/// The layout of counts and of totals. With neither `separator` nor `is_json`, it is text.
pub fn layout(separator: Option<&str>, is_json: bool) -> Layout {
    let style = match separator {
        Some(separator) => Style::Separated(separator.replace("\\t", "\t")),
        None if is_json => Style::Json,
        None => Style::Text,
    };
    let variables = ["LC_ALL", "LC_NUMERIC", "LANG"].into_iter().flat_map(std::env::var);
    let locale = variables.into_iter().find(|name| !name.is_empty());
    let has_locale =
        locale.is_some_and(|name| !matches!(name.split('.').next(), Some("C" | "POSIX")));
    Layout { style, groups_digits: has_locale }
}
