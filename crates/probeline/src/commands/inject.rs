//! `probeline inject --jit`: turns the functions in jitdump files into libraries that a copy of the
//! recording maps, so that any reader can name them.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use probeline_analysis::state::{is_generated_code, load_dump, path_of, shares_clock};
use probeline_analysis::{Process, Warning, escaped};
use probeline_host::destination::Destination;
use probeline_perf_data::write::{BuildId, TimedMapping, put_stored};
use probeline_perf_data::{Error, Metadata, RawRecording, Record, SideBand, kind};
use probeline_symbols::jit::{self, JitDump};
use rustix::fs::Access;

use crate::input::{RecordingArgs, SymbolArgs, warn};

/// Copy a recording, with the code in its jitdump files as libraries that perf can read
#[derive(clap::Args)]
#[command(after_help = "\
probeline's own commands read jitdump files without this step.

Examples:
  probeline record -g -- node --perf-prof app.js
  probeline inject --jit -i perf.data -o perf.jit.data")]
pub struct Args {
    #[command(flatten)]
    recording: RecordingArgs,

    /// Write each generated function to jitted-PID-N.so, beside its jitdump file
    #[arg(short, long, required = true)]
    jit: bool,

    /// The new recording, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
}

/// The generated code of a recording.
#[derive(Default)]
struct Generated {
    /// By process, the folder that each of its dumps' libraries went to.
    folders: BTreeMap<i32, Vec<PathBuf>>,
    /// In order of time.
    mappings: Vec<TimedMapping>,
}

pub fn run(args: Args) -> Result<()> {
    let recording = args.recording.open()?.whole()?;
    let machine = SymbolArgs::default().open()?.reading(&recording);
    let explain = |error: anyhow::Error| match error.downcast::<Error>() {
        Ok(fault) => recording.explain(fault),
        Err(error) => error,
    };

    let mut input = recording.raw()?;
    let dumps = announced_dumps(&mut input).map_err(explain)?;
    let mut destination = Destination::open(Some(&args.output))?;
    ensure!(
        input.is_pipe() || !destination.is_stream(),
        "a recording in file form cannot be written to a pipe; name a file with -o"
    );
    let mut generated = Generated::default();
    for (process, path) in dumps.into_iter().map(|((_, path), process)| (process, path)) {
        let fault = |reason| warn(Warning::BadJitFile { path: escaped(&path), reason });
        let Ok(dump) = load_dump(process, &path, &machine).map_err(|it| fault(it.to_string()))
        else {
            continue;
        };
        ensure!(
            shares_clock(&dump, &input.metadata),
            "the samples and {} are not both timed by CLOCK_MONOTONIC; record with -k mono",
            escaped(&path)
        );
        dump.fault.inspect(|it| fault(it.to_string()));
        generated.add(process.pid, &dump, &library_folder(path_of(&path), &args.output)?)?;
    }
    generated.mappings.sort_by_key(|mapping| mapping.time);
    generated.merge(recording.raw()?, &destination).map_err(explain)?;
    destination.publish()
}

/// By pid and path, since a process can have several compilers.
fn announced_dumps(input: &mut RawRecording) -> Result<BTreeMap<(i32, Vec<u8>), Process>> {
    let mut dumps = BTreeMap::new();
    input.for_each(|_, record, offset| {
        ensure!(
            record.kind != kind::AUXTRACE,
            "a hardware trace cannot be copied; use perf inject"
        );
        if let SideBand::Mmap(mmap) = SideBand::parse(record).map_err(|damage| damage.at(offset))?
            && jit::is_dump_path(mmap.path)
        {
            let process = Process { pid: mmap.pid, address: mmap.start };
            dumps.insert((mmap.pid, mmap.path.to_vec()), process);
        }
        Ok(())
    })?;
    Ok(dumps)
}

