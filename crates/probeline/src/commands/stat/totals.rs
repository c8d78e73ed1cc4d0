//! `stat --by`: totals from the kernel, or from a live recording where the kernel cannot make them.

use std::time::Duration;

use anyhow::Result;
use probeline_analysis::totals::{self, Table};
use probeline_engine::{Config, Interrupts, IntervalOptions, Plan, Run, TotalsSink};
use probeline_host::capabilities::Capabilities;
use probeline_host::diagnostics::verbose;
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
    let plan = Plan::new(config, Capabilities::detect());
    // A Ctrl-C also ends clang, whose failure must then not be reported.
    if let Some(signal) = signals.take().stop {
        return Ok(Ending::Signal(signal));
    }
    let mut plan = plan?;
    let Some(recorded) = plan.recorded_totals.take() else {
        let open = || {
            let run = Run::open(config, plan, false)?;
            output.open(args)?;
            Ok(Some((TotalsSink::new(&mut print, args.interval_count), run)))
        };
        return record::execute(signals, open, |sink, session, stopped| {
            sink.finish(session, stopped).map(|warnings| warnings.iter().for_each(warn))
        });
    };

    // A program that reads the totals from stderr has no use for the reason.
    let say = if args.layout().style == Style::Text { note } else { verbose };
    say(format!("totalling in the recorder, which costs more, since {}", recorded.reason));
    let live = LiveProfile {
        options: recorded.profile,
        symbols: &SymbolArgs::default(),
        intervals: IntervalOptions { most: args.interval_count, splits_waits: false },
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
