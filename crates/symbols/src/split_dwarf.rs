//! Split DWARF, as `-gsplit-dwarf` writes it.
//!
//! The program keeps a *skeleton* of each compilation unit, with its address ranges and its line
//! table. The functions, variables and types are in a `.dwo` file that the skeleton names, or in a
//! `.dwp` package beside the program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use elsa::sync::FrozenVec;
use gimli::{
    Dwarf, DwarfPackageSections, DwarfSections, DwoId, EndianSlice, Endianity, SectionId, Unit,
    UnitRef,
};

use crate::image::{Image, Slice};
use crate::{Files, debug_file};

/// Finds the split units of one program, and owns the files that they are read from.
pub struct SplitDwarf {
    program: PathBuf,
    package: OnceLock<Option<DwarfPackageSections<Slice>>>,
    dwo_files: FrozenVec<Box<DwarfSections<Slice>>>,
}

/// The unit that a skeleton stands for. Its lines are in the skeleton's line table, and its file
/// numbers refer to that table.
pub struct SplitUnit<'a, E: Endianity> {
    /// The sections that the unit refers to.
    pub dwarf: Dwarf<EndianSlice<'a, E>>,
    /// The unit, with the skeleton's base addresses.
    pub unit: Unit<EndianSlice<'a, E>>,
}

/// No file at hand holds the unit that a skeleton stands for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is missing or is from another build", path.display())]
pub struct MissingSplitUnit {
    /// Where the compiler wrote the unit.
    pub path: PathBuf,
}

impl SplitDwarf {
    /// Prepares to find the units of the program or library at this path. Nothing is read yet.
    pub fn new(program: &Path) -> Self {
        Self { program: program.to_owned(), package: OnceLock::new(), dwo_files: FrozenVec::new() }
    }

    /// Loads the unit that `skeleton` stands for, or gives `None` if it is a whole unit itself.
    /// Each call reads the unit anew, so keep the result.
    pub fn load<'a, E: Endianity>(
        &'a self,
        files: &dyn Files,
        skeleton: UnitRef<'_, EndianSlice<'a, E>>,
    ) -> Result<Option<SplitUnit<'a, E>>, MissingSplitUnit> {
        let Some(id) = skeleton.dwo_id else { return Ok(None) };
        if let Some(unit) = self.load_from_package(files, skeleton, id) {
            return Ok(Some(unit));
        }
        let name = skeleton.dwo_name().ok().flatten();
        let name = name.and_then(|name| skeleton.attr_string(name).ok()).map_or("".as_ref(), path);
        let written = skeleton.comp_dir.map_or("".as_ref(), path).join(name);
        // A build folder that has moved keeps its files beside the program.
        let folder = self.program.parent().unwrap_or(&self.program);
        let moved = [folder.join(name), folder.join(name.file_name().unwrap_or_default())];
        for candidate in [&written].into_iter().chain(&moved) {
            if let Some(unit) = self.load_from_dwo(files, candidate, skeleton, id) {
                return Ok(Some(unit));
            }
        }
        Err(MissingSplitUnit { path: written })
    }

    fn load_from_package<'a, E: Endianity>(
        &'a self,
        files: &dyn Files,
        skeleton: UnitRef<'_, EndianSlice<'a, E>>,
        id: DwoId,
    ) -> Option<SplitUnit<'a, E>> {
        let sections = self.package.get_or_init(|| self.read_package(files)).as_ref()?;
        let endian = endian_of(skeleton);
        let package =
            sections.borrow(|bytes| EndianSlice::new(bytes, endian), EndianSlice::new(&[], endian));
        SplitUnit::find(package.ok()?.find_cu(id, skeleton.dwarf).ok()??, skeleton, id)
    }

    fn read_package(&self, files: &dyn Files) -> Option<DwarfPackageSections<Slice>> {
        let beside = self.program.with_added_extension("dwp");
        let installed = debug_file::under_debug_root(&beside);
        let file = files.read(&beside).or_else(|_| files.read(&installed)).ok()?;
        let image = Image::parse(&file).ok()?;
        DwarfPackageSections::load(|id| split_section(&image, id)).ok()
    }

    fn load_from_dwo<'a, E: Endianity>(
        &'a self,
        files: &dyn Files,
        path: &Path,
        skeleton: UnitRef<'_, EndianSlice<'a, E>>,
        id: DwoId,
    ) -> Option<SplitUnit<'a, E>> {
        let file = files.read(path).ok()?;
        let image = Image::parse(&file).ok()?;
        // A large program has more of these files than a process may map, so they are copied.
        let copy = |id| split_section(&image, id).map(|section| section.to_vec().into());
        let sections = self.dwo_files.push_get(Box::new(DwarfSections::load(copy).ok()?));
        let mut dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, endian_of(skeleton)));
        dwarf.make_dwo(skeleton.dwarf);
        SplitUnit::find(dwarf, skeleton, id)
    }
}

impl<'a, E: Endianity> SplitUnit<'a, E> {
    /// The unit together with its sections.
    pub fn unit_ref(&self) -> UnitRef<'_, EndianSlice<'a, E>> {
        self.unit.unit_ref(&self.dwarf)
    }

    /// The id is a hash of the unit, so a file from another build has no unit with it.
    fn find(
        dwarf: Dwarf<EndianSlice<'a, E>>,
        skeleton: UnitRef<'_, EndianSlice<'a, E>>,
        id: DwoId,
    ) -> Option<Self> {
        let headers = dwarf.units().map_while(Result::ok);
        let mut units = headers.filter_map(|header| dwarf.unit(header).ok());
        let mut unit = units.find(|unit| unit.dwo_id == Some(id))?;
        unit.copy_relocated_attributes(&skeleton);
        Some(Self { dwarf, unit })
    }
}

fn split_section(image: &Image, id: SectionId) -> gimli::Result<Slice> {
    Ok(id.dwo_name().and_then(|name| image.unpacked(name)).unwrap_or_default())
}

fn endian_of<E: Endianity>(unit: UnitRef<'_, EndianSlice<'_, E>>) -> E {
    gimli::Reader::endian(gimli::Section::reader(&unit.dwarf.debug_info))
}

fn path<E: Endianity>(text: EndianSlice<'_, E>) -> &Path {
    Path::new(OsStr::from_bytes(text.slice()))
}
