//! What a BPF program has in it.

use anyhow::Result;
use probeline_bpf::catalog::Inference;
use probeline_ctypes::payload::{Field, Printer, Type};
use probeline_engine::{Outline, Program, ProgramPlanner};
use probeline_sys::bpf::map_type;

use super::entry::{Entry, spell};

pub fn entries(reader: &mut ProgramPlanner, program: Program) -> Result<Vec<Entry>> {
    let Outline { programs, maps, outputs, variables } = reader.outline(program)?;
    let mut entries = Vec::new();
    for (info, event) in &programs {
        let selected = |event| {
            Entry::new(event, "Selected event")
                .described(format!("the hits that {} keeps", info.name))
        };
        entries.extend(event.as_ref().map(selected));
    }
    for (map, payload) in outputs {
        let output = || Entry::new(&map, "Output event");
        match payload {
            Inference::Typed(payload) => entries.extend(payload.variants().iter().map(|variant| {
                Entry { members: fields(&variant.of), ..output().described(spell(&variant.of)) }
            })),
            Inference::Untyped => entries.push(output().described("untyped".to_owned())),
            Inference::Ambiguous(types) => entries.push(output().described(types.join(" or "))),
        }
    }
    for (info, _) in programs {
        let unloaded = if info.is_default { "" } else { ", loaded only if only= names it" };
        entries.push(
            Entry::new(info.name, "Program")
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
        entries.push(Entry { members, ..Entry::new(map.name, "Map").described(description) });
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
        entries.push(Entry::new(variable.name, kind).described(description));
    }
    Ok(entries)
}

fn spell_or_size(of: Option<&Type>, size: u32) -> String {
    of.map_or_else(|| format!("u8[{size}]"), spell)
}

fn fields(of: &Type) -> Option<Vec<(String, String)>> {
    Some(of.fields().iter().map(|Field { name, of, .. }| (spell(of), name.clone())).collect())
}
