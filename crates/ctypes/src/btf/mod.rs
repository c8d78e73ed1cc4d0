//! BTF, the type information of the kernel and of BPF objects.
//!
//! Parsing only notes where each type starts, so the kernel's 100,000 types cost one quick pass.

mod byte_order;
mod extension;
pub mod spelling;
mod types;

use std::collections::BTreeSet;

pub use byte_order::is_big_endian_typedef;
pub use extension::{CoreRelocation, CoreTarget};
pub use types::{Encoding, Kind, Member, Type, TypeId};

const MAGIC: u16 = 0xeb9f;
/// The kernel allows no longer chain of typedefs and qualifiers, nor deeper nesting.
pub const MAX_DEPTH: usize = 32;

/// The bytes are not BTF in this machine's byte order, or are cut short.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the type information (BTF) is damaged")]
pub struct Damaged;

/// An indexed BTF blob.
pub struct Btf<'a> {
    bytes: &'a [u8],
    strings: &'a [u8],
    /// Where in `bytes` each type starts. Id 0, `void`, has no entry.
    starts: Vec<usize>,
    /// The blob that this one continues: its ids and string offsets come first.
    base: Option<&'a Btf<'a>>,
}

impl<'a> Btf<'a> {
    /// Indexes `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Damaged> {
        Self::index(bytes).ok_or(Damaged)
    }

    /// Indexes a module's `bytes`, which continue the kernel's. The result has the types of both.
    pub fn parse_split(base: &'a Btf<'a>, bytes: &'a [u8]) -> Result<Self, Damaged> {
        if base.base.is_some() {
            return Err(Damaged);
        }
        Ok(Self { base: Some(base), ..Self::parse(bytes)? })
    }

    fn index(bytes: &'a [u8]) -> Option<Self> {
        bytes.strip_prefix(&MAGIC.to_ne_bytes())?;
        let part = |at| {
            let start = word(bytes, 4)? as usize + word(bytes, at)? as usize;
            Some(start..start + word(bytes, at + 4)? as usize)
        };
        let (types, strings) = (part(8)?, bytes.get(part(16)?)?);
        let bytes = bytes.get(..types.end)?;
        let mut starts = Vec::new();
        let mut at = types.start;
        while at < types.end {
            starts.push(at);
            at += types::encoded_size(word(bytes, at + 4)?)?;
        }
        (at == types.end).then_some(Self { bytes, strings, starts, base: None })
    }

    fn base_count(&self) -> TypeId {
        self.base.map_or(0, |base| base.starts.len() as TypeId)
    }

    /// The id of every type but `void`.
    pub fn ids(&self) -> impl Iterator<Item = TypeId> + use<> {
        1..=self.base_count() + self.starts.len() as TypeId
    }

    /// Where in this blob one of its own types is encoded. Its first word is its name's offset.
    pub fn position(&self, id: TypeId) -> Option<usize> {
        self.starts.get(id.checked_sub(self.base_count() + 1)? as usize).copied()
    }

    /// The bytes from a type's start on.
    fn encoded(&self, id: TypeId) -> Option<&'a [u8]> {
        let owner = self.base.filter(|_| id <= self.base_count()).unwrap_or(self);
        owner.bytes.get(owner.position(id)?..)
    }

    /// A type.
    pub fn get(&self, id: TypeId) -> Option<Type<'a>> {
        if id == 0 { Some(Type::VOID) } else { types::decode(self, id) }
    }

    /// The types with this name, those of the base first.
    pub fn named(&self, name: &str) -> impl Iterator<Item = Type<'a>> {
        let has_name = move |id| {
            let text = self.strings_from(word(self.encoded(id)?, 0)?)?;
            text.strip_prefix(name.as_bytes())?.strip_prefix(b"\0")
        };
        self.ids().filter(move |&id| has_name(id).is_some()).filter_map(|id| self.get(id))
    }

    /// The structs, unions and enums with any of these names, in one pass.
    pub fn named_any(&self, names: &BTreeSet<&str>) -> impl Iterator<Item = Type<'a>> {
        let has_name = move |id| {
            let encoded = self.encoded(id).filter(|encoded| types::has_members(encoded))?;
            names.get(self.string(word(encoded, 0)?)?)
        };
        let ids = self.ids().take(if names.is_empty() { 0 } else { usize::MAX });
        ids.filter(move |&id| has_name(id).is_some()).filter_map(|id| self.get(id))
    }

    /// What a [`Kind::Int`] stands for. `None` for any other type.
    pub fn encoding(&self, id: TypeId) -> Option<Encoding> {
        types::encoding(self.encoded(id)?)
    }

    /// Whether a [`Kind::Composite`] is a union.
    pub fn is_union(&self, id: TypeId) -> bool {
        self.encoded(id).is_some_and(types::is_union)
    }

    /// Whether a type's typedefs and qualifiers include this tag. `__user` is the tag `user` on
    /// the type that is pointed to.
    pub fn has_tag(&self, id: TypeId, tag: &str) -> bool {
        self.layers(id).any(|layer| matches!(layer.kind, Kind::Qualified(_)) && layer.name == tag)
    }

    /// The names of the typedefs that lead to a type's definition, outermost first.
    pub fn typedefs(&self, id: TypeId) -> impl Iterator<Item = &'a str> {
        self.layers(id).filter(|layer| matches!(layer.kind, Kind::Typedef(_))).map(|it| it.name)
    }

    /// A type without its typedefs and qualifiers.
    pub fn resolve(&self, id: TypeId) -> Option<Type<'a>> {
        self.layers(id).find(|layer| !matches!(layer.kind, Kind::Typedef(_) | Kind::Qualified(_)))
    }

    /// A type, and then what each typedef or qualifier refers to.
    fn layers(&self, id: TypeId) -> impl Iterator<Item = Type<'a>> {
        let inner = |outer: &Type| match outer.kind {
            Kind::Typedef(next) | Kind::Qualified(next) => self.get(next),
            _ => None,
        };
        std::iter::successors(self.get(id), inner).take(MAX_DEPTH)
    }

    /// The members of a struct or union, with those of its unnamed members in their place.
    pub fn members(&self, id: TypeId) -> Vec<Member<'a>> {
        let mut found = Vec::new();
        // Forged types can nest without end.
        let mut budget = usize::from(u16::MAX);
        let mut pending = vec![Member { name: "", type_id: id, bit_offset: 0, bit_size: 0 }];
        while budget > 0
            && let Some(member) = pending.pop()
        {
            if !member.name.is_empty() {
                found.push(member);
            } else if let Some(Kind::Composite { members, .. }) =
                self.resolve(member.type_id).map(|outer| outer.kind)
            {
                budget = budget.saturating_sub(members.len());
                pending.extend(members.into_iter().rev().map(|inner| Member {
                    bit_offset: inner.bit_offset.saturating_add(member.bit_offset),
                    ..inner
                }));
            }
        }
        found
    }

    /// The offset in bytes of a member of the struct with this name.
    pub fn offset_of(&self, structure: &str, member: &str) -> Option<u32> {
        let mut members = self.named(structure).flat_map(|found| self.members(found.id));
        members.find(|candidate| candidate.name == member).map(|found| found.bit_offset / 8)
    }

    fn strings_from(&self, offset: u32) -> Option<&'a [u8]> {
        let base = self.base.map_or(&[][..], |base| base.strings);
        match (offset as usize).checked_sub(base.len()) {
            Some(own) => self.strings.get(own..),
            None => base.get(offset as usize..),
        }
    }

    fn string(&self, offset: u32) -> Option<&'a str> {
        // Without a limit, each member of a forged blob could have a name as long as the blob.
        const LONGEST: usize = 4096;
        let rest = self.strings_from(offset)?;
        std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(LONGEST)]).ok()?.to_str().ok()
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    bytes.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct task { int flags; union { pid_t pid; }; }` and `enum { LOW = -1 }`.
    fn blob() -> Vec<u8> {
        let strings = b"\0int\0pid_t\0pid\0task\0flags\0LOW\0";
        let types: &[&[u32]] = &[
            &[1, 1 << 24, 4, 1 << 24 | 32],
            &[5, 8 << 24, 1],
            &[0, 5 << 24 | 1, 4, 11, 2, 0],
            &[15, 4 << 24 | 2, 8, 20, 1, 0, 0, 3, 32],
            &[0, 1 << 31 | 6 << 24 | 1, 4, 26, u32::MAX],
        ];
        assemble(types, strings)
    }

    fn assemble(types: &[&[u32]], strings: &[u8]) -> Vec<u8> {
        let size = types.concat().len() as u32 * 4;
        let header = [1 << 16 | u32::from(MAGIC), 24, 0, size, size, strings.len() as u32];
        let words = header.into_iter().chain(types.concat());
        words.flat_map(u32::to_ne_bytes).chain(strings.iter().copied()).collect()
    }

    #[test]
    fn a_split_blob_continues_the_ids_and_strings_of_its_base() {
        let bytes = blob();
        let base = Btf::parse(&bytes).unwrap();
        // `struct job { pid_t pid; }`, `pid_t __user` and `_Bool`. The base has 30 bytes of text.
        let types: &[&[u32]] =
            &[&[30, 4 << 24 | 1, 4, 11, 2, 0], &[34, 18 << 24, 2], &[39, 1 << 24, 1, 4 << 24 | 8]];
        let bytes = assemble(types, b"job\0user\0_Bool\0");
        let module = Btf::parse_split(&base, &bytes).unwrap();
        assert_eq!(module.ids().last(), Some(8));
        assert_eq!(module.named("job").next().unwrap().id, 6);
        assert_eq!(module.offset_of("job", "pid"), Some(0));
        assert_eq!(module.offset_of("task", "pid"), Some(4));
        assert_eq!(module.resolve(7).unwrap().name, "int");
        assert!(module.has_tag(7, "user") && !module.has_tag(2, "user"));
        assert_eq!(
            [1, 2, 8].map(|id| module.encoding(id)),
            [Some(Encoding::Number), None, Some(Encoding::Bool)]
        );
        assert!(module.is_union(3) && !module.is_union(4));
    }

    #[test]
    fn members_are_found_inside_unnamed_ones() {
        let bytes = blob();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(btf.offset_of("task", "pid"), Some(4));
        assert_eq!(btf.offset_of("task", "tgid"), None);
        assert_eq!(btf.offset_of("tas", "pid"), None);
        assert_eq!([0, 2, 3, 4].map(|id| btf.spell(id)), ["void", "pid_t", "union", "struct task"]);
        assert_eq!(btf.resolve(2).unwrap().name, "int");
        assert_eq!(
            btf.get(5).unwrap().kind,
            Kind::Enum { size: 4, signed: true, values: vec![("LOW", -1)] }
        );
    }

    #[test]
    fn damaged_blobs_are_refused_or_read_without_a_panic() {
        let whole = blob();
        assert!((0..whole.len()).all(|length| Btf::parse(&whole[..length]).is_err()));
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5_000 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len())] = random.u8(..8);
            bytes[random.usize(..whole.len())] = random.u8(..);
            let Ok(btf) = Btf::parse(&bytes) else { continue };
            for id in btf.ids() {
                assert!(btf.members(id).iter().all(|member| !member.name.is_empty()));
            }
        }
    }
}
