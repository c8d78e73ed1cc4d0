use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use probeline_symbols::{Binary, KernelTable, LoadError, build_id, unwind};

use crate::support::*;

pub const PROGRAM: &str = r#"
#include <unistd.h>
__attribute__((noipa)) static int hidden(int n) { return write(1, "x", n) + close(n); }
int main(int argc, char **argv) { return hidden(argc) + 1; }
"#;
const ID_FLAG: &str = "-Wl,--build-id=0x0123456789abcdef";
const ID: &[u8] = &[0x01, 0x23, 0x45, 0x67, 0x89, 0xab, 0xcd, 0xef];

#[test]
fn loaded_data_crosses_threads() {
    fn shared<T: Send + Sync>() {}
    fn owned<T: Send>() {}
    shared::<(Binary, KernelTable)>();
    owned::<unwind::Cache>();
}

#[test]
fn names_offsets_however_the_program_is_linked() {
    for flag in ["-pie", "-no-pie", "-static"] {
        let bytes = compiled(PROGRAM, &[flag]);
        let binary = load(&bytes);
        assert_eq!(
            name_at(&binary, offset_of(&bytes, "hidden") + 4),
            Some(("hidden", 4)),
            "{flag}"
        );
        assert_eq!(name_at(&binary, offset_of(&bytes, "main")), Some(("main", 0)), "{flag}");
        assert_eq!(name_at(&binary, u64::MAX), None);
    }
}

#[test]
fn a_stripped_library_keeps_its_dynamic_symbols() {
    let full = compiled(PROGRAM, &["-shared", "-fPIC"]);
    let binary = load(&compiled(PROGRAM, &["-shared", "-fPIC", "-s"]));
    assert_eq!(name_at(&binary, offset_of(&full, "main")), Some(("main", 0)));
    assert_eq!(name_at(&binary, offset_of(&full, "hidden")), None);
}

#[test]
fn names_stubs_as_objdump_does() {
    let ibt = cfg!(target_arch = "x86_64").then_some("-Wl,-z,ibtplt");
    for flag in ["-pie", "-no-pie", "-Wl,-z,now"].into_iter().chain(ibt) {
        let folder = tempfile::tempdir().unwrap();
        let path = compile(folder.path(), PROGRAM, &[flag]);
        let listing = String::from_utf8(run(Command::new("objdump")
            .env("LC_ALL", "C")
            .arg("-dF")
            .arg(&path)))
        .unwrap();
        let binary = load(&fs::read(path).unwrap());
        for name in ["write@plt", "close@plt"] {
            let (_, rest) = listing.split_once(&format!("<{name}> (File Offset: 0x")).unwrap();
            let offset = u64::from_str_radix(rest.split_once(')').unwrap().0, 16).unwrap();
            assert_eq!(name_at(&binary, offset + 6), Some((name, 6)), "{flag}");
        }
    }
}

#[test]
fn chooses_among_aliases() {
    let chosen = |aliases: [(&str, u8, u64); 2]| {
        let symbols = aliases.map(|(name, info, size)| (name, info, TEXT, size));
        load(&image(62, &symbols, &[], &[])).lookup(TEXT).unwrap().name.to_owned()
    };
    assert_eq!(chosen([("label", GLOBAL, 0), ("__f", WEAK, 8)]), "__f");
    assert_eq!(chosen([("write", WEAK, 8), ("__w", LOCAL, 8)]), "__w");
    assert_eq!(chosen([("local", LOCAL, 8), ("__g", GLOBAL, 8)]), "__g");
    assert_eq!(chosen([("__longer", GLOBAL, 8), ("_f", GLOBAL, 8)]), "_f");
    assert_eq!(chosen([("f", GLOBAL, 8), ("longer", GLOBAL, 8)]), "longer");
    assert_eq!(chosen([("b", GLOBAL, 8), ("a", GLOBAL, 8)]), "b");
    assert_eq!(chosen([("first", GLOBAL, 0), ("_z", LOCAL, 0)]), "_z");
}

