//! What perf has and probeline lacks. The manual's table is the only list of it.

use std::ffi::OsString;

use clap::error::{ContextKind, Error, ErrorKind};

const MANUAL: &str = include_str!("../../../../docs/from-perf.md");
/// The heading of the row that lists commands.
const COMMANDS: &str = "Commands";

fn is_absent(command: &str, word: &str) -> bool {
    let mut rows = MANUAL.lines().filter_map(|line| line.strip_prefix("| ")?.split_once(" |"));
    let row = rows.find(|(heading, _)| heading.trim_matches('`') == command);
    let last_cell = row.and_then(|(_, cells)| cells.rsplit('|').nth(1));
    last_cell.is_some_and(|cell| cell.split('`').skip(1).step_by(2).any(|name| name == word))
}

fn error_if_absent(command: &str, word: &str) -> Option<Error> {
    let name = if command == COMMANDS { word.into() } else { format!("{command} {word}") };
    let text = format!(
        "perf's '{name}' is absent from probeline\n\
         perf itself reads probeline's recordings. The manual's from-perf.md lists all that differs.\n"
    );
    is_absent(command, word).then(|| Error::raw(ErrorKind::UnknownArgument, text))
}

/// A better error for a word that clap does not know, if it is perf's. `words` follow our own name.
pub fn explain(error: &Error, words: &[OsString]) -> Option<Error> {
    let word = match error.kind() {
        ErrorKind::UnknownArgument => error.get(ContextKind::InvalidArg),
        ErrorKind::InvalidSubcommand => error.get(ContextKind::InvalidSubcommand),
        _ => None,
    };
    let word = word?.to_string();
    let command = match words {
        [first, ..] if *first == *word => COMMANDS,
        [first, second, ..] if first == "trace" && second == "record" => "record",
        _ => words.first()?.to_str()?,
    };
    let word = word.split('=').next()?;
    let advice = match (command, word) {
        ("top", "--by" | "--sum") => "It has --sort and --weight instead",
        ("stat", "--sort" | "-g") => "It has --by instead, as in --by comm or --by stack",
        ("data" | "evlist" | "explain" | "flamegraph" | "report" | "script", _)
            if word.contains(".data") =>
        {
            "To read that file, put -i before it"
        }
        _ => return error_if_absent(command, word),
    };
    Some(Error::raw(ErrorKind::UnknownArgument, format!("{command} has no '{word}'\n{advice}.\n")))
}

/// perf takes a `workload` such as `record` for a command of its own, unless it follows `--`.
pub fn check_workload(command: &str, workload: &[OsString], words: &[OsString]) -> Option<Error> {
    let is_set_apart = words.iter().rev().nth(workload.len()).is_some_and(|word| word == "--");
    error_if_absent(command, workload.first()?.to_str()?).filter(|_| !is_set_apart)
}
