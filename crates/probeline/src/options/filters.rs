//! The options that filter, each of which belongs to the `-e` or `--trigger` before it.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command};
use probeline_engine::{Filter, FilterCondition, FilterSubject};

/// The ids that a command must give to `-e` and `--trigger`.
const EVENT: &str = "event";
const TRIGGER: &str = "switch_output_event";
const FILTER: &str = "filter";
const EXCLUDE_PERF: &str = "exclude-perf";

pub struct FilterArgs(pub Vec<Filter>);

impl clap::Args for FilterArgs {
    fn augment_args(command: Command) -> Command {
        let option = |name| Arg::new(name).long(name).help_heading("Filters");
        command.args([
            option(FILTER).action(ArgAction::Append).value_name("EXPRESSION").help(
                "Keep only these samples of the preceding -e: 'period > 10k, comm == make', or for a tracepoint 'count >= 4k && fd != 2'",
            ),
            // A flag would keep only its last position.
            (option(EXCLUDE_PERF).action(ArgAction::Append).num_args(0).default_missing_value(""))
                .help("Leave probeline's own samples out of the preceding -e"),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for FilterArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let texts = matches.get_many::<String>(FILTER).into_iter().flatten();
        let filters = positions(FILTER)
            .zip(texts)
            .map(|(at, t)| (at, FilterCondition::Expression(t.clone())));
        let exclusions = positions(EXCLUDE_PERF).map(|at| (at, FilterCondition::ExcludeRecorder));
        let events: Vec<_> = positions(EVENT).collect();
        let has_triggers = matches.try_contains_id(TRIGGER).unwrap_or(false);
        let triggers: Vec<_> = if has_triggers { positions(TRIGGER).collect() } else { Vec::new() };
        let with_event = |(at, condition)| {
            let event = events.iter().rposition(|&event| event < at);
            let trigger = triggers.iter().rposition(|&trigger| trigger < at);
            let subject = match (event, trigger) {
                (Some(event), Some(trigger)) if events[event] > triggers[trigger] => {
                    FilterSubject::Event(event)
                }
                (_, Some(trigger)) => FilterSubject::Trigger(trigger),
                (Some(event), None) => FilterSubject::Event(event),
                // With no -e at all, they are the default event's.
                (None, None) if events.is_empty() => FilterSubject::Event(0),
                (None, None) => {
                    return Err(clap::Error::raw(
                        ErrorKind::ArgumentConflict,
                        "--filter and --exclude-perf go after the -e that they apply to",
                    ));
                }
            };
            Ok(Filter { subject, condition })
        };
        filters.chain(exclusions).map(with_event).collect::<Result<_, _>>().map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}