/// The dump's folder, unless that is in a container or is not ours to write: then the output's.
fn library_folder(dump: &Path, output: &Path) -> Result<PathBuf> {
    // Another user could turn a folder of theirs into a link to anywhere.
    let is_ours = |part: &Path| {
        part.symlink_metadata().is_ok_and(|it| probeline_host::trust::has_trusted_owner(&it))
    };
    let is_usable = |folder: &&Path| {
        dump.exists()
            && folder.ancestors().all(is_ours)
            && rustix::fs::access(*folder, Access::WRITE_OK).is_ok()
    };
    let output = path::absolute(output)?;
    Ok(dump.parent().filter(is_usable).or(output.parent()).context("-o names no file")?.to_owned())
}

impl Generated {
    fn add(&mut self, pid: i32, dump: &JitDump, folder: &Path) -> Result<()> {
        // Each dump numbers its own functions.
        let folders = self.folders.entry(pid).or_default();
        let suffix = match folders.iter().filter(|&used| used == folder).count() {
            0 => String::new(),
            earlier => format!("-{}", earlier + 1),
        };
        folders.push(folder.to_owned());
        for code in dump.code() {
            let Some(image) = dump.image(code) else { continue };
            let path = folder.join(format!("jitted-{pid}-{}{suffix}.so", code.index));
            replace(folder, &path, &image).with_context(|| format!("cannot write {path:?}"))?;
            let path = path.as_os_str().as_bytes().to_vec();
            self.mappings.push(TimedMapping {
                pid,
                time: code.time,
                start: code.addresses.start,
                len: dump.mapped_size(code),
                pgoff: JitDump::CODE_OFFSET,
                file: BuildId { path, id: dump.build_id(code), is_kernel: false },
            });
        }
        Ok(())
    }

    fn merge(&self, mut input: RawRecording, destination: &Destination) -> Result<()> {
        let failure = || format!("cannot write to '{}'", destination.name);
        let (start, ending) = input.frame();
        let mut out = BufWriter::with_capacity(1 << 20, &destination.file);
        out.write_all(&start).with_context(failure)?;
        let (mut waiting, mut bytes, mut size) = (self.mappings.as_slice(), Vec::new(), 0);
        input.for_each(|metadata, record, offset| {
            bytes.clear();
            // Just before the first later record, a mapping keeps the order that rounds promise.
            let time = time_of(record, metadata).map_err(|damage| damage.at(offset))?;
            while let Some(due) =
                waiting.first().filter(|mapping| time != 0 && mapping.time <= time)
            {
                due.put(&mut bytes, &metadata.events[0].attr);
                waiting = &waiting[1..];
            }
            if !self.replaces(record) {
                put_stored(&mut bytes, record);
            }
            size += bytes.len() as u64;
            out.write_all(&bytes).with_context(failure)
        })?;
        out.flush().with_context(failure)?;
        let Some((layout, mut features)) = ending else { return Ok(()) };
        self.mappings.iter().for_each(|mapping| features.add_build_id(&mapping.file));
        let mut file = &destination.file;
        file.write_all(&layout.end(size, &features)).with_context(failure)?;
        file.write_all_at(&layout.header(size, &features), 0).with_context(failure)
    }

    /// A mapping of the compiler's memory would hide the functions in it that came before.
    fn replaces(&self, record: Record<'_>) -> bool {
        matches!(SideBand::parse(record), Ok(SideBand::Mmap(mmap))
            if self.folders.contains_key(&mmap.pid)
                && (is_generated_code(&mmap) || jit::is_dump_path(mmap.path)))
    }
}

fn time_of(
    record: Record<'_>,
    metadata: &Metadata,
) -> Result<u64, probeline_perf_data::Corruption> {
    if !record.is_from_kernel() {
        return Ok(0);
    }
    let attr = &metadata.events[metadata.events.index_of(record)?].attr;
    Ok(record.time(attr).unwrap_or(0))
}

/// Takes the name by a rename, since in `/tmp` it could be another user's link.
fn replace(folder: &Path, path: &Path, contents: &[u8]) -> std::io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(contents)?;
    Ok(file.persist(path).map(drop)?)
}
