//! `trace`'s command line, and what it means.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use probeline_engine::{CallRequest, Config, Mode, OutputOptions, SampleOptions, Span};
use probeline_host::kernel;
use probeline_output::trace::{Calls, Choice, Options, capture};
use probeline_syntax::event::terms::{CallGraph, Settings};

use crate::commands::record;
use crate::input::SymbolArgs;
use crate::messages::UsageError;
use crate::options::{CompileArgs, TargetArgs};

const HELP: &str = "\
Examples:
  probeline trace ls
  probeline trace -e 'open*,close' --failure -p 1234
  probeline trace -e '!futex,epoll*' --duration 10 -a
  probeline trace -e prog.c,sched:sched_process_exec,connect ./workload
  probeline trace -s ./workload
  probeline trace record -e openat ./workload && probeline trace -i perf.data --json";

/// Show system calls, tracepoints and the events of BPF programs as they happen
#[derive(clap::Args)]
#[command(args_override_self = true, after_help = HELP)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    pub action: Option<Action>,

    /// System calls, globs of them, and any of record's events; after ! the calls are left out
    /// [default: every system call]
    #[arg(short, long, visible_alias = "expr", value_name = "EVENTS")]
    pub event: Vec<String>,

    /// Show this recording, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["command", "cgroup", "uid", "unit", "tree", "call_graph", "mmap_pages", "max_bytes", "no_inherit", "clang_path", "clang_opt"])]
    pub input: Option<PathBuf>,

    /// Read it even if another user owns it
    #[arg(short, long, requires = "input")]
    pub force: bool,

    /// Show only its samples that pass this, as for record
    #[arg(long, value_name = "EXPRESSION", requires = "input")]
    pub filter: Vec<String>,

    /// The file to write, or - for stdout [default: stderr; stdout with -i or --json]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Write JSON Lines
    #[arg(long)]
    pub json: bool,

    /// Show only the calls that took this many milliseconds or more
    #[arg(long, value_name = "MS", value_parser = parse_milliseconds)]
    duration: Option<u64>,

    /// Show only the calls that failed
    #[arg(long)]
    failure: bool,

    /// Show only each thread's calls, counted and timed
    #[arg(short, long, conflicts_with_all = ["duration", "failure", "call_graph"])]
    summary: bool,

    /// Show that summary after the lines
    #[arg(short = 'S', long, conflicts_with = "summary")]
    with_summary: bool,

    /// Stop after this many calls and events
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_events: Option<u64>,

    /// Show the clock's times, not those since the first event
    #[arg(short = 'T', long)]
    time: bool,

    /// Show call chains: full[,STACK_BYTES], auto, fp[,DEPTH] or dwarf[,STACK_BYTES]
    #[arg(long, value_name = "MODE", value_parser = record::parse_call_graph)]
    pub call_graph: Option<Settings>,

    /// Cut call chains after N addresses. Alone, it implies --call-graph dwarf
    #[arg(long, value_name = "N")]
    pub max_stack: Option<usize>,

    #[command(flatten)]
    pub calls: CallArgs,

    /// The size of each CPU's ring: pages, or bytes with B, K, M or G [default: up to 8M]
    #[arg(short, long, value_name = "PAGES", value_parser = record::parse_pages)]
    pub mmap_pages: Option<u64>,

    /// Show commands, attrs and the verifier's whole log
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,

    /// The command to run. With another target, it only sets how long to trace
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub target: TargetArgs,

    /// Leave out the threads and processes that the target starts
    #[arg(long, help_heading = "Target")]
    pub no_inherit: bool,

    #[command(flatten)]
    pub compile: CompileArgs,

    #[command(flatten)]
    pub symbols: SymbolArgs,
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// Save system calls and events for trace -i. It takes record's options
    #[command(after_help = "\
Examples:
  probeline trace record -g -e openat,close -o opens.data ./workload")]
    Record(Box<RecordArgs>),
}

#[derive(clap::Args)]
#[group(skip)]
pub struct RecordArgs {
    #[command(flatten)]
    pub calls: CallArgs,

    #[command(flatten)]
    pub record: record::Args,
}

/// What the kernel is told of system calls, besides which.
#[derive(clap::Args)]
pub struct CallArgs {
    /// Copy this many bytes of each buffer, up to 4096 [default: 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(0..=i64::from(capture::LONGEST)))]
    max_bytes: Option<u16>,

    /// Leave these processes out
    #[arg(long, value_name = "PIDS", value_delimiter = ',')]
    pub filter_pids: Vec<u32>,
}

