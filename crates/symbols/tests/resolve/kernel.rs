//! A made-up kernel, with real BTF and DWARF.

use std::cell::Cell;
use std::fs;
use std::sync::{Arc, LazyLock};

use probeline_symbols::Bytes;
use probeline_symbols::probes::fetch::{Fetch, Memory, Start, Step};
use probeline_symbols::probes::{
    Architecture, Error, Kernel, Lookup, ProbeAddress, Resolved, resolve_kernel,
};
use probeline_syntax::probe;

use crate::run;

const X86: &Architecture = &Architecture::X86_64;
const ARM: &Architecture = &Architecture::ARM64;
const KALLSYMS: &str = "\
ffffffff81000000 T __pfx_vfs_read
ffffffff81000010 T vfs_read
ffffffff81000100 T vfs_write
ffffffff81000200 t vfs_read.cold
ffffffff81000300 t vfs_notrace
ffffffff81000400 t helper
ffffffff81000500 t helper
ffffffff81000600 t lookup.isra.0
ffffffff81000700 T __x64_sys_getpid
ffffffff82000000 D root_file
ffffffffc0000000 t in_module\t[my_fs]
ffffffffc0000100 t vfs_read\t[copy]
ffffffffc0001000 d root_file\t[copy]
";

fn build(lines: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    lines.iter().for_each(|line| run(folder.path(), line));
    fs::read(folder.path().join("out")).unwrap()
}

static BTF: LazyLock<Vec<u8>> = LazyLock::new(|| {
    build(&[
        "clang -target bpf -O2 -g -c @kernel.c",
        "llvm-objcopy --dump-section .BTF=out kernel.o",
    ])
});

#[derive(Default)]
pub struct Fake {
    btf: Option<Vec<u8>>,
    more_symbols: String,
    debug_file: Option<Bytes>,
    read_symbols: Cell<bool>,
}

impl Kernel for Fake {
    fn btf(&self) -> Option<&[u8]> {
        Some(self.btf.as_ref().unwrap_or_else(|| &BTF))
    }

    /// `void in_module(struct file *own)`, whose pointer type is the module's and its target not.
    fn module_btf(&self, module: &str) -> Option<Vec<u8>> {
        let base = probeline_ctypes::btf::Btf::parse(&BTF).unwrap();
        let composite = base.named("file").next().unwrap().id;
        let (next, names) =
            (base.ids().count() as u32 + 1, u32::from_ne_bytes(BTF[20..24].try_into().unwrap()));
        let types =
            [0, 2 << 24, composite, 0, 13 << 24 | 1, 0, names, next, names + 4, 12 << 24, next + 1];
        let words = [0x1eb9f, 24, 0, 44, 44, 14].into_iter().chain(types);
        (module == "my_fs")
            .then(|| words.flat_map(u32::to_ne_bytes).chain(*b"own\0in_module\0").collect())
    }

    fn kallsyms(&self) -> &str {
        self.read_symbols.set(true);
        if self.more_symbols.is_empty() { KALLSYMS } else { &self.more_symbols }
    }

    fn traceable_functions(&self) -> Option<&str> {
        self.more_symbols
            .is_empty()
            .then_some("vfs_read\nvfs_read.cold\nvfs_write\nin_module [my_fs]\n")
    }

    fn syscall_parameters(&self, call: &str) -> Option<Vec<(String, String)>> {
        let all = [
            ("fd", "unsigned int"),
            ("buf", "const char *"),
            ("count", "size_t"),
            ("time", "struct timespec *"),
        ];
        let count = if call == "write" { all.len() } else { 0 };
        Some(all[..count].iter().map(|&(name, ty)| (name.into(), ty.into())).collect())
    }

    fn debug_file(&self, _: Option<&str>) -> Option<Bytes> {
        self.debug_file.clone()
    }
}

