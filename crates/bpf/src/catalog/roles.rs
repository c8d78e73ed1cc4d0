//! Classifies the structs in an object's BTF by their use, to rule them out as payloads.

use std::collections::HashSet;

use probeline_ctypes::btf::{Btf, Kind, TypeId};

use super::Catalog;
use super::declarations::{declarations, map_declarations};

/// The names of structs, or of their typedefs.
#[derive(Default)]
pub(super) struct Roles<'a> {
    /// Map definitions, contexts and the kernel's types, which are never payloads.
    pub foreign_names: HashSet<&'a str>,
    /// Keys, values, settings and members of other structs. Such a struct may also be a payload,
    /// but being in BTF is no evidence of that.
    pub otherwise_used_names: HashSet<&'a str>,
}

impl<'a> Catalog<'a> {
    pub(super) fn roles(&self) -> Roles<'a> {
        let Some(btf) = &self.btf else { return Roles::default() };
        let relocations = btf.core_relocations(self.btf_extension);
        let mut foreign: Vec<_> = relocations.iter().map(|found| found.type_id).collect();
        let mut otherwise_used: Vec<_> =
            map_declarations(btf).flat_map(|(_, ids)| ids).flatten().collect();
        let mut definitions = Vec::new();
        for (section, _, id) in declarations(btf) {
            match section {
                "maps" | ".maps" => definitions.extend(btf.resolve(id).map(|found| found.name)),
                ".ksyms" | ".kconfig" => foreign.push(id),
                // An unused pointer is the usual way to put a payload's type in BTF.
                _ if is_pointer(btf, id) => {}
                _ if section.starts_with(".rodata") => otherwise_used.push(id),
                _ => {}
            }
        }
        for found in btf.ids().filter_map(|id| btf.get(id)) {
            match found.kind {
                Kind::Function(prototype) if self.programs.contains(found.name) => {
                    foreign.push(prototype);
                }
                Kind::Composite { members, .. } => {
                    let held = members.iter().map(|member| member.type_id);
                    otherwise_used.extend(held.filter(|&id| !is_pointer(btf, id)));
                }
                _ => {}
            }
        }
        let mut foreign_names = names_within(btf, foreign);
        foreign_names.extend(definitions);
        Roles { foreign_names, otherwise_used_names: names_within(btf, otherwise_used) }
    }
}

fn is_pointer(btf: &Btf, id: TypeId) -> bool {
    btf.resolve(id).is_some_and(|found| matches!(found.kind, Kind::Pointer(_)))
}

/// The names of these types and of all that they lead to.
fn names_within<'a>(btf: &Btf<'a>, mut pending: Vec<TypeId>) -> HashSet<&'a str> {
    let (mut seen, mut names) = (HashSet::new(), HashSet::new());
    while let Some(id) = pending.pop() {
        if !seen.insert(id) {
            continue;
        }
        let Some(found) = btf.get(id) else { continue };
        names.insert(found.name);
        match found.kind {
            Kind::Pointer(next) | Kind::Typedef(next) | Kind::Qualified(next) => pending.push(next),
            Kind::Array { element, .. } => pending.push(element),
            Kind::Composite { members, .. } => pending.extend(members.iter().map(|it| it.type_id)),
            Kind::Prototype { parameters, .. } => pending.extend(parameters.iter().map(|it| it.1)),
            _ => {}
        }
    }
    names
}
