//! What `record` says at its end of each event, filter and program.

use probeline_analysis::Account;
use probeline_engine::Summary;
use probeline_host::diagnostics::warn_of_loss;
use probeline_perf_data::attachment::ProgramSummary;

use crate::messages::{note, say};

/// With more events than this, those that lack nothing share a line.
const MOST_LINES: usize = 8;

pub fn print(summary: &Summary) {
    print_events(&summary.events);
    for (line, remark) in &summary.filters {
        say(line);
        if let Some(remark) = remark {
            note(remark);
        }
    }
    for ProgramSummary { name, runs, emitted, lost, missed } in &summary.programs {
        let [runs, emitted, lost, missed] = [runs, emitted, lost, missed]
            .map(|count| count.map_or("unknown".into(), |count| count.to_string()));
        say(format_args!(
            "[ program {name}: {runs} runs, {emitted} emitted, {lost} lost, {missed} missed ]"
        ));
    }
    if summary.stacks.has_cut() {
        say(format_args!("[ stacks: {} ]", summary.stacks));
    }
    for calls in &summary.unfinished_calls {
        say(format_args!("[ unfinished calls: {calls} ]"));
    }
    print_warnings(summary);
}

/// The end of the summary: what is missing, and why.
pub fn print_warnings(summary: &Summary) {
    summary.notes.iter().for_each(note);
    summary.warnings.iter().for_each(warn_of_loss);
}

fn print_events(events: &[(String, Account)]) {
    let (whole, own): (Vec<_>, Vec<_>) =
        events.iter().partition(|(_, it)| events.len() > MOST_LINES && it.whole().is_some());
    for (name, account) in &own {
        say(format_args!("[ event {name}: {account} ]"));
    }
    if !whole.is_empty() {
        let recorded = whole.iter().map(|(_, account)| account.whole()).sum();
        let (other, sum) = (
            if own.is_empty() { "" } else { "other " },
            Account { recorded, ..Account::default() },
        );
        say(format_args!("[ {} {other}events: {sum} ]", whole.len()));
    }
}
