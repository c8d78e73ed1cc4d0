//! Split DWARF, as `-gsplit-dwarf` writes it.
//!
//! The program keeps a *skeleton* of each compilation unit, with its address ranges and its line
//! table. The functions, variables and types are in a `.dwo` file that the skeleton names, or in a
//! `.dwp` package beside the program.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use elsa::sync::FrozenVec;
use gimli::{DwarfPackage, DwarfPackageSections, DwarfSections, RunTimeEndian, SectionId, UnitRef};

use super::{Dwarf, Reader};
use crate::image::{Image, Slice};
use crate::{Files, debug_file};

/// Finds the split units of one program, and owns the files that they are read from.
pub(crate) struct SplitDwarf {
    program: PathBuf,
    endian: RunTimeEndian,
    package: OnceLock<Option<DwarfPackageSections<Slice>>>,
    dwo_files: FrozenVec<Box<DwarfSections<Slice>>>,
}

/// The unit that a skeleton stands for, with the sections that it refers to.
pub(crate) struct SplitUnit<'a> {
    pub dwarf: Arc<Dwarf<'a>>,
    pub unit: gimli::Unit<Reader<'a>>,
}

impl SplitDwarf {
    pub fn new(program: &Path, endian: RunTimeEndian) -> Self {
        let (package, dwo_files) = (OnceLock::new(), FrozenVec::new());
        Self { program: program.to_owned(), endian, package, dwo_files }
    }

    /// Loads the unit that `skeleton` stands for, or gives `None` if it is a whole unit itself.
    /// If no file has the unit, the error is the path that the compiler wrote it to.
    pub(super) fn load<'a>(
        &'a self,
        files: &dyn Files,
        skeleton: UnitRef<'_, Reader<'a>>,
    ) -> Result<Option<SplitUnit<'a>>, PathBuf> {
        let Some(id) = skeleton.dwo_id else { return Ok(None) };
        let name = skeleton.dwo_name().ok().flatten();
        let name = name.and_then(|name| skeleton.attr_string(name).ok()).map_or("".as_ref(), path);
        let original = skeleton.comp_dir.map_or("".as_ref(), path).join(name);
        // A build folder that has moved keeps its files beside the program.
        let folder = self.program.parent().unwrap_or(&self.program);
        let moved = [folder.join(name), folder.join(name.file_name().unwrap_or_default())];

        let packaged = self.package(files).and_then(|it| it.find_cu(id, skeleton.dwarf).ok()?);
        let dwo_paths = [&original].into_iter().chain(&moved);
        let dwo_files = dwo_paths.filter_map(|path| self.read_dwo(files, path, skeleton.dwarf));
        let found = packaged.into_iter().chain(dwo_files).find_map(|it| find_unit(it, skeleton));
        found.map(Some).ok_or(original)
    }

    /// The program's `.dwp` package.
    pub fn package(&self, files: &dyn Files) -> Option<DwarfPackage<Reader<'_>>> {
        let sections = self.package.get_or_init(|| {
            let beside = self.program.with_added_extension("dwp");
            let installed = debug_file::under_debug_root(&beside);
            let file = files.read(&beside).or_else(|_| files.read(&installed)).ok()?;
            let image = Image::parse(&file).ok()?;
            DwarfPackageSections::load(|id| split_section(&image, id)).ok()
        });
        let empty = Reader::new(&[], self.endian);
        sections.as_ref()?.borrow(|bytes| Reader::new(bytes, self.endian), empty).ok()
    }

    fn read_dwo<'a>(
        &'a self,
        files: &dyn Files,
        path: &Path,
        parent: &Dwarf<'a>,
    ) -> Option<Dwarf<'a>> {
        let file = files.read(path).ok()?;
        let image = Image::parse(&file).ok()?;
        // A large program has more of these files than a process may map, so they are copied.
        let copy = |id| split_section(&image, id).map(|section| section.to_vec().into());
        let sections = self.dwo_files.push_get(Box::new(DwarfSections::load(copy).ok()?));
        let mut dwarf = sections.borrow(|bytes| Reader::new(bytes, self.endian));
        dwarf.make_dwo(parent);
        Some(dwarf)
    }
}

/// The skeleton's id is a hash of the unit, so a file from another build has no unit with it.
fn find_unit<'a>(mut dwarf: Dwarf<'a>, skeleton: UnitRef<'_, Reader<'a>>) -> Option<SplitUnit<'a>> {
    let headers = dwarf.units().map_while(Result::ok);
    let mut units = headers.filter_map(|header| dwarf.unit(header).ok());
    let mut unit = units.find(|unit| unit.dwo_id == skeleton.dwo_id)?;
    // Its base addresses, its lines and the names of its files stay with the skeleton.
    unit.copy_relocated_attributes(&skeleton);
    unit.line_program = skeleton.line_program.clone();
    unit.comp_dir = skeleton.comp_dir;
    dwarf.debug_line_str = skeleton.dwarf.debug_line_str;
    Some(SplitUnit { dwarf: Arc::new(dwarf), unit })
}

fn split_section(image: &Image, id: SectionId) -> gimli::Result<Slice> {
    Ok(id.dwo_name().and_then(|name| image.unpacked(name)).unwrap_or_default())
}

fn path(text: Reader<'_>) -> &Path {
    Path::new(OsStr::from_bytes(text.slice()))
}
