use probeline_ctypes::arch::Architecture;
use probeline_symbols::unwind::{self, Cache, Code, Cut, Registers};

use crate::support::*;

const SP: u64 = 0x7000_0000;

/// A table with one entry for each `(start, instructions)`, covering 0x100 bytes.
fn eh_frame(return_register: u8, initial: &[u8], functions: &[(u64, &[u8])]) -> Vec<u8> {
    let mut table = Vec::new();
    put(&mut table, &[(9 + initial.len() as u64, 4), (0, 4)]);
    table.extend([1, 0, 1, 0x78, return_register].iter().chain(initial));
    for &(start, instructions) in functions {
        let to_common_entry = table.len() as u64 + 4;
        put(
            &mut table,
            &[(20 + instructions.len() as u64, 4), (to_common_entry, 4), (start, 8), (0x100, 8)],
        );
        table.extend(instructions);
    }
    table
}

fn walk(file: &[u8], registers: Registers, stack: &[u64]) -> Vec<u64> {
    walk_to_end(file, registers, stack, usize::MAX).0
}

fn walk_to_end(
    file: &[u8],
    registers: Registers,
    stack: &[u64],
    limit: usize,
) -> (Vec<u64>, Result<(), Cut>) {
    let binary = load(file);
    let stack: Vec<u8> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
    let locate = |at| (at < 2 * TEXT).then_some(Code::InFile(&binary, at));
    let (mut cache, mut chain) = (Cache::default(), Vec::new());
    let end = unwind::walk(registers, &stack, limit, &mut cache, locate, |at| chain.push(at));
    (chain, end)
}

fn x86_64(fp: u64, pc: u64) -> Registers {
    Registers::from_sample(&Architecture::X86_64, 0x1c0, [fp, SP, pc]).unwrap()
}

fn arm64(pc: u64, lr: u64) -> Registers {
    Registers::from_sample(&Architecture::ARM64, 0xf << 29, [0, lr, SP, pc]).unwrap()
}

#[test]
fn arm64_follows_the_link_register_then_signed_return_addresses() {
    // The CFA is sp + 32, with x29 and x30 saved at the bottom of the frame.
    let saves: &[u8] = &[0x0e, 32, 0x9d, 4, 0x9e, 3];
    // Signing is marked by 0x2d, here after an operand with the same value.
    let signs = [&[0x0e, 0x2d, 0x2d], saves].concat();
    for body in [saves, &signs] {
        let file =
            image(183, &[], &[], &eh_frame(30, &[0x0c, 31, 0], &[(0x1000, &[]), (0x1100, body)]));
        let stack = [0, 0x002a_0000_0000_1120, 0, 0, 0, 0x5000, 0, 0];
        assert_eq!(walk(&file, arm64(0x1004, 0x1110), &stack), [0x1004, 0x110f, 0x111f, 0x4fff]);
        assert_eq!(walk(&file, arm64(0x1004, 0x1110), &stack[..4]), [0x1004, 0x110f, 0x111f]);
        assert_eq!(walk(&file, arm64(0x1004, 0x1110), &[]), [0; 0]);
    }
}

#[test]
fn an_endless_expression_is_not_run() {
    // DW_CFA_def_cfa_expression, with a DW_OP_skip back to itself.
    let endless: &[u8] = &[0x0f, 3, 0x2f, 0xfd, 0xff];
    let plain: &[u8] = &[0x0c, 7, 8, 0x90, 1];
    let registers = Registers::from_sample(&Architecture::X86_64, 0x1c0, [0, SP, 0x1004]).unwrap();
    let chain = |initial: &[u8], body| {
        walk(&image(62, &[], &[], &eh_frame(16, initial, &[(TEXT, body)])), registers, &[0x5000])
    };
    assert_eq!(chain(plain, &[]), [0x1004, 0x4fff]);
    assert_eq!(chain(plain, endless), [0x1004]);
    assert_eq!(chain(&[plain, endless].concat(), &[]), [0x1004]);
}

#[test]
fn a_chain_says_why_it_ends() {
    // The function at 0x1100 has no return address, as a thread's first has none.
    let functions: [(u64, &[u8]); 2] = [(TEXT, &[]), (0x1100, &[0x07, 16])];
    let file = image(62, &[], &[], &eh_frame(16, &[0x0c, 7, 8, 0x90, 1], &functions));
    let end = |stack: &[u64], limit| {
        let (chain, end) = walk_to_end(&file, x86_64(0, 0x1004), stack, limit);
        (chain.len(), end)
    };
    let deep = [vec![0x1010; 1000], vec![0x1110]].concat();
    assert_eq!(end(&deep, usize::MAX), (1002, Ok(())));
    assert_eq!(end(&deep, 1002), (1002, Ok(())));
    assert_eq!(end(&deep, 1001), (1001, Err(Cut::Limit)));
    assert_eq!(end(&deep[..1000], usize::MAX), (1001, Err(Cut::EndOfCopy)));
    assert_eq!(end(&[], usize::MAX), (0, Err(Cut::EndOfCopy)));
    // One caller is in no file, and the other has no table and no frame pointer.
    assert_eq!(end(&[0x5000, 0], usize::MAX), (2, Err(Cut::NoWayOn)));
    assert_eq!(end(&[0x1800, 0], usize::MAX), (2, Err(Cut::NoWayOn)));
}

