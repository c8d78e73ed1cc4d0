//! `probeline list`.

mod item;
mod machine;
mod program;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use glob::{MatchOptions, Pattern};
use probeline_engine::{Program, ProgramPlanner};
use probeline_host::capabilities::Capabilities;
use probeline_host::files;
use probeline_host::files::LocalFiles;
use probeline_host::probing::RunningKernel;
use probeline_symbols::probes::{Architecture, Function, kernel_functions, usdt, user_functions};
use serde_json::Value;

use self::item::ListItem;
use crate::input::unless_pipe_closed;
use crate::messages::{UsageError, print, warn};
use crate::options::CompileArgs;

/// List events, functions that can be probed, or what a BPF program has in it
#[derive(clap::Args)]
#[command(after_help = "\
Kinds: hw, sw, cache, pmu, builtin, tracepoint, function and sdt

Examples:
  probeline list                          # Every event
  probeline list --fields 'sched:*'       # Some tracepoints, with their fields
  probeline list function 'vfs_*'         # Kernel functions, with their parameters
  probeline list -x ./server              # A program's functions and USDT probes
  probeline list prog.c                   # A BPF program's events, maps and variables")]
pub struct Args {
    /// A kind of event, a pattern or part of a name, or a BPF program's file
    #[arg(value_name = "KIND|PATTERN|PROGRAM")]
    words: Vec<String>,

    /// List the functions and USDT probes of this program or library
    #[arg(short = 'x', long, value_name = "FILE", conflicts_with = "module")]
    exec: Option<String>,

    /// List the functions of this kernel module
    #[arg(short, long, value_name = "NAME")]
    module: Option<String>,

    /// Show the fields of tracepoints
    #[arg(short, long, short_alias = 'v', alias = "details")]
    fields: bool,

    /// Print a JSON array
    #[arg(short, long)]
    json: bool,

    /// Print only the names, on one line
    #[arg(long, conflicts_with_all = ["json", "fields"])]
    raw_dump: bool,

