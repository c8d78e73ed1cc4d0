use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use object::{Object, ObjectSymbol};
use probeline_symbols::{Binary, Detail, SourceFrame};

use crate::support::*;

pub const NESTED: &str = "
#define INLINE static inline __attribute__((always_inline))
volatile int sink;
INLINE void inner(int n) { sink = n * 3; }
INLINE void middle(int n) {
  for (int i = 0; i < n; i++)
    inner(i);
  sink = 1;
}
void unused(int n) { middle(n + 1); }
__attribute__((noinline)) void outer(int n) {
  middle(n);
  inner(7);
}
int main(int argc, char **argv) { outer(argc); }
";

fn frames(binary: &Binary, offset: u64, detail: Detail) -> Vec<SourceFrame<'_>> {
    binary.source_frames(&Folder(HashMap::new()), offset, detail)
}

/// Checks each byte of `function` against binutils, and returns the deepest chain of names.
fn agrees_with_addr2line(path: &Path, function: &str) -> Vec<String> {
    let bytes = fs::read(path).unwrap();
    let (binary, start) = (load(&bytes), offset_of(&bytes, function));
    let size = object::File::parse(&*bytes).unwrap().symbol_by_name(function).unwrap().size();
    let addresses =
        (start..start + size).map(|at| format!("{:x}", binary.link_address(at).unwrap()));
    let listing = run(Command::new("addr2line").arg("-aifCe").arg(path).args(addresses));
    let listing = String::from_utf8(listing).unwrap();
    let mut deepest = Vec::new();
    for (offset, theirs) in (start..).zip(listing.split("\n0x")) {
        let theirs = theirs.lines().skip(1).map(|line| line.split(" (discrim").next().unwrap());
        let ours = frames(&binary, offset, Detail::Lines).into_iter().flat_map(|frame| {
            let place = frame.line.unwrap();
            let line = if place.line == 0 { "?".into() } else { place.line.to_string() };
            [frame.function.unwrap().to_owned(), format!("{}:{line}", place.path)]
        });
        let ours: Vec<_> = ours.collect();
        assert_eq!(ours, theirs.collect::<Vec<_>>());
        let brief = frames(&binary, offset, Detail::Functions);
        assert!(brief.iter().all(|frame| frame.line.is_none()));
        let names: Vec<_> = brief.iter().map(|frame| frame.function.unwrap().to_owned()).collect();
        assert!(names.iter().eq(ours.iter().step_by(2)));
        deepest = std::cmp::max_by_key(deepest, names, Vec::len);
    }
    deepest
}

#[test]
fn finds_inlined_calls_and_lines_as_binutils_does() {
    let discarding = ["-g", "-ffunction-sections", "-Wl,--gc-sections"];
    for flags in [&["-gdwarf-4"][..], &["-gdwarf-5", "-no-pie"], &["-g", "-gz"], &discarding] {
        let folder = tempfile::tempdir().unwrap();
        let path = compile(folder.path(), NESTED, flags);
        assert_eq!(
            agrees_with_addr2line(&path, "outer"),
            ["inner", "middle", "outer"],
            "{flags:?}"
        );
    }
}

#[test]
fn reads_clang_units_which_have_no_index_and_demangles_their_names() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.cc"), NESTED).unwrap();
    run(Command::new("clang").current_dir(&folder).args(["-O1", "-gdwarf-4", "a.cc"]));
    let chain = agrees_with_addr2line(&folder.path().join("a.out"), "_Z5outeri");
    assert_eq!(chain, ["inner(int)", "middle(int)", "outer(int)"]);
}

#[test]
fn a_program_without_dwarf_has_no_frames() {
    let bytes = compiled(NESTED, &[]);
    assert_eq!(frames(&load(&bytes), offset_of(&bytes, "outer"), Detail::Lines), []);
}
