//! `probeline annotate`: shows where in a function its samples were taken.

use std::path::PathBuf;

use anyhow::{Result, bail};
use probeline_analysis::annotate::{self, Annotation, SampledFunction};
use probeline_analysis::diff::original_name;
use probeline_analysis::profile::{self, Profile, SampledEvent, Spot, Spots};
use probeline_host::input::SourceFolder;
use probeline_output::annotate::{Options, Subject, lines};

use super::report::percentage;
use crate::input::{Gathered, ReadingArgs};
use crate::messages;

/// How many functions an error suggests.
const SUGGESTIONS: usize = 5;

/// Show a function's source lines and instructions, with their shares of its samples
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline annotate --stdio -i new.data spin_inner     # One function of a recording
  probeline annotate -i new.data --no-instructions      # The lines of the heaviest functions
  probeline annotate -i new.data --children main        # Which of its calls take the time")]
pub struct Args {
    /// The function, as report names it [default: each one that reaches --percent-limit]
    #[arg(value_name = "SYMBOL")]
    function: Option<String>,

    /// The same as SYMBOL
    #[arg(short, long, value_name = "SYMBOL", conflicts_with = "function")]
    symbol: Option<String>,

    /// Print text, which is also the default
    #[arg(long, visible_alias = "stdio2")]
    stdio: bool,

    /// Look only in these objects, by file name
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',')]
    dsos: Vec<String>,

    /// What a sample weighs: a field of the tracepoint or payload, period, samples or weight
    ///
    /// The default is the duration of a wait or a call, or the size of a leak, and otherwise the period.
    #[arg(short, long, value_name = "FIELD")]
    weight: Option<String>,

    /// Count the samples of what it calls too, at each call [default if it has none of its own]
    #[arg(long)]
    children: bool,

    /// Leave out functions below this percentage of their event [default: 5, or 0 with SYMBOL]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    percent_limit: Option<f64>,

    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,

    /// Add a column with the sum of the periods, or of --weight
    #[arg(long)]
    show_total_period: bool,

    /// Name source files by their whole paths
    #[arg(short = 'P', long)]
    full_paths: bool,

    /// Show source lines with their shares [default]
    #[arg(long, visible_alias = "print-line", short = 'l', overrides_with = "no_source")]
    source: bool,

    /// Show only instructions
    #[arg(long)]
    no_source: bool,

    /// Show only source lines, where they are known
    #[arg(long, conflicts_with = "no_source")]
    no_instructions: bool,

    /// Look for source files under this folder
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,

    /// Remove this many names from the start of each source file's path first
    #[arg(long, value_name = "N", requires = "prefix")]
    prefix_strip: Option<usize>,

    #[command(flatten)]
    reading: ReadingArgs,
}

impl Args {
    fn name(&self) -> Option<&str> {
        self.function.as_deref().or(self.symbol.as_deref())
    }

    fn is_in_objects(&self, spot: &Spot) -> bool {
        self.dsos.is_empty() || self.dsos.contains(&spot.frame().object_name())
    }

    /// A name also stands for the copies that a compiler has made of its function, and for every
    /// list of parameters.
    fn is_named(&self, spot: &Spot) -> bool {
        let label = spot.frame().label();
        let is_its_name = |name| {
            original_name(&label)
                .strip_prefix(name)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        };
        self.name().is_none_or(|name| name == label || is_its_name(name))
    }

    fn functions<'a>(
        &self,
        profile: &'a Profile,
        event: &SampledEvent<'_>,
    ) -> Vec<SampledFunction<'a>> {
        let is_wanted =
            |it: &&Spot| it.event == event.index && self.is_in_objects(it) && self.is_named(it);
        let mut spots: Vec<_> = profile.spots.iter().filter(is_wanted).collect();
        if !self.children && spots.iter().any(|spot| spot.is_sampled) {
            spots.retain(|spot| spot.is_sampled);
        }
        let limit = self.percent_limit.unwrap_or(if self.name().is_some() { 0.0 } else { 5.0 });
        let mut functions = annotate::functions(spots.into_iter());
        functions.retain(|it| 100.0 * it.total.weight as f64 >= limit * event.total.weight as f64);
        functions
    }
}

pub fn run(args: &Args) -> Result<()> {
    let mut reading = args.reading.open()?;
    reading.machine.source_folder = (args.prefix.clone())
        .map(|prefix| SourceFolder { prefix, stripped: args.prefix_strip.unwrap_or(0) });
    let wants_callers = args.children || args.name().is_some();
    let Gathered { profile, walked, .. } = reading.gather(profile::Options {
        weight: args.weight.clone(),
        branches: Some(false),
        chains: wants_callers,
        requires_chains: args.children,
        spots: if wants_callers { Spots::WithCallers } else { Spots::Sampled },
        ..Default::default()
    })?;
    let options = Options {
        show_samples: args.show_nr_samples,
        show_period: args.show_total_period,
        full_paths: args.full_paths,
        hides_source: args.no_source,
        hides_instructions: args.no_instructions,
    };
    let mut has_shown = false;
    for event in profile.sampled_events() {
        for function in &args.functions(&profile, &event) {
            let annotation = &Annotation::new(function, &reading.machine);
            let (event, event_weight) = (&profile.events[event.index], event.total.weight);
            let lines = lines(&Subject { function, annotation, event, event_weight }, options);
            messages::print_with(|out| {
                lines.iter().try_for_each(|line| writeln!(out, "{}", line.text))?;
                writeln!(out)
            })?;
            for missing in &annotation.missing {
                messages::warn(format_args!("in {}, {missing}", function.frame().label()));
            }
            has_shown = true;
        }
    }
    walked.finish()?;
    if has_shown { Ok(()) } else { explain_absence(args, &profile) }
}

fn explain_absence(args: &Args, profile: &Profile) -> Result<()> {
    let spots = || profile.spots.iter().filter(|spot| args.is_in_objects(spot));
    if spots().next().is_none() {
        bail!(
            "no sample is in the objects that -d names; report -s dso lists those that have some"
        );
    }
    let Some(name) = args.name().filter(|_| !spots().any(|spot| args.is_named(spot))) else {
        bail!("no function reaches --percent-limit; lower it, or name a function");
    };
    let is_likely = |spot: &&Spot| spot.is_sampled || spot.frame().label().contains(name);
    let functions = annotate::functions(spots().filter(is_likely));
    let mut labels: Vec<_> = functions.iter().map(|it| it.frame().label()).collect();
    labels.sort_by_key(|label| !label.contains(name));
    labels.dedup();
    labels.truncate(SUGGESTIONS);
    bail!(
        "no sample is in a function '{name}'; if it was inlined, annotate its caller\n\
         Some functions that have samples: {}",
        labels.join(", ")
    )
}
