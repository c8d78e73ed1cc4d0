use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{fs, io};

use object::{Object, ObjectSection, ObjectSymbol};
use probeline_symbols::{Binary, Bytes, Files};

/// Files held in memory, by path.
pub struct Folder(pub HashMap<PathBuf, Vec<u8>>);

impl Files for Folder {
    fn read(&self, path: &Path) -> io::Result<Bytes> {
        Ok(Arc::new(self.0.get(path).ok_or(io::ErrorKind::NotFound)?.clone()))
    }
}

pub fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Compiles `source` to `folder/program`.
pub fn compile(folder: &Path, source: &str, flags: &[&str]) -> PathBuf {
    fs::write(folder.join("program.c"), source).unwrap();
    run(Command::new("cc")
        .current_dir(folder)
        .args(["-O1", "program.c", "-o", "program"])
        .args(flags));
    folder.join("program")
}

pub fn compiled(source: &str, flags: &[&str]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::read(compile(folder.path(), source, flags)).unwrap()
}

pub fn load(bytes: &[u8]) -> Binary {
    Binary::from_bytes(Arc::new(bytes.to_vec()), None).unwrap()
}

pub fn name_at(binary: &Binary, offset: u64) -> Option<(&str, u64)> {
    binary.lookup(offset).map(|symbol| (symbol.name, symbol.offset))
}

/// The file offset of a symbol, found through its section and not through segments.
pub fn offset_of(bytes: &[u8], name: &str) -> u64 {
    let file = object::File::parse(bytes).unwrap();
    let symbol = file.symbol_by_name(name).unwrap();
    let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
    symbol.address() - section.address() + section.file_range().unwrap().0
}

pub const TEXT: u64 = 0x1000;
pub const LOCAL: u8 = 0x02;
pub const GLOBAL: u8 = 0x12;
pub const WEAK: u8 = 0x22;

/// A 64-bit ELF image whose addresses equal its offsets, with a page of code at [`TEXT`].
/// Each symbol is a name, `st_info`, an address and a size.
pub fn image(
    machine: u16,
    symbols: &[(&str, u8, u64, u64)],
    code: &[u8],
    eh_frame: &[u8],
) -> Vec<u8> {
    let (mut table, mut strings) = (vec![0; 24], vec![0]);
    for &(name, info, address, size) in symbols {
        put(
            &mut table,
            &[(strings.len() as u64, 4), (info.into(), 2), (1, 2), (address, 8), (size, 8)],
        );
        strings.extend(name.bytes().chain([0]));
    }
    let mut text = code.to_vec();
    text.resize(0x1000, 0);
    let names = b"\0.text\0.eh_frame\0.symtab\0.strtab\0.shstrtab\0";
    // Name, type, flags, link and contents.
    let sections: [(u64, u64, u64, u64, &[u8]); 5] = [
        (1, 1, 6, 0, &text),
        (7, 1, 2, 0, eh_frame),
        (17, 2, 0, 4, &table),
        (25, 3, 0, 0, &strings),
        (33, 3, 0, 0, names),
    ];

    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    put(&mut file, &[(3, 2), (machine.into(), 2), (1, 4), (0, 8), (64, 8), (120, 8), (0, 4)]);
    put(&mut file, &[(64, 2), (56, 2), (1, 2), (64, 2), (6, 2), (5, 2)]);
    put(
        &mut file,
        &[(1, 4), (5, 4), (0, 8), (0, 8), (0, 8), (2 * TEXT, 8), (2 * TEXT, 8), (0x1000, 8)],
    );
    file.extend([0; 64]);
    let mut offset = TEXT;
    for (name, kind, flags, link, data) in sections {
        let size = data.len() as u64;
        put(
            &mut file,
            &[
                (name, 4),
                (kind, 4),
                (flags, 8),
                (offset, 8),
                (offset, 8),
                (size, 8),
                (link, 8),
                (1, 8),
                (0, 8),
            ],
        );
        offset += size;
    }
    file.resize(TEXT as usize, 0);
    file.extend(sections.iter().flat_map(|section| section.4));
    file
}

/// Appends little-endian values, each with its width.
pub fn put(bytes: &mut Vec<u8>, fields: &[(u64, usize)]) {
    for &(value, width) in fields {
        bytes.extend(&value.to_le_bytes()[..width]);
    }
}
