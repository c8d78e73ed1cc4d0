//! An object's global variables, and the `var:` terms that set them.

use anyhow::{Context, Result};
use probeline_bpf::catalog::Catalog;
use probeline_syntax::event::object_terms::{Assignment, ObjectTerm};
use probeline_sys::bpf::OpenObject;

use crate::event::{EventError, Span};

pub fn assign(
    object: &mut OpenObject,
    catalog: &Catalog,
    terms: &[(Span, ObjectTerm)],
) -> Result<(), EventError> {
    for (span, term) in terms {
        if let ObjectTerm::Variable(name, value) = term {
            assign_one(object, catalog, name, value).map_err(|error| span.error(error))?;
        }
    }
    Ok(())
}

/// Sets a variable of a built-in program, or the part of it at `path`.
pub fn set(
    object: &mut OpenObject,
    catalog: &Catalog,
    name: &str,
    path: &str,
    value: u64,
) -> Result<()> {
    assign_one(object, catalog, name, &Assignment { path: path.into(), text: value.to_string() })
}

fn assign_one(
    object: &mut OpenObject,
    catalog: &Catalog,
    name: &str,
    value: &Assignment,
) -> Result<()> {
    // The others are static variables inside functions.
    let names = catalog
        .variables()
        .iter()
        .map(|variable| &*variable.name)
        .filter(|name| !name.contains('.'));
    let variable = catalog.variables().iter().find(|variable| variable.name == name).with_context(|| {
        format!(
            "the object has no variable '{name}'\nIt has {}. A constant is kept only if it is volatile.",
            super::listed(&names.collect::<Vec<_>>())
        )
    })?;
    let section = object.globals(&variable.section).context("its section is not loaded");
    let assigned =
        section.and_then(|section| Ok(variable.assign(&value.path, &value.text, section)?));
    assigned.with_context(|| format!("cannot set '{name}{}'", value.path))
}

/// The map that holds a `u64` variable, and its offset there.
pub fn counter(object: &OpenObject, catalog: &Catalog, name: &str) -> Option<(String, usize)> {
    let variable =
        catalog.variables().iter().find(|variable| variable.name == name && variable.size == 8)?;
    Some((object.map_of_section(&variable.section)?, variable.offset as usize))
}
