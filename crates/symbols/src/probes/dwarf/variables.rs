//! The variables in view at an instruction.

use std::cell::LazyCell;

use gimli::Operation;
use probeline_syntax::probe::{self, Probe};

use super::{AttributeValue, DebugInfo, Die, Frame, Instance, MAX_DEPTH, covers};
use crate::dwarf::DieId;
use crate::probes::Declaration;
use crate::probes::arguments::types::{Location, Type, Variable};
use crate::probes::error::Unreadable;

impl<'a> Frame<'a, '_> {
    /// Parameters in order, then locals from the outermost block in. This fails at an entry if the
    /// probe needs a parameter that can be found only after the prologue. `is_copy` says that the
    /// compiler changed the parameters.
    pub fn variables(
        &self,
        instance: &Instance,
        is_copy: bool,
        probe: &Probe,
    ) -> Result<Vec<Variable>, Unreadable> {
        let outermost = self.debug.die(DieId { offset: instance.outermost, ..instance.id });
        let (Some(function), Some(outermost)) = (self.debug.die(instance.id), outermost) else {
            return Ok(Vec::new());
        };
        let in_prologue = LazyCell::new(|| {
            let end = if !instance.is_inlined() { self.debug.prologue_end(instance) } else { None };
            end.is_some_and(|end| (instance.entry..end).contains(&self.address))
        });
        let describe = |die: &Die<'a>| {
            if !self.holds_at_entry(die, &outermost) && (self.is_entry || *in_prologue) {
                let cause = "it does not exist yet in the function's prologue";
                die.variable(Location::Missing(Unreadable::not_here(cause, "Probe a later line.")))
            } else {
                die.variable(self.location(die, Some(&outermost)))
            }
        };
        let parameters = parameters(&function);
        let mut all: Vec<_> = parameters.iter().map(describe).collect();

        let is_plain_entry = self.is_entry && !is_copy && !instance.is_inlined();
        let passed =
            if is_plain_entry { self.abi_locations(&function, &parameters) } else { Vec::new() };
        let mut passed = passed.into_iter();
        let is_public = function.origin_with(gimli::DW_AT_external).is_some();
        for (variable, die) in all.iter_mut().zip(&parameters) {
            let is_early = self.is_entry && !self.holds_at_entry(die, &outermost);
            // clang can start the location of a parameter, or of a piece of it, after the prologue.
            let is_incomplete =
                matches!(variable.location, Location::Missing(_) | Location::Pieces(_));
            let starts_late = is_incomplete && die.has(gimli::DW_AT_location);
            match passed.next() {
                Some(location) if is_early || (is_public && starts_late) => {
                    variable.location = location;
                }
                None if is_early && is_needed(variable, probe) => {
                    let cause = format!("'{}' is not yet in place", variable.name);
                    return Err(Unreadable::new(cause, "Probe the function's first line."));
                }
                _ => {}
            }
        }

        let mut blocks = vec![function];
        for _ in 0..MAX_DEPTH {
            let children: Vec<_> = blocks.iter().flat_map(Die::children).collect();
            all.extend(children.iter().filter(|child| is_variable(child)).map(describe));
            blocks = children;
            blocks.retain(|block| {
                block.tag() == gimli::DW_TAG_lexical_block && covers(&block.ranges(), self.address)
            });
        }
        all.retain(|variable| !variable.name.is_empty());
        Ok(all)
    }

    /// A single location for a whole function applies after its prologue. It is valid at the entry
    /// only if the prologue does not affect it.
    fn holds_at_entry(&self, variable: &Die<'a>, function: &Die<'a>) -> bool {
        let first = |die: &Die<'a>, name| match die.attr(name)? {
            AttributeValue::Exprloc(expression) => {
                expression.operations(die.unit.encoding()).next().ok()?
            }
            _ => None,
        };
        match first(variable, gimli::DW_AT_location) {
            Some(Operation::FrameOffset { offset }) => {
                offset >= 0
                    && first(function, gimli::DW_AT_frame_base) == Some(Operation::CallFrameCFA)
            }
            Some(Operation::Register { register } | Operation::RegisterOffset { register, .. }) => {
                let register = self.architecture.dwarf_register(register.0);
                register.is_none_or(|register| self.architecture.arguments.contains(&register))
            }
            _ => true,
        }
    }

    /// The variable that the function's own file means by this name, or else any file's.
    pub fn global(&self, name: &str, from: Option<&Instance>) -> Option<Variable> {
        let own_unit = from.map(|instance| instance.id.unit);
        let entries = self.debug.top_level_dies(own_unit.unwrap_or(0));
        let (mut chosen, mut is_declared) = (None, false);
        let is_wanted = |die: &Die| die.tag() == gimli::DW_TAG_variable && die.name() == Some(name);
        for die in entries.filter(is_wanted) {
            let is_own = Some(die.unit_index) == own_unit;
            if !is_variable(&die) {
                is_declared |= is_own;
            } else if is_own || die.origin_with(gimli::DW_AT_external).is_some() {
                chosen = Some(die);
                break;
            } else if chosen.is_none() && !is_declared {
                chosen = Some(die);
            }
        }
        chosen.map(|die| die.variable(self.location(&die, None)))
    }
}