impl Args {
    pub fn config(&self, wanted: &TraceEvents) -> Config {
        // As in perf, a depth asks for stacks.
        let by_depth = Settings {
            call_graph: self.max_stack.map(|_| CallGraph::Dwarf),
            ..Settings::default()
        };
        let defaults = self.call_graph.clone().unwrap_or(by_depth);
        Config {
            // A live reader looks at the files themselves, so it has no use for build ids.
            mode: Mode::Record(OutputOptions::default()),
            events: wanted.events.clone(),
            target: self.target.options(self.no_inherit),
            command: self.command.clone(),
            samples: SampleOptions { defaults, ..SampleOptions::default() },
            ring_pages: self.mmap_pages,
            compile: self.compile.options(),
            system_calls: self.calls.request(wanted),
            ..Config::default()
        }
    }

    pub fn options(&self, calls: Choice, ignored: Vec<u32>) -> Options {
        Options {
            calls,
            least_duration: self.duration,
            only_failures: self.failure,
            ignored,
            most_events: self.max_events,
            absolute_times: self.time,
            json: self.json,
            no_lines: self.summary,
            summary: self.summary || self.with_summary,
            has_enough: Default::default(),
        }
    }
}

impl CallArgs {
    pub fn request(&self, wanted: &TraceEvents) -> CallRequest {
        let mut request = CallRequest {
            choice: wanted.calls.clone(),
            is_implied: wanted.has_calls(),
            buffer_bytes: self.max_bytes.unwrap_or(CallRequest::DEFAULT_BUFFER_BYTES),
            ..CallRequest::default()
        };
        request.ignored.extend(&self.filter_pids);
        request
    }
}

/// The `-e` arguments, divided.
#[derive(Default)]
pub struct TraceEvents {
    pub calls: Choice,
    /// What is left of each argument that names more than calls.
    pub events: Vec<String>,
}

impl TraceEvents {
    pub fn parse(arguments: &[String], calls: &Calls) -> Result<Self> {
        let is_whole = |text: &str| {
            probeline_syntax::event::parse(text, |path| Path::new(path).is_file()).is_ok()
        };
        let mut wanted = Self::default();
        for argument in arguments {
            let (mut events, mut excludes) = (Vec::new(), false);
            let mut span = Span { argument: argument.clone(), offset: 0 };
            for word in argument.split(',') {
                // A comma may also be among an event's terms, or in a group.
                let is_inside = !events.is_empty() && !is_whole(&events.join(","));
                let glob = word.trim().strip_prefix('!').filter(|_| !is_inside);
                excludes |= glob.is_some();
                if is_inside || !wanted.calls.add(glob.unwrap_or(word.trim()), excludes, calls) {
                    let is_glob = word.contains(['*', '?']) && !word.contains([':', '/', '.']);
                    let matches_nothing = || is_glob && !kernel::has_function_like(word.trim());
                    if !is_inside && (glob.is_some() || matches_nothing()) {
                        let message = "no system call matches this\n`man 2 syscalls` lists them.";
                        return Err(span.error(message).into());
                    }
                    events.push(word);
                }
                span.offset += word.len() + 1;
            }
            wanted.events.extend((!events.is_empty()).then(|| events.join(",")));
        }
        ensure!(
            wanted.calls.is_default()
                || calls.with_32_bits().any(|call| wanted.calls.includes(&call.name)),
            UsageError("-e leaves out every system call that it names".into())
        );
        Ok(wanted)
    }

    /// As in perf, naming only other events turns system calls off.
    pub fn has_calls(&self) -> bool {
        self.events.is_empty() || !self.calls.is_default()
    }
}

fn parse_milliseconds(text: &str) -> Result<u64, &'static str> {
    let milliseconds = text.parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
    milliseconds.map(|it| (it * 1e6).round() as u64).ok_or("expected milliseconds, such as 0.5")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(arguments: &[&str]) -> Result<(Vec<String>, Vec<String>)> {
        let calls = Calls::of("x86_64");
        let arguments: Vec<_> = arguments.iter().map(|it| it.to_string()).collect();
        let wanted = TraceEvents::parse(&arguments, &calls)?;
        let chosen =
            calls.iter().filter(|it| wanted.has_calls() && wanted.calls.includes(&it.name));
        Ok((chosen.map(|call| call.name.into()).collect(), wanted.events))
    }

    #[test]
    fn calls_are_told_from_events() {
        let (calls, events) = parse(&["read,a.c/name=x,write,only=y/,dup*", "!dup2,dup3"]).unwrap();
        assert_eq!(calls, ["read", "dup"]);
        assert_eq!(events, ["a.c/name=x,write,only=y/"]);
        assert!(parse(&["sched:*,cs"]).unwrap().0.is_empty());
        assert_eq!(parse(&["!read,write"]).unwrap().0.len(), parse(&[]).unwrap().0.len() - 2);
        for bad in ["!reed", "reed*", "!", "read,!read"] {
            assert!(parse(&[bad]).is_err(), "{bad}");
        }
    }
}