    #[command(flatten)]
    compile: CompileArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Kind {
    #[value(alias = "hardware")]
    Hw,
    #[value(alias = "software")]
    Sw,
    #[value(alias = "hwcache")]
    Cache,
    Pmu,
    Builtin,
    Tracepoint,
    #[value(alias = "functions")]
    Function,
    #[value(alias = "usdt")]
    Sdt,
}

pub fn run(args: &Args) -> Result<()> {
    let compile = args.compile.options();
    let mut planner = ProgramPlanner::new(&compile, Capabilities::detect(), false);
    let (mut items, mut kinds, mut patterns) = (Vec::new(), Vec::new(), Vec::new());
    let mut has_program = false;
    for word in &args.words {
        match (Kind::from_str(word, true), Program::in_file(word)) {
            (Ok(kind), _) => kinds.push(kind),
            (_, Some(program)) => {
                items.extend(program::items(&mut planner, program)?);
                has_program = true;
            }
            _ if word.contains(['*', '?', '[']) => patterns.push(word.clone()),
            _ if word.contains('.') && Path::new(word).is_file() => {
                bail!("'{word}' is a file, but a BPF program's name must end in .c, .o or .obj")
            }
            _ => patterns.push(format!("*{word}*")),
        }
    }
    planner.warn_of_unused_options();
    if !has_program
        || !kinds.is_empty()
        || !patterns.is_empty()
        || args.exec.is_some()
        || args.module.is_some()
    {
        items.extend(find(args, kinds, &patterns)?);
    }
    ensure!(
        !items.is_empty() || patterns.is_empty(),
        "nothing matches {}\nFunctions are listed only by: probeline list function PATTERN",
        patterns.join(" or ")
    );

    let text = match args {
        Args { json: true, .. } => {
            format!("{:#}", Value::from_iter(items.iter().map(ListItem::json)))
        }
        Args { raw_dump: true, .. } => Vec::from_iter(items.iter().map(|it| &*it.name)).join(" "),
        _ => items.iter().map(ListItem::text).collect(),
    };
    // These would be escaped for the terminal in a way that JSON does not have.
    let for_json = |c: char| {
        if c.is_control() && c != '\n' { format!("\\u{:04x}", c as u32) } else { c.into() }
    };
    let text = if args.json { text.chars().map(for_json).collect() } else { text };
    unless_pipe_closed(print(text).context("cannot write the output"))
}

fn find(args: &Args, mut kinds: Vec<Kind>, patterns: &[String]) -> Result<Vec<ListItem>> {
    let (file, is_everything) =
        (args.exec.as_deref().map(files::find).transpose()?, kinds.is_empty());
    let of_a_file = match (&file, &args.module) {
        (Some(_), _) => &[Kind::Function, Kind::Sdt][..],
        (_, Some(_)) => &[Kind::Function],
        _ => &[],
    };
    ensure!(
        of_a_file.is_empty() || kinds.iter().all(|kind| of_a_file.contains(kind)),
        UsageError("-x lists only function and sdt, and -m only function".into())
    );
    if is_everything {
        let events = Kind::value_variants().iter().filter(|&&kind| kind < Kind::Function);
        kinds = if of_a_file.is_empty() { events.copied().collect() } else { of_a_file.to_vec() };
    }
    kinds.sort();
    kinds.dedup();

    let globs = patterns
        .iter()
        .map(|text| Pattern::new(text).with_context(|| format!("bad pattern '{text}'")));
    let globs = globs.collect::<Result<Vec<_>>>()?;
    let is_wanted = |item: &ListItem| {
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        // A tracepoint or a USDT probe is also known without its group.
        let names = [&*item.name]
            .into_iter()
            .chain(item.alias.as_deref())
            .chain(item.name.split_once(':').map(|it| it.1));
        globs.is_empty()
            || names
                .into_iter()
                .any(|name| globs.iter().any(|glob| glob.matches_with(name, options)))
    };
    let mut items = Vec::new();
    for kind in kinds {
        let found = match (kind, &file) {
            (Kind::Hw, _) => machine::hardware(is_wanted),
            (Kind::Sw, _) => machine::software(),
            (Kind::Cache, _) => machine::caches(is_wanted),
            (Kind::Pmu, _) => machine::of_pmus(),
            (Kind::Builtin, _) => machine::builtins(),
            (Kind::Tracepoint, _) => match machine::tracepoints(is_wanted, args.fields) {
                Err(error) if is_everything => {
                    warn(format_args!("tracepoints are left out: {error:#}"));
                    continue;
                }
                found => found?,
            },
            (Kind::Function, _) => {
                let (kernel, all) = (RunningKernel::default(), ["*".to_owned()]);
                for pattern in if patterns.is_empty() { &all } else { patterns } {
                    let found =
                        functions(pattern, file.as_deref(), args.module.as_deref(), &kernel)?;
                    items.extend(found.into_iter().map(function_item));
                }
                continue;
            }
            (Kind::Sdt, Some(file)) => static_probes(file)?,
            (Kind::Sdt, None) => {
                bail!(UsageError("USDT probes are in a program or library; name it with -x".into()))
            }
        };
        items.extend(found.into_iter().filter(is_wanted));
    }
    Ok(items)
}

/// Lists the functions of a file, of a module, or else of the whole kernel.
pub fn functions(
    pattern: &str,
    file: Option<&Path>,
    module: Option<&str>,
    kernel: &RunningKernel,
) -> Result<Vec<Function>> {
    Ok(match file {
        Some(file) => user_functions(pattern, file, &LocalFiles, Architecture::NATIVE)?,
        None => kernel_functions(pattern, module, kernel, Architecture::NATIVE)?,
    })
}

fn function_item(Function { name, module, prototype }: Function) -> ListItem {
    let (result, parameters) = prototype.unzip();
    let parts = [
        result.map(|result| format!("returns {result}")),
        module.map(|module| format!("in module {module}")),
    ];
    let description =
        parts.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
    let members = parameters.map(|all| all.into_iter().map(|it| (it.c_type, it.name)).collect());
    ListItem { members, ..ListItem::new(name, "Function").described(description) }
}

fn static_probes(file: &Path) -> Result<Vec<ListItem>> {
    let kernel = RunningKernel::default();
    let mut all = usdt::in_file(file, &|_, _| true, &LocalFiles, &kernel, Architecture::NATIVE)?;
    all.dedup_by(|a, b| (&a.provider, &a.name) == (&b.provider, &b.name));
    let item = |probe: usdt::Usdt| {
        let arguments = (1..)
            .zip(&probe.operands)
            .map(|(number, operand)| (operand.type_name(), format!("arg{number}")));
        let name = format!("sdt_{}:{}", probe.provider, probe.name);
        ListItem { members: Some(arguments.collect()), ..ListItem::new(name, "SDT event") }
    };
    Ok(all.into_iter().map(item).collect())
}

/// A name with its type, as C declares it.
pub fn declare(c_type: &str, name: &str) -> String {
    let (base, bounds) = c_type.split_at(c_type.find('[').unwrap_or(c_type.len()));
    format!("{base}{}{name}{bounds}", if base.ends_with('*') { "" } else { " " })
}
