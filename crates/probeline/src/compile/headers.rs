//! The headers that a program gets without any being installed.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use probeline_btf::{Btf, Kind, Type};
use probeline_sys::bpf::{LIBBPF_HEADERS, c_declarations};

use crate::host::{cpus, kernel};

/// Our own headers, by the name that a program includes.
const BUNDLED: &[(&str, &str)] = &[
    ("probeline/types.h", include_str!("../../include/probeline/types.h")),
    ("linux/version.h", include_str!("../../include/linux/version.h")),
];

/// The kernel's headers, with and without `uapi/`, that `probeline/types.h` stands in for.
const STAND_INS: &[&str] = &[
    "asm/ptrace.h",
    "asm/types.h",
    "linux/bpf.h",
    "linux/bpf_perf_event.h",
    "linux/ptrace.h",
    "linux/types.h",
];

/// The structs that those headers declare for tracing programs.
const STRUCTS: &[&str] = &[
    "pt_regs",
    "user_pt_regs",
    "bpf_perf_event_data",
    "bpf_perf_event_value",
    "bpf_pidns_info",
    "bpf_raw_tracepoint_args",
    "bpf_spin_lock",
    "bpf_stack_build_id",
    "bpf_timer",
];

const TARGET_ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "x86" };

/// A folder to search for headers.
pub struct Headers(PathBuf);

impl Headers {
    /// Writes everything but the kernel's types.
    pub fn write(folder: PathBuf) -> Result<Self> {
        let headers = Self(folder);
        for (name, text) in LIBBPF_HEADERS {
            headers.create(&format!("bpf/{name}"), text)?;
        }
        for (name, text) in BUNDLED.iter().chain(probeline_builtins::HEADERS) {
            headers.create(name, text)?;
        }
        for name in STAND_INS.iter().flat_map(|name| [name.to_string(), format!("uapi/{name}")]) {
            headers.create(&name, "#include <probeline/types.h>\n")?;
        }

        // As a header and not as options, these give way to the user's own -D without a warning.
        let defaults = [
            ("__KERNEL__", 1),
            (&format!("__TARGET_ARCH_{TARGET_ARCH}"), 1),
            ("__NR_CPUS__", cpus::possible()?),
            ("LINUX_VERSION_CODE", kernel::version_code()),
        ];
        let define = |(name, value)| format!("#ifndef {name}\n#define {name} {value}\n#endif\n");
        headers.create("probeline/defaults.h", &defaults.map(define).concat())?;
        Ok(headers)
    }

    /// clang's options for using them. Any folder that the user names is searched first.
    pub fn options(&self) -> Vec<String> {
        let [folder, defaults] =
            [&self.0, &self.0.join("probeline/defaults.h")].map(|p| p.display().to_string());
        vec!["-idirafter".into(), folder, "-include".into(), defaults]
    }

    /// Declares only what the stand-ins need. That compiles several times faster than all of the
    /// kernel's types, and leaves names such as `struct file` to the program.
    pub fn add_common_types(&self) -> Result<()> {
        let mut file = self.create("probeline/kernel.h", "#pragma once\n")?;
        let bytes = match kernel::btf() {
            Ok(bytes) => bytes,
            Err(error) => return Ok(writeln!(file, "#error \"{error}; or set llvm.kbuild-dir\"")?),
        };
        let btf = Btf::parse(bytes)?;
        let is_common = |found: &Type| match &found.kind {
            Kind::Enum { values, .. } => {
                values.first().is_some_and(|(name, _)| name.starts_with("BPF_"))
            }
            Kind::Composite { .. } => STRUCTS.contains(&found.name),
            _ => false,
        };
        let common = btf.ids().filter(|&id| btf.get(id).as_ref().is_some_and(is_common));
        Ok(c_declarations(bytes, common, &file)?)
    }

    /// Writes `vmlinux.h`, and leads the stand-ins to it.
    pub fn add_all_types(&self) -> Result<()> {
        const START: &str = "#ifndef __VMLINUX_H__\n#define __VMLINUX_H__\n\
            #ifndef BPF_NO_PRESERVE_ACCESS_INDEX\n\
            #pragma clang attribute push (__attribute__((preserve_access_index)), apply_to = record)\n\
            #endif\n";
        const END: &str =
            "#ifndef BPF_NO_PRESERVE_ACCESS_INDEX\n#pragma clang attribute pop\n#endif\n#endif\n";
        let bytes = kernel::btf()?;
        let mut file = self.create("vmlinux.h", START)?;
        c_declarations(bytes, Btf::parse(bytes)?.ids(), &file)?;
        file.write_all(END.as_bytes())?;
        self.create("probeline/kernel.h", "#include <vmlinux.h>\n").map(drop)
    }

    fn create(&self, name: &str, text: &str) -> Result<File> {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        let mut file = File::create(path)?;
        file.write_all(text.as_bytes())?;
        Ok(file)
    }
}
