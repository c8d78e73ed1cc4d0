//! `stat --by`: totals from the kernel, or from a live recording where the kernel cannot make them.

use std::time::Duration;

use anyhow::Result;
use probeline_analysis::totals::{self, Statistic, Table};
use probeline_engine::{Config, Interrupts, IntervalOptions, Plan, Run, TotalsSink};
use probeline_host::capabilities::Capabilities;
use probeline_host::diagnostics::verbose;
use probeline_host::features::Feature;
use probeline_output::stat::Style;
use probeline_output::totals::TotalsWriter;

use super::{Args, Output};
use crate::commands::live::{Interval, LiveProfile};
use crate::commands::{Ending, record};
use crate::input::SymbolArgs;
use crate::messages::{UsageError, note, warn};
use crate::signals::Signals;

pub fn run(args: &Args, config: &Config, signals: &mut Signals) -> Result<Ending> {
    let mut writer = TotalsWriter::new(args.layout()).map_err(|why| UsageError(why.into()))?;
    let output = Output::default();
    let mut print = |tables: &[Table], end: Duration| {
        output.write(writer.write(tables, args.interval_print.and(Some(end)))?)?;
        if tables.iter().any(|table| table.rest.is_some()) {
            warn("the kernel's table was full; give it more room with --rows");
        }
        Ok(())
    };
    let capabilities = Capabilities::detect();
    let plan = Plan::new(config, capabilities);
    // A Ctrl-C also ends clang, whose failure must then not be reported.
    if let Some(signal) = signals.take().stop {
        return Ok(Ending::Signal(signal));
    }
    let mut plan = plan?;
    // A program that reads the totals from stderr has no use for notes.
    let say =
        |text: &str| if args.layout().style == Style::Text { note(text) } else { verbose(text) };
    let Some(recorded) = plan.recorded_totals.take() else {
        if !capabilities.has(Feature::MissedHits) {
            say("this kernel does not tell of all hits that it skips, so those may have no row");
        }
        let open = || {
            let run = Run::open(config, plan, false)?;
            output.open(args)?;
            Ok(Some((TotalsSink::new(&mut print, args.interval_count), run)))
        };
        return record::execute(signals, open, |sink, session, stopped| {
            sink.finish(session, stopped).map(|warnings| warnings.iter().for_each(warn))
        });
    };

    say(&format!("totalling in the recorder, which costs more, since {}", recorded.reason));
    // A wait that is split keeps its sum, but none of its other figures.
    let splits_waits = recorded.query.measures.iter().all(|it| it.statistic == Statistic::Sum);
    let live = LiveProfile {
        options: recorded.profile,
        symbols: &SymbolArgs::default(),
        intervals: IntervalOptions { most: args.interval_count, splits_waits },
        has_enough: Default::default(),
    };
    let print_profile = |Interval { profile, end }| {
        let tables = totals::tables(&profile, &recorded.query).into_iter().map(|(event, table)| {
            let missing = end.missing[event];
            Table { lost: missing.lost, skipped: missing.skipped, ..table }
        });
        print(&Vec::from_iter(tables), end.elapsed)
    };
    live.run(config, plan, signals, || output.open(args), print_profile)
}
