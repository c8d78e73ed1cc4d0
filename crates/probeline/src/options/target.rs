//! The options that choose a target other than the command.

use probeline_engine::TargetOptions;

#[derive(clap::Args)]
pub struct TargetArgs {
    /// Every task on every CPU; the default when there is no command
    #[arg(short, long, help_heading = "Target")]
    pub all_cpus: bool,

    /// Every task on these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "CPUS", help_heading = "Target")]
    pub cpu: Option<String>,

    /// These processes
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',', help_heading = "Target")]
    pub pid: Vec<u32>,

    /// These threads
    #[arg(short, long, value_name = "TIDS", value_delimiter = ',', help_heading = "Target")]
    pub tid: Vec<u32>,

    /// The tasks in this cgroup and below it, on every CPU; or a cgroup for each event, in order
    #[arg(
        short = 'G',
        long,
        value_name = "CGROUPS",
        value_delimiter = ',',
        help_heading = "Target"
    )]
    #[arg(conflicts_with_all = ["pid", "tid"])]
    pub cgroup: Vec<String>,
}

impl TargetArgs {
    /// Each command spells `--no-inherit` in its own way.
    pub fn options(&self, no_inherit: bool) -> TargetOptions {
        TargetOptions {
            all_cpus: self.all_cpus,
            cpu: self.cpu.clone(),
            pid: self.pid.clone(),
            tid: self.tid.clone(),
            cgroup: self.cgroup.clone(),
            no_inherit,
        }
    }
}
