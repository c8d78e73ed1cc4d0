//! Runs probeline beside its peers, in turns, and prints medians, spreads and ratios.
//!
//! It traces the kernel that it runs on. The scripts whose names start with `bench-` run it in a guest.

mod explaining;
mod floor;
mod run;
mod stacks;
mod table;
mod totals;
mod trials;
mod workload;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Compare the cost of recording with probeline, perf, perf-6.12 and bpftrace from PATH, as root
#[derive(Parser)]
struct Options {
    /// The trials to run [default: all]
    #[arg(value_enum)]
    trials: Vec<trials::Trial>,
    /// How often each tool does each piece of work
    #[arg(long, global = true, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    #[command(subcommand)]
    part: Option<Part>,
}

/// The other parts that this program plays.
#[derive(Subcommand)]
enum Part {
    /// Compare the cost of totals by key with probeline and bpftrace 0.27
    Totals {
        /// The trials to run [default: all]
        #[arg(value_enum)]
        trials: Vec<totals::Trial>,
    },
    /// Compare the cost of whole stacks with probeline and perf
    Stacks {
        /// The trials to run [default: all]
        #[arg(value_enum)]
        trials: Vec<stacks::Trial>,
    },
    /// Compare the cost of --explain with perf-6.12, and that of leaks with bpftrace
    Explaining {
        /// The trials to run [default: all]
        #[arg(value_enum)]
        trials: Vec<explaining::Trial>,
    },
    /// Allocate and free, and store the time that one pair takes in `cost`
    #[command(hide = true)]
    Allocations { count: u64 },
    /// Make large writes, and store the time that one takes in `cost`
    #[command(hide = true)]
    Writes {
        count: u64,
        /// Make them from a stack of 30 frames
        #[arg(long)]
        deep: bool,
    },
    /// Make large writes on every CPU for a second, and store their number in `made`
    #[command(hide = true)]
    Flood { rate: u64 },
    /// Make only the system calls that no recorder can do without
    #[command(hide = true)]
    Floor { tracepoints: Vec<u64> },
}

fn main() -> Result<()> {
    let Options { trials, rounds, part } = Options::parse();
    match part {
        Some(Part::Writes { count, deep: false }) => workload::writes(count),
        Some(Part::Writes { count, deep: true }) => workload::deep_writes(count),
        Some(Part::Stacks { trials }) => run::each(&trials, rounds.into(), stacks::run),
        Some(Part::Explaining { trials }) => run::each(&trials, rounds.into(), explaining::run),
        Some(Part::Allocations { count }) => workload::allocations(count),
        Some(Part::Flood { rate }) => workload::flood(rate),
        Some(Part::Floor { tracepoints }) => floor::record_true(&tracepoints),
        Some(Part::Totals { trials }) => run::each(&trials, rounds.into(), totals::run),
        None => run::each(&trials, rounds.into(), trials::run),
    }
}
