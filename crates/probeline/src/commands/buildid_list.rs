//! `probeline buildid-list`: lists the build ids of a recording's files.

use std::io::{self, Write};

use anyhow::{Context, Result};
use probeline_analysis::escaped;
use probeline_analysis::state::inventory;
use probeline_host::kernel;
use probeline_host::kernel_image::KernelImage;
use probeline_perf_data::KERNEL_PATH;
use probeline_symbols::build_id::{self, to_hex};

use crate::input::{RecordingArgs, unless_pipe_closed};

/// List the build ids of a recording's programs, or that of an ELF file or the running kernel
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline buildid-list                # The files of perf.data
  probeline buildid-list -H             # Only those that were sampled
  probeline buildid-list -i /bin/ls     # The build id of a program")]
pub struct Args {
    #[command(flatten)]
    recording: RecordingArgs,

    /// List only the files that samples fall in
    #[arg(short = 'H', long)]
    with_hits: bool,

    /// Show the running kernel's build id
    #[arg(short, long, conflicts_with_all = ["input", "with_hits", "kernel_maps"])]
    kernel: bool,

    /// Show the build ids and addresses of the running kernel and its modules
    #[arg(short = 'm', long, conflicts_with_all = ["input", "with_hits"])]
    kernel_maps: bool,
}

pub fn run(args: Args) -> Result<()> {
    unless_pipe_closed(list(&args, &mut io::stdout().lock()))
}

fn list(args: &Args, out: &mut impl Write) -> Result<()> {
    if args.kernel || args.kernel_maps {
        let id = to_hex(&kernel::build_id().context("/sys/kernel/notes has no build id")?);
        return if args.kernel { Ok(writeln!(out, "{id}")?) } else { list_kernel_maps(&id, out) };
    }
    let recording = args.recording.open()?;
    if let Some(elf) = recording.bytes().filter(|bytes| bytes.starts_with(b"\x7fELF")) {
        let id = build_id::of_elf(elf).context("the file has no build id")?;
        return Ok(writeln!(out, "{}", to_hex(id))?);
    }
    let mut reader = recording.reader()?;
    // A pipe has no list, and gives its build ids along the way if at all.
    let (files, fault) =
        if args.with_hits || reader.is_pipe() || reader.metadata().build_ids.is_empty() {
            inventory::sampled(&mut reader)
        } else {
            (inventory::listed(reader.metadata()), reader.take_fault())
        };
    for (path, id) in files {
        writeln!(out, "{:40} {}", to_hex(&id.unwrap_or_default()), escaped(path))?;
    }
    fault.map_or(Ok(()), |fault| Err(recording.explain(fault)))
}

fn list_kernel_maps(id: &str, out: &mut impl Write) -> Result<()> {
    let code = &KernelImage::get()
        .context("kernel addresses are hidden; run as root, or see kernel.kptr_restrict")?
        .code;
    writeln!(out, "{id} {:16x} {:16x} {}", code.start, code.end, escaped(KERNEL_PATH))?;
    let mut modules = kernel::modules();
    modules.sort_by_key(|(_, range)| range.start);
    for (name, range) in modules {
        let id = to_hex(&kernel::module_build_id(&name).unwrap_or_default());
        writeln!(out, "{id} {:16x} {:16x} [{}]", range.start, range.end, escaped(name))?;
    }
    Ok(())
}
