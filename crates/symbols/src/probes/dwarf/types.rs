//! Types and their members.

use gimli::UnitOffset;
use probeline_ctypes::btf::is_big_endian_typedef;
use probeline_ctypes::btf::spelling::{pointer_to, qualified};

use super::{AttributeValue, DebugInfo, Die, Instance, MAX_DEPTH};
use crate::dwarf::DieId;
use crate::probes::arguments::types::{Member, Type, Types};
use crate::probes::dwarf_type::{Encoding, Kind, TypeEntry};

/// Forged types can hold themselves many times over.
const MAX_MEMBERS: usize = 1 << 16;

impl<'a> DebugInfo<'a> {
    /// The struct that a [`Type::Composite`] stands for. Its id is a unit's index and an offset.
    pub(super) fn composite(&'a self, id: u64) -> Option<Die<'a>> {
        self.die(DieId { unit: (id >> 32) as usize, offset: UnitOffset(id as u32 as usize) })
    }

    pub fn returns(&'a self, instance: &Instance) -> Type {
        self.die(instance.id).map_or(Type::Opaque, |function| function.ty())
    }

    /// False for code in assembly or built with `-g1`, where a missing type does not mean `void`.
    pub fn has_types(&'a self, instance: &Instance) -> bool {
        let Some(function) = self.die(instance.id) else { return false };
        let (mut entries, origin) =
            (function.unit.entries(), function.origin_with(gimli::DW_AT_name));
        let is_typed = |entry: &gimli::DebuggingInformationEntry<_>| {
            entry.has_attr(gimli::DW_AT_prototyped) || entry.tag() == gimli::DW_TAG_base_type
        };
        function.type_entry().is_some()
            || origin.is_some_and(|origin| is_typed(&origin.entry))
            || std::iter::from_fn(|| entries.next_dfs().ok()?.map(is_typed)).any(|it| it)
    }
}

impl<'a> Types for &'a DebugInfo<'a> {
    fn members(&self, id: u64) -> Vec<Member> {
        self.composite(id).map(|it| it.members(0, 0, &mut { MAX_MEMBERS })).unwrap_or_default()
    }
}

