//! `probeline test`.

mod workloads;

use anyhow::Result;

use self::workloads::Workload;
use super::Ending;

/// Run a simple workload, as something to record
#[derive(clap::Args)]
pub struct Args {
    /// The workload, which prints nothing
    #[arg(short, long, value_name = "NAME")]
    workload: Workload,

    /// The workload's seconds, where 0 is no limit, or its count
    #[arg(value_name = "ARGUMENT")]
    arguments: Vec<String>,
}

pub fn run(args: &Args) -> Result<Ending> {
    args.workload.run(&args.arguments).map(|()| Ending::Status(0))
}
