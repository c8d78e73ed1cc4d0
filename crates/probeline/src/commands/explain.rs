//! `probeline explain`: says why calls were slow.

use std::time::Duration;

use anyhow::{Result, ensure};
use probeline_analysis::calls::CallFinder;
use probeline_analysis::explain::{Explanation, FactReader, Replay};
use probeline_analysis::walk::SampleFilter;
use probeline_analysis::{Warning, loss};
use probeline_output::explain;
use probeline_perf_data::Metadata;
use probeline_perf_data::attachment::Gap;
use probeline_syntax::number;

use crate::input::{self, ReadingArgs};
use crate::messages::{note, print_with};

const EXAMPLE: &str =
    "probeline record --explain -e slow-calls/func=FILE:FUNCTION,min=10ms/ -p PID";

/// Say why each slow call was slow: what it ran, what it waited for, and who held it up
#[derive(clap::Args)]
#[command(after_help = "\
The options that choose samples choose the calls. Their wakers are followed in the whole recording.

Examples:
  probeline record --explain -e slow-calls/func=vfs_read,min=10ms/ -- sh -c 'sleep 0.2 | cat'
  probeline explain
  probeline explain --comms cat --json")]
pub struct Args {
    /// Explain every slow call, and not only the slowest of each cause
    #[arg(long)]
    all: bool,

    /// Take the calls of this length or more, such as 50ms, as the slow ones [default: all, unless min=0 was recorded and some stand out]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    min: Option<Duration>,

    /// The field that has a call's duration, if it is not named like latency_ns or duration_us
    #[arg(long, value_name = "FIELD")]
    duration: Option<String>,

    /// Print a line of JSON for each slow call, and for each cause
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: ReadingArgs,
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let zero = (text == "0").then_some(Duration::ZERO);
    number::time(text).or(zero).ok_or("expected a time such as 500us, 50ms or 2s")
}

pub fn run(args: &Args) -> Result<()> {
    let mut reading = args.reading.open()?;
    ensure!(
        reading.selection.max_stack.is_none(),
        "explain requires whole stacks, to tell what each wait was for\nLeave out --max-stack."
    );
    reading.recording = reading.recording.whole()?;
    let (mut calls, finder) = (Vec::new(), CallFinder::new(args.duration.clone()));
    let walked = reading.walk(finder, &mut |found| {
        calls.append(found);
        Ok(())
    })?;
    let (finder, name) = (walked.walk.consumer(), &reading.recording.name);
    ensure!(
        finder.has_events(),
        "no selected event of {name} has a duration to explain\nRecord slow calls, as in: {EXAMPLE}"
    );
    ensure!(
        FactReader::has_switches(walked.walk.events()) || finder.has_only_lock_waits(),
        "{name} lacks the switches and wake-ups that would explain its calls\nRecord again: {}",
        command_with_explain(walked.reader.metadata())
    );
    // The second pass gives all other warnings again.
    walked
        .walk
        .warnings()
        .into_iter()
        .filter(|it| matches!(it, Warning::IdleWaits(_)))
        .for_each(input::warn);
    drop(walked);

    let inline = reading.selection.inline;
    reading.selection = SampleFilter { inline, keeps_idle_waits: true, ..SampleFilter::default() };
    let mut replay = Replay::default();
    let walked = reading.walk(FactReader::default(), &mut |facts| {
        facts.drain(..).for_each(|fact| replay.add(fact));
        Ok(())
    })?;
    let mut accounts = walked.reader.metadata().attachments.accounts.values();
    let schedule = replay.finish(accounts.all(|it| it.gap != Gap::Overwritten));
    let least_ns = args.min.map(|it| it.as_nanos().try_into().unwrap_or(u64::MAX));
    let explanation = Explanation::new(calls, &schedule, least_ns);

    print_with(|out| match args.json {
        true => explain::write_json(&explanation, out),
        false => explain::write_text(&explanation, args.all, out),
    })?;
    if explanation.slow.is_empty() {
        note(match explanation.typical.is_empty() {
            true => "check any options that choose samples, or record again with a lower min=",
            false => "a lower --min would include some",
        });
    }
    // Each stack that is shown says if it is cut, and those of the machine's other threads do not matter.
    walked.finish_with(|warning| !matches!(warning, Warning::TruncatedStacks { .. }))
}

/// The command that made a recording, with the option that it lacked.
fn command_with_explain(metadata: &Metadata) -> String {
    let words =
        Vec::from_iter(metadata.header.command_line.iter().map(|it| String::from_utf8_lossy(it)));
    let rest = words.get(2..).filter(|_| loss::is_ours(metadata) && words[1] == "record");
    let rest = rest.and_then(|rest| shlex::try_join(rest.iter().map(|it| &**it)).ok());
    rest.map_or(EXAMPLE.into(), |rest| format!("probeline record --explain {rest}"))
}
