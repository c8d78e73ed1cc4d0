//! An object's enums as its DWARF has them. Before LLVM 15, BTF gave an enum no sign, and only the
//! low 32 bits of each value.

use std::collections::HashMap;

use probeline_ctypes::payload::{Budget, MAX_PARTS, Shape, Type};

use super::dwarf::Dwarf;

pub(super) struct DwarfEnums {
    all: Vec<Type>,
    /// The index of each enumerator's enum, or `None` if different enums have that name.
    by_enumerator: HashMap<String, Option<usize>>,
}

impl DwarfEnums {
    pub fn read(dwarf: &Dwarf) -> Self {
        let mut budget = Budget::new(MAX_PARTS);
        let all: Vec<_> =
            dwarf.enums().into_iter().filter_map(|id| dwarf.read_type(id, &mut budget)).collect();
        let mut by_enumerator = HashMap::new();
        for (index, of) in all.iter().enumerate() {
            let Shape::Enum { values, .. } = of.shape() else { continue };
            for (name, _) in values {
                let known = by_enumerator.entry(name.clone()).or_insert(Some(index));
                *known = known.filter(|&known| known == index || all[known] == *of);
            }
        }
        Self { all, by_enumerator }
    }

    /// The enum that has an enumerator of this name.
    pub fn holding(&self, enumerator: &str) -> Option<&Type> {
        self.all.get((*self.by_enumerator.get(enumerator)?)?)
    }
}