impl Die<'_> {
    fn variable(&self, location: Location) -> Variable {
        let name = self.name().unwrap_or_default().into();
        let is_parameter = self.tag() == gimli::DW_TAG_formal_parameter;
        Variable { name, ty: self.ty(), c_type: self.spell_type(0), location, is_parameter }
    }
}

impl<'a> DebugInfo<'a> {
    /// The type of a function's result, and its parameters.
    pub fn prototype(&'a self, instance: &Instance) -> Option<(String, Vec<Declaration>)> {
        let function = self.die(instance.id)?;
        let declare = |die: &Die<'a>| Declaration {
            name: die.name().unwrap_or_default().into(),
            c_type: die.spell_type(0),
        };
        Some((function.spell_type(0), parameters(&function).iter().map(declare).collect()))
    }

    /// The type of a global that another file defines.
    pub fn declared_type(&'a self, name: &str) -> Option<Type> {
        let is_declaration = |die: &Die| die.tag() == gimli::DW_TAG_variable && !is_variable(die);
        let mut entries = self.top_level_dies(0);
        entries.find(|die| is_declaration(die) && die.name() == Some(name)).map(|die| die.ty())
    }

    /// What is declared outside functions and classes, starting with one unit.
    pub(super) fn top_level_dies(&'a self, first: usize) -> impl Iterator<Item = Die<'a>> {
        let first = first.min(self.units.list.len());
        self.top_level_dies_of((first..self.units.list.len()).chain(0..first))
    }

    pub(super) fn top_level_dies_of(
        &'a self,
        units: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = Die<'a>> {
        units.filter_map(|unit| self.root(unit)).flat_map(|root| {
            let mut entries = root.children();
            let mut next = 0;
            for _ in 0..MAX_DEPTH {
                let namespaces =
                    entries[next..].iter().filter(|die| die.tag() == gimli::DW_TAG_namespace);
                let inner: Vec<_> = namespaces.flat_map(Die::children).collect();
                next = entries.len();
                entries.extend(inner);
            }
            entries
        })
    }
}

fn is_variable(die: &Die) -> bool {
    die.tag() == gimli::DW_TAG_variable && !die.has(gimli::DW_AT_declaration)
}

/// A function's parameters in the order of the source. A copy of the function may list them in
/// another order, or leave some out.
fn parameters<'a>(function: &Die<'a>) -> Vec<Die<'a>> {
    let of = |function: &Die<'a>| {
        let children = function.children().into_iter().flat_map(|child| match child.tag() {
            gimli::DW_TAG_GNU_formal_parameter_pack => child.children(),
            _ => vec![child],
        });
        children.filter(|child| child.tag() == gimli::DW_TAG_formal_parameter).collect::<Vec<_>>()
    };
    let own = of(function);
    let Some(origin) = function.follow(gimli::DW_AT_abstract_origin) else { return own };
    let instance_of = |declared: Die<'a>| {
        let found = own.iter().find(|die| die.origins().any(|origin| origin.id() == declared.id()));
        // gcc declares some parameters of a constructor that only some of its versions have.
        let may_be_absent = declared.has(gimli::DW_AT_artificial)
            && declared.name().is_some_and(|name| name.starts_with("__"));
        if may_be_absent { found.cloned() } else { Some(found.cloned().unwrap_or(declared)) }
    };
    of(&origin).into_iter().filter_map(instance_of).collect()
}

/// Whether one of the probe's arguments reads the variable.
fn is_needed(variable: &Variable, probe: &Probe) -> bool {
    probe.arguments.iter().any(|argument| match &argument.value {
        probe::ArgumentSource::Variable(name, _) => *name == variable.name,
        probe::ArgumentSource::Parameters | probe::ArgumentSource::Variables => {
            !matches!(variable.ty, Type::Composite { .. } | Type::Opaque)
        }
        probe::ArgumentSource::Raw(..) | probe::ArgumentSource::Comm => false,
    })
}
