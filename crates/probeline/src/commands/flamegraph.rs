//! `probeline flamegraph`: draws a recording's stacks.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use probeline_analysis::diff::Recorded;
use probeline_analysis::profile;
use probeline_output::flame::{self, Difference, Flames};

use super::diff::Sides;
use crate::export::{self, Export, ExportFile, STDOUT_NAME};
use crate::input::{Gathered, Reading, ReadingArgs};
use crate::messages::{self, UsageError};

const DEFAULT_PAGE: &str = "flamegraph.html";
const NO_GROUP: &str = "none";

/// Draw a recording's stacks as a page with zoom and search
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline record -g --off-cpu -e cpu-clock ./workload
  probeline flamegraph -e cpu-clock              # From perf.data to flamegraph.html
  probeline flamegraph -e cpu-clock --folded     # Print folded stacks
  probeline flamegraph --combine                 # On-CPU and off-CPU time in one graph
  probeline flamegraph -e offcpu-time --weight off_cpu_ns --group-by state
  probeline flamegraph --base base.data -i new.data    # Colour what has changed")]
pub struct Args {
    /// The file to write, or - [default: flamegraph.html, or - with --folded]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Write folded stacks, as flamegraph.pl, inferno and speedscope take them
    #[arg(long)]
    folded: bool,

    /// What makes a frame wide: a field of the tracepoint or payload, period, samples or weight
    ///
    /// The default is the duration of a wait or a call, or the size of a leak, and otherwise the period.
    #[arg(short, long, value_name = "FIELD")]
    weight: Option<String>,

    /// The outermost frames: keys as for report --sort, such as comm, tid, tgid, cpu and fields; or none
    ///
    /// The default is comm, or none with --base, since another build can have another name.
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    group_by: Vec<String>,

    /// Add up events of one unit in one graph, in place of a graph for each
    #[arg(long)]
    combine: bool,

    /// Merge stacks from the function that was running, with its callers above it
    #[arg(long)]
    reverse: bool,

    /// Colour each frame by how it has changed since these recordings
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "combine")]
    base: Vec<PathBuf>,

    /// Several recordings to compare with --base, in place of -i
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "base", conflicts_with = "input")]
    new: Vec<PathBuf>,

    /// The page's title [default: the recording's name]
    #[arg(long, value_name = "TEXT", conflicts_with = "folded")]
    title: Option<String>,

    #[command(flatten)]
    reading: ReadingArgs,
}

pub fn run(mut args: Args) -> Result<()> {
    let default = Path::new(if args.folded { STDOUT_NAME } else { DEFAULT_PAGE });
    let path = args.output.as_deref().unwrap_or(default);
    ensure!(
        !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")),
        UsageError("the graph is a web page, not SVG; name it .html, or give --folded stacks to flamegraph.pl".into())
    );
    ensure!(
        args.base.len() < 2 || !args.new.is_empty() || args.reading.names_input(),
        UsageError(
            "all the files after --base are the base; name the new side with -i or --new".into()
        )
    );
    let mut reading = match args.new.first() {
        Some(first) => args.reading.open_other(first)?,
        None => args.reading.open()?,
    };
    let mut out = ExportFile::create(path, true, false, &mut reading)?;
    if args.group_by.is_empty() && args.base.is_empty() {
        args.group_by.push("comm".into());
    }
    args.group_by.retain(|key| key != NO_GROUP);
    let gathering = flame::profile_options(args.weight.take(), &args.group_by);
    if !args.base.is_empty() {
        return draw_difference(&args, &reading, &gathering, out);
    }
    let Gathered { profile, walked, caveats } = reading.gather(gathering)?;

    let flames =
        Flames::new(&profile, flame::Options { combine: args.combine, reverse: args.reverse })?;
    if args.folded {
        flames.check_foldable()?;
        out.buffered(|out| flames.write_folded(out))?;
    } else {
        let title = args.title.as_ref().unwrap_or(&reading.recording.name);
        out.buffered(|out| flames.write_page(walked.reader.metadata(), title, &caveats, out))?;
    }
    for event in profile.sampled_events() {
        if !profile.totals[event.index].has_chains {
            messages::warn(format_args!(
                "'{}' has no call chains, so its graph is flat; record with -g",
                event.name
            ));
        }
    }
    if let Some(path) = export::publish(out, walked)?.path {
        flames.summaries().for_each(|line| messages::say(format_args!("[ {line} ]")));
        messages::say(format_args!("[ probeline flamegraph: wrote {} ]", path.display()));
    }
    Ok(())
}

/// `first` is the first of the new recordings.
fn draw_difference(
    args: &Args,
    first: &Reading,
    options: &profile::Options,
    mut out: ExportFile,
) -> Result<()> {
    let open = |path: &Path| args.reading.open_other(path);
    let mut sides = Sides::of_base(&args.base, open, options)?;
    sides.add(first, options)?;
    args.new.iter().skip(1).try_for_each(|path| sides.add(&open(path)?, options))?;
    sides.forget_builds();
    let (events, warnings) = sides.events()?;
    let difference = Difference::new(&sides.recordings, &events, args.reverse)?;
    if args.folded {
        difference.check_foldable()?;
        out.buffered(|out| difference.write_folded(out))?;
    } else {
        let [base, new] =
            sides.both().map(|side| Vec::from_iter(side.iter().map(|it| &*it.name)).join(", "));
        let title = args.title.clone().unwrap_or_else(|| format!("From {base} to {new}"));
        out.buffered(|out| difference.write_page(&sides.metadata, &title, &warnings, out))?;
    }
    for Recorded { name, profile } in &sides.recordings {
        if !profile.totals.iter().any(|totals| totals.has_chains) {
            messages::warn(format_args!("{name} has no call chains; record with -g"));
        }
    }
    let path = out.path().map(Path::to_owned);
    out.publish(path.as_deref())?;
    if let Some(path) = path {
        messages::say(format_args!("[ probeline flamegraph: wrote {} ]", path.display()));
    }
    Ok(())
}
