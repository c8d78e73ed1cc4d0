use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use probeline_symbols::{Binary, Detail, KernelTable, LoadError, debug_file};

use crate::binary::PROGRAM;
use crate::source::NESTED;
use crate::support::*;

fn shell(folder: &Path, script: &str) -> Vec<u8> {
    run(Command::new("sh").current_dir(folder).args(["-ec", script]))
}

#[test]
fn minidebuginfo_adds_to_the_dynamic_symbols() {
    let folder = tempfile::tempdir().unwrap();
    let full = fs::read(compile(folder.path(), PROGRAM, &["-shared", "-fPIC"])).unwrap();
    let with_section = |damage: &str| {
        let script = format!(
            "objcopy --only-keep-debug program mini; objcopy -S --keep-symbol=hidden mini; xz -f mini
            {damage}
            objcopy -S --add-section .gnu_debugdata=mini.xz program stripped; cat stripped"
        );
        load(&shell(folder.path(), &script))
    };
    for (damage, hidden) in [("", Some(("hidden", 0))), ("truncate -s -40 mini.xz", None)] {
        let binary = with_section(damage);
        assert_eq!(name_at(&binary, offset_of(&full, "hidden")), hidden);
        assert_eq!(name_at(&binary, offset_of(&full, "main")), Some(("main", 0)));
    }
}

#[test]
fn names_that_dwz_moved_out_are_found() {
    let folder = tempfile::tempdir().unwrap();
    let full = fs::read(compile(folder.path(), NESTED, &["-g"])).unwrap();
    let common = "/usr/lib/debug/.dwz/common";
    let script = format!("cp program twin; dwz -m common -M {common} program twin; cat program");
    let program = shell(folder.path(), &script);
    let files = Folder([(common.into(), fs::read(folder.path().join("common")).unwrap())].into());
    assert!(
        debug_file::supplement_of(&files, "/".as_ref(), &(Arc::new(program.clone()) as _))
            .is_some()
    );

    let names = |binary: &Binary, at| -> Vec<_> {
        let frames = binary.source_frames(&files, at, Detail::Lines);
        frames.iter().map(|frame| format!("{frame:?}")).collect()
    };
    let (before, after, start) = (load(&full), load(&program), offset_of(&full, "outer"));
    assert!((start..start + 32).any(|at| names(&before, at).len() == 3));
    (start..start + 32).for_each(|at| assert_eq!(names(&after, at), names(&before, at)));
}

#[test]
fn a_modules_sections_follow_each_other_without_those_that_are_freed() {
    let folder = tempfile::tempdir().unwrap();
    let source = r#"
        .text; first: .skip 5; second: .skip 6
        .section .init.text, "ax"; freed: .skip 64
        .data; variable: .skip 64
        .section .text.unlikely, "ax"; .balign 32; cold: .skip 3
    "#;
    fs::write(folder.path().join("m.s"), source).unwrap();
    shell(folder.path(), "as m.s -o m.o; ld -r --build-id=0x0102 m.o -o m.ko");
    let plain = shell(folder.path(), "cat m.ko");
    let zstd = zstd::encode_all(&plain[..], 1).unwrap();
    for file in
        [shell(folder.path(), "xz < m.ko"), shell(folder.path(), "gzip < m.ko"), zstd, plain]
    {
        let table = KernelTable::of_module(Arc::new(file.clone()), &[1, 2]).unwrap();
        let names = [4, 5, 11, 34, 35].map(|offset| table.lookup(offset).map(|it| it.name));
        assert_eq!(names, [Some("first"), Some("second"), None, Some("cold"), None]);
        let other = KernelTable::of_module(Arc::new(file), &[1, 3]);
        assert!(matches!(other, Err(LoadError::BuildIdMismatch { .. })));
    }
}
