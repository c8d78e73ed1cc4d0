//! Compiling `.c` events. `record --dry-run` opens no event and loads nothing, so these run here.

mod support;

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// A probe's section needs no tracefs.
const PROGRAM: &str = r#"__attribute__((section("write=vfs_write"), used))
int keep(void *ctx) { return 1; }
"#;

/// A working folder that is also `HOME`.
struct Home(TempDir);

impl Home {
    /// Holds `plain.c`, and `answer.c`, which compiles only if `ANSWER` is 42.
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        home.write("plain.c", PROGRAM);
        home.write("answer.c", format!("_Static_assert(ANSWER == 42, \"wrong\");\n{PROGRAM}"));
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self.set_mode(name, 0o644);
    }

    fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn configure(&self, lines: &str) {
        self.write(".perfconfig", format!("[llvm]\n{lines}\n"));
    }

    /// A tool that announces itself on stderr, and then runs clang with these arguments.
    fn mock(&self, name: &str, arguments: &str) {
        let clang = which::which("clang").unwrap();
        let script =
            format!("#!/bin/sh\necho \"{name} ran: $*\" >&2\nexec {clang:?} {arguments}\n");
        self.write("script", script);
        // A file that this process wrote may still be open in another test's child, and so busy.
        let mut install = Command::new("install");
        assert!(
            install
                .arg("-D")
                .args(["script", name].map(|f| self.path(f)))
                .status()
                .unwrap()
                .success()
        );
    }

    fn record(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_probeline"));
        command.args(["record", "--dry-run"]).args(args).current_dir(self.0.path());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.0.path()).env("PERF_CONFIG_NOSYSTEM", "1");
        command
    }
}

trait Outcome {
    /// The messages of a run, which must end as `success` says.
    fn messages(&mut self, success: bool) -> String;

    #[track_caller]
    fn succeeds_with(&mut self, expected: &str) {
        let messages = self.messages(true);
        assert!(messages.contains(expected), "{messages}");
    }

    #[track_caller]
    fn succeeds_quietly(&mut self) {
        assert_eq!(self.messages(true), "");
    }

    #[track_caller]
    fn fails_with(&mut self, expected: &str) {
        let messages = self.messages(false);
        assert!(messages.contains(expected) && !messages.contains("panicked"), "{messages}");
    }
}

impl Outcome for Command {
    #[track_caller]
    fn messages(&mut self, success: bool) -> String {
        let output = self.output().unwrap();
        let messages = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.success(), success, "{messages}");
        messages
    }
}

#[test]
fn clang_is_the_plain_name_or_else_the_newest() {
    let home = Home::new();
    let record = || {
        let mut command = home.record(&["-e", "plain.c"]);
        command.env("PATH", home.path("bin"));
        command
    };
    record().fails_with("clang not found on PATH");
    for name in ["bin/clang-9", "bin/clang-17", "bin/clang-format-20"] {
        home.mock(name, "\"$@\"");
    }
    home.write("bin/clang-21", "not executable");
    record().succeeds_with("bin/clang-17 ran");
    home.mock("bin/clang", "\"$@\"");
    record().succeeds_with("bin/clang ran");
}

#[test]
fn a_named_clang_is_used_or_refused() {
    let home = Home::new();
    home.mock("configured", "\"$@\"");
    home.mock("typed", "\"$@\"");
    home.configure("clang-path = ./configured");
    home.record(&["-e", "plain.c"]).succeeds_with("configured ran");
    home.record(&["-e", "plain.c", "--clang-path", "./typed"]).succeeds_with("typed ran");
    home.record(&["--clang-path", "./absent", "-e", "plain.c"])
        .fails_with("'./absent' is no executable file");
}

