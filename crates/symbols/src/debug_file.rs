//! Finding the separate file that holds a stripped binary's symbols.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Endian;

use crate::image::{Image, string_at};
use crate::{Bytes, Files, Stored, build_id, packed};

const DEBUG_ROOT: &str = "/usr/lib/debug";

/// The separate debug file of `file`, which was read from `path`.
pub fn of(files: &dyn Files, path: &Path, file: &Bytes) -> Option<Bytes> {
    find(files, path, &Image::parse(file).ok()?)
}

/// The MiniDebugInfo of `file`: an ELF file, compressed into one of its sections, whose symbol table
/// has the functions that stripping took. The rest are in the dynamic symbols of `file` itself.
pub fn mini_debug_info(file: &Bytes) -> Option<Bytes> {
    packed::unpack(&Image::parse(file).ok()?.section(".gnu_debugdata")?.data).filter(has_symbols)
}

/// The DWARF that `dwz` moved out of `file`, to share it with the rest of a package. `file` is the
/// program at `program`, or its debug file.
pub fn supplement_of(files: &dyn Files, program: &Path, file: &Bytes) -> Option<Bytes> {
    let link = SupplementLink::of(file)?;
    // A relative name starts from the folder of the file that holds it.
    let named = debug_folders(program).map(|folder| folder.join(&link.path));
    let candidates = path_by_build_id(&link.id).into_iter().chain(named);
    let local = candidates.filter_map(|candidate| files.read(&candidate).ok());
    local.chain(files.stored(&link.id, Stored::DebugFile)).find(|found| {
        build_id::of_elf((**found).as_ref()) == Some(&link.id)
            || SupplementLink::standard(found).is_some_and(|own| own.is_itself && own.id == link.id)
    })
}

/// The name and the id that a file gives for its supplement.
pub(crate) struct SupplementLink {
    pub path: PathBuf,
    id: Vec<u8>,
    /// Whether the file is the supplement, and gives its own id.
    is_itself: bool,
}

impl SupplementLink {
    pub fn of(file: &Bytes) -> Option<Self> {
        Self::gnu(file).or_else(|| Self::standard(file)).filter(|link| !link.is_itself)
    }

    fn gnu(file: &Bytes) -> Option<Self> {
        let section = Image::parse(file).ok()?.section(".gnu_debugaltlink")?.data.clone();
        let name = string_at(&section, 0);
        let id = section.get(name.len() + 1..)?.to_vec();
        Some(Self { path: OsStr::from_bytes(name).into(), id, is_itself: false })
    }

    /// DWARF 5's section has a version, a flag, the name, and the id after its length.
    fn standard(file: &Bytes) -> Option<Self> {
        let section = Image::parse(file).ok()?.unpacked(".debug_sup")?;
        let (&[_, _, flag], rest) = section.split_first_chunk()?;
        let name = string_at(rest, 0);
        let (&length, rest) = rest.get(name.len() + 1..)?.split_first()?;
        let id = rest.get(..length.into())?.to_vec();
        Some(Self { path: OsStr::from_bytes(name).into(), id, is_itself: flag != 0 })
    }
}

pub(crate) fn has_dwarf(file: &Bytes) -> bool {
    Image::parse(file).is_ok_and(|image| image.has_debug_section(".debug_info"))
}

/// Where a distribution installs the debug information for `path`.
pub(crate) fn under_debug_root(path: &Path) -> PathBuf {
    Path::new(DEBUG_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

/// The folders in which a debug file that a program names can lie.
fn debug_folders(program: &Path) -> [PathBuf; 3] {
    let folder = program.parent().unwrap_or(program);
    [folder.to_owned(), folder.join(".debug"), under_debug_root(folder)]
}

/// The first debug file that belongs to `image` and has a readable symbol table.
pub(crate) fn find(files: &dyn Files, path: &Path, image: &Image) -> Option<Bytes> {
    let id = build_id::of_elf(image.bytes());
    let link = Link::of(image);
    let linked = link.iter().flat_map(|link| debug_folders(path).map(|it| it.join(link.name)));
    // Fedora and Ubuntu mirror the path, whatever the link says.
    let mirror = under_debug_root(path);
    let mirrored = [mirror.with_added_extension("debug"), mirror];
    let candidates = id.and_then(path_by_build_id).into_iter().chain(linked).chain(mirrored);
    candidates.filter_map(|candidate| files.read(&candidate).ok()).find(|file| {
        let debug = (**file).as_ref();
        let belongs = match id {
            Some(id) => build_id::of_elf(debug) == Some(id),
            // A checksum reads all of a file, and a sparse one can be of any size.
            None => link.as_ref().is_some_and(|link| {
                u32::try_from(debug.len()).is_ok() && link.checksum == crc32fast::hash(debug)
            }),
        };
        belongs && has_symbols(file)
    })
}

/// The debug files that a cache or a server has for `file`.
pub(crate) fn stored<'a>(files: &'a dyn Files, file: &'a Bytes) -> impl Iterator<Item = Bytes> {
    build_id::of_elf((**file).as_ref()).into_iter().flat_map(|id| {
        let belongs = move |debug: &Bytes| build_id::of_elf((**debug).as_ref()) == Some(id);
        files.stored(id, Stored::DebugFile).filter(belongs).filter(has_symbols)
    })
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
}
