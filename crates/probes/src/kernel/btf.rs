//! The kernel's types and prototypes.

use probeline_btf::{Btf, Kind, MAX_DEPTH, TypeId};

use crate::Declaration;
use crate::arguments::types::{Member, Type, Types};

pub(super) struct Prototype {
    pub returns: Type,
    pub parameters: Vec<(Declaration, Type)>,
    /// The type of its result, as C spells it.
    pub result: String,
}

/// One blob with the types of both. A module's ids and string offsets continue the kernel's.
pub(super) fn join(kernel: &[u8], module: &[u8]) -> Option<Vec<u8>> {
    fn parts(blob: &[u8]) -> Option<[&[u8]; 2]> {
        let word = |at: usize| Some(u32::from_ne_bytes(*blob.get(at..)?.first_chunk()?) as usize);
        let part = |at| blob.get(word(4)? + word(at)?..)?.get(..word(at + 4)?);
        Some([part(8)?, part(16)?])
    }
    let ([types, strings], [more_types, more_strings]) = (parts(kernel)?, parts(module)?);
    let size = types.len() + more_types.len();
    let header = [24, 0, size, size, strings.len() + more_strings.len()];
    let header = header.map(|word| (word as u32).to_ne_bytes());
    Some([&kernel[..4], header.as_flattened(), types, more_types, strings, more_strings].concat())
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
    let Some(found) = btf.resolve(id).filter(|_| depth < MAX_DEPTH) else { return Type::Opaque };
    let inner = |id| Box::new(convert(btf, id, depth + 1));
    match found.kind {
        Kind::Int { size, signed } | Kind::Enum { size, signed, .. } => {
            let integer = Type::Int { size: size.into(), signed };
            if btf.is_big_endian(id) { integer.big_endian() } else { integer }
        }
        Kind::Float { size } => Type::Float { size: size.into() },
        Kind::Pointer(target) => {
            Type::Pointer { target: inner(target), user: is_user(btf, target) }
        }
        Kind::Array { element, length } => {
            Type::Array { element: inner(element), length: length.into() }
        }
        Kind::Composite { size, .. } => Type::Composite { id: found.id.into(), size: size.into() },
        _ => Type::Opaque,
    }
}

/// Whether a pointer's target has the tag that `__user` leaves when clang builds the kernel.
fn is_user(btf: &Btf, target: TypeId) -> bool {
    let qualifiers = std::iter::successors(btf.get(target), |outer| match outer.kind {
        Kind::Qualified(next) => btf.get(next),
        _ => None,
    });
    qualifiers.take(MAX_DEPTH).any(|ty| matches!(ty.kind, Kind::Qualified(_)) && ty.name == "user")
}

/// The type that C spells this way, such as `const char *`. An unknown one is a plain word.
pub(super) fn spelled(btf: Option<&Btf>, text: &str) -> Type {
    const NOISE: [&str; 7] = ["", "const", "volatile", "__user", "struct", "union", "enum"];
    let all: Vec<_> = text.split([' ', '*']).collect();
    let words: Vec<_> = all.iter().filter(|word| !NOISE.contains(word)).collect();
    let has = |word| all.contains(&word);
    let integer = |size| Some(Type::Int { size, signed: !has("unsigned") });
    let base = match words[..] {
        _ if has("char") => integer(1),
        _ if has("short") => integer(2),
        _ if has("long") => integer(8),
        _ if has("int") || has("unsigned") => integer(4),
        [name] => btf.and_then(|btf| {
            btf.named(name).map(|ty| convert(btf, ty.id, 0)).find(|ty| *ty != Type::Opaque)
        }),
        _ => None,
    };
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
