//! Debug information gives the same answers in each form that toolchains write it.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::{fs, io};

use object::{Object, ObjectSymbol};
use probeline_symbols::{Binary, Bytes, Detail, Files, debug_file};
use tempfile::TempDir;

use crate::source::NESTED;
use crate::support::*;

struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        Ok(Arc::new(fs::read(path)?))
    }
}

/// Runs a script in a new folder with the sources `first.cc` and `nested.cc`. The first is there so
/// that the unit under test has offsets other than zero.
fn build(script: &str) -> TempDir {
    let folder = tempfile::Builder::new().prefix("my café").tempdir().unwrap();
    let first = "struct S { int a; } s; int first(int n) { return s.a += n; }";
    fs::write(folder.path().join("first.cc"), first).unwrap();
    fs::write(folder.path().join("nested.cc"), format!("struct T {{ int a; }} t;{NESTED}"))
        .unwrap();
    run(Command::new("sh").current_dir(&folder).args(["-ec", script]));
    folder
}

/// The inlined calls and lines at each byte of `outer`, and the debug file that was missing.
fn describe(program: &Path) -> (Vec<String>, Option<String>) {
    let bytes = fs::read(program).unwrap();
    let binary = Binary::load(&Disk, program, None).unwrap();
    let start = offset_of(&bytes, "_Z5outeri");
    let size = object::File::parse(&*bytes).unwrap().symbol_by_name("_Z5outeri").unwrap().size();
    let at = |offset| {
        let frames = binary.source_frames(&Disk, offset, Detail::Lines).into_iter().map(|frame| {
            let place = frame.line.unwrap();
            let file = place.path.rsplit('/').next().unwrap();
            format!("{} {file}:{};", frame.function.unwrap_or("?"), place.line)
        });
        frames.collect()
    };
    let lines = (start..start + size).map(at).collect();
    let missing = binary.missing_debug_file().map(|path| path.file_name().unwrap().display());
    (lines, missing.map(|name| name.to_string()))
}

/// Checks that the program `changed` is described as `plain` is.
#[track_caller]
fn assert_same_as_plain(script: &str) {
    let folder = build(script);
    let (plain, _) = describe(&folder.path().join("plain"));
    assert!(plain.iter().any(|it| it.starts_with("inner") && it.contains(";middle")), "{plain:?}");
    assert_eq!(describe(&folder.path().join("changed")), (plain, None), "{script}");
}

#[test]
fn compressed_sections_are_read() {
    for method in ["zlib", "zlib-gnu", "zstd"] {
        assert_same_as_plain(&format!(
            "gcc -O1 -g first.cc nested.cc -o plain
            objcopy --compress-debug-sections={method} plain changed
            test $(wc -c <changed) -lt $(wc -c <plain)"
        ));
    }
}

#[test]
fn split_units_are_read_from_dwo_files_and_packages() {
    for compiler in ["gcc", "clang"] {
        for version in [4, 5] {
            let compile = format!("{compiler} -O2 -gdwarf-{version}");
            let split = |flags: &str| {
                format!(
                    "{compile} first.cc nested.cc -o plain
                    {compile} -gsplit-dwarf {flags} -c first.cc nested.cc
                    {compile} first.o nested.o -o changed"
                )
            };
            assert_same_as_plain(&split(""));
            assert_same_as_plain(&split("-gz -fdebug-types-section"));
            // GNU's dwp cannot pack DWARF 5, and LLVM 14's never ends on gcc's.
            let packer = match (compiler, version) {
                (_, 4) => "dwp",
                ("clang", _) => "llvm-dwp",
                _ => continue,
            };
            let pack = format!("{packer} -o changed.dwp first.dwo nested.dwo; rm *.dwo");
            assert_same_as_plain(&format!("{}; {pack}", split("")));
        }
    }
}

#[test]
fn split_units_follow_a_build_folder_that_has_moved() {
    assert_same_as_plain(
        "gcc -O1 -g nested.cc -o plain
        mkdir old; cd old; gcc -O1 -g -gsplit-dwarf ../nested.cc -o changed; mv * ..",
    );
}

#[test]
fn a_split_unit_from_another_build_is_reported_and_not_used() {
    let folder = build(
        "gcc -O1 -g -gsplit-dwarf -c nested.cc; gcc nested.o -o program
        gcc -O1 -g -gsplit-dwarf -c nested.cc -Dinner=other",
    );
    let (lines, missing) = describe(&folder.path().join("program"));
    assert!(lines.iter().all(|line| line.starts_with("? nested.cc:")), "{lines:?}");
    assert_eq!(missing.as_deref(), Some("nested.dwo"));
}

#[test]
fn a_supplement_is_found_by_any_name_and_reported_if_missing() {
    let share =
        "gcc -O1 -g first.cc nested.cc -o plain; cp plain changed; cp plain twin; mkdir sub";
    for options in ["-m \"$PWD/sub/common\"", "-r -m sub/common", "-5 -m sub/common"] {
        let script = format!("{share}; dwz {options} changed twin");
        assert_same_as_plain(&script);
        let folder = build(&format!("{script}; cp plain sub/common"));
        assert_eq!(describe(&folder.path().join("changed")).1.as_deref(), Some("common"));
    }
}

#[test]
fn mini_debug_info_gives_the_stripped_functions() {
    let folder = build(
        "gcc -O1 nested.cc -o plain; objcopy --only-keep-debug plain mini; xz mini
        objcopy -S --add-section .gnu_debugdata=mini.xz plain changed",
    );
    let read = |name| Disk.read(&folder.path().join(name)).unwrap();
    let mini = debug_file::mini_debug_info(&read("changed")).unwrap();
    assert!(object::File::parse((*mini).as_ref()).unwrap().symbol_by_name("_Z5outeri").is_some());
    assert!(debug_file::mini_debug_info(&read("plain")).is_none());
}
