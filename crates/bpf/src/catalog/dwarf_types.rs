//! Reads a type from DWARF.

use gimli::AttributeValue;
use probeline_payload::{Budget, Field, Shape, Type};

use super::dwarf::{Dwarf, Entry, TypeId, is_struct, name, reference};

fn number(entry: &Entry, attribute: gimli::DwAt) -> Option<u32> {
    entry.attr(attribute)?.udata_value()?.try_into().ok()
}

impl<'a> Dwarf<'a> {
    /// A type without its typedefs and qualifiers, and the last of those typedefs.
    fn resolve(&self, (index, mut offset): TypeId) -> Option<(Entry<'a>, &'a str)> {
        let (unit, mut typedef) = (self.unit(index), "");
        for _ in 0..probeline_btf::MAX_DEPTH {
            let entry = unit.entry(offset).ok()?;
            match entry.tag() {
                gimli::DW_TAG_typedef => typedef = name(unit, &entry),
                gimli::DW_TAG_const_type
                | gimli::DW_TAG_volatile_type
                | gimli::DW_TAG_restrict_type
                | gimli::DW_TAG_atomic_type => {}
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
        chain.take(probeline_btf::MAX_DEPTH).any(|entry| {
            entry.tag() == gimli::DW_TAG_typedef
                && probeline_btf::is_big_endian_typedef(name(unit, &entry))
        })
    }

    /// What a pointer points to. `None` for `void *`, and for any other kind of type.
    pub fn pointee(&self, id: TypeId) -> Option<TypeId> {
        let (entry, _) = self.resolve(id).filter(|it| it.0.tag() == gimli::DW_TAG_pointer_type)?;
        Some((id.0, reference(&entry, gimli::DW_AT_type)?))
    }

    /// The size of a struct or union, without reading its fields.
    pub fn struct_size(&self, id: TypeId) -> Option<u32> {
        number(&self.resolve(id).filter(|(entry, _)| is_struct(entry))?.0, gimli::DW_AT_byte_size)
    }

    /// `None` if it has no layout, is unsound, or is past the budget.
    pub fn read_type(&self, id: TypeId, budget: &mut Budget) -> Option<Type> {
        budget.nested(|budget| {
            let (entry, typedef) = self.resolve(id)?;
            let unit = self.unit(id.0);
            let own_name = name(unit, &entry);
            let inner = |entry: &Entry, budget: &mut Budget| {
                self.read_type((id.0, reference(entry, gimli::DW_AT_type)?), budget)
            };
            let shape = match entry.tag() {
                gimli::DW_TAG_pointer_type => return Type::new("", 8, Shape::Pointer),
                gimli::DW_TAG_base_type => base_shape(&entry, own_name)?,
                gimli::DW_TAG_array_type => {
                    let dimensions = self.children(id.0, &entry, budget)?;
                    let lengths = dimensions.iter().map(|range| {
                        let past_last = || number(range, gimli::DW_AT_upper_bound)?.checked_add(1);
                        number(range, gimli::DW_AT_count).or_else(past_last).unwrap_or(0)
                    });
                    let element = inner(&entry, budget).filter(|_| dimensions.len() <= 8)?;
                    return lengths.rev().try_fold(element, Type::array);
                }
                gimli::DW_TAG_enumeration_type => {
                    let signed = inner(&entry, budget).is_some_and(|base| base.is_signed());
                    let value = |entry: Entry<'a>| {
                        let value = match entry.attr_value(gimli::DW_AT_const_value)? {
                            AttributeValue::Sdata(value) => value,
                            other => other.udata_value()? as i64,
                        };
                        Some((name(unit, &entry).into(), value))
                    };
                    let values = self.children(id.0, &entry, budget)?.into_iter().map(value);
                    Shape::Enum { signed, values: values.collect::<Option<_>>()? }
                }
                _ if is_struct(&entry) => {
                    let mut members = self.children(id.0, &entry, budget)?;
                    members.retain(|member| member.tag() == gimli::DW_TAG_member);
                    let fields = members
                        .iter()
                        .map(|member| field(member, name(unit, member), inner(member, budget)?));
                    Shape::Struct(fields.collect::<Option<_>>()?)
                }
                _ => return None,
            };
            let size = number(&entry, gimli::DW_AT_byte_size)?;
            let read = Type::new(own_name, size, shape)?.known_as(typedef);
            Some(if self.is_big_endian(id) { read.big_endian() } else { read })
        })
    }

    fn children(&self, unit: usize, of: &Entry, budget: &mut Budget) -> Option<Vec<Entry<'a>>> {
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

fn base_shape(entry: &Entry, name: &str) -> Option<Shape> {
    let AttributeValue::Encoding(encoding) = entry.attr_value(gimli::DW_AT_encoding)? else {
        return None;
    };
    let signed = [gimli::DW_ATE_signed, gimli::DW_ATE_signed_char].contains(&encoding);
    Some(match encoding {
        gimli::DW_ATE_boolean => Shape::Bool,
        gimli::DW_ATE_float => Shape::Float,
        _ if name == "char" => Shape::Char { signed },
        _ => Shape::Integer { signed },
    })
}

fn field(member: &Entry, name: &str, of: Type) -> Option<Field> {
    let bits = number(member, gimli::DW_AT_bit_size).unwrap_or(0);
    let start = match member.attr(gimli::DW_AT_data_member_location) {
        Some(_) => i64::from(number(member, gimli::DW_AT_data_member_location)?) * 8,
        None => number(member, gimli::DW_AT_data_bit_offset).unwrap_or(0).into(),
    };
    // The older form counts from the top of a storage unit, and is negative in a packed struct.
    let within = match member.attr_value(gimli::DW_AT_bit_offset) {
        None => 0,
        Some(from_top) => {
            let from_top = from_top.udata_value().map(|it| it as i64).or(from_top.sdata_value())?;
            let unit = number(member, gimli::DW_AT_byte_size).unwrap_or(of.size());
            (i64::from(unit) * 8 - i64::from(bits)).checked_sub(from_top)?
        }
    };
    let bit_offset = start.checked_add(within)?.try_into().ok()?;
    Some(Field { name: name.into(), bit_offset, bits, of })
}
