//! The `[llvm]` section of perf's configuration files.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use probeline_syntax::config::{self, ConfigError, Entry};
use rustix::process::{getegid, geteuid};

use crate::messages::warn;

const SIZE_LIMIT: u64 = 1 << 20;
const KEYS: &str = "clang-path, clang-opt, clang-bpf-cmd-template, kbuild-dir, kbuild-opts, dump-obj, opts and llc-path";

/// How sources are compiled. An empty value means the default.
#[derive(Default)]
pub struct Config {
    pub clang_path: String,
    pub clang_options: String,
    pub command_template: String,
    pub kbuild_dir: String,
    pub kbuild_options: String,
    pub dump_object: bool,
    pub llc_path: String,
    pub llc_options: String,
}

impl Config {
    /// Reads `$PERF_CONFIG`, or else the system's file and then the user's.
    pub fn load() -> Result<Self> {
        let mut config = Self::default();
        for path in paths() {
            config.read(&path).with_context(|| format!("cannot use {}", path.display()))?;
        }
        Ok(config)
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        // It names programs to run, so whoever can write it could act as us.
        let status = file.metadata()?;
        let foreign_owner = ![0, geteuid().as_raw()].contains(&status.uid());
        let foreign_group = status.mode() & 0o020 != 0 && status.gid() != getegid().as_raw();
        if status.is_file() && (foreign_owner || foreign_group || status.mode() & 0o002 != 0) {
            warn(format_args!("{} is ignored, because another user can write it", path.display()));
            return Ok(());
        }
        let mut bytes = Vec::new();
        file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= SIZE_LIMIT, "it is larger than 1 MiB");
        ensure!(!bytes.contains(&0), "it is not UTF-8 text; save it as that");
        // perf accepts any bytes, and comments are where the odd ones are.
        let entries = config::parse(&String::from_utf8_lossy(&bytes))?;
        Ok(entries
            .iter()
            .filter(|entry| entry.section == "llvm")
            .try_for_each(|entry| self.set(entry))?)
    }

    fn set(&mut self, entry: &Entry) -> Result<(), ConfigError> {
        match entry.key.as_str() {
            "clang-path" => self.clang_path = entry.text()?,
            "clang-opt" => self.clang_options = entry.text()?,
            "clang-bpf-cmd-template" => self.command_template = entry.text()?,
            "kbuild-dir" => self.kbuild_dir = entry.text()?,
            "kbuild-opts" => self.kbuild_options = entry.text()?,
            "dump-obj" => self.dump_object = entry.boolean()?,
            "llc-path" => self.llc_path = entry.text()?,
            "opts" => self.llc_options = entry.text()?,
            _ => return Err(entry.fault(format_args!("is unknown; the keys are {KEYS}"))),
        }
        Ok(())
    }
}

fn paths() -> Vec<PathBuf> {
    if let Some(only) = env::var_os("PERF_CONFIG") {
        return vec![only.into()];
    }
    let allowed =
        |switch| !env::var(switch).is_ok_and(|value| !["", "0", "false"].contains(&&*value));
    let system = allowed("PERF_CONFIG_NOSYSTEM").then(|| "/etc/perfconfig".into());
    let home = env::home_dir().filter(|_| allowed("PERF_CONFIG_NOGLOBAL"));
    system.into_iter().chain(home.map(|home| home.join(".perfconfig"))).collect()
}
