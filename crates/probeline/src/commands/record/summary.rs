//! What `record` says at its end of each event, filter and program.

use anyhow::Result;
use probeline_analysis::Account;
use probeline_format::attachment::{Gap, ProgramSummary};
use probeline_format::attr::{Flags, software};

use super::accounts::Accounts;
use crate::events::{Lane, Writer};
use crate::messages::{always, say};
use crate::programs::RunningObject;
use crate::sources::Sources;

/// With more events than this, those that lack nothing share a line.
const MOST_LINES: usize = 8;

/// The closing summary, after the last file. `recorded` has each event's samples in all files.
pub fn print(accounts: &Accounts, sources: &Sources, recorded: Option<&[u64]>) -> Result<()> {
    print_events(accounts, sources, recorded);
    for outcome in sources.filters.outcomes()? {
        let event = &sources.selection.events[outcome.event];
        outcome.summary(event).inspect(|line| say(line));
        outcome.note(event).inspect(|text| say(format_args!("note: {text}")));
    }
    for summary in sources.objects.iter().flat_map(|object| object.summaries()) {
        let ProgramSummary { name, runs, emitted, lost, missed } = summary;
        let [runs, emitted, lost, missed] = [runs, emitted, lost, missed]
            .map(|count| count.map_or("unknown".into(), |count| count.to_string()));
        say(format_args!(
            "[ program {name}: {runs} runs, {emitted} emitted, {lost} lost, {missed} missed ]"
        ));
    }
    for calls in sources.objects.iter().filter_map(RunningObject::unfinished_calls) {
        say(format_args!("[ unfinished calls: {calls} ]"));
    }
    print_warnings(accounts, sources)
}

/// The end of that summary: what is missing, and why.
pub fn print_warnings(accounts: &Accounts, sources: &Sources) -> Result<()> {
    let mut warnings = [accounts.warnings.clone(), losses(accounts, sources)].concat();
    let gaps = accounts.gaps.iter().map(|&(_, in_any_file)| in_any_file).enumerate();
    // An evicted event has a warning of its own.
    warnings.extend(sources.gap_warnings(gaps.filter(|&(_, gap)| gap != Gap::Evicted)));
    for outcome in sources.filters.outcomes()? {
        warnings.extend(outcome.warning(&sources.selection.events[outcome.event]));
    }
    for object in &sources.objects {
        for ProgramSummary { name, missed, .. } in object.summaries() {
            warnings.extend(missed.filter(|&count| count > 0).map(|count| {
                format!("the kernel skipped program '{name}' {count} times, in any task: another program was running on the CPU, or too many calls were waiting to return")
            }));
        }
        object.unseen().inspect(|text| say(format_args!("note: {text}")));
        warnings.extend(object.failures());
    }
    warnings.iter().for_each(|line| always(format_args!("warning: {line}")));
    Ok(())
}

fn print_events(all: &Accounts, sources: &Sources, recorded: Option<&[u64]>) {
    let events = sources.selection.events.iter().enumerate();
    let accounts = events.filter(|(_, event)| !event.attr.is_software(software::DUMMY)).map(
        |(index, event)| {
            let counts = all.counts[index];
            let account = Account {
                produced: counts.produced,
                recorded: recorded.map(|each| each.get(index).copied().unwrap_or(0)),
                lost: counts.lost(),
                filtered: counts.filtered,
                gap: all.gaps[index].1,
            };
            (&event.name, account)
        },
    );
    let accounts: Vec<_> = accounts.collect();
    let (whole, own): (Vec<_>, Vec<_>) =
        accounts.iter().partition(|(_, it)| accounts.len() > MOST_LINES && it.whole().is_some());
    own.iter().for_each(|(name, account)| say(format_args!("[ event {name}: {account} ]")));
    if !whole.is_empty() {
        let recorded = whole.iter().map(|(_, account)| account.whole()).sum();
        let other = if own.is_empty() { "" } else { "other " };
        say(format_args!(
            "[ {} {other}events: {} ]",
            whole.len(),
            Account { recorded, ..Account::default() }
        ));
    }
}

fn losses(accounts: &Accounts, sources: &Sources) -> Vec<String> {
    let (mut warnings, mut had_full_rings) = (Vec::new(), false);
    for (event, counts) in sources.selection.events.iter().zip(&accounts.counts) {
        let is_overwritten = event.lane == Lane::Overwritten;
        had_full_rings |= counts.in_rings > 0 && !is_overwritten;
        let in_rings = if is_overwritten {
            "while their rings were paused for a snapshot"
        } else {
            "to full rings"
        };
        let unsent = match event.writer {
            Writer::Recorder => {
                "to a full ring buffer; enlarge it with the term map:NAME.size=BYTES"
            }
            _ => "before they reached a ring",
        };
        let oversized =
            "that, with their stacks, could be longer than the 64 KiB that a sample can be";
        let causes =
            [(counts.in_rings, in_rings), (counts.unsent, unsent), (counts.oversized, oversized)];
        for (count, cause) in causes.into_iter().filter(|&(count, _)| count > 0) {
            warnings.push(match event.attr.flags.contains(Flags::MMAP) {
                true => format!(
                    "lost {count} records of tasks and mappings {cause}; some names may be wrong"
                ),
                false => format!("lost {count} samples of {} {cause}", event.name),
            });
        }
    }
    let advice =
        format!("use larger rings, such as -m {}, or record less", accounts.ring_pages * 4);
    warnings.extend(had_full_rings.then_some(advice));
    warnings
}