#[test]
fn only_a_symbol_without_a_size_reaches_to_the_next() {
    let symbols = [
        ("bare", GLOBAL, TEXT, 0),
        ("outer", GLOBAL, TEXT + 64, 32),
        ("inner", GLOBAL, TEXT + 72, 4),
    ];
    let binary = load(&image(62, &symbols, &[], &[]));
    assert_eq!(name_at(&binary, TEXT - 1), None);
    assert_eq!(name_at(&binary, TEXT + 63), Some(("bare", 63)));
    assert_eq!(name_at(&binary, TEXT + 73), Some(("inner", 1)));
    assert_eq!(name_at(&binary, TEXT + 95), Some(("outer", 31)));
    assert_eq!(name_at(&binary, TEXT + 96), None);
}

#[test]
fn refuses_a_file_with_another_build_id() {
    let bytes = compiled(PROGRAM, &[ID_FLAG]);
    assert_eq!(build_id::of_elf(&bytes), Some(ID));
    let open = |bytes: &[u8], id: &[u8]| Binary::from_bytes(Arc::new(bytes.to_vec()), Some(id));
    assert_eq!(open(&bytes, &[ID, &[0; 12]].concat()).unwrap().build_id(), Some(ID));
    let error = open(&bytes, &ID[..2]).err().unwrap();
    assert_eq!(error.to_string(), "its build id is 0123456789abcdef, but the recording has 0123");
    assert!(matches!(
        open(&image(62, &[], &[], &[]), ID),
        Err(LoadError::BuildIdMismatch { found: None, .. })
    ));
    assert!(matches!(open(b"#!/bin/sh\nexit 0\n", ID), Err(LoadError::NotElf)));
    assert!(matches!(open(&bytes[..2000], ID), Err(LoadError::Malformed(_))));
    assert!(build_id::matches(&[7; 20], &[7; 32]));
}

#[test]
fn finds_the_build_id_among_other_notes() {
    let note = |kind: u32, name: &[u8], body: &[u8]| {
        [&4u32.to_ne_bytes(), &(body.len() as u32).to_ne_bytes(), &kind.to_ne_bytes(), name, body]
            .concat()
    };
    let notes =
        [note(3, b"Xen\0", &[9; 8]), note(1, b"GNU\0", &[9; 4]), note(3, b"GNU\0", ID)].concat();
    assert_eq!(build_id::of_notes(&notes), Some(ID));
    assert!((0..notes.len()).all(|length| build_id::of_notes(&notes[..length]).is_none()));
}

/// A stripped program, its debug file, and the offset of `hidden`.
fn split(source: &str, id_flag: &str) -> (Vec<u8>, Vec<u8>, u64) {
    let folder = tempfile::tempdir().unwrap();
    let path = compile(folder.path(), source, &[id_flag]);
    let offset = offset_of(&fs::read(&path).unwrap(), "hidden");
    let objcopy =
        |arguments: [&str; 3]| run(Command::new("objcopy").current_dir(&folder).args(arguments));
    objcopy(["--only-keep-debug", "program", "p.debug"]);
    objcopy(["--strip-all", "--add-gnu-debuglink=p.debug", "program"]);
    (fs::read(path).unwrap(), fs::read(folder.path().join("p.debug")).unwrap(), offset)
}

#[test]
fn uses_only_a_debug_file_that_belongs_to_the_program() {
    let linked = ["/opt/é x/p.debug", "/opt/é x/.debug/p.debug", "/usr/lib/debug/opt/é x/p.debug"];
    let by_id = "/usr/lib/debug/.build-id/01/23456789abcdef.debug";
    let (_, foreign, _) = split(&PROGRAM.replace("+ 1", "+ 2"), "-Wl,--build-id=0xfefe");
    for (id_flag, by_id) in [(ID_FLAG, Some(by_id)), ("-Wl,--build-id=none", None)] {
        let (program, debug, offset) = split(PROGRAM, id_flag);
        for place in linked.into_iter().chain(by_id) {
            for (debug, expected) in [(&debug, Some(("hidden", 0))), (&foreign, None)] {
                let files = Folder(
                    [("/opt/é x/p".into(), program.clone()), (place.into(), debug.clone())].into(),
                );
                let binary = Binary::load(&files, Path::new("/opt/é x/p"), None).unwrap();
                assert_eq!(name_at(&binary, offset), expected, "{id_flag} {place}");
            }
        }
    }
}
