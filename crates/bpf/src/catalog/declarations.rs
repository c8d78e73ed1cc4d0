//! The variables and maps that BTF declares.

use probeline_ctypes::btf::{Btf, Kind, TypeId};

/// The section, name and type of each variable.
pub(super) fn declarations<'a>(btf: &Btf<'a>) -> impl Iterator<Item = (&'a str, &'a str, TypeId)> {
    btf.ids().filter_map(|id| btf.get(id)).flat_map(move |section| {
        let variables = if let Kind::Section(all) = section.kind { all } else { Vec::new() };
        variables.into_iter().filter_map(move |(id, _)| {
            let variable = btf.get(id)?;
            let Kind::Variable(of) = variable.kind else { return None };
            Some((section.name, variable.name, of))
        })
    })
}

/// Each map's name, and the types of its key and value. A legacy map may have a struct of the two.
pub(super) fn map_declarations<'a>(
    btf: &Btf<'a>,
) -> impl Iterator<Item = (&'a str, [Option<TypeId>; 2])> {
    declarations(btf).filter_map(move |(section, name, id)| {
        let legacy = name.strip_prefix("____btf_map_");
        let name = legacy.or((section == ".maps").then_some(name))?;
        let members = btf.members(id);
        let member = |name| {
            let id = members.iter().find(|member| member.name == name)?.type_id;
            match btf.resolve(id)?.kind {
                _ if legacy.is_some() => Some(id),
                Kind::Pointer(target) => Some(target),
                _ => None,
            }
        };
        Some((name, ["key", "value"].map(member)))
    })
}
