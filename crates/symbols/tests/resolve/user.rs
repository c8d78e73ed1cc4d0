//! Programs are stopped at each site, and the fetches are followed through their memory.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use probeline_symbols::probes::fetch::{Argument, Memory, Shape, Start, Step};
use probeline_symbols::probes::{
    Architecture, Error, ProbeAddress, Resolved, Site, resolve_user, usdt, user_functions,
};
use probeline_symbols::{Bytes, Files};
use probeline_syntax::probe;
use tempfile::TempDir;

use crate::kernel::Fake;
use crate::run;

struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        Ok(Arc::new(fs::read(path)?))
    }
}

pub struct Program {
    folder: TempDir,
    /// The file that is probed: the program, or its library.
    probed: &'static str,
    compiler: String,
}

impl Program {
    pub fn new(compiler: &str, sources: &str) -> Self {
        let folder = TempDir::new().unwrap();
        run(folder.path(), "gcc -c @breakpoints.c");
        run(folder.path(), &format!("{compiler} -o program {sources} breakpoints.o"));
        Self { folder, probed: "program", compiler: compiler.into() }
    }

    fn with_library(compiler: &str) -> Self {
        let folder = TempDir::new().unwrap();
        for line in [
            "gcc -fPIC -c @breakpoints.c",
            &format!(
                "{compiler} -shared -fPIC -o libshop.so @library.c -Wl,--version-script=@library.map"
            ),
            &format!(
                "{compiler} -o program @library_user.c breakpoints.o -L. -lshop -Wl,-rpath,$ORIGIN"
            ),
        ] {
            run(folder.path(), line);
        }
        Self { folder, probed: "libshop.so", compiler: compiler.into() }
    }

    fn c(compiler: &str) -> Self {
        Self::new(compiler, "@program.c @other.c")
    }

    /// Replaces the `.dwo` files by a package.
    fn pack(&self, packer: &str) {
        let files = fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path());
        let split: Vec<_> = files.filter(|it| it.extension() == Some("dwo".as_ref())).collect();
        let names: Vec<_> = split.iter().map(|path| path.to_str().unwrap()).collect();
        run(self.folder.path(), &format!("{packer} -o program.dwp {}", names.join(" ")));
        split.iter().for_each(|path| fs::remove_file(path).unwrap());
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("program")
    }

    fn resolve(&self, text: &str) -> Result<Resolved, Error> {
        resolve_user(
            &probe::parse(text).unwrap(),
            &self.folder.path().join(self.probed),
            &Disk,
            &Fake::default(),
            Architecture::NATIVE,
        )
    }

    #[track_caller]
    fn refuses(&self, text: &str, words: &str) {
        let message = self.resolve(text).unwrap_err().to_string();
        assert!(message.contains(words), "{}: {text}: {message}", self.compiler);
    }

    /// Checks the arguments at each hit. Hits are separated by `;`.
    #[track_caller]
    fn shows(&self, text: &str, expected: &str) {
        assert_eq!(self.hits(text).1, expected, "{}: {text}", self.compiler);
    }

    #[track_caller]
    pub fn hits(&self, text: &str) -> (Resolved, String) {
        let resolved =
            self.resolve(text).unwrap_or_else(|e| panic!("{}: {text}: {e}", self.compiler));
        let hits = self.stop_at(&resolved.sites);
        (resolved, hits)
    }

    fn stop_at(&self, sites: &[Site]) -> String {
        let offsets = sites.iter().map(|site| match site.place {
            ProbeAddress::FileOffset(offset) => format!(" {offset}"),
            _ => panic!("{site:?}"),
        });
        let mut command = Command::new(self.path());
        command.env("BREAKPOINTS", offsets.collect::<String>());
        command.env("BREAKPOINTS_IN", self.probed.strip_prefix("program").unwrap_or(self.probed));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut hits = Vec::new();
        let mut hit = [[0; 8]; 21];
        while child.stdout.as_mut().unwrap().read_exact(hit.as_flattened_mut()).is_ok() {
            let [site, registers @ ..] = hit.map(u64::from_ne_bytes);
            let memory = File::open(format!("/proc/{}/mem", child.id())).unwrap();
            let values =
                sites[site as usize].arguments.iter().map(|a| evaluate(a, &registers, &memory));
            hits.push(values.collect::<Vec<_>>().join(" "));
            child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        }
        assert!(child.wait().unwrap().success());
        hits.join("; ")
    }
}

