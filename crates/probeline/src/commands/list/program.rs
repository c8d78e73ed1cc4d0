//! What a BPF program has in it.

use anyhow::Result;
use probeline_bpf::catalog::Inference;
use probeline_ctypes::payload::{Field, Printer, Type};
use probeline_engine::{Outline, Program, ProgramPlanner};
use probeline_sys::bpf::map_type;

use super::item::{ListItem, spell};

pub fn items(planner: &mut ProgramPlanner, program: Program) -> Result<Vec<ListItem>> {
    let Outline { programs, maps, outputs, variables } = planner.outline(program)?;
    let mut items = Vec::new();
    for (info, event) in &programs {
        let selected = |event| {
            ListItem::new(event, "Selected event")
                .described(format!("the hits that {} keeps", info.name))
        };
        items.extend(event.as_ref().map(selected));
    }
    for (map, payload) in outputs {
        let output = || ListItem::new(&map, "Output event");
        match payload {
            Inference::Typed(payload) => items.extend(payload.variants().iter().map(|variant| {
                ListItem { members: fields(&variant.of), ..output().described(spell(&variant.of)) }
            })),
            Inference::Untyped => items.push(output().described("untyped".to_owned())),
            Inference::Ambiguous(types) => items.push(output().described(types.join(" or "))),
        }
    }
    for (info, _) in programs {
        let unloaded = if info.is_default { "" } else { ", loaded only if only= names it" };
        items.push(
            ListItem::new(info.name, "Program")
                .described(format!("section {}{unloaded}", info.section)),
        );
    }
    for (map, types) in maps {
        let part = |of: Option<Type>, size, name: &str| {
            (size > 0).then(|| (spell_or_size(of.as_ref(), size), name.to_owned()))
        };
        let parts =
            [part(types.key, map.key_size, "key"), part(types.value, map.value_size, "value")];
        let description = format!("{} of size {}", map_type::name(map.map_type), map.max_entries);
        let members =
            map_type::DATA.contains(&map.map_type).then(|| parts.into_iter().flatten().collect());
        items.push(ListItem { members, ..ListItem::new(map.name, "Map").described(description) });
    }
    for (variable, bytes) in variables {
        let mut value = Vec::new();
        if let Some(of) = &variable.of {
            value.extend(b" = ");
            Printer::new(of).print(&mut value, &bytes);
        }
        let kind = if variable.section.starts_with(".rodata") { "Constant" } else { "Variable" };
        let description =
            spell_or_size(variable.of.as_ref(), variable.size) + &String::from_utf8_lossy(&value);
        items.push(ListItem::new(variable.name, kind).described(description));
    }
    Ok(items)
}

fn spell_or_size(of: Option<&Type>, size: u32) -> String {
    of.map_or_else(|| format!("u8[{size}]"), spell)
}

fn fields(of: &Type) -> Option<Vec<(String, String)>> {
    Some(of.fields().iter().map(|Field { name, of, .. }| (spell(of), name.clone())).collect())
}
