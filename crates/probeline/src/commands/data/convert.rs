//! `probeline data convert`: writes a recording in another tool's format.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use probeline_analysis::profile::{self, Profile};
use probeline_analysis::walk::Consumer;
use probeline_output::{ctf, firefox, json, parquet, perfetto, pprof};
use probeline_perf_data::Metadata;

use crate::export::{self, Export, ExportFile, ExportFolder, Published};
use crate::input::{FinishedWalk, Gathered, Reading, ReadingArgs};
use crate::messages;

/// Write a recording in another tool's format
#[derive(clap::Args)]
#[command(
    mut_arg("force", |force| force.help("Replace earlier output, and read another user's file")),
    after_help = "\
A FILE can be - for standard output. One whose name ends in .gz is compressed.

Examples:
  probeline data convert --to-jsonl - | jq .fields
  probeline data convert --to-pprof cpu.pb.gz && go tool pprof -top cpu.pb.gz
  probeline data convert --to-ctf trace && babeltrace2 trace
  probeline data convert --to-perfetto timeline.pftrace   # for ui.perfetto.dev
  probeline data convert --to-parquet samples.parquet     # for DuckDB or Spark"
)]
pub struct Args {
    #[command(flatten)]
    format: FormatArgs,

    /// CTF and JSON Lines: add the records of tasks and mappings
    #[arg(long, conflicts_with_all = ["to_json", "to_pprof", "to_firefox", "to_perfetto", "to_parquet"])]
    all: bool,

    /// CTF: give times of day; the recording must have been made with -k
    #[arg(long, conflicts_with_all = ["to_json", "to_jsonl", "to_pprof", "to_firefox", "to_perfetto", "to_parquet"])]
    tod: bool,

    /// pprof and Firefox: what a sample weighs, as for flamegraph
    #[arg(short, long, value_name = "FIELD", conflicts_with_all = ["to_ctf", "to_json", "to_jsonl", "to_perfetto", "to_parquet"])]
    weight: Option<String>,

    /// Accepted for scripts written for perf: there is no more to say
    #[arg(short, long, action = clap::ArgAction::Count, hide = true)]
    verbose: u8,