#[test]
fn typed_options_go_on_either_side_and_replace_the_configured() {
    let home = Home::new();
    home.configure("clang-opt = -DANSWER=41");
    home.record(&["-e", "answer.c"]).fails_with("wrong");
    home.record(&["--clang-opt", "-DANSWER=42", "-e", "answer.c"]).succeeds_quietly();
    home.record(&["-e", "answer.c", "--clang-opt=-DANSWER='6 * SEVEN'", "--clang-opt=-DSEVEN=7"])
        .succeeds_quietly();
    home.record(&["-e", "answer.c", "--clang-opt", "'open"]).fails_with("a quote is not closed");
    home.record(&["-e", "cpu-clock", "--clang-opt", "-g"]).succeeds_with("have no effect");
}

#[test]
fn dump_obj_leaves_an_object_and_follows_no_link() {
    let home = Home::new();
    home.record(&["-e", "plain.c"]).succeeds_quietly();
    assert!(!home.path("plain.o").exists());

    home.configure("dump-obj = true");
    home.write("precious", "kept");
    std::os::unix::fs::symlink("precious", home.path("plain.o")).unwrap();
    home.record(&["-e", "plain.c"]).succeeds_with("LLVM: dumping plain.o\n");
    home.record(&["-e", "plain.o"]).succeeds_quietly();
    assert_eq!(fs::read(home.path("precious")).unwrap(), b"kept");
}

#[test]
fn a_template_gets_names_only_as_variables() {
    let home = Home::new();
    let source = "$(touch ran) `touch ran`.c";
    fs::copy(home.path("answer.c"), home.path(source)).unwrap();
    home.configure(
        r#"clang-opt = -DSEVEN=7
        clang-bpf-cmd-template = $CLANG_EXEC -DANSWER=6*SEVEN -D__NR_CPUS__=$NR_CPUS \
            -DLINUX_VERSION_CODE=$LINUX_VERSION_CODE $CLANG_OPTIONS $PERF_BPF_INC_OPTIONS \
            $KERNEL_INC_OPTIONS -working-directory $WORKING_DIR -c \"$CLANG_SOURCE\" \
            -target bpf $CLANG_EMIT_LLVM -g -O2 -o - $LLVM_OPTIONS_PIPE"#,
    );
    home.record(&["-e", source]).succeeds_quietly();
    assert!(!home.path("ran").exists());
    home.configure("clang-bpf-cmd-template = exit 3");
    home.record(&["-e", "plain.c"]).fails_with("exit status: 3");
}

#[test]
fn opts_send_bitcode_through_llc() {
    let home = Home::new();
    home.mock("llc", "-target bpf -O2 -x ir -c - -o -");
    home.configure("opts = -mattr=dwarfris\nllc-path = ./llc");
    home.record(&["-e", "plain.c"])
        .succeeds_with("llc ran: -march=bpf -mattr=dwarfris -filetype=obj -o -");
    home.configure("opts = -mattr=dwarfris\nllc-path = ./absent");
    home.record(&["-e", "plain.c"]).fails_with("llvm.opts requires it");
}

