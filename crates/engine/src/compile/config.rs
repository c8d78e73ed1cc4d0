//! The `[llvm]` section of perf's configuration files.

use anyhow::Result;
use probeline_host::perf_config;
use probeline_syntax::config::{ConfigEntry, ConfigError};

const KEYS: &str = "clang-path, clang-opt, clang-bpf-cmd-template, kbuild-dir, kbuild-opts, dump-obj, opts and llc-path";

/// How sources are compiled. An empty value means the default.
#[derive(Default)]
pub struct LlvmConfig {
    /// `llvm.clang-path`.
    pub clang_path: String,
    /// `llvm.clang-opt`.
    pub clang_options: String,
    /// `llvm.clang-bpf-cmd-template`.
    pub command_template: String,
    /// `llvm.kbuild-dir`.
    pub kbuild_dir: String,
    /// `llvm.kbuild-opts`.
    pub kbuild_options: String,
    /// `llvm.dump-obj`.
    pub dump_object: bool,
    /// `llvm.llc-path`.
    pub llc_path: String,
    /// `llvm.opts`.
    pub llc_options: String,
}

impl LlvmConfig {
    /// Reads the system's settings and the user's.
    pub fn load() -> Result<Self> {
        let mut config = Self::default();
        perf_config::read("llvm", |entry| config.set(entry))?;
        Ok(config)
    }

    /// Takes over one setting, and refuses a value that is wrong for it.
    pub fn set(&mut self, entry: &ConfigEntry) -> Result<(), ConfigError> {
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
