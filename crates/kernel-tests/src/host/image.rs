//! Builds and gathers the files that the guest holds.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::layout;

/// Each workload's name, its source, and what it needs beyond `WORKLOAD_FLAGS`.
const WORKLOADS: &[(&str, &str, &[&str])] = &[
    ("writes", "examples/writes.c", &[]),
    ("shop", "examples/shop.c", &[]),
    ("calls", "crates/kernel-tests/workloads/calls.c", &[]),
    (
        "calls32",
        "crates/kernel-tests/workloads/calls32.c",
        &["-m32", "-nostdlib", "-static", "-fno-pie"],
    ),
    ("unpaired", "crates/kernel-tests/workloads/unpaired.c", &[]),
    ("texts", "crates/kernel-tests/workloads/texts.c", &[]),
    ("rivals", "crates/kernel-tests/workloads/rivals.c", &[]),
    ("uring", "crates/kernel-tests/workloads/uring.c", &[]),
    ("forks", "crates/kernel-tests/workloads/forks.c", &[]),
    ("threads", "crates/kernel-tests/workloads/threads.c", &[]),
    ("crowd", "crates/kernel-tests/workloads/crowd.c", &[]),
    ("spawner", "crates/kernel-tests/workloads/spawner.c", &[]),
    ("reexec", "crates/kernel-tests/workloads/reexec.c", &[]),
    ("server", "crates/kernel-tests/workloads/server.c", &[]),
    ("requests", "crates/kernel-tests/workloads/requests.c", &[]),
    ("numbered", "crates/kernel-tests/workloads/numbered.c", &[]),
    ("orders", "crates/kernel-tests/workloads/orders.c", &[]),
    ("workers", "crates/kernel-tests/workloads/workers.c", &[]),
    ("operands", "crates/kernel-tests/workloads/operands.c", &["-O2"]),
    ("operands-fixed", "crates/kernel-tests/workloads/operands.c", &["-O2", "-fno-pie", "-no-pie"]),
    ("operands-intel", "crates/kernel-tests/workloads/operands.c", &["-O2", "-masm=intel"]),
    ("operands-lld", "crates/kernel-tests/workloads/operands.c", &["-O2", "-fuse-ld=lld"]),
    ("operands-mold", "crates/kernel-tests/workloads/operands.c", &["-O2", "-fuse-ld=mold"]),
    ("copies", "crates/kernel-tests/workloads/copies.c", &["-O2"]),
    ("exits", "crates/kernel-tests/workloads/exits.c", &["-O2", "-foptimize-sibling-calls"]),
    (
        "throws",
        "crates/kernel-tests/workloads/throws.cc",
        &["-O2", "-foptimize-sibling-calls", "-lstdc++"],
    ),
    ("no-lost-counts", "crates/kernel-tests/workloads/no_lost_counts.c", &[]),
    ("stuck", "crates/kernel-tests/workloads/stuck.c", &[]),
    ("stalls", "crates/kernel-tests/workloads/stalls.c", &["-fomit-frame-pointer"]),
    ("leaky", "crates/kernel-tests/workloads/leaky.cc", &["-fno-builtin", "-lstdc++"]),
    ("jit", "crates/kernel-tests/workloads/jit.c", &[]),
    ("compiler", "crates/kernel-tests/workloads/compiler.c", &[]),
    ("stacks-new", "crates/kernel-tests/workloads/stacks.c", &["-Ddescend=not_run"]),
    ("stacks", "crates/kernel-tests/workloads/stacks.c", &[]),
    ("maze", "crates/kernel-tests/workloads/maze.c", &[]),
    ("spin", "crates/kernel-tests/workloads/spin.c", &[]),
    ("spin-nofp", "crates/kernel-tests/workloads/spin.c", &["-fomit-frame-pointer"]),
    ("spin-stripped", "crates/kernel-tests/workloads/spin.c", &["-fomit-frame-pointer", "-s"]),
    ("faults", "crates/kernel-tests/workloads/faults.c", &["-fno-pie", "-no-pie"]),
    ("stores", "crates/kernel-tests/workloads/stores.c", &["-fno-pie", "-no-pie"]),
];
const WORKLOAD_FLAGS: &str =
    "-O1 -g -pthread -fno-omit-frame-pointer -fno-optimize-sibling-calls -Wall -Wextra -Werror";

/// The workloads that cannot be built for arm64, or not with Debian's cross compiler for C alone.
const ONLY_X86: &str =
    "calls32 unpaired operands-intel operands-lld operands-mold throws leaky jit compiler";

/// A tree of files to lay over the guest's root.
pub struct Image(TempDir);

