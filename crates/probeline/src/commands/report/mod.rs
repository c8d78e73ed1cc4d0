//! `probeline report`: adds up the samples of a recording.

mod browsing;
mod totals;

use anyhow::Result;
use clap::ValueEnum;
use probeline_output::report::{self, GraphStyle, Options, Order, SortKeys, Stats};

use crate::browser;
use crate::input::{self, ReadingArgs};
use crate::messages::{self, UsageError, print_with};
use crate::options::TotalsArgs;

/// The options that only tables can honour.
const SHAPE_TABLES: [&str; 14] = [
    "sort",
    "children",
    "call_graph",
    "inverted",
    "show_nr_samples",
    "show_total_period",
    "percent_limit",
    "percentage",
    "dsos",
    "symbols",
    "weight",
    "histogram",
    "group",
    "branch_stack",
];

/// Show where a recording's samples were taken, heaviest first
#[derive(clap::Args)]
#[command(group(
    clap::ArgGroup::new("as_totals")
        .args(["by", "sum", "min", "max", "avg", "hist", "field_separator", "json"])
        .multiple(true)
        .conflicts_with_all(&SHAPE_TABLES[1..])
        .conflicts_with_all(["tui", "stats", "dump_raw_trace"])
))]
#[command(after_help = "\
Examples:
  probeline report                                      # Browse perf.data
  probeline report --stdio --no-children -n             # Each function's own samples and callers
  probeline report -e 'syscalls:*' -s fd --weight count # Add up a field, by another
  probeline report -e 'syscalls:*' --by comm --avg count -x,  # Totals by key, as CSV
  probeline report -e 'syscalls:*' --histogram count    # Draw a field's values")]
pub struct Args {
    /// Print text, even on a terminal
    #[arg(long)]
    stdio: bool,

    /// Open the browser, or fail if there is no terminal [default on a terminal]
    #[arg(long, conflicts_with_all = ["stdio", "stats", "header", "header_only", "histogram"])]
    tui: bool,

    /// The columns that tell rows apart, or +KEY to add to the default
    ///
    /// Keys: comm, pid, tgid, cpu, time, cgroup, dso, sym, symoff, addr, srcline, srcfile, trace,
    /// trace_fields; FIELD, .FIELD or EVENT.FIELD of a tracepoint or typed payload; and for branches dso_from,
    /// dso_to, symbol_from, symbol_to, addr_from, addr_to, cycles, mispredict.
    #[arg(short, long, value_name = "KEY,...", conflicts_with = "by")]
    sort: Option<SortKeys>,

    /// Add each sample to its callers too [default with call chains]
    #[arg(long, overrides_with = "no_children")]
    children: bool,

    /// Count each sample only where it was taken
    #[arg(long)]
    no_children: bool,

    /// How to show call graphs [default: graph,0.5,caller,function,percent]
    ///
    /// Any of: graph, fractal, flat, folded or none; the least percentage, then the most branches;
    /// caller or callee (the default with --no-children); function, address or srcline; percent,
    /// period or count.
    #[arg(short = 'g', long, value_name = "STYLE,...", num_args = 0..=1, default_missing_value = "")]
    call_graph: Option<GraphStyle>,

    /// The same as -g caller
    #[arg(short = 'G', long)]
    inverted: bool,

    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,

    /// Add a column with the sum of the periods, or of --weight
    #[arg(long)]
    show_total_period: bool,

