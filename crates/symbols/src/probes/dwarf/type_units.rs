//! The units that `-fdebug-types-section` moves types to.

use std::collections::HashMap;
use std::sync::Arc;

use gimli::{DebugTypeSignature, UnitType};

use super::{DebugInfo, Unit};
use crate::dwarf::{DieId, Dwarf};

/// Their indices follow those of the compilation units.
#[derive(Default)]
pub(super) struct TypeUnits<'a> {
    pub list: Vec<Unit<'a>>,
    pub by_signature: HashMap<DebugTypeSignature, DieId>,
}

impl<'a> DebugInfo<'a> {
    pub(super) fn type_units(&self) -> &TypeUnits<'a> {
        self.type_units.get_or_init(|| {
            let mut all = TypeUnits::default();
            for dwarf in self.files_with_type_units() {
                // DWARF 4 has a section for type units, and DWARF 5 has them among the others.
                let headers = dwarf.type_units().map_while(Result::ok);
                for header in headers.chain(dwarf.units().map_while(Result::ok)) {
                    if let UnitType::Type { type_signature, type_offset: offset }
                    | UnitType::SplitType { type_signature, type_offset: offset } =
                        header.type_()
                        && !all.by_signature.contains_key(&type_signature)
                    {
                        let unit = self.units.list.len() + all.list.len();
                        all.by_signature.insert(type_signature, DieId { unit, offset });
                        all.list.push(Unit::new(&dwarf, header));
                    }
                }
            }
            all
        })
    }

    /// The sections of the file itself, of each `.dwo` file, and of each type unit in the `.dwp`.
    fn files_with_type_units(&self) -> Vec<Arc<Dwarf<'a>>> {
        let mut all = vec![Arc::clone(&self.units.dwarf)];
        let Some((files, split)) = &self.sections.split else { return all };
        for unit in &self.units.list {
            unit.load_split(split, *files);
            all.extend(unit.split().map(|split| Arc::clone(&split.dwarf)));
        }
        // A type unit's signature is a hash of its type, so a package from another build does no harm.
        if all.len() > 1
            && let Some(package) = split.package(*files)
        {
            let sections = |row| package.tu_sections(row, &self.units.dwarf).ok().map(Arc::new);
            all.extend((1..=package.tu_index.unit_count()).map_while(sections));
        }
        all
    }
}
