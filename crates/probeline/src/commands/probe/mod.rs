//! `probeline probe`: named probes, which stay in tracefs until they are deleted.

mod add;
mod existing;
mod source;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use probeline_engine::Span;
use probeline_host::files;
use probeline_host::files::LocalFiles;
use probeline_host::probing::RunningKernel;
use probeline_symbols::probes::{Architecture, Lookup, Resolved, resolve_kernel, resolve_user};
use probeline_syntax::probe::{self, Probe};

use super::list;
use crate::messages::{self, print};

/// Add, list and delete named probes
#[derive(clap::Args)]
#[command(
    arg_required_else_help = true,
    after_help = "\
A probe also works as an event by itself, with nothing to add or delete:
  probeline record -e 'vfs_read count' -a

Examples:
  probeline probe 'vfs_read file->f_mode count'
  probeline probe -a vfs_write -a 'vfs_write%return $retval'
  probeline probe -x libc.so.6 'malloc size=%di'
  probeline probe -x ./server %sdt_shop:placed
  probeline probe -V vfs_read
  probeline probe -x ./server -L place_order
  probeline probe -d 'vfs_*'"
)]
#[command(group(clap::ArgGroup::new("action").required(true).multiple(true)))]
pub struct Args {
    /// A probe to add: [[GROUP:]NAME=]POINT [ARGUMENT]...
    #[arg(value_name = "PROBE", group = "action")]
    probes: Vec<String>,

    /// The same; may be repeated
    #[arg(short, long, value_name = "PROBE", group = "action")]
    add: Vec<String>,

    /// Delete the probes that match [GROUP:]NAME. With no group, only from probe and probe_*
    #[arg(short, long, value_name = "PATTERNS", value_delimiter = ',', group = "action")]
    del: Vec<String>,

    /// List the probes that match, or all
    #[arg(short, long, value_name = "PATTERN", num_args = 0..=1, default_missing_value = "*", group = "action")]
    #[arg(conflicts_with_all = ["probes", "add", "del", "vars", "funcs", "exec", "module"])]
    list: Option<String>,

    /// Show the variables that can be read at a point
    #[arg(short = 'V', long, value_name = "POINT", group = "action", conflicts_with_all = ["probes", "add", "del"])]
    vars: Option<String>,

    /// Show a function's source, with the numbers of the lines that can be probed
    #[arg(short = 'L', long, value_name = "FUNCTION", group = "action")]
    #[arg(conflicts_with_all = ["probes", "add", "del", "list", "vars", "funcs"])]
    line: Option<String>,

    /// List the functions that match, or all
    #[arg(short = 'F', long, value_name = "PATTERN", num_args = 0..=1, default_missing_value = "*", group = "action")]
    #[arg(conflicts_with_all = ["probes", "add", "del", "vars"])]
    funcs: Option<String>,

    /// Probe this program or library
    #[arg(short = 'x', long, value_name = "FILE", conflicts_with = "module")]
    exec: Option<String>,

    /// Probe this kernel module
    #[arg(short, long, value_name = "NAME")]
    module: Option<String>,

    /// If a name is taken, add a number to it
    #[arg(short, long)]
    force: bool,

    /// Leave out the inlined copies of a function
    #[arg(long)]
    no_inlines: bool,

    /// Print the lines for tracefs, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Print only errors
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(args: &Args) -> Result<()> {
    messages::set_verbosity(args.quiet, 0);
    let kernel = RunningKernel::default();
    if let Some(pattern) = &args.list {
        return existing::list(pattern, &kernel);
    }
    if let Some(point) = &args.vars {
        return source::show_variables(args, point, &kernel);
    }
    if let Some(function) = &args.line {
        return source::show_lines(args, function, &kernel);
    }
    if let Some(pattern) = &args.funcs {
        let found =
            list::functions(pattern, args.file()?.as_deref(), args.module.as_deref(), &kernel)?;
        ensure!(!found.is_empty(), "no function matches '{pattern}'");
        return Ok(print(String::from_iter(
            found.into_iter().map(|function| function.name + "\n"),
        ))?);
    }
    // As in perf, one probe may come as several words. Nothing is deleted unless all can be resolved.
    let typed =
        args.add.iter().cloned().chain((!args.probes.is_empty()).then(|| args.probes.join(" ")));
    let events = typed.map(|text| add::plan(args, &text, &kernel)).collect::<Result<Vec<_>>>()?;
    if !args.del.is_empty() {
        existing::delete(&args.del, args.dry_run)?;
    }
    add::add(args, events.into_iter().flatten().collect())
}

impl Args {
    fn file(&self) -> Result<Option<PathBuf>> {
        self.exec.as_deref().map(files::find).transpose()
    }

    /// The probe's own prefixes override the options.
    fn parse(&self, text: &str) -> Result<Probe> {
        let span = Span { argument: text.into(), offset: 0 };
        let mut probe = probe::parse(text).map_err(|error| span.syntax(error))?;
        if probe.exec.is_none() && probe.module.is_none() {
            (probe.exec, probe.module) = (self.exec.clone(), self.module.clone());
        }
        probe.inlines &= !self.no_inlines;
        Ok(probe)
    }
}

/// The program or library that a probe is in, unless it is the kernel's.
fn file_of(probe: &Probe) -> Result<Option<PathBuf>> {
    probe.exec.as_deref().map(files::find).transpose()
}

fn resolve(probe: &Probe, file: Option<&Path>, kernel: &RunningKernel) -> Result<Resolved> {
    Ok(match file {
        Some(file) => resolve_user(probe, file, &LocalFiles, kernel, Architecture::NATIVE)?,
        None => resolve_kernel(probe, kernel, Architecture::NATIVE, Lookup::Thorough)?,
    })
}
