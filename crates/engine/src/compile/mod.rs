//! From a program's C source to its object.

mod bundled;
mod cache;
mod config;
mod headers;
mod inputs;
mod kbuild;
mod tools;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use probeline_host::diagnostics::{say, verbose, warn};
use probeline_host::{cpus, kernel};

use self::cache::CacheEntry;
pub use self::config::LlvmConfig;
use self::headers::Headers;
use self::tools::ToolOutput;

/// Three times a source that holds all of the kernel's types.
const SOURCE_LIMIT: usize = 16 << 20;

const FOR_BPF: &[&str] = &["-target", "bpf"];

/// A kernel tree's headers are full of this machine's assembly, so they parse only for this machine.
/// The result is bitcode, which is then optimized and compiled for BPF.
const FOR_THIS_MACHINE: &[&str] = &[
    "-emit-llvm",
    "-Xclang",
    "-disable-llvm-passes",
    "-fno-pic",
    "-fno-jump-tables",
    "-fno-asynchronous-unwind-tables",
    // Without CO-RE, a program that relies on `preserve_access_index` would read the wrong bytes.
    "-Werror=unknown-attributes",
];

const BASE_OPTIONS: &[&str] = &[
    "-O2",
    "-g",
    "-nostdlibinc",
    "-fno-stack-protector",
    // Recent kernels embed tagged structs without a name, and get the wrong layout without this.
    "-fms-extensions",
    "-Wno-microsoft-anon-tag",
    "-Wno-unused-value",
    "-Wno-pointer-sign",
];

/// Settings for compiling, which replace those of the configuration file.
#[derive(Clone, Default)]
pub struct CompileOptions {
    /// The clang to run.
    pub clang_path: Option<String>,
    /// Its options.
    pub clang_opt: Vec<String>,
}

impl CompileOptions {
    pub(crate) fn is_given(&self) -> bool {
        self.clang_path.is_some() || !self.clang_opt.is_empty()
    }
}

/// Runs clang, with the user's settings and a cache of objects.
pub struct Compiler {
    config: LlvmConfig,
    clang: PathBuf,
}

impl Compiler {
    /// Reads the settings and finds clang.
    pub fn new(args: &CompileOptions) -> Result<Self> {
        let mut config = LlvmConfig::load()?;
        if !args.clang_opt.is_empty() {
            config.clang_options = args.clang_opt.join(" ");
        }
        if config.kbuild_dir.is_empty() && !config.kbuild_options.is_empty() {
            warn("llvm.kbuild-opts has no effect without llvm.kbuild-dir");
        }
        let clang = tools::find("clang", args.clang_path.as_ref().unwrap_or(&config.clang_path)).map_err(|error| {
            anyhow!("{error}\nInstall clang (apt install clang), name it with --clang-path, or use a compiled .o file.")
        })?;
        Ok(Self { config, clang })
    }

    /// The path of the clang that it runs.
    pub fn clang(&self) -> &Path {
        &self.clang
    }

    /// The object for `text`, which is the contents of the file `source`.
    pub fn compile(&self, source: &str, text: &[u8]) -> Result<Vec<u8>> {
        ensure!(
            text.len() <= SOURCE_LIMIT,
            "BPF source file '{source}' is larger than the limit of {} MiB\nCompile it with clang, and give the object.",
            SOURCE_LIMIT >> 20
        );
        let config = &self.config;
        // What these others read is not known.
        let is_plain =
            config.command_template.is_empty() && config.kbuild_dir.is_empty() && !self.uses_llc();
        let options = tools::split_options(&config.clang_options).ok().filter(|_| is_plain);
        let cached = options.and_then(|options| CacheEntry::of(&self.clang, &options, source));
        let object = match cached.as_ref().and_then(CacheEntry::get) {
            Some((object, diagnostics)) => {
                verbose(format_args!(
                    "'{source}' is unchanged, so its object comes from the cache"
                ));
                say(diagnostics);
                object
            }
            None => self.compile_anew(source, text, cached.as_ref())?,
        };
        if config.dump_object {
            dump(&Path::new(source).with_extension("o"), &object)?;
        }
        Ok(object)
    }

