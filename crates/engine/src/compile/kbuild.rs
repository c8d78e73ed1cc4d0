//! The include options of a kernel build directory, which only its Makefile knows.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};
use probeline_host::diagnostics::warn;

use super::tools;

/// An external module whose one object's recipe prints the options instead of compiling.
const KBUILD: &str = "obj-y := options.o\n$(obj)/options.o: FORCE\n\t@echo $(LINUXINCLUDE)\n";

/// Asks the build in `directory`, with `scratch` as the module's folder.
pub fn include_options(
    directory: &Path,
    make_options: &str,
    scratch: &Path,
) -> Result<Vec<String>> {
    let directory = std::path::absolute(directory)?;
    ensure!(
        directory.join("include/generated/autoconf.h").is_file(),
        "llvm.kbuild-dir '{}' is not a kernel build directory: it has no include/generated/autoconf.h",
        directory.display()
    );
    warn_of_other_release(&directory);
    std::fs::write(scratch.join("Kbuild"), KBUILD)?;
    let mut make = Command::new("make");
    make.args(["-s", "--no-print-directory", "-C"])
        .arg(&directory)
        .arg(format!("M={}", scratch.display()));
    make.args(tools::split_options(make_options)?).arg("options.o");
    let output = tools::run(&mut make, Stdio::null())?;
    let Some(printed) = output.product else {
        bail!("make failed in llvm.kbuild-dir '{}':\n{}", directory.display(), output.diagnostics);
    };

    // The paths are relative to the build, while the user's own are relative to where we are.
    let printed = String::from_utf8_lossy(&printed);
    let options = printed.lines().last().unwrap_or_default().split_whitespace().map(|word| {
        match word.strip_prefix("-I") {
            // As system headers, they keep their warnings to themselves.
            Some(path) => format!("-isystem{}", directory.join(path).display()),
            None if word.starts_with('-') => word.to_owned(),
            None => directory.join(word).display().to_string(),
        }
    });
    // The first is for its own LINUX_VERSION_CODE, and the second is what kbuild gives each file.
    let extra = ["-Wno-macro-redefined", "-DKBUILD_MODNAME=\"probeline\""];
    Ok(options.chain(extra.map(String::from)).collect())
}

/// A build's own headers are compiled without CO-RE, so their layouts are fixed. The object may
/// still be meant for another machine.
fn warn_of_other_release(directory: &Path) {
    let Ok(header) = std::fs::read_to_string(directory.join("include/generated/utsrelease.h"))
    else {
        return;
    };
    let uname = rustix::system::uname();
    let running = uname.release().to_string_lossy();
    if let Some(built) = header.split('"').nth(1).filter(|&built| built != running) {
        warn(format_args!(
            "llvm.kbuild-dir is a build of Linux {built}, so its structs may not fit the running {running}"
        ));
    }
}
