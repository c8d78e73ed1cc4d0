//! `probeline buildid-list`: lists the build ids of a recording's files.

use std::io::{self, Write};

use anyhow::{Context, Result};
use probeline_analysis::escaped;
use probeline_analysis::inventory::{self, Inventory, SampledFiles};
use probeline_analysis::walk::SampleFilter;
use probeline_host::kernel_image::KernelImage;
use probeline_host::{kernel, modules};
use probeline_perf_data::KERNEL_PATH;
use probeline_symbols::build_id::{self, to_hex};

use crate::input::{Reading, RecordingArgs, SymbolArgs};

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

pub fn run(args: &Args) -> Result<()> {
    let out = &mut io::stdout().lock();
    if args.kernel || args.kernel_maps {
        let id = to_hex(&kernel::build_id().context("/sys/kernel/notes has no build id")?);
        return if args.kernel { Ok(writeln!(out, "{id}")?) } else { list_kernel_maps(&id, out) };
    }
    let recording = args.recording.open()?;
    if let Some(elf) = recording.bytes().filter(|bytes| bytes.starts_with(b"\x7fELF")) {
        let id = build_id::of_elf(elf).context("the file has no build id")?;
        return Ok(writeln!(out, "{}", to_hex(id))?);
    }
    let machine = SymbolArgs::default().open()?;
    let mut reading = Reading::new(recording, SampleFilter::default(), machine);
    reading.progress = false;
    let mut reader = reading.recording.reader()?;
    // A pipe has no list, and gives its build ids along the way if at all.
    if args.with_hits || reader.is_pipe() || reader.metadata().build_ids.is_empty() {
        let mut walked = reading.walk_on(reader, SampledFiles, &mut |()| Ok(()))?;
        list_files(inventory::sampled(&mut walked.walk), out)?;
        // Warnings about losses and symbols say nothing about this list.
        return walked.finish_with(|_| false);
    }
    list_files(inventory::listed(reader.metadata()), out)?;
    reading.recording.check(&mut reader)
}

fn list_files(files: Inventory, out: &mut impl Write) -> io::Result<()> {
    for (path, id) in files {
        writeln!(out, "{:40} {}", to_hex(&id.unwrap_or_default()), escaped(path))?;
    }
    Ok(())
}

fn list_kernel_maps(id: &str, out: &mut impl Write) -> Result<()> {
    let code = &KernelImage::get()
        .context("kernel addresses are hidden; run as root, or see kernel.kptr_restrict")?
        .code;
    writeln!(out, "{id} {:16x} {:16x} {}", code.start, code.end, escaped(KERNEL_PATH))?;
    let mut modules = modules::loaded();
    modules.sort_by_key(|module| module.start);
    for module in modules {
        let (id, end) = (to_hex(&module.build_id), module.start.saturating_add(module.size));
        writeln!(out, "{id} {:16x} {end:16x} [{}]", module.start, escaped(module.name))?;
    }
    Ok(())
}
