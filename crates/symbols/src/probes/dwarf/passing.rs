//! Where the calling convention puts a function's parameters, as far as that can be derived from
//! DWARF.

use gimli::Operation;

use super::{AttributeValue, Die, Frame, MAX_DEPTH};
use crate::probes::arguments::convention;
use crate::probes::arguments::types::{Location, Type};
use crate::probes::names;

/// Forged classes can hold themselves many times over.
const MAX_CLASSES: usize = 1024;

/// How a value gets to a function.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Passing {
    /// As C would pass it.
    ByValue,
    /// C++ passes the address of a class that cannot be copied byte by byte.
    ByReference,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Language {
    C,
    Cpp,
    /// A language that passes numbers and pointers as C does. Nothing else is certain.
    Other,
}

impl<'a> Frame<'a, '_> {
    /// The locations of the first parameters at the function's entry. Where one parameter is in
    /// doubt, so are all after it, and the list ends there.
    pub(super) fn abi_locations(
        &self,
        function: &Die<'a>,
        parameters: &[Die<'a>],
    ) -> Vec<Location> {
        let Some(language) = function.language() else { return Vec::new() };
        let has_own_rules = function.origin_with(gimli::DW_AT_calling_convention).is_some();
        if has_own_rules || (language == Language::Cpp && !lists_all(function, parameters)) {
            return Vec::new();
        }
        let mut types = Vec::new();
        let mut returns = function.ty();
        match passing_of(function, language) {
            Some(Passing::ByReference) => {
                returns = Type::Opaque;
                if self.architecture.result_address_is_argument {
                    types.push(Type::WORD);
                }
            }
            None if returns != Type::Opaque => return Vec::new(),
            _ => {}
        }
        let hidden = types.len();

        // clang drops a static function's unused parameters without renaming it.
        let may_drop = function.origin_with(gimli::DW_AT_external).is_none();
        let mut passings = Vec::new();
        for parameter in parameters {
            let passing =
                passing_of(parameter, language).or_else(|| self.passing_from_location(parameter));

            let Some(passing) = passing else { break };
            if may_drop && !parameter.has(gimli::DW_AT_location) {
                break;
            }
            types.push(if passing == Passing::ByValue { parameter.ty() } else { Type::WORD });
            passings.push(passing);
        }
        let locations =
            convention::locate(self.architecture, &self.debug, self.memory, &returns, &types);
        let follow = |(location, passing)| match (location, passing) {
            (Location::Value(address), Passing::ByReference) => {
                Location::Memory(address, self.memory)
            }
            (Location::Memory(slot, memory), Passing::ByReference) => {
                Location::Memory(slot.load(memory, 8), memory)
            }
            (location, _) => location,
        };
        locations.into_iter().skip(hidden).zip(passings).map(follow).collect()
    }

    /// clang only declares a class whose code is in a library, such as `std::string`. The location
    /// of such a parameter can still show that the function is given its address.
    fn passing_from_location(&self, parameter: &Die<'a>) -> Option<Passing> {
        if !matches!(parameter.ty(), Type::Composite { .. }) {
            return None;
        }
        let expression = parameter.expression_at(gimli::DW_AT_location, self.address)?;
        let operations = expression.operations(parameter.unit.encoding()).take(3);
        let is_argument = |register: gimli::Register| {
            let register = self.architecture.dwarf_register(register.0);
            register.is_some_and(|register| self.architecture.arguments.contains(&register))
        };
        match operations.collect::<Result<Vec<_>, _>>().ok()?[..] {
            [Operation::RegisterOffset { register, offset: 0, .. }] if is_argument(register) => {
                Some(Passing::ByReference)
            }
            [Operation::FrameOffset { .. }, Operation::Deref { .. }] => Some(Passing::ByReference),
            _ => None,
        }
    }
}

/// Without optimisation, clang says nothing of an unused parameter that is passed by reference.
/// The mangled name still has it.
fn lists_all(function: &Die, parameters: &[Die]) -> bool {
    let Some(symbol) = function.text(gimli::DW_AT_linkage_name) else { return true };
    let written = parameters.iter().filter(|it| it.origin_with(gimli::DW_AT_artificial).is_none());
    names::parameter_count(symbol).is_some_and(|count| count <= written.count())
}