#[test]
fn code_without_a_table_returns_only_to_a_call() {
    let functions: [(u64, &[u8]); 1] = [(TEXT, &[0x07, 16])];
    let call = [0x90, 0x90, 0xe8, 0, 0, 0, 0];
    let file = image(62, &[], &call, &eh_frame(16, &[0x0c, 7, 8, 0x90, 1], &functions));
    let from_stub = |top| walk_to_end(&file, x86_64(0, 0x1800), &[top], usize::MAX);
    assert_eq!(from_stub(0x1007), (vec![0x1800, 0x1006], Ok(())));
    assert_eq!(from_stub(0x1020), (vec![0x1800], Err(Cut::NoWayOn)));
}

#[test]
fn a_sample_without_the_needed_registers_is_not_unwound() {
    assert!(Registers::from_sample(&Architecture::X86_64, 0xff0fff, []).is_none());
    assert!(Registers::from_sample(&Architecture::X86_64, 0x140, [1, 2]).is_none());
}

#[cfg(target_arch = "x86_64")]
mod live {
    use std::fs;
    use std::process::Command;

    use super::*;

    /// Prints its own registers, stack and mappings from inside a signal handler.
    const PROGRAM: &str = r#"
#include <signal.h>
#include <stdio.h>
static char *top;
// Finds its frame through %rbx, as glibc's _dl_runtime_resolve does.
void realigned(int n);
__asm__(".text; .type realigned, @function; realigned: .cfi_startproc;"
    "push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16; mov %rsp, %rbx; .cfi_def_cfa_register %rbx;"
    "and $-64, %rsp; call inner; mov %rbx, %rsp; pop %rbx; .cfi_def_cfa %rsp, 8; ret;"
    ".cfi_endproc; .size realigned, . - realigned");
__attribute__((noipa)) void dump(void) {
    unsigned long head[4];
    __asm__ volatile("mov %%rbp, %0; mov %%rsp, %1; lea 0(%%rip), %2" : "=a"(head[0]), "=c"(head[1]), "=d"(head[2]));
    head[3] = top - (char *)head[1];
    fwrite(head, 8, 4, stdout);
    fwrite((char *)head[1], 1, head[3], stdout);
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) putchar(c);
}
__attribute__((noipa)) void handler(int signal) { dump(); }
__attribute__((noipa)) void inner(int n) { volatile char pad[n], wide __attribute__((aligned(64))) = 0; pad[wide] = raise(SIGUSR1); }
__attribute__((noipa)) void outer(int n) { if (n) outer(n - 1); else realigned(100); }
int main(int argc, char **argv) { top = (char *)argv; signal(SIGUSR1, handler); outer(2); return 0; }
"#;

    #[test]
    fn unwinds_a_real_stack_through_libc_and_a_signal() {
        let mut cache = Cache::default();
        let only_debug_frame = ["-g", "-fno-asynchronous-unwind-tables"];
        for flags in [
            &["-pie"][..],
            &["-no-pie"],
            &["-static"],
            &["-fno-omit-frame-pointer"],
            &only_debug_frame,
            &[&only_debug_frame[..], &["-gz"]].concat(),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let output = run(&mut Command::new(compile(folder.path(), PROGRAM, flags)));
            let [fp, sp, pc, size] =
                [0, 8, 16, 24].map(|at| u64::from_le_bytes(*output[at..].first_chunk().unwrap()));
            let (stack, maps) = output[32..].split_at(size as usize);
            let hex = |text| u64::from_str_radix(text, 16).unwrap();
            let maps: Vec<_> = str::from_utf8(maps)
                .unwrap()
                .lines()
                .filter(|line| line.contains(" r-xp "))
                .filter_map(|line| {
                    let path = &line[line.find('/')?..];
                    let fields: Vec<_> = line.split(' ').collect();
                    let (start, end) = fields[0].split_once('-')?;
                    Some((hex(start)..hex(end), hex(fields[2]), load(&fs::read(path).unwrap())))
                })
                .collect();
            let locate = |address| {
                let (range, offset, binary) = maps.iter().find(|map| map.0.contains(&address))?;
                Some((binary, address - range.start + offset))
            };
            let registers =
                Registers::from_sample(&Architecture::X86_64, 0x1c1, [0, fp, sp, pc]).unwrap();
            let expected = [
                "dump",
                "handler",
                "inner",
                "realigned",
                "outer",
                "outer",
                "outer",
                "main",
                "_start",
            ];
            let code = |address| locate(address).map(|(binary, at)| Code::InFile(binary, at));
            let mut chain = Vec::new();
            let end = unwind::walk(registers, stack, 99, &mut cache, code, |at| chain.push(at));
            assert_eq!(end, Ok(()), "{flags:?}");
            let names: Vec<_> = chain
                .into_iter()
                .map(|address| locate(address).expect("every frame is in mapped code"))
                .filter_map(|(binary, offset)| Some(binary.lookup(offset)?.name))
                .filter(|name| expected.contains(name))
                .collect();
            assert_eq!(names, expected, "{flags:?}");
        }
    }
}
