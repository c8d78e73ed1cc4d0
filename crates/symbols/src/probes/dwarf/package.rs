//! The `.dwp` package of a program, for the type units in it.

use gimli::DwarfPackageSections;
use object::{Object, ObjectSection};

use super::Sections;

impl Sections<'_> {
    /// A type unit's signature is a hash of its type, so a package from another build does no harm.
    pub(super) fn package(&self) -> Option<&DwarfPackageSections<Vec<u8>>> {
        let load = || {
            let (files, _) = self.split.as_ref()?;
            let beside = self.path?.with_added_extension("dwp");
            let installed = format!("/usr/lib/debug{}", beside.display());
            let bytes = files.read(&beside).or_else(|_| files.read(installed.as_ref())).ok()?;
            let file = object::File::parse((*bytes).as_ref()).ok()?;
            file.section_by_name(".debug_tu_index")?;
            let section = |id: gimli::SectionId| {
                let packed = file.section_by_name(id.dwo_name()?)?.compressed_data().ok()?;
                Some(crate::unpack_section(packed)?.into_owned())
            };
            DwarfPackageSections::load(|id| gimli::Result::Ok(section(id).unwrap_or_default())).ok()
        };
        self.package.get_or_init(load).as_ref()
    }
}
