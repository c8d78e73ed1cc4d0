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

    /// These processes, by their ids or by their programs' names
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',', help_heading = "Target")]
    #[arg(value_parser = parse_processes)]
    pub pid: Vec<Processes>,

    /// Also the running descendants of those processes
    #[arg(long, requires = "pid", help_heading = "Target")]
    pub tree: bool,

    /// The running processes of this user
    #[arg(short, long, value_name = "USER", help_heading = "Target")]
    pub uid: Option<String>,

    /// The tasks of this systemd unit, on every CPU
    #[arg(long, value_name = "UNIT", help_heading = "Target")]
    #[arg(conflicts_with_all = ["pid", "tid", "uid", "cgroup"])]
    pub unit: Option<String>,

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
    #[arg(conflicts_with_all = ["pid", "tid", "uid"])]
    pub cgroup: Vec<String>,
}

/// One of the items after `-p`.
#[derive(Clone)]
pub enum Processes {
    /// Ids with blanks between them, as `pidof` and `pgrep` print them.
    Numbered(Vec<u32>),
    Named(String),
}

fn parse_processes(text: &str) -> Result<Processes, &'static str> {
    match text.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>() {
        Ok(ids) if ids.is_empty() => Err("it names no process; is the program running?"),
        Ok(ids) => Ok(Processes::Numbered(ids)),
        Err(_) => Ok(Processes::Named(text.into())),
    }
}

impl TargetArgs {
    /// Each command spells `--no-inherit` in its own way.
    pub fn options(&self, no_inherit: bool) -> TargetOptions {
        let (mut pid, mut programs) = (Vec::new(), Vec::new());
        for item in &self.pid {
            match item {
                Processes::Numbered(ids) => pid.extend(ids),
                Processes::Named(name) => programs.push(name.clone()),
            }
        }
        TargetOptions {
            all_cpus: self.all_cpus,
            cpu: self.cpu.clone(),
            pid,
            programs,
            user: self.uid.clone(),
            unit: self.unit.clone(),
            has_descendants: self.tree,
            tid: self.tid.clone(),
            cgroup: self.cgroup.clone(),
            no_inherit,
        }
    }
}
