//! The `probeline` command.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Record BPF programs as perf events, and read the result
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {}

fn main() -> ExitCode {
    Cli::parse();
    ExitCode::SUCCESS
}
