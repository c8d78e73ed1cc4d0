//! Infers the type that one call sends, from the variable that holds the data, or else from its
//! size.

use std::collections::HashMap;

use probeline_ctypes::payload::{Shape, Type};

use super::Catalog;
use super::dwarf::{Dwarf, Local, VariableLocation};
use super::roles::Roles;
use crate::survey::{Address, Output, PayloadOrigin};

/// What one call sends.
pub(super) enum Finding {
    Typed(Type),
    Untyped,
    Perhaps(Vec<Type>),
}

impl Finding {
    pub fn types(&self) -> &[Type] {
        match self {
            Self::Typed(of) => std::slice::from_ref(of),
            Self::Untyped => &[],
            Self::Perhaps(types) => types,
        }
    }

    /// Combines the variables that may be the payload, each given with its name.
    fn of<'a>(parts: impl IntoIterator<Item = (&'a str, &'a Type)>) -> Option<Self> {
        let (mut types, mut has_bytes) = (Vec::new(), false);
        for (name, of) in parts {
            let is_bytes = of.is_byte_array() || of.is_byte() && of.name() == "char";
            if is_bytes {
                has_bytes = true;
            } else if let Some(of) = of.clone().into_struct(name)
                && !types.contains(&of)
            {
                types.push(of);
            }
        }
        match types.len() {
            0 => has_bytes.then_some(Self::Untyped),
            1 if !has_bytes => types.pop().map(Self::Typed),
            _ => Some(Self::Perhaps(types)),
        }
    }
}

/// Infers the payload types of the calls in one object.
pub(super) struct Inferrer<'a, 'b> {
    catalog: &'b Catalog<'a>,
    dwarf: Dwarf<'b>,
    locals: HashMap<Address, Vec<Local<'b>>>,
    roles: Roles<'a>,
    /// The structs in BTF, by size.
    structs: HashMap<u32, Vec<probeline_ctypes::btf::TypeId>>,
}

impl<'a, 'b> Inferrer<'a, 'b> {
    pub fn new(catalog: &'b Catalog<'a>) -> Self {
        let dwarf = Dwarf::new(&catalog.dwarf);
        let mut structs: HashMap<_, Vec<_>> = HashMap::new();
        catalog.btf_structs().for_each(|(id, _, size)| structs.entry(size).or_default().push(id));
        let (locals, roles) = (dwarf.locals(), catalog.roles());
        Self { catalog, locals, dwarf, roles, structs }
    }

    pub fn examine(&self, output: &Output) -> Finding {
        let traced = match &output.source {
            &PayloadOrigin::Stack { function, offset, frame_size } => {
                self.on_stack(output, function, offset, frame_size)
            }
            PayloadOrigin::MapValue { map, offset } => {
                let value = self.catalog.maps.get(map).and_then(|types| types.value.as_ref());
                value.map(|of| within("value", of, *offset, output.size))
            }
            PayloadOrigin::Global { section, offset } => {
                let mut all = self.catalog.variables.iter().rev();
                let found = all.find(|it| it.section == *section && it.offset <= *offset);
                // A global without a type is a string constant.
                let typed = found.and_then(|it| Some((it, it.of.as_ref()?)));
                Some(typed.map_or(Finding::Untyped, |(variable, of)| {
                    let name = variable.name.rsplit('.').next().unwrap_or_default();
                    within(name, of, offset - variable.offset, output.size)
                }))
            }
            PayloadOrigin::Reservation { holders } => self.reserved(output, holders),
            PayloadOrigin::Unknown => None,
        };
        traced.or_else(|| self.by_size(output)).unwrap_or(Finding::Untyped)
    }

    fn locals_of(&self, function: Address) -> &[Local<'_>] {
        self.locals.get(&function).map_or(&[], Vec::as_slice)
    }

    fn read(&self, id: super::dwarf::TypeId) -> Option<Type> {
        self.catalog.spend(|budget| self.dwarf.read_type(id, budget))
    }

    fn on_stack(&self, output: &Output, function: Address, at: i32, used: u32) -> Option<Finding> {
        let mut slots = Vec::new();
        for local in self.locals_of(function) {
            let locations = || {
                local.locations.iter().filter_map(|(range, location)| match *location {
                    VariableLocation::Frame(start) => {
                        Some((range, i64::from(i16::try_from(start).ok()?)))
                    }
                    VariableLocation::Register(_) | VariableLocation::Unknown => None,
                })
            };
            let here = locations().find(|(range, _)| range.contains(&output.at));
            let Some((_, start)) = here.or_else(|| locations().next()) else { continue };
            slots.extend(self.read(local.of).map(|of| (local.name, of, start, here.is_some())));
        }
        // The frame is larger than the code shows if the bottom of its lowest variable is unused.
        let tops = slots.iter().map(|(_, of, start, _)| (start + i64::from(of.size()) + 7) & !7);
        let frame_size = tops.fold(i64::from(used), i64::max);
        let (mut in_scope, mut elsewhere, mut covering) = (Vec::new(), Vec::new(), Vec::new());
        for (name, of, start, is_here) in &slots {
            let start = if *start < 0 { *start } else { start - frame_size };
            let offset = u32::try_from(i64::from(at) - start).ok();
            let Some(offset) = offset.filter(|&offset| offset < of.size()) else { continue };
            let found = part(name, of, offset, output.size);
            covering.push(found);
            if *is_here {
                in_scope.extend(found);
            } else if offset == 0 && output.size == Some(of.size()) {
                // Variables of different scopes share stack slots, and a call that the compiler
                // merged is in neither scope.
                elsewhere.extend(found);
            }
        }
        let unlocated = self.unlocated(output, function);
        let of_its_size = unlocated.iter().filter(|(_, of)| output.size == Some(of.size()));
        elsewhere.extend(of_its_size.map(|(name, of)| (*name, of)));
        let mut found = Finding::of(in_scope).or_else(|| Finding::of(elsewhere));
        // If the call is in another function, none of this function's scopes contain it.
        if function != output.function {
            found = found.or_else(|| Finding::of(covering.iter().flatten().copied()));
        }
        let may_be_inside = unlocated.iter().any(|(_, of)| output.size < Some(of.size()));
        found.or((may_be_inside || !covering.is_empty()).then_some(Finding::Untyped))
    }

