//! Compiles `programs/*.bpf.c`, so that using a built-in program needs no clang.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use probeline_ctypes::arch::Architecture;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=programs");
    println!("cargo::rerun-if-env-changed=CLANG");
    let variable = |name| env::var(name).expect(name);
    let clang = env::var("CLANG").unwrap_or("clang".into());
    let libbpf = variable("DEP_BPF_INCLUDE");
    let arch = Architecture::named(variable("CARGO_CFG_TARGET_ARCH").as_bytes());
    let arch = arch.expect("probeline runs on x86-64 and arm64").kernel_name;

    let tables = variable("OUT_DIR");
    fs::create_dir_all(Path::new(&tables).join("probeline"))?;
    for (name, text) in probeline_ctypes::arch::syscalls::HEADERS {
        fs::write(Path::new(&tables).join(name), text)?;
    }
    for entry in fs::read_dir("programs")? {
        let source = entry?.file_name().to_string_lossy().into_owned();
        let Some(name) = source.strip_suffix(".bpf.c") else { continue };
        // The header kernel_calls.h explains the two forms.
        for (suffix, defined) in [("o", None), ("fallback.o", Some("-DFALLBACKS"))] {
            let status = Command::new(&clang)
                .current_dir("programs")
                .args(["-target", "bpfel", "-mcpu=v2", "-O2", "-g", "-Wall", "-nostdlibinc"])
                .args(["-fno-stack-protector", "-D__KERNEL__", &format!("-D__TARGET_ARCH_{arch}")])
                .args(defined)
                // No path of the build machine's gets into the object.
                .args(["-fdebug-compilation-dir=.", &format!("-fdebug-prefix-map={libbpf}=libbpf")])
                .args([&format!("-fdebug-prefix-map={tables}=."), "-I", &tables])
                .args(["-I.", "-isystem", &libbpf, "-c", &source, "-o"])
                .arg(Path::new(&tables).join(format!("{name}.{suffix}")))
                .status();
            let status = status.unwrap_or_else(|error| {
                panic!(
                    "building requires clang, and {clang} cannot be run: {error}\nName it in CLANG."
                )
            });
            assert!(status.success(), "{clang} cannot compile {source}");
        }
    }
    Ok(())
}