fn evaluate(argument: &Argument, registers: &[u64], memory: &File) -> String {
    let read = |address, size: u8| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes[..size.into()], address).unwrap();
        u64::from_le_bytes(bytes)
    };
    let start = match argument.fetch.start {
        Start::Register(offset) => registers[usize::from(offset / 8)],
        Start::Constant(value) => value,
        Start::ProbedAddress => registers[usize::from(Architecture::NATIVE.ip / 8)],
        Start::CurrentTask => panic!("{argument:?}"),
    };
    let value = argument.fetch.steps.iter().fold(start, |value, step| match *step {
        Step::Add(number) => value.wrapping_add_signed(number),
        Step::AddRegister { register, width, signed, shift } => {
            assert_eq!((width, signed), (64, false));
            value.wrapping_add(registers[usize::from(register / 8)] << shift)
        }
        Step::SwapBytes(size) => value.swap_bytes() >> (64 - 8 * size),
        Step::Load(Memory::User, size) => read(value, size),
        Step::Load(Memory::Kernel, _) => panic!("{argument:?}"),
        Step::Bits { shift, width, signed: false } => value << (64 - shift - width) >> (64 - width),
        Step::Bits { shift, width, signed: true } => {
            ((value << (64 - shift - width)) as i64 >> (64 - width)) as u64
        }
    });
    let text = match argument.shape {
        Shape::String(Memory::Kernel) => panic!("{argument:?}"),
        Shape::String(Memory::User) => {
            (value..).map(|at| read(at, 1) as u8 as char).take_while(|&c| c != '\0').collect()
        }
        _ => (value as i64).to_string(),
    };
    format!("{}={text}", argument.name)
}

fn check_values(compiler: &str) {
    for options in ["-O0 -gdwarf-4", "-O0 -gdwarf-5 -no-pie", "-O2 -gdwarf-4", "-O2 -gdwarf-5"] {
        check_program(&Program::c(&format!("{compiler} {options}")));
    }
}

fn check_program(program: &Program) {
    program.shows("many $params", "a=-1 b=65535 c=-3 d=4 e=5 f=6 g=-7 h=1099511627776");
    program.shows(
        "many a:u8 a:s64 a:u16 $arg4 %cx $arg7:s32 $stack2",
        "a=255 a_2=-1 a_3=65535 arg4=4 cx=4 arg7=-7 stack2=1099511627776",
    );
    program.refuses("many real", "floating-point");
    program.shows(
        "by_value pair.low pair.middle pair.high mixed.whole big.words[4] after",
        "low=1 middle=-2 high=3 whole=4 words=9 after=10",
    );
    program.shows("walk node->label:string node->next->tag:string node->number node->grid[1][2] node->hidden->value", "label=first tag=end number=-3 grid=-6 value=77");
    program.shows(
        "walk node->flag node->wide node->negative n=+28(%di):b20@1/32 s=+0(+8($arg1)):string",
        "flag=1 wide=70000 negative=-4 n=70000 s=first",
    );
    program.shows(
        "walk counter last.label[1] first.next->real secret.value",
        "counter=-7 label=97 real=9 value=77",
    );
    program.shows("lines:4 i local", "i=0 local=42; i=1 local=52; i=2 local=62");
    program.shows("program.c:55 local", "local=72");
    program.shows("lines $vars", "start=21");
    program.shows("twin which", "which=1; which=2");
    program.shows("twin@other.c which", "which=2");
    program.shows("[wl]*[ks] n=counter", "n=-7; n=-7");
    program.shows("inlined:2 value", "value=21; value=72");
    program.shows("program.c:44 value", "value=21; value=72");
    program.shows("inlined n=counter", "n=-7; n=-7");
    program.refuses("inlined%return", "always inlined");
    program.refuses("inlines=no;inlined", "not found");
}

#[test]
fn values_from_gcc() {
    check_values("gcc");
}

#[test]
fn values_from_clang() {
    check_values("clang");
}

#[test]
fn cpp_functions_by_either_name() {
    for compiler in ["g++ -O0 -g", "g++ -O2 -g", "clang++ -O0 -g", "clang++ -O2 -g"] {
        check_classes(&Program::new(compiler, "@classes.cc"));
    }
}

fn check_classes(program: &Program) {
    program.shows("ns::f x", "x=4; x=5");
    program.shows("ns::f(long) x", "x=5");
    program.shows("_ZN2ns1fEi x", "x=4");
    program.shows("ns::Shape::grow this->inherited this->own by", "inherited=1 own=2 by=3");
    program.shows("ns::take shape.own after", "own=2 after=6");
    program.shows("ns::small n=%ip:b1@63/64", "n=0");
}

#[test]
fn split_dwarf_is_read_from_dwo_files_and_packages() {
    // GNU's dwp cannot pack DWARF 5, and LLVM 14's never ends on gcc's.
    for (compiler, packer) in [
        ("gcc -gdwarf-4", Some("dwp")),
        ("gcc -gdwarf-5", None),
        ("clang -gdwarf-4", Some("dwp")),
        ("clang -gdwarf-5", Some("llvm-dwp")),
    ] {
        let program = Program::c(&format!("{compiler} -O2 -gsplit-dwarf"));
        check_program(&program);
        if let Some(packer) = packer {
            program.pack(packer);
            check_program(&program);
            fs::remove_file(program.path().with_extension("dwp")).unwrap();
            program.refuses("walk node", ".dwo is missing or is from another build");
            program.refuses("lines:2", ".dwo is missing or is from another build");
        }
    }
}