    /// The variables that have no location in DWARF, and that the call could be sending.
    fn unlocated(&self, output: &Output, function: Address) -> Vec<(&str, Type)> {
        let is_unlocated = |local: &&Local| {
            local.locations.iter().any(|(scope, location)| {
                *location == VariableLocation::Unknown
                    && (function != output.function || scope.contains(&output.at))
            })
        };
        let locals = self.locals_of(function).iter().filter(is_unlocated);
        let typed = locals.filter_map(|local| Some((local.name, self.read(local.of)?)));
        // Unused numbers and pointers are too common to mean anything.
        typed
            .filter(|(_, of)| matches!(of.shape(), Shape::Struct(_) | Shape::Array { .. }))
            .collect()
    }

    /// Infers a ring buffer record's type from the pointers that the reservation is assigned to.
    fn reserved(&self, output: &Output, holders: &[(Address, u8)]) -> Option<Finding> {
        let holds = |local: &&Local| {
            local.locations.iter().any(|(range, location)| {
                let is_its_register =
                    |register: u8| *location == VariableLocation::Register(register.into());
                holders
                    .iter()
                    .any(|(at, register)| range.contains(at) && is_its_register(*register))
            })
        };
        let pointers: Vec<_> = self.locals_of(output.function).iter().filter(holds).collect();
        let target = |local: &&Local<'_>| self.read(self.dwarf.pointee(local.of)?);
        let targets: Vec<_> =
            pointers.iter().filter_map(|it| Some((it.name, target(it)?))).collect();
        let those = |test: &dyn Fn(&Type) -> bool| {
            Finding::of(targets.iter().filter(|(_, of)| test(of)).map(|(name, of)| (*name, of)))
        };
        let found = those(&|of| output.size == Some(of.size()));
        let found = found.or_else(|| those(&|of| !of.fields().is_empty()));
        // A `void *` may be cast later, to a pointer whose register the survey did not note.
        found.or_else(|| match self.by_size(output).filter(|_| !pointers.is_empty()) {
            Some(Finding::Typed(of)) => Some(Finding::Perhaps(vec![of])),
            other => other,
        })
    }

    /// The one struct of the payload's size that the function points to, or else that BTF has.
    fn by_size(&self, output: &Output) -> Option<Finding> {
        let size = output.size?;
        let is_own = |of: &Type| !self.roles.foreign_names.contains(of.name());
        let is_on_stack = matches!(output.source, PayloadOrigin::Stack { .. });
        let locals = if is_on_stack { &[] } else { self.locals_of(output.function) };
        let targets = locals.iter().filter_map(|local| self.dwarf.pointee(local.of));
        let targets = targets.filter(|&id| self.dwarf.struct_size(id) == Some(size));
        let mut types: Vec<_> = targets.filter_map(|id| self.read(id)).filter(is_own).collect();
        if types.is_empty() {
            let structs = self.structs.get(&size).into_iter().flatten();
            types.extend(structs.filter_map(|&id| self.catalog.btf_type(id)).filter(is_own));
        }
        // A legacy map declares no type for its values, so having another role does not rule a
        // struct out.
        let is_value = matches!(output.source, PayloadOrigin::MapValue { .. });
        Some(match Finding::of(types.iter().map(|of| ("", of)))? {
            Finding::Typed(of)
                if self.roles.otherwise_used_names.contains(of.name()) && !is_value =>
            {
                Finding::Perhaps(vec![of])
            }
            finding => finding,
        })
    }
}

fn within(name: &str, of: &Type, offset: u32, size: Option<u32>) -> Finding {
    Finding::of(part(name, of, offset, size)).unwrap_or(Finding::Untyped)
}

/// The part of a variable that starts at `offset` and has this size, or whose start is sent.
fn part<'a>(
    name: &'a str,
    of: &'a Type,
    offset: u32,
    size: Option<u32>,
) -> Option<(&'a str, &'a Type)> {
    if u64::from(offset) + u64::from(size.unwrap_or(1)) > of.size().into() {
        return None;
    }
    if offset == 0 && size == Some(of.size()) || of.is_byte_array() {
        return Some((name, of));
    }
    let inner: Vec<_> = match of.shape() {
        Shape::Array { element, .. } => {
            Vec::from_iter(part(name, element, offset.checked_rem(element.size())?, size))
        }
        Shape::Struct(fields) => (fields.iter().filter(|field| field.bits == 0))
            .filter_map(|it| part(&it.name, &it.of, offset.checked_sub(it.bit_offset / 8)?, size))
            .collect(),
        _ => return None,
    };
    let mut exact = inner.iter().filter(|(_, inner)| size == Some(inner.size()));
    match (exact.next(), exact.next(), &inner[..]) {
        (Some(&only), None, _) => Some(only),
        // A struct around nothing but a buffer is scratch space.
        (_, _, &[only]) if offset > 0 || of.fields().len() == 1 && only.1.is_byte_array() => {
            Some(only)
        }
        _ => (offset == 0).then_some((name, of)),
    }
}
