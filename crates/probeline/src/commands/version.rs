//! `probeline version`.

use anyhow::Result;

use crate::messages::print;

/// By perf's names, which programs look for, though none of perf's libraries is behind them.
const FEATURES: [(&str, &str); 8] = [
    ("aio", "record --aio"),
    ("bpf", "BPF programs as events, and filters"),
    ("dwarf", "probes by line and variable"),
    ("dwarf-unwind", "--call-graph dwarf"),
    ("libtraceevent", "tracepoints, printed by their formats"),
    ("lzma", "MiniDebugInfo"),
    ("zlib", "compressed debug sections"),
    ("zstd", "record -z"),
];

/// Show the version
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline version --build-options")]
pub struct Args {
    /// Also list the features, as perf does
    #[arg(long)]
    build_options: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let mut text = format!("probeline version {}\n", env!("CARGO_PKG_VERSION"));
    for (name, meaning) in FEATURES.iter().filter(|_| args.build_options) {
        text += &format!("{name:>22}: [ on  ]  # {meaning}\n");
    }
    Ok(print(text)?)
}
