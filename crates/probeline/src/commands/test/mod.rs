//! `probeline test`.

mod checks;
mod workloads;

use anyhow::{Result, ensure};

use self::checks::Check;
use self::workloads::Workload;
use super::Ending;
use crate::messages::{UsageError, print};

/// Check what this machine lacks, or run a simple workload
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline test                          # Run every check
  probeline test LLVM BPF                 # Those with either word in their names
  probeline test list                     # Name the checks
  probeline record -g probeline test -w leafloop")]
pub struct Args {
    /// Run this workload, which prints nothing
    #[arg(short, long, value_name = "NAME")]
    workload: Option<Workload>,

    /// Also say what each check has found
    #[arg(short, long, conflicts_with = "workload")]
    verbose: bool,

    /// Checks, by number or by a part of their name; or the workload's count or seconds, where 0 is no limit
    #[arg(value_name = "ARGUMENT")]
    arguments: Vec<String>,
}

pub fn run(args: &Args) -> Result<Ending> {
    if let Some(workload) = args.workload {
        return workload.run(&args.arguments).map(|()| Ending::Status(0));
    }
    let only_lists = args.arguments.first().is_some_and(|first| first == "list");
    let words = &args.arguments[usize::from(only_lists)..];
    let names = |word: &String, &(number, check): &(usize, &Check)| {
        word.parse().map_or_else(
            |_| check.name.to_lowercase().contains(&word.to_lowercase()),
            |it: usize| it == number,
        )
    };
    let checks = checks::all();
    let all = || (1..).zip(&checks);
    for word in words {
        ensure!(
            all().any(|it| names(word, &it)),
            UsageError(format!("no check is named '{word}'\n'probeline test list' names them."))
        );
    }

    let mut has_failed = false;
    for (number, check) in
        all().filter(|it| words.is_empty() || words.iter().any(|word| names(word, it)))
    {
        if only_lists {
            print(format_args!("{number:3}: {}", check.name))?;
            continue;
        }
        let (verdict, details) = match (check.run)() {
            Ok(found) => ("Ok", if args.verbose { found } else { String::new() }),
            Err(error) => (if check.is_needed { "FAILED!" } else { "Skip" }, format!("{error:#}")),
        };
        has_failed |= verdict == "FAILED!";
        let details: String = details.lines().map(|line| format!("\n       {line}")).collect();
        print(format_args!("{number:3}: {:50}: {verdict}{details}", check.name))?;
    }
    Ok(Ending::Status(has_failed.into()))
}
