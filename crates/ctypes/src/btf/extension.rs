//! The `.BTF.ext` section of an object.

use crate::btf::{Btf, Kind, TypeId, word};

/// An instruction that the loader fits to the running kernel's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CoreRelocation<'a> {
    /// The ELF section that it is in.
    pub section: &'a str,
    /// Its offset there, in bytes.
    pub offset: u32,
    /// The object's own version of the kernel's type.
    pub type_id: TypeId,
    /// The way into that type, as the indices of members and elements: `0:3:1`.
    pub access: &'a str,
    /// The kernel's `enum bpf_core_relo_kind`.
    pub kind: u32,
}

/// What a [`CoreRelocation`] needs of its type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CoreTarget<'a> {
    /// Only the type itself.
    Type,
    /// A member, after those that lead to it. Unnamed members and array elements are left out.
    Field(Vec<&'a str>),
    /// An enumerator.
    Enumerator(&'a str),
}

impl<'a> Btf<'a> {
    /// The CO-RE relocations in the `.BTF.ext` section that goes with this blob, up to any damage.
    pub fn core_relocations(&self, extension: &[u8]) -> Vec<CoreRelocation<'a>> {
        let mut found = Vec::new();
        self.read_core_relocations(extension, &mut found);
        found
    }

    fn read_core_relocations(&self, all: &[u8], found: &mut Vec<CoreRelocation<'a>>) -> Option<()> {
        let header = all.get(..word(all, 4)? as usize)?;
        let part = all[header.len()..].get(word(header, 24)? as usize..)?;
        let part = part.get(..word(header, 28)? as usize)?;
        let record_size = word(part, 0).filter(|&size| size >= 16)? as usize;
        let mut at = 4;
        loop {
            let (section, count) = (self.string(word(part, at)?)?, word(part, at + 4)?);
            at += 8;
            for _ in 0..count {
                let (offset, type_id) = (word(part, at)?, word(part, at + 4)?);
                let (access, kind) = (self.string(word(part, at + 8)?)?, word(part, at + 12)?);
                found.push(CoreRelocation { section, offset, type_id, access, kind });
                at += record_size;
            }
        }
    }

    /// The names that a relocation's indices stand for. `None` if they do not fit its type.
    pub fn core_target(&self, relocation: &CoreRelocation) -> Option<CoreTarget<'a>> {
        const LAST_FIELD_KIND: u32 = 5;
        const ENUMERATOR_KINDS: [u32; 2] = [10, 11];
        let indices = relocation.access.split(':').map(|index| index.parse().ok());
        let indices: Vec<usize> = indices.collect::<Option<_>>()?;
        let mut kind = self.resolve(relocation.type_id)?.kind;
        if ENUMERATOR_KINDS.contains(&relocation.kind) {
            let Kind::Enum { values, .. } = kind else { return None };
            return Some(CoreTarget::Enumerator(values.get(indices[0])?.0));
        }
        if relocation.kind > LAST_FIELD_KIND {
            return Some(CoreTarget::Type);
        }
        // The first index treats the pointer as an array, and names no member.
        let mut names = Vec::new();
        for &index in &indices[1..] {
            let inner = match kind {
                Kind::Array { element, .. } => element,
                Kind::Composite { members, .. } => {
                    let member = members.get(index)?;
                    if !member.name.is_empty() {
                        names.push(member.name);
                    }
                    member.type_id
                }
                _ => return None,
            };
            kind = self.resolve(inner)?.kind;
        }
        Some(CoreTarget::Field(names))
    }
}