#[test]
fn a_kernel_build_supplies_its_include_options() {
    let home = Home::new();
    home.write(
        "build/Makefile",
        "obj := $(M)\n\
         LINUXINCLUDE := -I./arch/$(FLAVOUR) -include ./include/generated/autoconf.h\n\
         include $(M)/Kbuild\n\
         options.o: $(M)/options.o\n\
         FORCE:\n",
    );
    home.write("build/arch/mock/linux/types.h", "#define ANSWER CONFIG_ANSWER\n");
    home.write("kernel.c", "#include <linux/types.h>\n#include \"answer.c\"\n");
    let record = || home.record(&["-e", "kernel.c"]);

    home.configure("kbuild-dir = build\nkbuild-opts = FLAVOUR=mock");
    record().fails_with("is not a kernel build directory");
    home.write("build/include/generated/autoconf.h", "#define CONFIG_ANSWER 42\n");
    record().succeeds_quietly();

    home.write("build/include/generated/utsrelease.h", "#define UTS_RELEASE \"2.6.32\"\n");
    record().succeeds_with("is a build of Linux 2.6.32");
    fs::remove_file(home.path("build/include/generated/utsrelease.h")).unwrap();

    // A real tree's assembly is an error for the BPF target, even where it is not used.
    let assembly = if cfg!(target_arch = "aarch64") { "=w" } else { "=a" };
    let unused = format!("static inline void unused(int x) {{ asm(\"\" : \"{assembly}\"(x)); }}\n");
    home.write("build/arch/mock/asm/bits.h", unused);
    home.write("kernel.c", "#include <asm/bits.h>\n#include \"plain.c\"\n");
    record().succeeds_quietly();
    home.write(
        "kernel.c",
        "#include <asm/bits.h>\nstruct s {} __attribute__((preserve_access_index));",
    );
    record().fails_with("unknown attribute 'preserve_access_index'");

    home.write("build/Makefile", "$(error broken tree)\n");
    record().fails_with("broken tree");
    home.configure("kbuild-dir = \"\"\nkbuild-opts = FLAVOUR=mock");
    home.record(&["-e", "plain.c"]).succeeds_with("no effect without llvm.kbuild-dir");
}

#[test]
fn files_as_editors_save_them_work_the_same() {
    let home = Home::new();
    let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    home.write(".perfconfig", saved("[LLVM]\nClang-Opt = \"-I 'mes en-têtes'\"\n"));
    home.write("mes en-têtes/answer.h", saved("#define ANSWER \\\n42\n"));
    for name in ["Mon Dossier/Été 1.c", "-dash.c", "@at.c", "two.bpf.c"] {
        let answer = fs::read_to_string(home.path("answer.c")).unwrap();
        home.write(name, saved(&format!("#include <answer.h>\n{answer}")));
        home.record(&[&format!("--event={name}")]).succeeds_quietly();
    }
    home.write("é è/config", b"# caf\xe9, in Latin-1\n[llvm]\nclang-opt = -DANSWER=42\n");
    home.record(&["-e", "answer.c"]).env("PERF_CONFIG", "é è/config").succeeds_quietly();
}

#[test]
fn a_faulty_configuration_is_named_with_its_line() {
    let home = Home::new();
    for (line, expected) in [
        ("clang-opts = -g", ".perfconfig: line 2: llvm.clang-opts is unknown"),
        ("dump-obj = perhaps", "line 2: llvm.dump-obj is true or false"),
        ("clang-path", "line 2: llvm.clang-path requires '='"),
    ] {
        home.configure(line);
        home.record(&["-e", "plain.c"]).fails_with(expected);
    }
    home.record(&["-e", "plain.c"]).env("PERF_CONFIG_NOGLOBAL", "1").succeeds_quietly();
}

#[test]
fn a_configuration_that_others_can_write_is_ignored() {
    const IGNORED: &str = ".perfconfig is ignored, because another user can write it";
    let home = Home::new();
    home.configure("clang-path = ./absent");
    home.set_mode(".perfconfig", 0o646);
    home.record(&["-e", "plain.c"]).succeeds_with(IGNORED);

    if !rustix::process::geteuid().is_root() {
        return support::skip("only root can give a file away");
    }
    for (owner, group, mode) in [(65534, 0, 0o644), (0, 65534, 0o664)] {
        chown(home.path(".perfconfig"), Some(owner), Some(group)).unwrap();
        home.set_mode(".perfconfig", mode);
        home.record(&["-e", "plain.c"]).succeeds_with(IGNORED);
    }
}

#[test]
fn diagnostics_point_at_the_users_file_and_line() {
    let home = Home::new();
    home.write("src/bad.c", format!("{PROGRAM}int broken(void) {{ return absent; }}\n"));
    home.record(&["-e", "src/bad.c"]).fails_with("\nsrc/bad.c:3:27: error: use of undeclared");
    home.write("odd.c", format!("{PROGRAM}#warning look here\n"));
    home.record(&["-e", "odd.c"]).succeeds_with("odd.c:3:2: warning: look here");
}