impl Fake {
    fn resolve(&self, architecture: &Architecture, text: &str) -> Result<Resolved, Error> {
        resolve_kernel(&probe::parse(text).unwrap(), self, architecture, Lookup::Quick)
    }

    /// The first site's arguments.
    fn arguments(&self, architecture: &Architecture, text: &str) -> Vec<String> {
        let site = self.resolve(architecture, text).unwrap().sites.remove(0);
        site.arguments
            .iter()
            .map(|a| format!("{} {} {:?}", a.name, show(&a.fetch), a.shape))
            .collect()
    }

    #[track_caller]
    fn refuses(&self, text: &str, words: &str) {
        let message = self.resolve(X86, text).unwrap_err().to_string();
        assert!(message.contains(words), "{text}: {message}");
    }
}

/// As in `r112+8:k4:s32`: register, addition, load from the kernel, extension with the sign.
fn show(fetch: &Fetch) -> String {
    let start = match fetch.start {
        Start::Register(offset) => format!("r{offset}"),
        Start::Constant(value) => format!("{value:#x}"),
        other => format!("{other:?}"),
    };
    fetch.steps.iter().fold(start, |text, step| match *step {
        Step::Add(number) => format!("{text}{number:+}"),
        Step::Load(memory, size) => {
            format!("{text}:{}{size}", if memory == Memory::User { 'u' } else { 'k' })
        }
        Step::Bits { shift: 0, width, signed } => {
            format!("{text}:{}{width}", if signed { 's' } else { 'z' })
        }
        bits => format!("{text}:{bits:?}"),
    })
}

fn symbol(module: Option<&str>, name: &str, offset: u64) -> ProbeAddress {
    ProbeAddress::KernelSymbol { module: module.map(Into::into), name: name.into(), offset }
}

fn places(resolved: &Resolved) -> Vec<ProbeAddress> {
    resolved.sites.iter().map(|site| site.place.clone()).collect()
}

#[test]
fn arguments_come_from_btf_alone() {
    let kernel = Fake::default();
    assert_eq!(
        kernel.arguments(
            X86,
            "vfs_read file->mode file->small file->name:string buf:string buf[1] count $comm"
        ),
        [
            "mode r112+8:k4 Hex(4)",
            "small r112+12:k1:s3 Signed(4)",
            "name r112+13 String(Kernel)",
            "buf r104 String(User)",
            "buf_2 r104+1:u1:s8 Signed(1)",
            "count r96 Hex(8)",
            "comm CurrentTask+8 String(Kernel)"
        ]
    );
    assert_eq!(
        kernel.arguments(ARM, "vfs_write file->mode@user count"),
        ["mode r0+8:u4 Hex(4)", "count r8:s32 Signed(4)"]
    );
    assert_eq!(kernel.arguments(X86, "vfs_write%return $retval"), ["retval r80:s32 Signed(4)"]);
    assert_eq!(
        kernel.arguments(X86, "module=my-fs;in_module own->mode"),
        ["mode r112+8:k4 Hex(4)"]
    );
    assert!(!kernel.read_symbols.get());
    assert_eq!(
        kernel.arguments(X86, "in_module own->mode root_file:u32"),
        ["mode r112+8:k4 Hex(4)", "root_file 0xffffffff82000000:k4 Unsigned(4)"]
    );
}

#[test]
fn structs_by_value_follow_each_convention() {
    let text = "wide time.nanoseconds big.words[1] c:u32 late.seconds d:u32 e:u32";
    let btf = build(&["gcc -gbtf -c @kernel.c", "objcopy --dump-section .BTF=out kernel.o"]);
    let kernel = Fake { btf: Some(btf), ..Fake::default() };
    let fetches = |architecture| {
        let site = kernel.resolve(architecture, text).unwrap().sites.remove(0);
        site.arguments.iter().map(|argument| show(&argument.fetch)).collect::<Vec<_>>()
    };
    assert_eq!(
        fetches(X86),
        ["r104", "r152+16:k8", "r72:z32", "r152+32:k8", "r64:z32", "r152+48:k4"]
    );
    assert_eq!(fetches(ARM), ["r8", "r16+8:k8", "r40:z32", "r48", "r248:k4", "r248+8:k4"]);
}

