//! Finding and running the programs that compiling takes.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow};

use crate::messages::verbose;

/// The path of `tool`: the one that the user named, or else the plain or newest one on `PATH`.
pub fn find(tool: &str, named: &str) -> Result<PathBuf> {
    if !named.is_empty() {
        return which::which(named)
            .map_err(|_| anyhow!("{tool} not found: '{named}' is no executable file"));
    }
    let versioned = || {
        let folders = std::env::var_os("PATH")?;
        let files = std::env::split_paths(&folders).flat_map(std::fs::read_dir).flatten().flatten();
        let versions = files.filter_map(|file| {
            let name = file.file_name().into_string().ok()?;
            let version = name.strip_prefix(tool)?.strip_prefix('-')?.split('.').next()?;
            Some((version.parse::<u32>().ok()?, which::which(file.path()).ok()?))
        });
        versions.max().map(|(_, path)| path)
    };
    which::which(tool).ok().or_else(versioned).with_context(|| format!("{tool} not found on PATH"))
}

/// Splits options as a shell would, without running one.
pub fn split_options(options: &str) -> Result<Vec<String>> {
    shlex::split(options).with_context(|| format!("a quote is not closed in the options {options}"))
}

/// What a tool gave.
pub struct Outcome {
    /// Its stdout, if it succeeded.
    pub product: Option<Vec<u8>>,
    /// Its stderr.
    pub diagnostics: String,
}

pub fn run(command: &mut Command, input: Stdio) -> Result<Outcome> {
    verbose(format_args!("running {command:?}"));
    let output = (command.stdin(input).output())
        .with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let mut diagnostics = String::from_utf8_lossy(&output.stderr).into_owned();
    if !output.status.success() && diagnostics.is_empty() {
        diagnostics = format!("{} ended with {}", command.get_program().display(), output.status);
    }
    Ok(Outcome { product: output.status.success().then_some(output.stdout), diagnostics })
}
