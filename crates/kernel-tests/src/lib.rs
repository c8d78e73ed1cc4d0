//! Runs test cases on real kernels without tracing this machine's own. See `docs/testing.md`.
//!
//! One test binary plays three parts:
//!
//! - `host` builds the guest's files and boots each kernel with this binary inside;
//! - `guest` runs the cases there, one after another, and checks the kernel after each;
//! - `case` is one case's own process, and holds the functions that cases call.

mod case;
mod guest;
mod host;
mod layout;
mod registry;
mod verdict;

use std::process::ExitCode;

use anyhow::{Result, ensure};
pub use case::background::{Background, spawn};
pub use case::command::{Output, Run, sh, sh_as_nobody};
pub use case::{
    copy_extra_programs, has_extra_programs, is_arm64, kernel, load_module, skip, sysctl, write,
};
use clap::Parser;
pub use host::schedule::Selections;
pub use registry::Case;
pub use rustix::process::Signal;

/// Run probeline's kernel tests in throwaway guests
#[derive(Parser)]
struct Options {
    /// Run only the cases whose names contain one of these
    filters: Vec<String>,
    /// Match whole names
    #[arg(long)]
    exact: bool,
    /// Leave out the cases whose names contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Print the names, and run nothing
    #[arg(long)]
    list: bool,
    /// Show the commands and output of passing cases too
    #[arg(long, visible_alias = "no-capture")]
    nocapture: bool,
    /// Be the process of this one case
    #[arg(long, hide = true)]
    run_case: Option<String>,
}

impl Options {
    fn selects(&self, name: &str) -> bool {
        let matches = |filter: &String| match self.exact {
            true => name == filter,
            false => name.contains(filter),
        };
        (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.skip.iter().any(matches)
    }
}

/// The test binary's `main`. Each topic is the `CASES` of one module.
pub fn run(topics: &[&[Case]], selections: &Selections) -> ExitCode {
    match play_part(&Options::parse(), topics, selections) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("kernel tests: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn play_part(options: &Options, topics: &[&[Case]], selections: &Selections) -> Result<ExitCode> {
    let mut cases: Vec<&Case> = topics.iter().copied().flatten().collect();
    selections.check(&cases)?;
    cases.retain(|case| options.selects(case.name()));
    if options.list {
        cases.iter().for_each(|case| println!("{}: test", case.name()));
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(name) = &options.run_case {
        ensure!(guest::is_throwaway(), "a case runs only in a throwaway guest");
        case::run(name, &cases)
    } else if guest::is_throwaway() {
        guest::run(&cases, options.nocapture)
    } else {
        host::run(&cases, selections, options.nocapture)
    }
}
