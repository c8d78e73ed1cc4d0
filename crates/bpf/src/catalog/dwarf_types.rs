//! Builds a [`Type`] from an object's DWARF.

use gimli::AttributeValue;
use probeline_ctypes::payload::{Budget, Field, Shape, Type};
use probeline_symbols::probes::dwarf_type::{Encoding, Kind, TypeEntry};

use super::dwarf::{Die, Dwarf, TypeId, is_struct, name, reference};

impl<'a> Dwarf<'a> {
    /// A type without its typedefs and qualifiers, and the last of those typedefs.
    fn resolve(&self, (index, mut offset): TypeId) -> Option<(Die<'a>, &'a str)> {
        let (unit, mut typedef) = (self.unit(index), "");
        for _ in 0..probeline_ctypes::btf::MAX_DEPTH {
            let entry = unit.entry(offset).ok()?;
            match entry.kind() {
                Kind::Typedef => typedef = name(unit, &entry),
                Kind::Qualified => {}
                _ => return Some((entry, typedef)),
            }
            offset = reference(&entry, gimli::DW_AT_type)?;
        }
        None
    }

    /// Whether one of a type's typedefs says that it is big-endian.
    fn is_big_endian(&self, (index, offset): TypeId) -> bool {
        let unit = self.unit(index);
        let chain = std::iter::successors(unit.entry(offset).ok(), |outer| {
            unit.entry(reference(outer, gimli::DW_AT_type)?).ok()
        });
        chain.take(probeline_ctypes::btf::MAX_DEPTH).any(|entry| {
            entry.kind() == Kind::Typedef
                && probeline_ctypes::btf::is_big_endian_typedef(name(unit, &entry))
        })
    }

    /// What a pointer points to. `None` for `void *`, and for any other kind of type.
    pub fn pointee(&self, id: TypeId) -> Option<TypeId> {
        let (entry, _) = self.resolve(id).filter(|it| it.0.kind() == Kind::Pointer)?;
        Some((id.0, reference(&entry, gimli::DW_AT_type)?))
    }

    /// The size of a struct or union, without reading its fields.
    pub fn struct_size(&self, id: TypeId) -> Option<u32> {
        self.resolve(id).filter(|(entry, _)| is_struct(entry))?.0.byte_size()?.try_into().ok()
    }

    /// `None` if it has no layout, is unsound, or is past the budget.
    pub fn read_type(&self, id: TypeId, budget: &mut Budget) -> Option<Type> {
        budget.nested(|budget| {
            let (entry, typedef) = self.resolve(id)?;
            let unit = self.unit(id.0);
            let own_name = name(unit, &entry);
            let inner = |entry: &Die, budget: &mut Budget| {
                self.read_type((id.0, reference(entry, gimli::DW_AT_type)?), budget)
            };
            let shape = match entry.kind() {
                Kind::Pointer => return Type::new("", 8, Shape::Pointer),
                Kind::Base => match entry.encoding() {
                    Encoding::Bool => Shape::Bool,
                    Encoding::Float => Shape::Float,
                    Encoding::Int { signed } if own_name == "char" => Shape::Char { signed },
                    Encoding::Int { signed } => Shape::Integer { signed },
                    Encoding::ComplexFloat => Shape::Integer { signed: false },
                },
                Kind::Array | Kind::Vector => {
                    let dimensions = self.children(id.0, &entry, budget)?;
                    let element = inner(&entry, budget).filter(|_| dimensions.len() <= 8)?;
                    return dimensions.iter().try_rfold(element, |element, dimension| {
                        Type::array(element, dimension.element_count().try_into().ok()?)
                    });
                }
                Kind::Enum => {
                    let signed = inner(&entry, budget).is_some_and(|base| base.is_signed());
                    let value = |entry: Die<'a>| {
                        let value = match entry.attr_value(gimli::DW_AT_const_value)? {
                            AttributeValue::Sdata(value) => value,
                            other => other.udata_value()? as i64,
                        };
                        Some((name(unit, &entry).into(), value))
                    };
                    let values = self.children(id.0, &entry, budget)?.into_iter().map(value);
                    Shape::Enum { signed, values: values.collect::<Option<_>>()? }
                }
                Kind::Composite => {
                    let mut members = self.children(id.0, &entry, budget)?;
                    members.retain(|member| member.tag() == gimli::DW_TAG_member);
                    let fields = members
                        .iter()
                        .map(|member| field(member, name(unit, member), inner(member, budget)?));
                    Shape::Struct(fields.collect::<Option<_>>()?)
                }
                _ => return None,
            };
            let size = entry.byte_size()?.try_into().ok()?;
            let read = Type::new(own_name, size, shape)?.known_as(typedef);
            Some(if self.is_big_endian(id) { read.big_endian() } else { read })
        })
    }

    fn children(&self, unit: usize, of: &Die, budget: &mut Budget) -> Option<Vec<Die<'a>>> {
        let unit = self.unit(unit);
        let mut tree = unit.entries_tree(Some(of.offset())).ok()?;
        let (mut children, mut found) = (tree.root().ok()?.children(), Vec::new());
        while let Some(child) = children.next().ok()? {
            budget.spend(1)?;
            found.push(child.entry().clone());
        }
        Some(found)
    }
}

fn field(member: &Die, name: &str, of: Type) -> Option<Field> {
    let bit_offset = member.bit_offset(|| of.size().into())?.try_into().ok()?;
    Some(Field { name: name.into(), bit_offset, bits: member.bit_size().try_into().ok()?, of })
}
