//! The options of `diff`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use probeline_analysis::diff::Grouping;
use probeline_analysis::profile::Key;
use probeline_output::diff::{Computation, Shares};

use crate::commands::report::{Base, percentage};
use crate::input::{Reading, Recording, SelectionArgs, SymbolArgs};
use crate::messages::UsageError;

const PERFS: &str = "perf's columns of shares";

/// Compare recordings, and tell changes from noise
#[derive(clap::Args)]
#[group(skip)]
#[command(group(
    clap::ArgGroup::new("as_perf")
        .args(["compute", "period", "formula", "baseline_only", "order", "percentage", "field_separator"])
        .multiple(true)
        .conflicts_with_all(["base", "new", "fail_above", "json", "percent_limit"])
))]
#[command(mut_arg("comms", |it| it.short('C')), mut_arg("cpu", |it| it.short(None)))]
#[command(after_help = "\
Examples:
  probeline diff base.data new.data                     # What takes more or less time
  probeline diff --fail-above 20% base.data new.data    # Exit with 1 if it is slower
  probeline diff --base base-*.data --new new-*.data    # Know the noise between runs
  probeline diff -c ratio base.data new.data            # Show perf's columns")]
pub struct Args {
    /// The base and the new recording [default: perf.data.old perf.data]
    #[arg(value_name = "FILE", conflicts_with_all = ["base", "new"])]
    files: Vec<PathBuf>,

    /// Several recordings of the same work before the change
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "new")]
    base: Vec<PathBuf>,

    /// Several recordings of it after the change
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "base")]
    new: Vec<PathBuf>,

    /// Exit with 1 if the total, or a row that adds 1% to it, has grown by more than this beyond the noise
    #[arg(long, value_name = "PERCENT", value_parser = growth)]
    pub fail_above: Option<f64>,

    /// Print every row, as one JSON document
    #[arg(long, conflicts_with = "percent_limit")]
    pub json: bool,

    /// What tells rows apart: keys as for report --sort [default: sym, or dso,sym in perf's columns]
    #[arg(short, long, value_name = "KEY,...", value_delimiter = ',')]
    sort: Vec<String>,

    /// Add each sample to its callers too
    #[arg(long)]
    children: bool,

    /// What a sample weighs: a field of the tracepoint or payload, period, samples or weight
    ///
    /// The default is the duration of a wait or a call, or the size of a leak, and otherwise the period.
    #[arg(short, long, value_name = "FIELD")]
    pub weight: Option<String>,

    /// Leave out rows below this percentage of both totals
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value = "0.5")]
    pub percent_limit: f64,

    /// Compare only these objects, by file name
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',')]
    dsos: Vec<String>,

    /// Compare only these functions
    #[arg(short = 'S', long, value_name = "NAME,...", value_delimiter = ',')]
    symbols: Vec<String>,

    /// Leave out the comment lines
    #[arg(short, long)]
    pub quiet: bool,

    /// Read the files, and JIT maps, even if another user owns them
    #[arg(short, long)]
    force: bool,

    /// Compare by delta, delta-abs, ratio or wdiff:N,M [default: delta-abs]
    #[arg(short, long, value_name = "METHOD", help_heading = PERFS)]
    compute: Option<Computation>,

    /// Add columns with the sums of the periods
    #[arg(short, long, help_heading = PERFS)]
    period: bool,

    /// Add a column that spells out the computation
    #[arg(short = 'F', long, help_heading = PERFS)]
    formula: bool,

    /// Show only the rows that are in the first recording and in another
    #[arg(short, long, help_heading = PERFS)]
    baseline_only: bool,

    /// Order the rows by the column of this recording, counting from 0 [default: 1]
    #[arg(short, long, value_name = "N", help_heading = PERFS)]
    order: Option<usize>,

    /// What shares are of, when threads, objects or functions are chosen [default: absolute]
    #[arg(long, value_name = "BASE", help_heading = PERFS)]
    percentage: Option<Base>,

    /// Put this between the cells, and no padding
    #[arg(short = 't', long, value_name = "SEPARATOR", help_heading = PERFS)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    field_separator: Option<String>,

    #[command(flatten)]
    selection: SelectionArgs,

    #[command(flatten)]
    symbol_sources: SymbolArgs,
}

fn growth(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent.filter(|it| (0.0..=1e6).contains(it)).ok_or("expected a percentage, such as 20%")
}

impl Args {
    fn is_as_perf(&self) -> bool {
        self.period
            || self.formula
            || self.baseline_only
            || self.compute.is_some()
            || self.order.is_some()
            || self.percentage.is_some()
            || self.field_separator.is_some()
    }

    /// The paths of the base, and the new ones.
    pub fn paths(&self) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        Ok(match &self.files[..] {
            [] if self.base.is_empty() => (vec!["perf.data.old".into()], vec!["perf.data".into()]),
            [] => (self.base.clone(), self.new.clone()),
            [new] => (vec!["perf.data.old".into()], vec![new.clone()]),
            [base, new @ ..] if new.len() == 1 || self.is_as_perf() => {
                (vec![base.clone()], new.into())
            }
            _ => bail!(UsageError(
                "say which recordings are which with --base FILE... --new FILE..., \
                 or compare each with the first by -c delta-abs"
                    .into()
            )),
        })
    }

    pub fn open(&self, path: &Path) -> Result<Reading> {
        let recording = Recording::open(Some(path), self.force)?;
        Ok(Reading::new(recording, self.selection.selection(), self.symbol_sources.open()?))
    }

    pub fn grouping(&self) -> Result<Grouping> {
        let mut keys: Vec<_> = self.sort.iter().map(|name| Key::named(name)).collect();
        ensure!(
            !keys.contains(&Key::AllFields),
            UsageError("diff cannot sort by trace_fields; name the fields".into())
        );
        if keys.is_empty() {
            keys.extend(self.is_as_perf().then(|| Key::named("dso")));
            keys.push(Key::named("sym"));
        }
        Ok(Grouping {
            keys,
            children: self.children,
            objects: self.dsos.clone(),
            symbols: self.symbols.clone(),
            spells_as_perf: self.is_as_perf(),
        })
    }

    /// The options of perf's columns for so many recordings, if any of them was given.
    pub fn shares(&self, recordings: usize) -> Result<Option<Shares<'_>>> {
        let (order, separator) = (self.order.unwrap_or(1), self.field_separator.as_deref());
        ensure!(order < recordings, UsageError(format!("-o must be below {recordings}")));
        ensure!(
            separator != Some("."),
            UsageError("figures have dots; give -t another separator".into())
        );
        Ok(self.is_as_perf().then(|| Shares {
            computation: self.compute.unwrap_or_default(),
            shows_periods: self.period,
            shows_formulas: self.formula,
            baseline_only: self.baseline_only,
            order,
            relative: self.percentage == Some(Base::Relative),
            separator,
            quiet: self.quiet,
        }))
    }
}