#[test]
fn old_names_keep_their_arguments() {
    let kernel = Fake::default();
    assert_eq!(
        kernel.arguments(X86, "sys_write fd buf:string time->nanoseconds %di $arg4 +0(%si):u8"),
        [
            "fd r112+112:k4 Hex(4)",
            "buf r112+104:k8 String(User)",
            "nanoseconds r112+56:k8+8:u8 Signed(8)",
            "di r112+112:k8 Hex(8)",
            "arg4 r112+56:k8 Hex(8)",
            "arg6 r112+104:k8:u1 Unsigned(1)"
        ]
    );
    assert_eq!(
        kernel.arguments(X86, "__x64_sys_write buf:string %di regs->words[1]"),
        ["buf r112+104:k8 String(User)", "di r112 Hex(8)", "words r112+8:k8 Signed(8)"]
    );
    assert_eq!(kernel.arguments(ARM, "SyS_write count"), ["count r0+16:k8 Hex(8)"]);
    assert_eq!(
        kernel.arguments(X86, "do_fork clone_flags stack_start $arg4"),
        ["clone_flags r112:k8 Hex(8)", "stack_start r112+40:k8 Hex(8)", "arg4 r112+24:k8 Hex(8)"]
    );

    let fork = kernel.resolve(X86, "do_fork").unwrap();
    assert_eq!(
        fork.notes,
        ["this kernel has no do_fork; probing kernel_clone, which took its place"]
    );
    let old = |text| kernel.resolve(X86, text).unwrap().sites.remove(0).old_registers;
    assert_eq!((old("sys_write")[3].0, show(&old("sys_write")[3].1)), (88, "r112+56:k8".into()));
    assert_eq!(
        [old("sys_write%return"), old("__x64_sys_write"), old("kernel_clone")],
        [[], [], []]
    );
    assert_eq!(
        places(&kernel.resolve(X86, "sys_getpid $params").unwrap()),
        [symbol(None, "__x64_sys_getpid", 0)]
    );
}

#[test]
fn wildcards_namesakes_and_copies() {
    let kernel = Fake::default();
    let wild = kernel.resolve(X86, "*vfs_* count").unwrap();
    let [first, second] = [0xffffffff81000010, 0xffffffffc0000100].map(ProbeAddress::KernelAddress);
    assert_eq!(places(&wild), [first, symbol(None, "vfs_write", 0), second]);
    assert!(
        wild.sites.iter().all(|site| site.arguments[0].shape == wild.sites[0].arguments[0].shape)
    );
    let notes = kernel.resolve(X86, "vfs_* buf").unwrap().notes;
    assert!(
        notes[0].starts_with("the kernel allows no probe on 1 of the 4 functions"),
        "{notes:?}"
    );
    assert!(notes[1].starts_with("BTF describes only one of the functions named vfs_read"));
    assert!(notes[2].starts_with("leaving out 1 of 3"));

    assert!(kernel.resolve(X86, "helper").unwrap().is_unchecked);
    let both = resolve_kernel(&probe::parse("helper").unwrap(), &kernel, X86, Lookup::Thorough);
    assert_eq!(
        places(&both.unwrap()),
        [0xffffffff81000400, 0xffffffff81000500].map(ProbeAddress::KernelAddress)
    );

    let copy = kernel.resolve(X86, "lookup").unwrap();
    assert_eq!((places(&copy), copy.notes.len()), (vec![symbol(None, "lookup.isra.0", 0)], 1));
    assert_eq!(kernel.arguments(X86, "0xffffffff81000100 count"), ["count r104:s32 Signed(4)"]);

    let many = (0..1025).map(|n| format!("{:x} T f{n}\n", n + 1)).collect();
    let crowded = Fake { more_symbols: many, ..Fake::default() };
    assert_eq!(crowded.resolve(X86, "f*"), Err(Error::TooManyPlaces(1025)));
}

