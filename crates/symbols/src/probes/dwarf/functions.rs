//! The functions that have code, and the copies of them that were inlined.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use gimli::UnitOffset;

use super::{DebugInfo, Die, MAX_DEPTH, covers};
use crate::dwarf::DieId;
use crate::probes::dwarf_type::{Kind, TypeEntry};
use crate::probes::pattern::is_same_source;

/// A function's code, or one inlined copy of it.
pub(crate) struct Instance {
    pub(super) id: DieId,
    /// The function that was compiled, in the same unit. It owns the stack frame.
    pub(super) outermost: UnitOffset,
    pub(super) ranges: Vec<Range<u64>>,
    /// The address of its first instruction.
    pub entry: u64,
}

impl Instance {
    pub fn is_inlined(&self) -> bool {
        self.id.offset != self.outermost
    }
}

/// The functions of one unit, which are found in one pass.
#[derive(Default)]
pub(super) struct Index {
    /// Each instance comes after those that it is inlined in.
    pub instances: Vec<Instance>,
    /// The namespaces and classes around each function and class that has any.
    prefixes: HashMap<UnitOffset, String>,
}

impl Index {
    fn build(root: &Die) -> Self {
        let mut index = Self::default();
        // The entries that enclose the current one, by depth.
        let mut scopes: Vec<(isize, &str)> = Vec::new();
        let mut functions: Vec<(isize, UnitOffset)> = Vec::new();
        let mut cursor = root.unit.unit.entries();
        while let Ok(Some(entry)) = cursor.next_dfs() {
            let (depth, offset) = (entry.depth(), entry.offset());
            while scopes.pop_if(|outer| outer.0 >= depth).is_some() {}
            while functions.pop_if(|outer| outer.0 >= depth).is_some() {}
            let die = || Die { entry: entry.clone(), ..*root };
            let has_prefix =
                entry.tag() == gimli::DW_TAG_subprogram || entry.kind() == Kind::Composite;
            if has_prefix && !scopes.is_empty() {
                let prefix = scopes.iter().flat_map(|scope| [scope.1, "::"]).collect();
                index.prefixes.insert(offset, prefix);
            }
            match entry.tag() {
                gimli::DW_TAG_namespace
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_structure_type => {
                    if scopes.len() < MAX_DEPTH
                        && let Some(name) = die().name()
                    {
                        scopes.push((depth, name));
                    }
                    continue;
                }
                gimli::DW_TAG_subprogram => functions.push((depth, offset)),
                gimli::DW_TAG_inlined_subroutine => {}
                _ => continue,
            }
            let die = die();
            let ranges = die.ranges();
            // An inlined copy that shares all its instructions with its caller has only an entry.
            let stated = die.attr(gimli::DW_AT_entry_pc);
            let stated = stated.and_then(|value| die.unit.attr_address(value).ok()?);
            let entry = stated.or(ranges.first().map(|first| first.start));
            if let (Some(entry), Some(&(_, outermost))) = (entry, functions.last()) {
                index.instances.push(Instance { id: die.id(), outermost, entry, ranges });
            }
        }
        index
    }
}

impl<'a> Die<'a> {
    /// The namespaces and classes around a function or a class, as in `ns::`.
    pub(super) fn prefix(&self) -> &'a str {
        let own = |die: Self| self.debug.index(die.unit_index).prefixes.get(&die.entry.offset());
        self.origins().filter_map(own).last().map_or("", String::as_str)
    }
}

impl<'a> DebugInfo<'a> {
    pub(super) fn index(&'a self, unit: usize) -> &'a Index {
        let build = || self.root(unit).map(|root| Index::build(&root)).unwrap_or_default();
        self.unit(unit).expect("the index of a unit").cache.index.get_or_init(build)
    }

    /// The function, not an inlined one, whose code holds an address.
    pub fn function_at(&'a self, address: u64) -> Option<&'a Instance> {
        let units = self.units.list.iter().enumerate();
        let holding =
            units.filter(|(_, it)| covers(it.cache.ranges.get_or_init(|| it.ranges()), address));
        let mut instances = holding.flat_map(|(index, _)| &self.index(index).instances);
        instances.find(|instance| !instance.is_inlined() && covers(&instance.ranges, address))
    }

    /// The inlined copies of the functions whose mangled or qualified name is wanted.
    pub fn inlined_copies(&'a self, is_wanted: &dyn Fn(&str) -> bool) -> Vec<&'a Instance> {
        let mut verdicts = HashMap::new();
        let mut is_copy = |instance: &Instance| {
            let die = self.die(instance.id)?;
            let origin = die.follow(gimli::DW_AT_abstract_origin)?;
            let matches = *verdicts.entry(origin.id()).or_insert_with(|| {
                origin.text(gimli::DW_AT_linkage_name).is_some_and(is_wanted)
                    || is_wanted(&self.name(instance))
            });
            Some(matches && !is_split_half(&die, &origin))
        };
        let all = (0..self.units.list.len()).flat_map(|unit| &self.index(unit).instances);
        all.filter(|instance| instance.is_inlined() && is_copy(instance) == Some(true)).collect()
    }

    /// The name, with its namespaces and classes.
    pub fn name(&'a self, instance: &Instance) -> String {
        let Some(die) = self.die(instance.id) else { return String::new() };
        format!("{}{}", die.prefix(), die.name().unwrap_or_default())
    }

    /// The file and line of the function's name.
    pub fn declaration(&'a self, instance: &Instance) -> Option<(PathBuf, u64)> {
        let die = self.die(instance.id)?;
        Some((die.file(gimli::DW_AT_decl_file)?, die.number(gimli::DW_AT_decl_line)?))
    }

    /// The path of the source file that was being compiled when the function's code was made.
    pub fn unit_name(&'a self, instance: &Instance) -> Option<&'a str> {
        self.root(instance.id.unit)?.name()
    }

    /// Whether the function is defined in a source file.
    pub fn is_from(&'a self, instance: &Instance, file: &str) -> bool {
        self.declaration(instance).is_some_and(|(path, _)| is_same_source(&path, file))
    }
}

/// gcc splits a function in two, and may inline the second half as if it were a call made where the
/// function is declared.
fn is_split_half(copy: &Die, origin: &Die) -> bool {
    let is_same = |call, declared| {
        copy.attr_number(call).is_some_and(|at| origin.number(declared) == Some(at))
    };
    is_same(gimli::DW_AT_call_line, gimli::DW_AT_decl_line)
        && is_same(gimli::DW_AT_call_column, gimli::DW_AT_decl_column)
        && copy.file(gimli::DW_AT_call_file) == origin.file(gimli::DW_AT_decl_file)
}
