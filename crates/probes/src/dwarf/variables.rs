//! The variables in view at an instruction.

use std::cell::LazyCell;

use gimli::Operation;

use super::{Debug, Die, Frame, Instance, MAX_DEPTH, Value, covers};
use crate::Declaration;
use crate::arguments::convention;
use crate::arguments::types::{Location, Type, Variable};
use crate::error::Unreadable;

impl<'a> Frame<'a, '_> {
    /// Parameters in order, then locals from the outermost block in. This fails at an entry where
    /// only the prologue's end will do. `is_copy` says that the compiler changed the parameters.
    pub fn variables(
        &self,
        instance: &Instance,
        is_copy: bool,
    ) -> Result<Vec<Variable>, Unreadable> {
        let outermost = self.debug.die((instance.id.0, instance.outermost));
        let (Some(function), Some(outermost)) = (self.debug.die(instance.id), outermost) else {
            return Ok(Vec::new());
        };
        let in_prologue = LazyCell::new(|| {
            let end = (!instance.is_inlined()).then(|| self.debug.prologue_end(instance)).flatten();
            end.is_some_and(|end| (instance.entry..end).contains(&self.address))
        });
        let describe = |die: &Die<'a>| Variable {
            name: die.name().unwrap_or_default().into(),
            ty: die.ty(),
            c_type: die.spell_type(0),
            location: if !self.holds_at_entry(die, &outermost) && (self.is_entry || *in_prologue) {
                let cause = "it does not exist yet in the function's prologue";
                Location::Missing(Unreadable::new(cause, "Probe a later line."))
            } else {
                self.location(die, Some(&outermost))
            },
            is_parameter: die.tag() == gimli::DW_TAG_formal_parameter,
        };
        let parameters = parameters(&function);
        let mut all: Vec<_> = parameters.iter().map(describe).collect();

        let is_early = |die: &Die<'a>| self.is_entry && !self.holds_at_entry(die, &outermost);
        let types: Vec<_> = all.iter().map(|parameter| parameter.ty.clone()).collect();
        let is_plain_entry = self.is_entry && !is_copy && !instance.is_inlined();
        if is_plain_entry && follows_convention(&function, &parameters, &types) {
            let passed = convention::locate(
                self.architecture,
                &self.debug,
                self.memory,
                &function.ty(),
                &types,
            );
            let is_public = function.holder(gimli::DW_AT_external).is_some();
            for ((variable, die), location) in all.iter_mut().zip(&parameters).zip(passed) {
                // clang can start a parameter's location list after the prologue.
                let starts_late = matches!(variable.location, Location::Missing(_))
                    && die.entry.has_attr(gimli::DW_AT_location);
                if is_early(die) || (is_public && starts_late) {
                    variable.location = location;
                }
            }
        } else if parameters.iter().any(is_early) {
            return Err(Unreadable::new(
                "the parameters are not yet in place",
                "Probe the function's first line.",
            ));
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

    /// A location that is given once for a whole function is meant for after its prologue, so it
    /// holds before only if the prologue has no part in it.
    fn holds_at_entry(&self, variable: &Die<'a>, function: &Die<'a>) -> bool {
        let first = |die: &Die<'a>, name| match die.own(name)? {
            Value::Exprloc(expression) => expression.operations(die.unit.encoding()).next().ok()?,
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

    /// A global, or a static of any file. Those of the function's own file come first.
    pub fn global(&self, name: &str, from: Option<&Instance>) -> Option<Variable> {
        let mut entries = self.debug.outer_entries(from.map_or(0, |instance| instance.id.0));
        let die = entries.find(|die| is_variable(die) && die.name() == Some(name))?;
        Some(Variable {
            name: name.into(),
            ty: die.ty(),
            c_type: die.spell_type(0),
            location: self.location(&die, None),
            is_parameter: false,
        })
    }
}

impl<'a> Debug<'a> {
    /// The type of a function's result, and its parameters.
    pub fn prototype(&'a self, instance: &Instance) -> Option<(String, Vec<Declaration>)> {
        let function = self.die(instance.id)?;
        let declare = |die: &Die<'a>| Declaration {
            name: die.name().unwrap_or_default().into(),
            c_type: die.spell_type(0),
        };
        Some((function.spell_type(0), parameters(&function).iter().map(declare).collect()))
    }

    /// What is declared outside functions and classes, starting with one unit.
    pub(super) fn outer_entries(&'a self, first: usize) -> impl Iterator<Item = Die<'a>> {
        let units = (first..self.units.len()).chain(0..first);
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
    die.tag() == gimli::DW_TAG_variable && !die.entry.has_attr(gimli::DW_AT_declaration)
}

/// In the order of the source. A copy of a function may list them in another, or leave some out.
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
        found.cloned().unwrap_or(declared)
    };
    of(&origin).into_iter().map(instance_of).collect()
}

/// Whether the parameters are certain to be passed as C would pass them.
fn follows_convention(function: &Die, parameters: &[Die], types: &[Type]) -> bool {
    const C: [gimli::DwLang; 5] = [
        gimli::DW_LANG_C89,
        gimli::DW_LANG_C,
        gimli::DW_LANG_C99,
        gimli::DW_LANG_C11,
        gimli::DW_LANG_C17,
    ];
    let language =
        function.debug.root(function.number).and_then(|root| root.own(gimli::DW_AT_language));
    let is_c = matches!(language, Some(Value::Language(language)) if C.contains(&language));
    // How a class is passed depends on its constructors.
    let is_known = |ty: &Type| is_c || !matches!(ty, Type::Composite { .. });
    // clang drops a static function's unused parameters without renaming it, and gcc declares
    // parameters for a constructor that not each of its versions takes.
    let may_drop = !is_c || function.holder(gimli::DW_AT_external).is_none();
    let has_own_rules = function.holder(gimli::DW_AT_calling_convention).is_some();
    types.iter().all(|ty| *ty != Type::Opaque && is_known(ty))
        && is_known(&function.ty())
        && !has_own_rules
        && (!may_drop || parameters.iter().all(|die| die.entry.has_attr(gimli::DW_AT_location)))
}