#[test]
fn per_cpu_variables_are_refused_wherever_the_kernel_lists_them() {
    // x86 listed them as offsets until Linux 6.15.
    for base in [0, 0xffffffff83000000_u64] {
        let [first, last] = [base, base + 0x2000];
        let more_symbols = format!(
            "{first:016x} D __per_cpu_start\n{first:016x} D runqueues\n\
             {last:016x} D __per_cpu_end\n{KALLSYMS}"
        );
        let kernel = Fake { more_symbols, ..Fake::default() };
        kernel.refuses("vfs_write runqueues:u32", "per-CPU variable");
        assert_eq!(
            kernel.arguments(X86, "vfs_write root_file:u32"),
            ["root_file 0xffffffff82000000:k4 Unsigned(4)"]
        );
    }
}

#[test]
fn a_variable_that_is_listed_as_code_is_still_a_variable() {
    let more_symbols = "\
        ffffffff81000100 T vfs_write\n\
        ffffffff82000000 T _sdata\n\
        ffffffff82000040 T jiffies\n\
        ffffffff82000080 t vfs_limit\n\
        ffffffff82001000 T _edata\n\
        ffffffff83000000 t vfs_setup\n";
    let kernel = Fake { more_symbols: more_symbols.into(), ..Fake::default() };
    assert_eq!(
        kernel.arguments(X86, "vfs_write jiffies:u64"),
        ["jiffies 0xffffffff82000040:k8 Unsigned(8)"]
    );
    assert_eq!(
        places(&kernel.resolve(X86, "vfs_*").unwrap()),
        [symbol(None, "vfs_write", 0), symbol(None, "vfs_setup", 0)]
    );
}

#[test]
fn mistakes_are_explained() {
    let kernel = Fake::default();
    kernel.refuses("vfs_wirte", "kernel function 'vfs_wirte' not found\nDid you mean vfs_write?");
    kernel.refuses("vfs_read cuont", "There are: file, buf, count.");
    kernel.refuses("sys_write x", "There are: fd, buf, count, time.");
    kernel.refuses("vfs_read %zz", "no register 'zz'");
    kernel.refuses("lookup x", "changed the parameters");
    kernel.refuses("vfs_write+4 count", "only at a function's entry");
    kernel.refuses("vfs_write+256", "outside the function");
    kernel.refuses("vfs_read:2", "debug package");
    kernel.refuses("module=absent;f", "not loaded");
    kernel.refuses("0xffffffff81000101%return", "requires a function's entry");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn lines_and_globals_come_from_dwarf() {
    let common =
        "gcc -g -O0 -fno-pic -mcmodel=kernel -fno-asynchronous-unwind-tables -o out @kernel.c";
    let with = |options| Fake {
        debug_file: Some(Arc::new(build(&[&format!("{common} {options}")]))),
        ..Fake::default()
    };
    let kernel = with("-nostdlib -no-pie -Wl,-Ttext=0xffffffff80000000");
    let module = with("-c -ffunction-sections");

    // Four bytes set up the frame, and twelve store the parameters.
    let line = module.resolve(X86, "module=copy;vfs_read:2").unwrap();
    assert_eq!(places(&line), [ProbeAddress::KernelAddress(0xffffffffc0000110)]);
    assert_eq!(
        module.arguments(X86, "module=copy;kernel.c:20 local root_file.mode"),
        ["local r32-8:k8 Signed(8)", "mode 0xffffffffc0001008:k4 Hex(4)"]
    );
    assert_eq!(kernel.arguments(X86, "kernel.c:20 local"), ["local r32-8:k8 Signed(8)"]);
    assert!(
        kernel.arguments(X86, "vfs_write root_file.mode")[0].starts_with("mode ProbedAddress+")
    );
}
