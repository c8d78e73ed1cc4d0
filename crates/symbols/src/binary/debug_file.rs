//! Finding the separate file that holds a stripped binary's symbols.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Endian;

use super::image::{Image, string_at};
use crate::{Bytes, Files, Stored, build_id, packed};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// The separate debug file of `file`, which was read from `path`.
pub fn of(files: &dyn Files, path: &Path, file: &Bytes) -> Option<Bytes> {
    find(files, path, &Image::parse(file).ok()?)
}

/// The DWARF that `dwz` moved out of `file`, to share it with the rest of a package.
pub fn supplement(files: &dyn Files, file: &Bytes) -> Option<Bytes> {
    let image = Image::parse(file).ok()?;
    let link = &image.section(".gnu_debugaltlink")?.data;
    let name = string_at(link, 0);
    let id = link.get(name.len() + 1..)?;
    let named = Some(PathBuf::from(OsStr::from_bytes(name)))
        .filter(|path| path.starts_with(DEBUG_ROOT) && path.iter().all(|part| part != ".."));
    let candidates = path_by_build_id(id).into_iter().chain(named);
    let local = candidates.filter_map(|candidate| files.read(&candidate).ok());
    let mut found = local.chain(files.stored(id, Stored::DebugFile));
    found.find(|file| build_id::of_elf((**file).as_ref()) == Some(id))
}

pub(super) fn has_dwarf(file: &Bytes) -> bool {
    Image::parse(file).is_ok_and(|image| image.section(".debug_info").is_some())
}

/// The first debug file that belongs to `image` and has a readable symbol table.
pub(super) fn find(files: &dyn Files, path: &Path, image: &Image) -> Option<Bytes> {
    let id = build_id::of_elf(image.bytes());
    let link = Link::of(image);
    let linked = link.iter().flat_map(|link| link.paths(path));
    // Fedora and Ubuntu mirror the path, whatever the link says.
    let mirror = Path::new(DEBUG_ROOT).join(path.strip_prefix("/").unwrap_or(path));
    let mirrored = [mirror.with_added_extension("debug"), mirror];
    let candidates = id.and_then(path_by_build_id).into_iter().chain(linked).chain(mirrored);
    candidates.filter_map(|candidate| files.read(&candidate).ok()).find(|file| {
        let debug = (**file).as_ref();
        let belongs = match id {
            Some(id) => build_id::of_elf(debug) == Some(id),
            None => link.as_ref().is_some_and(|link| link.checksum == crc32fast::hash(debug)),
        };
        belongs && has_symbols(file)
    })
}

/// The debug files that a cache or a server has for `file`.
pub(super) fn stored<'a>(files: &'a dyn Files, file: &'a Bytes) -> impl Iterator<Item = Bytes> {
    build_id::of_elf((**file).as_ref()).into_iter().flat_map(|id| {
        let belongs = move |debug: &Bytes| build_id::of_elf((**debug).as_ref()) == Some(id);
        files.stored(id, Stored::DebugFile).filter(belongs).filter(has_symbols)
    })
}

/// MiniDebugInfo: the symbols that stripping took, compressed into a section.
pub(super) fn embedded(image: &Image) -> Option<Bytes> {
    packed::unpack(&image.section(".gnu_debugdata")?.data).filter(has_symbols)
}

fn has_symbols(file: &Bytes) -> bool {
    Image::parse(file).is_ok_and(|image| image.symtab().is_ok_and(|it| !it.defined.is_empty()))
}

pub(crate) fn path_by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(1)?;
    Some(
        format!(
            "{DEBUG_ROOT}/.build-id/{}/{}.debug",
            build_id::to_hex(first),
            build_id::to_hex(rest)
        )
        .into(),
    )
}

/// The contents of `.gnu_debuglink`.
struct Link<'a> {
    name: &'a OsStr,
    checksum: u32,
}

impl<'a> Link<'a> {
    fn of(image: &'a Image) -> Option<Self> {
        let (name, checksum) = image.section(".gnu_debuglink")?.data.split_last_chunk()?;
        let name = string_at(name, 0);
        // A traced program must not steer its reader to files elsewhere.
        (!name.contains(&b'/')).then(|| Self {
            name: OsStr::from_bytes(name),
            checksum: image.endian.read_u32(*checksum),
        })
    }

    fn paths(&self, binary: &Path) -> [PathBuf; 3] {
        let folder = binary.parent().unwrap_or(binary);
        let mirror = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
        [folder.join(self.name), folder.join(".debug").join(self.name), mirror.join(self.name)]
    }
}
