//! The `probeline` command.

mod commands;
mod input;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Record BPF programs as perf events, and read the result
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Script(commands::script::Args),
    Evlist(commands::evlist::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Script(args) => commands::script::run(args),
        Command::Evlist(args) => commands::evlist::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
