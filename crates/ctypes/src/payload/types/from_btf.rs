//! Reads a type from BTF.

use super::{Budget, Field, Shape, Type};
use crate::btf::{Btf, Encoding, Kind, TypeId};

/// `None` if it has no layout, is unsound, or is past the budget.
pub fn from_btf(btf: &Btf, id: TypeId, budget: &mut Budget) -> Option<Type> {
    budget.nested(|budget| {
        let found = btf.resolve(id)?;
        let (size, shape) = match found.kind {
            Kind::Int { size, signed } => match btf.encoding(found.id)? {
                Encoding::Bool => (size, Shape::Bool),
                _ if found.name == "char" => (size, Shape::Char { signed }),
                _ => (size, Shape::Integer { signed }),
            },
            Kind::Float { size } => (size, Shape::Float),
            Kind::Pointer(_) => (8, Shape::Pointer),
            Kind::Array { element, length } => {
                return Type::array(from_btf(btf, element, budget)?, length);
            }
            Kind::Enum { size, signed, values } => {
                budget.spend(values.len())?;
                // Before BTF had a flag for the sign, every value was stored in 32 bits.
                let mask = if signed || size >= 8 { -1 } else { (1 << (8 * size)) - 1 };
                let value = |(name, value): (&str, i64)| {
                    (name.len() <= super::MAX_NAME).then(|| (name.into(), value & mask))
                };
                let values = values.into_iter().map(value).collect::<Option<_>>()?;
                (size, Shape::Enum { signed, values })
            }
            Kind::Composite { size, members } => {
                budget.spend(members.len())?;
                let field = |member: crate::btf::Member| {
                    Some(Field {
                        name: Some(member.name).filter(|it| it.len() <= super::MAX_NAME)?.into(),
                        bit_offset: member.bit_offset,
                        bits: member.bit_size,
                        of: from_btf(btf, member.type_id, budget)?,
                    })
                };
                (size, Shape::Struct(members.into_iter().map(field).collect::<Option<_>>()?))
            }
            _ => return None,
        };
        let mut read = Type::new(found.name, size, shape)?;
        if btf.is_big_endian(id) {
            read = read.big_endian();
        }
        Some(match btf.typedefs(id).last() {
            Some(name) if found.name.is_empty() => read.known_as(name),
            _ => read,
        })
    })
}
