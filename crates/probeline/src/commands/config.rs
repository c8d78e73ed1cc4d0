//! `probeline config`: reads and sets the keys in perf's configuration files.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use probeline_engine::compile;
use probeline_host::perf_config;
use probeline_syntax::config::{self, ConfigEntry};

use crate::messages::print;

/// Read and set the keys in perf's configuration
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline config                               # List every key that is set
  probeline config llvm.clang-opt='-Wall -O1'    # Set one in ~/.perfconfig
  probeline config llvm.clang-opt                # Show it")]
pub struct Args {
    /// List every key that is set; the default
    #[arg(short, long, conflicts_with = "keys")]
    list: bool,

    /// Use only /etc/perfconfig
    #[arg(long, conflicts_with = "user")]
    system: bool,

    /// Use only ~/.perfconfig
    #[arg(long)]
    user: bool,

    /// A key to show, or with a value to set
    #[arg(value_name = "SECTION.KEY[=VALUE]", value_parser = parse_key)]
    keys: Vec<ConfigEntry>,
}

pub fn run(args: &Args) -> Result<()> {
    let paths = match args {
        Args { system: true, .. } => vec![perf_config::SYSTEMS_FILE.into()],
        Args { user: true, .. } => Vec::from_iter(perf_config::users_file()),
        _ => perf_config::paths(),
    };
    let (settings, questions): (Vec<_>, Vec<_>) =
        args.keys.iter().partition(|key| key.value.is_some());
    if !settings.is_empty() {
        let path = paths
            .last()
            .filter(|path| args.system || *path != perf_config::SYSTEMS_FILE || paths.len() > 1);
        let path = path.cloned().or_else(|| std::env::var_os("PERF_CONFIG").map(PathBuf::from));
        let path = path.context("there is no file of yours to write; set HOME or PERF_CONFIG")?;
        set(&path, &settings).with_context(|| format!("cannot change {}", path.display()))?;
    }
    let mut values = BTreeMap::new();
    for path in &paths {
        let entries = perf_config::entries_in(path)
            .with_context(|| format!("cannot use {}", path.display()))?;
        values.extend(entries.into_iter().map(|it| (name(&it), it.value.unwrap_or("true".into()))));
    }
    let all = values.keys().filter(|_| args.keys.is_empty()).cloned();
    for name in all.chain(questions.into_iter().map(name)) {
        let value = values.get(&name).with_context(|| format!("{name} is not set"))?;
        print(format_args!("{name}={}", value.replace('\n', r"\n")))?;
    }
    Ok(())
}

fn name(entry: &ConfigEntry) -> String {
    format!("{}.{}", entry.section, entry.key)
}

/// Replaces the file in one step, so that a failure leaves it as it was.
fn set(path: &Path, settings: &[&ConfigEntry]) -> Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&path).ok();
    ensure!(old.as_ref().is_none_or(fs::Metadata::is_file), "it is not a regular file");
    let mut bytes =
        perf_config::contents(&path)?.context("another user can write it, so it is never read")?;
    for ConfigEntry { section, key, value, .. } in settings {
        bytes = config::with_value(&bytes, section, key, value.as_deref().unwrap_or_default())?;
    }
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(&bytes)?;
    if let Some(old) = &old {
        fchown(file.as_file(), Some(old.uid()), Some(old.gid()))?;
    }
    file.as_file()
        .set_permissions(old.map_or(Permissions::from_mode(0o644), |old| old.permissions()))?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

fn parse_key(text: &str) -> Result<ConfigEntry, String> {
    let (name, value) =
        text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.into())));
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let (section, key) =
        (name.split_once('.').filter(|(section, key)| is_word(section) && is_word(key)))
            .ok_or("expected a section and a key, such as llvm.clang-opt")?;
    let entry = ConfigEntry {
        line: 0,
        last_line: 0,
        section: section.to_lowercase(),
        key: key.to_lowercase(),
        value,
    };
    // A bad one of these would stop all compiling.
    if entry.section == "llvm" && entry.value.is_some() {
        compile::LlvmConfig::default().set(&entry).map_err(|error| error.message)?;
    }
    Ok(entry)
}