/// How a parameter is passed, or a function's result. `None` if that is not certain.
fn passing_of(die: &Die, language: Language) -> Option<Passing> {
    match (die.ty(), language) {
        (Type::Opaque, _) | (Type::Composite { .. }, Language::Other) => None,
        (Type::Composite { id, .. }, _) => {
            let class = die.debug.composite(id)?;
            // The convention's code knows only the alignment that the members ask for.
            if class.attr_number(gimli::DW_AT_alignment).is_some_and(|alignment| alignment > 8) {
                None
            } else if language == Language::C {
                Some(Passing::ByValue)
            } else {
                class.class_passing(0, &mut { MAX_CLASSES })
            }
        }
        _ => Some(Passing::ByValue),
    }
}

impl Die<'_> {
    /// `None` for a language with a convention of its own.
    fn language(&self) -> Option<Language> {
        use gimli::constants::*;
        let root = self.debug.root(self.unit_index)?;
        let AttributeValue::Language(language) = root.attr(DW_AT_language)? else { return None };
        let c = [DW_LANG_C89, DW_LANG_C, DW_LANG_C99, DW_LANG_C11, DW_LANG_C17];
        let cpp = [
            DW_LANG_C_plus_plus,
            DW_LANG_C_plus_plus_03,
            DW_LANG_C_plus_plus_11,
            DW_LANG_C_plus_plus_14,
            DW_LANG_C_plus_plus_17,
            DW_LANG_C_plus_plus_20,
        ];
        if c.contains(&language) {
            Some(Language::C)
        } else if cpp.contains(&language) {
            Some(Language::Cpp)
        } else if language == DW_LANG_Go {
            None
        } else {
            Some(Language::Other)
        }
    }

    /// clang says how a class is passed. For gcc, the Itanium C++ ABI's rule is applied: by value,
    /// unless the class or a part of it has virtual members, or copying or destroying it runs code.
    fn class_passing(&self, depth: usize, budget: &mut usize) -> Option<Passing> {
        *budget = budget.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        let class = self.definition()?;
        match class.attr(gimli::DW_AT_calling_convention) {
            Some(AttributeValue::CallingConvention(gimli::DW_CC_pass_by_value)) => {
                return Some(Passing::ByValue);
            }
            Some(_) => return Some(Passing::ByReference),
            None => {}
        }

        let (mut is_certain, mut has_deleted_copier, mut has_copier) = (true, false, false);
        for child in class.children() {
            let is_copier = child.is_copy_constructor_of(&class);
            let is_destructor = child.name().is_some_and(|name| name.starts_with('~'));
            let is_deleted = child.has(gimli::DW_AT_deleted);
            let is_trivial = child.has(gimli::DW_AT_artificial)
                || child.attr_number(gimli::DW_AT_defaulted)
                    == Some(gimli::DW_DEFAULTED_in_class.0.into());
            let runs_code = (is_copier || is_destructor) && !is_deleted && !is_trivial;
            if runs_code || child.has(gimli::DW_AT_virtuality) {
                return Some(Passing::ByReference);
            }
            has_deleted_copier |= is_copier && is_deleted;
            has_copier |= is_copier && !is_deleted;
            if let Some(part) = child.class_of_part() {
                match part.class_passing(depth + 1, budget) {
                    Some(Passing::ByReference) => return Some(Passing::ByReference),
                    other => is_certain &= other.is_some(),
                }
            }
        }
        if has_deleted_copier && !has_copier {
            return Some(Passing::ByReference);
        }
        is_certain.then_some(Passing::ByValue)
    }

    /// Whether this is a copy or move constructor of `class`.
    fn is_copy_constructor_of(&self, class: &Die) -> bool {
        let class_name = class.name().and_then(|name| name.split('<').next());
        if self.tag() != gimli::DW_TAG_subprogram || self.name() != class_name {
            return false;
        }
        let is_written = |it: &Die| {
            it.tag() == gimli::DW_TAG_formal_parameter && !it.has(gimli::DW_AT_artificial)
        };
        if let Some(first) = self.children().into_iter().find(is_written)
            && first.spell_type(0).ends_with('&')
            && let Type::Pointer { target, .. } = first.ty()
            && let Type::Composite { id, .. } = *target
            && let Some(source) = self.debug.composite(id)
        {
            return source.name() == class.name()
                && source.definition().is_some_and(|it| it.id() == class.id());
        }
        false
    }

    /// The class of a base, or of a member that is not static, or of that member's elements.
    fn class_of_part(&self) -> Option<Self> {
        let is_part = matches!(self.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance);
        if !is_part || self.has(gimli::DW_AT_declaration) {
            return None;
        }
        let mut ty = self.ty();
        while let Type::Array { element, .. } = ty {
            ty = *element;
        }
        let Type::Composite { id, .. } = ty else { return None };
        self.debug.composite(id)
    }
}