    /// Leave out rows and call paths below this percentage
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value = "0")]
    percent_limit: f64,

    /// What percentages are of, when threads, objects or functions are chosen
    #[arg(long, value_name = "BASE", default_value = "absolute")]
    percentage: Base,

    /// Show only these objects, by file name
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',')]
    dsos: Vec<String>,

    /// Show only these functions
    #[arg(short = 'S', long, value_name = "NAME,...", value_delimiter = ',')]
    symbols: Vec<String>,

    /// What a sample weighs: a field of the tracepoint or payload, period, samples or weight
    ///
    /// The default is the duration of a wait or a call, or the size of a leak, and otherwise the period.
    #[arg(long, value_name = "FIELD", conflicts_with = "branch_stack")]
    weight: Option<String>,

    /// Count this field's values by powers of two, for each row that --sort makes
    #[arg(long, value_name = "FIELD", conflicts_with_all = ["weight", "branch_stack", "group"])]
    histogram: Option<String>,

    /// Put all events in one table, if the recording has no groups
    #[arg(long, overrides_with = "no_group")]
    group: bool,

    /// Give each event of a group its own table
    #[arg(long)]
    no_group: bool,

    /// Count the branches in samples [default where they were recorded]
    #[arg(short, long, overrides_with = "no_branch_stack")]
    branch_stack: bool,

    /// Count the samples, even if they hold branches
    #[arg(long)]
    no_branch_stack: bool,

    /// Count the records of each type, and those that were lost or dropped
    #[arg(long, conflicts_with_all = SHAPE_TABLES)]
    stats: bool,

    /// Print the records, as script -D does
    #[arg(short = 'D', long, conflicts_with_all = ["tui", "stats", "header", "header_only"])]
    #[arg(conflicts_with_all = SHAPE_TABLES)]
    dump_raw_trace: bool,

    /// Describe the recording first
    #[arg(long)]
    header: bool,

    /// Only describe the recording
    #[arg(long)]
    header_only: bool,

    /// Leave out the comment lines
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    totals: TotalsArgs,

    /// Print totals as CSV, with this between the values
    #[arg(short = 'x', long, short_alias = 't', value_name = "SEPARATOR", help_heading = "Totals")]
    field_separator: Option<String>,

    /// Print totals as a JSON object on each line
    #[arg(long, conflicts_with = "field_separator", help_heading = "Totals")]
    json: bool,

    #[command(flatten)]
    reading: ReadingArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Base {
    /// All samples
    Absolute,
    /// The samples that are shown
    Relative,
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent.filter(|it| (0.0..=100.0).contains(it)).ok_or("expected a number from 0 to 100")
}

impl Args {
    fn options(&self, comms: &[String]) -> Options {
        let choice = |yes: bool, no: bool| (yes || no).then_some(yes);
        let mut graph = self.call_graph.unwrap_or_default();
        if self.inverted {
            graph.order = Some(Order::Caller);
        }
        Options {
            sort: self.sort.clone().unwrap_or_default(),
            children: choice(self.children, self.no_children),
            graph,
            branches: choice(self.branch_stack, self.no_branch_stack),
            group: choice(self.group, self.no_group),
            weight: self.weight.clone(),
            histogram: self.histogram.clone(),
            objects: self.dsos.clone(),
            symbols: self.symbols.clone(),
            only_thread: if let [only] = comms { Some(only.clone()) } else { None },
            relative: self.percentage == Base::Relative,
            percent_limit: self.percent_limit,
            show_samples: self.show_nr_samples,
            show_period: self.show_total_period,
            quiet: self.quiet,
        }
    }

    fn browses(&self) -> Result<bool> {
        let is_usable = browser::is_usable();
        anyhow::ensure!(
            is_usable || !self.tui,
            UsageError("--tui requires a terminal; use --stdio".into())
        );
        Ok(is_usable && !self.stdio && !self.header && self.histogram.is_none())
    }
}

pub fn run(args: &Args) -> Result<()> {
    if args.dump_raw_trace {
        return super::script::dump(&args.reading);
    }
    let browses = args.browses()?;
    let reading = args.reading.open()?;
    let mut reader = reading.recording.reader()?;
    if args.header || args.header_only {
        print_with(|out| out.write_all(reading.recording.header(&reader).as_bytes()))?;
    }
    if args.header_only {
        return reading.recording.check(&mut reader);
    }
    if args.stats {
        let mut walked = reading.walk_on(reader, Stats, &mut |()| Ok(()))?;
        print_with(|out| Stats::write(out, &mut walked.walk, &walked.reader))?;
        return walked.finish();
    }
    if let Some(query) = totals::query(args)? {
        return totals::write(args, query, &reading, reader);
    }
    let options = args.options(&reading.selection.comms);
    let gathering = if browses { browsing::profile(&options, &reading) } else { options.profile() };
    let (mut profile, walked) = reading.profile(reader, gathering)?;
    let tables = report::tables(&profile, walked.reader.metadata(), &options);
    let warnings = std::mem::take(&mut profile.warnings);
    let spots = browsing::only_spots(profile);
    if tables.is_empty() {
        messages::warn("there are no samples to report");
    } else if browses {
        browsing::browse(tables, walked.walk.lost_samples(), spots, &options, &reading)?;
    } else {
        print_with(|out| match args.histogram {
            Some(_) => report::write_histograms(out, &tables),
            None => report::write_tables(out, &tables, Some(walked.walk.lost_samples())),
        })?;
    }
    warnings.into_iter().for_each(input::warn);
    walked.finish()
}