#[test]
fn the_built_in_programs_compile_from_source() {
    let home = Home::new();
    // Their hooks depend on the kernel, so the proof is the object.
    home.configure("dump-obj");
    for builtin in probeline_bpf::builtins::ALL {
        home.write("builtin.c", builtin.source);
        let output = home.record(&["-e", "builtin.c"]).output().unwrap();
        let messages = String::from_utf8_lossy(&output.stderr);
        assert!(messages.starts_with("LLVM: dumping builtin.o"), "{}: {messages}", builtin.name);
    }
}

impl Home {
    /// Compiles `answer.c` until its object comes from the cache. A file that was written a moment
    /// ago keeps it out of there.
    fn warm_cache(&self, options: &str) {
        assert!((0..20).any(|_| self.comes_from_cache(options)), "{options}");
    }

    fn comes_from_cache(&self, options: &str) -> bool {
        let mut record = self.record(&["-v", "-e", "answer.c", "--clang-opt", options]);
        record.messages(true).contains("comes from the cache")
    }

    fn cache_entries(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(".cache/probeline/objects")).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

#[test]
fn the_cache_notices_a_header_that_appears() {
    const OPTIONAL: &str =
        "#if __has_include(<new.h>)\n#error noticed\n#endif\n#define ANSWER 42\n";
    const OPTIONS: &str = "-I ./first -I ./second -include second/sub/top.h";
    for (top, appearing) in [
        (OPTIONAL, "second/new.h"),
        ("#include <value.h>\n", "first/value.h"),
        ("#include \"value.h\"\n", "second/sub/value.h"),
        ("#include <linux/types.h>\n#include <value.h>\n", "first/linux/types.h"),
    ] {
        let home = Home::new();
        home.write("second/sub/top.h", top);
        home.write("second/value.h", "#define ANSWER 42\n");
        // This stands in for the types of a kernel that may have no BTF.
        home.write("second/probeline/kernel.h", "");
        home.warm_cache(OPTIONS);
        home.write(appearing, "#error noticed\n");
        home.record(&["-e", "answer.c", "--clang-opt", OPTIONS]).fails_with("noticed");
    }
}

#[test]
fn what_cannot_be_watched_is_not_cached() {
    for (header, option) in [
        ("#define NAME <new.h>\n#if __has_include(NAME)\n#endif\n", ""),
        ("const char built[] = __TIME__;\n", ""),
        ("", "-Wp,-Ielsewhere"),
    ] {
        let home = Home::new();
        home.write("top.h", header);
        home.warm_cache("-DANSWER=42");
        let options = format!("-DANSWER=42 -include top.h {option}");
        assert_eq!([(); 2].map(|()| home.comes_from_cache(&options)), [false; 2], "{header}");
    }
}

#[test]
fn a_damaged_entry_is_never_used() {
    let home = Home::new();
    home.warm_cache("-DANSWER=42");
    let [entry] = &home.cache_entries()[..] else { panic!("one source has one entry") };
    let whole = fs::read(entry).unwrap();
    let section = whole.windows(9).position(|bytes| bytes == b"vfs_write").unwrap();
    let mut changed = whole.clone();
    changed[section] = b'w';
    for damaged in
        [&changed[..], &whole[..whole.len() - 1], &whole[..whole.len() / 2], &[0; 4], &[]]
    {
        fs::write(entry, damaged).unwrap();
        assert!(!home.comes_from_cache("-DANSWER=42"));
    }
    assert!(home.comes_from_cache("-DANSWER=42"));
}

#[test]
fn the_cache_is_bounded() {
    let home = Home::new();
    home.write("large.h", format!("/*{}*/\n", " ".repeat(20 << 20)));
    for number in 0..5 {
        home.warm_cache(&format!("-DANSWER=42 -include large.h -DNUMBER={number}"));
    }
    assert_eq!(home.cache_entries().len(), 3);
}
