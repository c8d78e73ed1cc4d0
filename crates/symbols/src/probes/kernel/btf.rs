//! The kernel's types and prototypes.

use probeline_ctypes::btf::{Btf, Kind, MAX_DEPTH, TypeId};
use probeline_ctypes::payload::IntType;

use crate::probes::Declaration;
use crate::probes::arguments::types::{Member, Type, Types};

pub(super) struct Prototype {
    pub returns: Type,
    pub parameters: Vec<(Declaration, Type)>,
    /// The type of its result, as C spells it.
    pub result: String,
}

/// The prototype of the function whose [`Kind::Function`] refers to `id`.
pub(super) fn prototype(btf: &Btf, id: TypeId) -> Option<Prototype> {
    let Kind::Prototype { returns, parameters } = btf.get(id)?.kind else { return None };
    // A last parameter of type void stands for `...`.
    let parameters = parameters.into_iter().filter(|&(_, id)| id != 0);
    let declare = |(name, id): (&str, TypeId)| {
        (Declaration { name: name.into(), c_type: btf.spell(id) }, convert(btf, id, 0))
    };
    let parameters = parameters.map(declare).collect();
    Some(Prototype { returns: convert(btf, returns, 0), parameters, result: btf.spell(returns) })
}

fn convert(btf: &Btf, id: TypeId, depth: usize) -> Type {
    if depth >= MAX_DEPTH {
        return Type::Opaque;
    }
    let Some(found) = btf.resolve(id) else { return Type::Opaque };
    let inner = |id| Box::new(convert(btf, id, depth + 1));
    match found.kind {
        Kind::Int { size, signed } | Kind::Enum { size, signed, .. } => {
            let integer = Type::Int { size: size.into(), signed };
            if btf.is_big_endian(id) { integer.big_endian() } else { integer }
        }
        Kind::Float { size } => Type::Float { size: size.into() },
        Kind::Pointer(target) => {
            // `__user` leaves this tag when clang builds the kernel.
            Type::Pointer { target: inner(target), user: btf.has_tag(target, "user") }
        }
        Kind::Array { element, length } => {
            Type::Array { element: inner(element), length: length.into() }
        }
        Kind::Composite { size, .. } => Type::Composite { id: found.id.into(), size: size.into() },
        _ => Type::Opaque,
    }
}

/// The type that C spells this way, such as `const char *`. An unknown one is a plain word.
pub(super) fn spelled(btf: Option<&Btf>, text: &str) -> Type {
    const NOISE: [&str; 7] = ["", "const", "volatile", "__user", "struct", "union", "enum"];
    let words: Vec<_> = text.split([' ', '*']).filter(|word| !NOISE.contains(word)).collect();
    let in_btf = || {
        let [name] = words[..] else { return None };
        let declared = btf?.named(name).filter(|ty| !matches!(ty.kind, Kind::Int { .. }));
        declared.filter_map(|ty| Some(convert(btf?, ty.id, 0))).find(|ty| *ty != Type::Opaque)
    };
    let base = in_btf().or_else(|| {
        let integer = IntType::named(words.iter().copied(), size_of::<u64>())?;
        Some(Type::Int { size: integer.size() as u64, signed: integer.signed })
    });
    let base = base.unwrap_or(if text.contains('*') { Type::Opaque } else { Type::WORD });
    let stars = text.matches('*').take(MAX_DEPTH);
    stars.fold(base, |target, _| Type::Pointer { target: target.into(), user: true })
}

impl Types for Btf<'_> {
    fn members(&self, id: u64) -> Vec<Member> {
        let members = Btf::members(self, id as TypeId).into_iter().map(|member| Member {
            name: member.name.into(),
            ty: convert(self, member.type_id, 0),
            bit_offset: member.bit_offset.into(),
            bit_size: member.bit_size.into(),
        });
        members.collect()
    }
}