impl Image {
    pub fn build(checkout: &Path) -> Result<Self> {
        let image = Self(TempDir::new()?);
        image.install_probeline(checkout)?;
        let flamegraph = env::var_os("PROBELINE_FLAMEGRAPH").map(PathBuf::from);
        flamegraph.map_or(Ok(()), |path| image.add_program(&path, "/usr/bin/flamegraph"))?;
        let mut copy = Command::new("cp");
        copy.current_dir(checkout).args(["-r", "docs/.", "README.md", "packaging"]);
        output_of(copy.arg(image.place("/opt/manual")?))?;
        let perf = find_tool(checkout, "PROBELINE_PERF_6_12", "scripts/build-perf")?;
        image.add_program(&perf, "/usr/bin/perf-6.12")?;
        image.add_newest_perf(checkout)?;
        image.add_runtimes(checkout)?;
        // perf runs addr2line to find inlined frames.
        for program in ["/usr/bin/perf", "/usr/bin/addr2line", "/usr/bin/strace"] {
            image.add_program(Path::new(program), program).context("scripts/test installs it")?;
        }
        for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
            let path = format!("/usr/lib/x86_64-linux-gnu/{library}");
            image.add_program(Path::new(&path), &path).context("scripts/test installs it")?;
        }
        let mut copy = Command::new("cp");
        copy.args(["-r", "/usr/share/doc/linux-perf/examples/bpf/."]);
        output_of(copy.arg(image.place("/opt/perf-examples")?))?;
        for program in ["/lib/systemd/systemd", "/bin/systemctl"] {
            let destination = format!("/usr{program}");
            image
                .add_program(Path::new(program), &destination)
                .context("scripts/test installs it")?;
        }
        image.add_program(&env::current_exe()?, layout::TEST_BINARY)?;
        image.with_subjects(checkout, "gcc", "")
    }

    /// `programs` is a tree that holds probeline, this test binary and the tools, built for arm64.
    pub fn build_for_arm64(checkout: &Path, programs: &Path) -> Result<Self> {
        let image = Self(TempDir::new()?);
        output_of(Command::new("cp").arg("-rLT").args([programs, image.0.path()]))?;
        image.with_subjects(checkout, "aarch64-linux-gnu-gcc", ONLY_X86)
    }

    /// Adds the workloads but for those that are `left_out`, and the BPF programs.
    fn with_subjects(self, checkout: &Path, compiler: &str, left_out: &str) -> Result<Self> {
        for (name, source, flags) in WORKLOADS.iter().copied() {
            if left_out.split(' ').any(|other| other == name) {
                continue;
            }
            let mut gcc = Command::new(compiler);
            gcc.args(WORKLOAD_FLAGS.split(' ')).arg(checkout.join(source)).args(flags);
            output_of(gcc.arg("-o").arg(self.place("/usr/bin")?.join(name)))?;
        }

        self.add_sources(&checkout.join("examples"), layout::PROGRAMS)?;
        self.add_sources(&checkout.join("crates/kernel-tests/programs"), layout::PROGRAMS)?;
        if let Some(folder) = env::var_os(layout::EXTRA_PROGRAMS_VARIABLE) {
            self.add_sources(&checkout.join(folder), layout::EXTRA_PROGRAMS)?;
        }
        // Whatever this user's umask, `nobody` must be able to use the files.
        output_of(Command::new("chmod").args(["-R", "u+w,go=rX"]).arg(self.0.path()))?;
        Ok(self)
    }

    /// The options that make `scripts/guest` boot with these files.
    pub fn guest_options(&self) -> [OsString; 5] {
        ["--clang".into(), "--slow-disk".into(), "--copy".into(), self.0.path().into(), "/".into()]
    }

    /// Unpacks the Debian package, which is built every time so that it is never stale.
    fn install_probeline(&self, checkout: &Path) -> Result<()> {
        if let Some(path) = env::var_os("PROBELINE_TEST_BINARY") {
            // Cargo starts a test in its crate's directory, which is not where the user typed this.
            return self.add_program(&checkout.join(path), "/usr/bin/probeline");
        }
        let package = output_of(&mut Command::new(checkout.join("scripts/build-deb")))?;
        let unpacked = TempDir::new()?;
        output_of(Command::new("dpkg-deb").args(["-x", package.trim_end()]).arg(unpacked.path()))?;
        self.add_program(&unpacked.path().join("usr/bin/probeline"), "/usr/bin/probeline")
    }

    /// It comes with a folder of its own libraries.
    fn add_newest_perf(&self, checkout: &Path) -> Result<()> {
        let perf = find_tool(checkout, "PROBELINE_NEWEST_PERF", "scripts/fetch-newest")?;
        let mut copy = Command::new("cp");
        output_of(
            copy.arg("-r").arg(perf.with_file_name(".")).arg(self.place("/opt/newest-perf")?),
        )?;
        let command = self.place("/usr/bin")?.join("newest-perf");
        fs::write(&command, "#!/bin/sh\nexec /opt/newest-perf/perf \"$@\"\n")?;
        Ok(fs::set_permissions(command, fs::Permissions::from_mode(0o755))?)
    }

    /// Adds the runtimes of other languages, and the workloads that have to be compiled for them.
    fn add_runtimes(&self, checkout: &Path) -> Result<()> {
        let runtimes = find_tool(checkout, "PROBELINE_RUNTIMES", "scripts/fetch-runtimes")?;
        let mut copy = Command::new("cp");
        output_of(copy.arg("-r").arg(runtimes.join("guest/.")).arg(self.place("/opt/runtimes")?))?;
        // Debian's Node keeps parts of itself in files.
        for part in ["acorn", "acorn-walk", "cjs-module-lexer", "undici"] {
            let (folder, mut copy) = (Path::new("/usr/share/nodejs"), Command::new("cp"));
            if folder.join(part).exists() {
                output_of(copy.arg("-rL").arg(folder.join(part)).arg(self.place(folder)?))?;
            }
        }

        let programs = self.place("/opt/runtimes/bin")?;
        let workloads = checkout.join("crates/kernel-tests/workloads");
        let mut javac = Command::new("javac");
        javac.args(["-Xlint:all", "-Werror", "--release", "17", "-d"]).arg(&programs);
        output_of(javac.arg(workloads.join("Layers.java")))?;
        let newest = Some(runtimes.join("newest-go/bin/go")).filter(|it| it.exists());
        for (go, age) in [(Some("/usr/lib/go-1.19/bin/go".into()), ""), (newest, "-newest")] {
            let Some(go) = go else { continue };
            for (flags, kind) in [("-ldflags=", ""), ("-ldflags=-s -w", "-stripped")] {
                let mut build = Command::new(&go);
                build.env("CGO_ENABLED", "0").args(["build", flags, "-o"]);
                build.arg(programs.join(format!("goroutines{age}{kind}")));
                output_of(build.arg(workloads.join("goroutines.go")))?;
            }
        }
        Ok(())
    }

    /// Makes a directory of the guest's, and returns where it is on the host.
    fn place(&self, directory: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.0.path().join(directory.as_ref().strip_prefix("/")?);
        fs::create_dir_all(&path)?;
        Ok(path)
    }

    fn add_program(&self, program: &Path, destination: &str) -> Result<()> {
        let (directory, name) = destination.rsplit_once('/').context("a relative destination")?;
        fs::copy(program, self.place(directory)?.join(name))
            .with_context(|| format!("cannot copy {}", program.display()))?;
        Ok(())
    }

    /// Copies sources, and compiles those that need no header: clang is slow under emulation.
    fn add_sources(&self, from: &Path, to: &str) -> Result<()> {
        let directory = self.place(to)?;
        for entry in fs::read_dir(from).with_context(|| from.display().to_string())? {
            let source = entry?.path();
            let extension = source.extension().unwrap_or_default();
            if extension != "c" && extension != "h" {
                continue;
            }
            let name = source.file_name().unwrap_or_default();
            let copy = directory.join(name);
            ensure!(!copy.exists(), "two programs are named {}", name.display());
            let text = fs::read(&source)?;
            fs::write(&copy, &text)?;

            let text = String::from_utf8_lossy(&text);
            let has_headers = text.lines().any(|line| line.trim_start().starts_with("#include"));
            if extension == "c" && !has_headers {
                for (suffix, debug_info) in [("o", "-g"), ("nobtf.o", "-g0")] {
                    let mut clang = Command::new("clang");
                    clang.args(["-target", "bpf", "-O2", "-fno-builtin", debug_info, "-c"]);
                    clang.current_dir(&directory).arg(name);
                    output_of(clang.arg("-o").arg(copy.with_extension(suffix)))?;
                }
            }
        }
        Ok(())
    }
}

/// The path in `variable`, or else the one that `script` prints.
fn find_tool(checkout: &Path, variable: &str, script: &str) -> Result<PathBuf> {
    Ok(match env::var_os(variable) {
        Some(path) => checkout.join(path),
        None => output_of(&mut Command::new(checkout.join(script)))?.trim_end().into(),
    })
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