    fn compile_anew(
        &self,
        source: &str,
        text: &[u8],
        cached: Option<&CacheEntry>,
    ) -> Result<Vec<u8>> {
        let scratch = (tempfile::Builder::new().prefix("probeline-"))
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a folder for headers; set TMPDIR")?;
        let headers = Headers::write(scratch.path().join("include"))?;
        let kernel_options = match self.config.kbuild_dir.as_str() {
            "" => Vec::new(),
            directory => {
                let make_options = &self.config.kbuild_options;
                kbuild::include_options(directory.as_ref(), make_options, scratch.path())?
            }
        };
        let rule = scratch.path().join("rule");
        let clang_for = |target| {
            let mut clang = self.command(source, target, &headers, &kernel_options)?;
            if cached.is_some() {
                clang.args(["-MD", "-MT", "object", "-MF"]).arg(&rule);
            }
            tools::run(&mut clang, Stdio::null())
        };
        let clang = || clang_for(FOR_BPF);

        // Only a program that wants all of the kernel's types waits for them. One that includes
        // them through another header shows that by failing.
        let mut output = None;
        if !String::from_utf8_lossy(text).contains("vmlinux.h") {
            headers.add_common_types()?;
            output = Some(clang()?)
                .filter(|first| !first.diagnostics.contains("'vmlinux.h' file not found"));
        }
        let mut output =
            output.map_or_else(|| headers.add_all_types().and_then(|()| clang()), Ok)?;
        // Newer programs declare this struct themselves, so it cannot always be there.
        if output.diagnostics.contains("incomplete type 'struct bpf_map_def'") {
            headers.add_map_definition()?;
            output = clang()?;
        }
        let uses_tree = !kernel_options.is_empty() && self.config.command_template.is_empty();
        if uses_tree && output.product.is_none() && output.diagnostics.contains("/asm/") {
            let bitcode = product(source, clang_for(FOR_THIS_MACHINE)?)?;
            let mut clang = Command::new(&self.clang);
            clang.args(FOR_BPF).args(self.uses_llc().then_some("-emit-llvm"));
            clang.args(["-O2", "-Wno-override-module", "-x", "ir", "-c", "-", "-o", "-"]);
            output = tools::run(&mut clang, as_input(&bitcode, scratch.path())?)?;
        }

        if let (Some(cached), Some(object), Ok(rule)) = (cached, &output.product, fs::read(&rule)) {
            // Without the entry, the next run is only slower.
            let _ = cached.put(object, &output.diagnostics, &rule, &scratch.path().join("include"));
        }
        let mut object = product(source, output)?;
        if self.uses_llc() {
            object = product(source, self.llc(as_input(&object, scratch.path())?)?)?;
        }
        Ok(object)
    }

    fn uses_llc(&self) -> bool {
        !self.config.llc_options.is_empty()
    }

    fn command(
        &self,
        source: &str,
        target: &[&str],
        headers: &Headers,
        kernel_options: &[String],
    ) -> Result<Command> {
        let config = &self.config;
        let emit_llvm = self.uses_llc().then_some("-emit-llvm");
        if config.command_template.is_empty() {
            let mut clang = Command::new(&self.clang);
            clang
                .args(target)
                .args(BASE_OPTIONS)
                .args(emit_llvm)
                .args(tools::split_options(&config.clang_options)?);
            clang.args(kernel_options).args(headers.options()).args(["-o", "-", "-c"]);
            // clang would take these for an option and for a file of options.
            clang
                .arg(Path::new(if source.starts_with(['-', '@']) { "." } else { "" }).join(source));
            return Ok(clang);
        }

        // The template is the user's own shell command. Names reach it only as variables.
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(&config.command_template);
        shell.env("CLANG_EXEC", &self.clang).env("CLANG_SOURCE", std::path::absolute(source)?);
        shell
            .env("CLANG_OPTIONS", &config.clang_options)
            .env("CLANG_EMIT_LLVM", emit_llvm.unwrap_or(""));
        shell.env("NR_CPUS", cpus::possible()?.to_string());
        shell.env("LINUX_VERSION_CODE", format!("{:#x}", kernel::version_code()));
        shell.env("PERF_BPF_INC_OPTIONS", format!("-nostdlibinc {}", headers.options().join(" ")));
        shell.env("KERNEL_INC_OPTIONS", kernel_options.join(" ")).env("WORKING_DIR", ".");
        shell.env_remove("LLVM_OPTIONS_PIPE");
        Ok(shell)
    }

    fn llc(&self, bitcode: Stdio) -> Result<ToolOutput> {
        let path = tools::find("llc", &self.config.llc_path).map_err(|error| {
            anyhow!("{error}\nllvm.opts requires it: install llvm, or set llvm.llc-path.")
        })?;
        let mut llc = Command::new(path);
        llc.arg("-march=bpf").args(tools::split_options(&self.config.llc_options)?);
        tools::run(llc.args(["-filetype=obj", "-o", "-"]), bitcode)
    }
}

fn as_input(bitcode: &[u8], scratch: &Path) -> Result<Stdio> {
    let path = scratch.join("program.bc");
    fs::write(&path, bitcode)?;
    Ok(File::open(path)?.into())
}

fn product(source: &str, output: ToolOutput) -> Result<Vec<u8>> {
    let Some(product) = output.product else {
        bail!("BPF source file '{source}' does not compile\n{}", output.diagnostics);
    };
    say(output.diagnostics);
    Ok(product)
}

/// Replaces whatever is at `path`, so that a link which someone left there is not followed.
fn dump(path: &Path, object: &[u8]) -> Result<()> {
    say(format_args!("LLVM: dumping {}", path.display()));
    let write = || {
        let folder = path.parent().unwrap_or(path);
        let mut file = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o644))
            .tempfile_in(folder)?;
        file.write_all(object)?;
        file.persist(path).map(drop).map_err(std::io::Error::from)
    };
    write()
        .with_context(|| format!("llvm.dump-obj is set, but {} cannot be written", path.display()))
}