#[test]
fn types_are_read_from_type_units() {
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        let options = format!("{version} -O2 -fdebug-types-section");
        check_program(&Program::c(&format!("gcc {options}")));
        for compiler in ["g++", "clang++"] {
            check_classes(&Program::new(&format!("{compiler} {options}"), "@classes.cc"));
            let split = Program::new(&format!("{compiler} {options} -gsplit-dwarf"), "@classes.cc");
            check_classes(&split);
            if version == "-gdwarf-4" || compiler == "clang++" {
                split.pack(if version == "-gdwarf-4" { "dwp" } else { "llvm-dwp" });
                check_classes(&split);
            }
        }
    }
}

#[test]
fn debug_sections_may_be_compressed() {
    for method in ["zlib-gnu", "zlib-gabi", "zstd"] {
        let program = Program::c("gcc -O2 -g");
        run(program.folder.path(), &format!("objcopy --compress-debug-sections={method} program"));
        program.shows("walk node->hidden->value", "value=77");
        program.shows("program.c:55 local", "local=72");
    }
}

#[test]
fn mini_debug_info_names_static_functions() {
    let program = Program::c("gcc -O2 -g");
    for line in [
        "objcopy --only-keep-debug program mini",
        "objcopy --strip-all --keep-symbol=twin mini",
        "xz mini",
        "objcopy --strip-all --add-section .gnu_debugdata=mini.xz program",
    ] {
        run(program.folder.path(), line);
    }
    program.shows("twin $arg1:s32", "arg1=1; arg1=2");
    let listed = user_functions("tw*", &program.path(), &Disk, Architecture::NATIVE).unwrap();
    assert_eq!(listed[0].name, "twin");
}

#[test]
fn usdt_operands_from_each_compiler_are_read() {
    for compiler in [
        "gcc -O0 -g",
        "gcc -O2 -g",
        "gcc -O2 -g -fuse-ld=lld",
        "gcc -O2 -g -fuse-ld=mold",
        "gcc -O2 -g -fPIC -masm=intel",
        "gcc -O2 -g -fno-pie -no-pie -mcmodel=large",
        "clang -O0 -g",
        "clang -O2 -g",
        "clang -O2 -g -masm=intel",
    ] {
        // Both files have a static `count`.
        let program = Program::new(compiler, "@markers.c @markers_other.c");
        let (kernel, machine) = (Fake::default(), Architecture::NATIVE);
        let found = usdt::in_file(&program.path(), &|_, _| true, &Disk, &kernel, machine).unwrap();
        let site = |probe: usdt::Usdt| Site {
            arguments: probe.operands.into_iter().map(|it| it.argument.expect(compiler)).collect(),
            ..Site::bare(ProbeAddress::FileOffset(probe.offset), probe.name)
        };
        assert_eq!(
            program.stop_at(&found.into_iter().map(site).collect::<Vec<_>>()),
            "arg1=-1 arg2=-20 arg3=30 arg4=-3; arg1=-1 arg2=1; arg1=2",
            "{compiler}"
        );
    }
}

#[test]
fn a_librarys_global_is_read_where_its_code_reads_it() {
    for compiler in ["gcc -O1 -g", "clang -O1 -g -fuse-ld=lld"] {
        let program = Program::with_library(compiler);
        program.shows("new_scale level limits.second", "level=-7 second=8");
        program.shows("new_scale from_program:s16", "from_program=-4");
    }
    let mut program = Program::with_library("gcc -O1 -g");
    program.shows("new_scale from_program", "from_program=-4");
    program.probed = "program";
    program.shows("run level", "level=-7");
}

#[test]
fn a_function_is_found_by_its_version() {
    let program = Program::with_library("gcc -O1 -g");
    program.shows("scale@SHOP_1.0 value", "value=10");
    program.shows("scale@@SHOP_2.0 value", "value=20");
    program.refuses("scale@@SHOP_1.0", "scale@@SHOP_2.0");
    program.refuses("scale@SHOP_3.0", "scale@SHOP_1.0");
    program.shows("scale@library.c value", "value=10; value=20");

    run(program.folder.path(), "strip libshop.so");
    program.shows("scale@SHOP_2.0 $arg1 level:s32", "arg1=20 level=-7");
    program.shows("scale $arg1", "arg1=10; arg1=20");
}

