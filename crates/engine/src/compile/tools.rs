//! Finding and running the programs that compiling requires.

use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use probeline_bpf::object::SIZE_LIMIT;
use probeline_host::diagnostics::verbose;
use probeline_host::files::executable;

/// What a tool says past this is left out.
const DIAGNOSTICS_LIMIT: u64 = 1 << 20;

/// The path of `tool`: the one that the user named, or else the plain or newest one on `PATH`.
pub fn find(tool: &str, named: &str) -> Result<PathBuf> {
    if !named.is_empty() {
        return executable(named)
            .with_context(|| format!("{tool} not found: '{named}' is no executable file"));
    }
    let versioned = || {
        let folders = std::env::var_os("PATH")?;
        let files = std::env::split_paths(&folders).flat_map(std::fs::read_dir).flatten().flatten();
        let versions = files.filter_map(|file| {
            let name = file.file_name().into_string().ok()?;
            let version = name.strip_prefix(tool)?.strip_prefix('-')?.split('.').next()?;
            Some((version.parse::<u32>().ok()?, executable(file.path())?))
        });
        versions.max().map(|(_, path)| path)
    };
    executable(tool).or_else(versioned).with_context(|| format!("{tool} not found on PATH"))
}

/// Splits options as a shell would, without running one.
pub fn split_options(options: &str) -> Result<Vec<String>> {
    shlex::split(options).with_context(|| format!("a quote is not closed in the options {options}"))
}

/// What a tool gave.
pub struct ToolOutput {
    /// Its stdout, if it succeeded.
    pub product: Option<Vec<u8>>,
    /// Its stderr.
    pub diagnostics: String,
}

pub fn run(command: &mut Command, input: Stdio) -> Result<ToolOutput> {
    verbose(format_args!("running {command:?}"));
    let name = command.get_program().display().to_string();
    let mut messages = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
    command.stdin(input).stdout(Stdio::piped()).stderr(messages.try_clone()?);
    let mut tool = command.spawn().with_context(|| format!("cannot run {name}"))?;
    let mut product = Vec::new();
    // The pipe is closed here, which ends a tool that writes on.
    let read = tool.stdout.take().map(|out| out.take(SIZE_LIMIT + 1).read_to_end(&mut product));
    let status = tool.wait()?;
    read.transpose().with_context(|| format!("cannot read the output of {name}"))?;
    ensure!(
        product.len() as u64 <= SIZE_LIMIT,
        "{name} makes an object larger than the limit of {} MiB\nKeep large arrays in maps.",
        SIZE_LIMIT >> 20
    );

    let mut diagnostics = Vec::new();
    messages.rewind()?;
    messages.take(DIAGNOSTICS_LIMIT).read_to_end(&mut diagnostics)?;
    let mut diagnostics = String::from_utf8_lossy(&diagnostics).into_owned();
    if !status.success() && diagnostics.is_empty() {
        diagnostics = format!("{name} ended with {status}");
    }
    Ok(ToolOutput { product: status.success().then_some(product), diagnostics })
}
