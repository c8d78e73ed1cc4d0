//! The headers that a program gets without any being installed.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use probeline_ctypes::btf::{Kind, Type};
use probeline_host::{cpus, kernel};
use probeline_sys::bpf::{LIBBPF_HEADERS, c_declarations};

use super::bundled::{self, TARGET_ARCH};

/// The structs that `<linux/bpf.h>` declares for tracing programs.
const STRUCTS: &[&str] = &[
    "bpf_perf_event_value",
    "bpf_pidns_info",
    "bpf_raw_tracepoint_args",
    "bpf_spin_lock",
    "bpf_stack_build_id",
    "bpf_timer",
];

/// Makes clang's `<stdint.h>` and `<stddef.h>` agree with the kernel's typedefs of the same names.
const KERNEL_INTEGERS: &str = "#undef __INT64_TYPE__\n#define __INT64_TYPE__ long long\n\
    #undef __UINT64_TYPE__\n#define __UINT64_TYPE__ unsigned long long\n\
    #undef __WCHAR_TYPE__\n#define __WCHAR_TYPE__ unsigned short\n";

/// A folder to search for headers.
pub struct Headers(PathBuf);

impl Headers {
    /// Writes everything but the kernel's types.
    pub fn write(folder: PathBuf) -> Result<Self> {
        let headers = Self(folder);
        for (name, text) in LIBBPF_HEADERS {
            headers.create(&format!("bpf/{name}"), text)?;
        }
        for (name, text) in bundled::headers() {
            headers.create(&name, &text)?;
        }

        // As a header and not as options, these give way to the user's own -D without a warning.
        let defaults = [
            ("__KERNEL__", 1),
            (&format!("__TARGET_ARCH_{TARGET_ARCH}"), 1),
            ("__NR_CPUS__", cpus::possible()?),
            ("LINUX_VERSION_CODE", kernel::version_code()),
        ];
        let define = |(name, value)| bundled::define(name, value);
        let defaults = defaults.map(define).concat() + KERNEL_INTEGERS;
        headers.create("probeline/defaults.h", &defaults)?;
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
        let btf = kernel::types()?;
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
        c_declarations(bytes, kernel::types()?.ids(), &file)?;
        file.write_all(END.as_bytes())?;
        self.create("probeline/kernel.h", "#include <vmlinux.h>\n").map(drop)
    }

    /// Restores a struct that `<bpf/bpf_helpers.h>` had before libbpf 1.0.
    pub fn add_map_definition(&self) -> Result<()> {
        let mut file = File::options().append(true).open(self.0.join("probeline/defaults.h"))?;
        Ok(file.write_all(b"#include <probeline/map_def.h>\n")?)
    }

    fn create(&self, name: &str, text: &str) -> Result<File> {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        let mut file = File::create(path)?;
        file.write_all(text.as_bytes())?;
        Ok(file)
    }
}