#[test]
fn byte_order_and_sign_follow_the_type() {
    for compiler in ["gcc -O0 -g", "gcc -O2 -g"] {
        let program = Program::new(compiler, "@byte_order.c");
        program.shows(
            "connect_to peer->address peer->ports[1] peer->cookie peer->plain port header->delta way",
            "address=2130706433 ports=443 cookie=5 plain=80 port=8080 delta=-2 way=-1",
        );
        program.shows("connect_to port:u32 port:u8 raw=%si:u16", "port=8080 port_2=144 raw=36895");
        program.refuses("connect_to header->flags", "big-endian bit-field");
    }
}

#[test]
fn a_librarys_tail_call_is_refused_where_a_thread_can_be_cancelled() {
    let program = Program::new("gcc -O2 -g -shared -fPIC", "@endings.c");
    program.refuses("fetch%return", "cancelling a thread");
    assert!(program.resolve("parse_number%return").is_ok());
}

#[test]
fn a_cold_part_belongs_to_only_one_of_two_namesakes() {
    let program = Program::new("gcc -O2 -g -shared -fPIC", "@endings.c @endings_other.c");
    let sites = program.resolve("check%return").unwrap().sites;
    let [one, other] = [0, 1].map(|at| sites[at].returns.iter().map(|it| it.offset));
    let one: Vec<_> = one.collect();
    assert!(!one.is_empty() && other.into_iter().all(|offset| !one.contains(&offset)));
}

#[test]
fn mistakes_are_explained() {
    let program = Program::c("gcc -O0 -g");
    program.refuses("wakl", "Did you mean walk?");
    program.refuses("walk nod", "There are: node.");
    program.refuses("walk node->x", "next, label, tag, number, real, flag");
    program.refuses("walk node->tag[8]", "from 0 to 7");
    program.refuses("by_value pair", "Name one of its members");
    program.refuses("lines local", "does not exist yet");
    program.refuses("lines+1 start", "does not exist yet");
    program.refuses("lines:2 $arg1", "only at the entry");
    program.refuses("lines%return start", "gone when a function returns");
    program.refuses("lines $retval", "Add %return");
    program.refuses("program.c:41", "nearest lines with code: 40, 44");
    program.refuses("chosen", "IFUNC");
    program.refuses("_start%return", "it never does");
    assert!(program.resolve("twin").unwrap().notes[0].starts_with("2 functions"));
    Program::c("gcc -O2 -g").refuses("inlines=no;program.c:44", "only inlined code");

    run(program.folder.path(), "objcopy --add-section .go.buildinfo=breakpoints.o program");
    let language = program.resolve("walk%return").unwrap().sites[0].language;
    assert_eq!(language, probeline_symbols::probes::Language::UnknownInGo);
}

#[test]
fn offsets_are_those_of_instructions() {
    let program = Program::c("gcc -O0 -g");
    let listing =
        Command::new("objdump").args(["-w", "--disassemble=lines"]).arg(program.path()).output();
    let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
    let address = |line: &str| u64::from_str_radix(line.split_once(":\t")?.0.trim(), 16).ok();
    let starts: Vec<_> = listing.lines().filter_map(address).collect();
    let allowed = (0..200).filter(|offset| program.resolve(&format!("lines+{offset}")).is_ok());
    assert_eq!(allowed.map(|offset| starts[0] + offset).collect::<Vec<_>>(), starts);
    program.refuses("lines+4000", "outside the function");

    run(program.folder.path(), "strip program");
    program.shows(&format!("{:#x} %di", starts[1]), "di=21");
    program.refuses(&format!("{:#x}", starts[1] + 1), "start of an instruction");
}

#[test]
fn debug_information_may_be_elsewhere_or_missing() {
    let program = Program::c("gcc -O2 -g -rdynamic");
    run(
        program.folder.path(),
        "objcopy --only-keep-debug --compress-debug-sections program p.debug",
    );
    run(program.folder.path(), "objcopy --strip-all --add-gnu-debuglink=p.debug program");
    program.shows("twin which", "which=1; which=2");

    fs::remove_file(program.folder.path().join("p.debug")).unwrap();
    program.shows("lines $arg1 counter", "arg1=21 counter=-7");
    program.refuses("lines start", "rebuild it with -g");
    program.refuses("lines:2", "no debug information");
    program.refuses("twin", "stripped");
}

#[test]
fn damaged_files_cause_no_panic() {
    let program = Program::c("gcc -O2 -g");
    let whole = fs::read(program.path()).unwrap();
    let mut random = fastrand::Rng::with_seed(9);
    let mut outcomes = [0, 0];
    for _ in 0..300 {
        let mut bytes = whole.clone();
        for _ in 0..40 {
            bytes[random.usize(..whole.len())] = random.u8(..);
        }
        fs::write(program.path(), bytes).unwrap();
        for text in ["* $vars", "walk node->hidden->value counter", "lines:4 i", "program.c:44"] {
            outcomes[usize::from(program.resolve(text).is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}