impl Die<'_> {
    /// The type of a variable or member, or of a function's result.
    pub(super) fn ty(&self) -> Type {
        self.type_within(0)
    }

    /// The DIE of that type. A stub that only names a type unit is followed.
    fn type_entry(&self) -> Option<Self> {
        let die = self.origin_with(gimli::DW_AT_type)?.follow(gimli::DW_AT_type)?;
        Some(die.follow(gimli::DW_AT_signature).unwrap_or(die))
    }

    /// That type as C spells it. `depth` is how many types it is inside.
    pub(super) fn spell_type(&self, depth: usize) -> String {
        if depth >= MAX_DEPTH {
            return "void".into();
        }
        let Some(die) = self.type_entry() else { return "void".into() };
        let inner = || die.spell_type(depth + 1);
        let tagged = |word| format!("{word} {}", die.name().unwrap_or_default()).trim_end().into();
        match die.tag() {
            gimli::DW_TAG_pointer_type => pointer_to(&inner()),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => inner() + " &",
            gimli::DW_TAG_const_type => qualified("const", &inner()),
            gimli::DW_TAG_volatile_type => qualified("volatile", &inner()),
            gimli::DW_TAG_array_type => inner() + "[]",
            gimli::DW_TAG_structure_type => tagged("struct"),
            gimli::DW_TAG_union_type => tagged("union"),
            gimli::DW_TAG_enumeration_type => tagged("enum"),
            gimli::DW_TAG_subroutine_type => "function".into(),
            _ => die.name().map_or_else(inner, Into::into),
        }
    }

    fn type_within(&self, depth: usize) -> Type {
        if depth >= MAX_DEPTH {
            return Type::Opaque;
        }
        let Some(die) = self.type_entry() else { return Type::Opaque };
        let size = die.entry.byte_size().unwrap_or(0);
        let inner = || die.type_within(depth + 1);
        match die.entry.kind() {
            Kind::Enum if die.has(gimli::DW_AT_type) => {
                Type::Int { size, signed: matches!(inner(), Type::Int { signed: true, .. }) }
            }
            Kind::Base | Kind::Enum => die.base_type(size),
            Kind::Typedef if die.name().is_some_and(is_big_endian_typedef) => inner().big_endian(),
            Kind::Typedef | Kind::Qualified => inner(),
            Kind::Pointer => Type::Pointer { target: inner().into(), user: false },
            Kind::Array => {
                let mut dimensions = die.children();
                dimensions.retain(|child| child.tag() == gimli::DW_TAG_subrange_type);
                dimensions.iter().take(MAX_DEPTH).rfold(inner(), |element, dimension| Type::Array {
                    element: element.into(),
                    length: dimension.entry.element_count(),
                })
            }
            Kind::Composite => {
                let id = (die.unit_index as u64) << 32 | die.entry.offset().0 as u64;
                Type::Composite { id, size }
            }
            Kind::Vector | Kind::Other => Type::Opaque,
        }
    }

    fn base_type(&self, size: u64) -> Type {
        let ty = match self.entry.encoding() {
            Encoding::Int { signed } => Type::Int { size, signed },
            Encoding::Bool => Type::Int { size, signed: false },
            Encoding::Float => Type::Float { size },
            Encoding::ComplexFloat => {
                Type::Array { element: Type::Float { size: size / 2 }.into(), length: 2 }
            }
        };
        match self.attr(gimli::DW_AT_endianity) {
            Some(AttributeValue::Endianity(gimli::DW_END_big)) => ty.big_endian(),
            _ => ty,
        }
    }

    /// The members of a struct that begins at bit `start` of the outermost one.
    fn members(&self, start: u64, depth: usize, budget: &mut usize) -> Vec<Member> {
        let (mut own, mut inherited) = (Vec::new(), Vec::new());
        for child in self.definition().unwrap_or_else(|| self.clone()).children() {
            let is_part = matches!(child.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance);
            if !is_part || *budget == 0 {
                continue;
            }
            let Some(offset) = child.entry.bit_offset(|| child.ty().size()) else { continue };
            *budget -= 1;
            let (ty, bit_offset) = (child.ty(), start.saturating_add(offset));
            if let Some(name) = child.name() {
                own.push(Member {
                    name: name.into(),
                    ty,
                    bit_offset,
                    bit_size: child.entry.bit_size(),
                });
            } else if let Type::Composite { id, .. } = ty
                && depth < MAX_DEPTH
                && let Some(inner) = self.debug.composite(id)
            {
                let list =
                    if child.tag() == gimli::DW_TAG_member { &mut own } else { &mut inherited };
                list.extend(inner.members(bit_offset, depth + 1, budget));
            }
        }
        // A class's own members come first, and so hide those that it inherits.
        own.append(&mut inherited);
        own
    }

    /// The struct itself, or if this unit only declares it, the one in another unit.
    pub(super) fn definition(&self) -> Option<Self> {
        if !self.has(gimli::DW_AT_declaration) {
            return Some(self.clone());
        }
        let known = self.debug.definitions.borrow().get(&self.id()).copied();
        let id = known.unwrap_or_else(|| self.find_definition().map(|found| found.id()));
        self.debug.definitions.borrow_mut().insert(self.id(), id);
        self.debug.die(id?)
    }

    fn find_definition(&self) -> Option<Self> {
        let name = self.name()?;
        let is_it = |die: &Self| {
            die.tag() == self.tag()
                && !die.has(gimli::DW_AT_declaration)
                && !die.has(gimli::DW_AT_signature)
                && die.name() == Some(name)
                && die.prefix() == self.prefix()
        };
        let in_type_unit = || {
            let first = self.debug.units.list.len();
            self.debug
                .top_level_dies_of(first..first + self.debug.type_units().list.len())
                .find(is_it)
        };
        self.debug.top_level_dies(self.unit_index).find(is_it).or_else(in_type_unit)
    }
}