    #[command(flatten)]
    reading: ReadingArgs,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct FormatArgs {
    /// A trace in the Common Trace Format, for babeltrace2 and Trace Compass
    #[arg(long, value_name = "DIR", conflicts_with_all = ["inline", "max_stack", "kallsyms", "vmlinux"])]
    to_ctf: Option<PathBuf>,

    /// One JSON document, as perf writes it
    #[arg(long, value_name = "FILE")]
    to_json: Option<PathBuf>,

    /// A line of JSON for each sample, with typed fields
    #[arg(long, value_name = "FILE")]
    to_jsonl: Option<PathBuf>,

    /// A profile for pprof
    #[arg(long, value_name = "FILE")]
    to_pprof: Option<PathBuf>,

    /// A profile for profiler.firefox.com
    #[arg(long, value_name = "FILE")]
    to_firefox: Option<PathBuf>,

    /// A timeline of processes, threads, CPUs, calls and waits, for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    to_perfetto: Option<PathBuf>,

    /// A table with a row for each sample, for DuckDB, Spark and other query engines
    #[arg(long, value_name = "FILE")]
    to_parquet: Option<PathBuf>,
}

struct Converted {
    published: Published,
    samples: u64,
    others: u64,
}

type Converter = fn(&Args, &Path, Reading) -> Result<Converted>;

pub fn run(args: Args) -> Result<()> {
    let formats: [(_, _, Converter); _] = [
        (&args.format.to_ctf, "CTF", to_ctf),
        (&args.format.to_json, "JSON", to_json),
        (&args.format.to_jsonl, "JSON Lines", to_jsonl),
        (&args.format.to_pprof, "pprof", to_pprof),
        (&args.format.to_firefox, "Firefox Profiler", to_firefox),
        (&args.format.to_perfetto, "Perfetto", to_perfetto),
        (&args.format.to_parquet, "Parquet", to_parquet),
    ];
    for (path, format, convert) in formats {
        let Some(path) = path else { continue };
        let reading = args.reading.open()?;
        let input = reading.recording.name.clone();
        let Converted { published, samples, others } = convert(&args, path, reading)?;
        if published.path.is_some() {
            let say = |text| messages::say(format_args!("[ perf data convert: Converted {text} ]"));
            say(format!("'{input}' into {format} data '{}'", path.display()));
            let megabytes = published.size as f64 / f64::from(1 << 20);
            let others = if others > 0 { format!(", {others} non-samples") } else { String::new() };
            say(format!("and wrote {megabytes:.3} MB ({samples} samples{others})"));
        }
    }
    Ok(())
}

fn to_ctf(args: &Args, path: &Path, reading: Reading) -> Result<Converted> {
    let mut folder = ExportFolder::create(path, args.reading.is_forced(), &reading)?;
    let trace = ctf::Trace::new(ctf::Options { all: args.all, time_of_day: args.tod });
    let mut streams = ctf::Streams::default();
    let mut append = |name: &str, bytes: &[u8]| folder.append(name, bytes);
    let walked = reading.walk(trace, &mut |events| streams.add(events, &mut append))?;
    streams.finish(&mut append)?;
    let metadata = walked.reader.metadata();
    append(ctf::METADATA_FILE, walked.walk.consumer().metadata(metadata).as_bytes())?;
    if let unfit @ 1.. = streams.unfit_samples {
        messages::warn(format_args!(
            "{unfit} samples do not fit their types, and have only raw_data"
        ));
    }
    Ok(Converted {
        others: streams.others,
        ..publish_without_maps(folder, walked, streams.samples)?
    })
}

fn to_json(args: &Args, path: &Path, mut reading: Reading) -> Result<Converted> {
    let mut out = ExportFile::create(path, args.reading.is_forced(), false, &mut reading)?;
    let reader = reading.recording.reader()?;
    let captured = reading.recording.captured().unwrap_or_default();
    out.write_all(&json::Document::start(reader.metadata(), captured))?;
    let mut samples = 0;
    let walked = reading.walk_on(reader, json::Document::default(), &mut |text| {
        out.write_all(text.bytes.get(usize::from(samples == 0)..).unwrap_or_default())?;
        samples += text.take_samples();
        Ok(())
    })?;
    out.write_all(json::Document::END)?;
    publish_without_maps(out, walked, samples)
}

fn to_jsonl(args: &Args, path: &Path, mut reading: Reading) -> Result<Converted> {
    let mut out = ExportFile::create(path, args.reading.is_forced(), false, &mut reading)?;
    let mut samples = 0;
    let mut walked = reading.walk(json::Lines::new(args.all), &mut |text| {
        out.write_all(&text.bytes)?;
        samples += text.take_samples();
        Ok(())
    })?;
    if let Some(damage) = json::Lines::write_maps(walked.reader.metadata(), &mut out)? {
        walked.add_fault(anyhow::anyhow!("cannot read a saved map: {damage}"));
    }
    Ok(Converted { published: export::publish(out, walked)?, samples, others: 0 })
}

fn to_pprof(args: &Args, path: &Path, mut reading: Reading) -> Result<Converted> {
    let out = ExportFile::create(path, args.reading.is_forced(), true, &mut reading)?;
    to_profile(out, &reading, pprof::profile_options(args.weight.clone()), pprof::write)
}

fn to_firefox(args: &Args, path: &Path, mut reading: Reading) -> Result<Converted> {
    let out = ExportFile::create(path, args.reading.is_forced(), false, &mut reading)?;
    to_profile(out, &reading, firefox::profile_options(args.weight.clone()), firefox::write)
}

fn to_perfetto(args: &Args, path: &Path, mut reading: Reading) -> Result<Converted> {
    let mut out = ExportFile::create(path, args.reading.is_forced(), false, &mut reading)?;
    out.refuse_terminal()?;
    let mut timeline = perfetto::Timeline::default();
    let reader = perfetto::EntryReader::default();
    let walked = reading.walk(reader, &mut |entries| timeline.add(entries, &mut out))?;
    let (samples, metadata) = (timeline.samples(), walked.reader.metadata());
    timeline.caveat().into_iter().for_each(messages::warn);
    timeline.finish(metadata, walked.caveats(), &mut out)?;
    publish_without_maps(out, walked, samples)
}

fn to_parquet(args: &Args, path: &Path, mut reading: Reading) -> Result<Converted> {
    let mut out = ExportFile::create(path, args.reading.is_forced(), false, &mut reading)?;
    out.refuse_terminal()?;
    let mut table = parquet::Table::new(&mut out)?;
    let walked = reading.walk(parquet::RowReader::default(), &mut |rows| table.add(rows))?;
    let (samples, metadata, walk) = (table.samples(), walked.reader.metadata(), &walked.walk);
    let remarks = table.finish(walk.consumer(), metadata, walk.lost_samples(), walked.caveats())?;
    remarks.into_iter().for_each(messages::warn);
    publish_without_maps(out, walked, samples)
}

fn to_profile(
    mut out: ExportFile,
    reading: &Reading,
    options: profile::Options,
    write: impl Fn(&Profile, &Metadata, &[String], &mut dyn Write) -> io::Result<()>,
) -> Result<Converted> {
    let Gathered { profile, walked, caveats } = reading.gather(options)?;
    out.buffered(|out| write(&profile, walked.reader.metadata(), &caveats, out))?;
    publish_without_maps(out, walked, profile.samples())
}

/// Publishes an export whose format cannot hold saved maps.
fn publish_without_maps<C: Consumer>(
    out: impl Export,
    walked: FinishedWalk<'_, C>,
    samples: u64,
) -> Result<Converted> {
    if !walked.reader.metadata().attachments.saved_maps.is_empty() {
        messages::warn("this format has no place for the recording's saved maps; use --to-jsonl");
    }
    Ok(Converted { published: export::publish(out, walked)?, samples, others: 0 })
}
