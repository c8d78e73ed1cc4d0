//! The `.BTF.ext` section of an object.

use crate::{Btf, TypeId, word};

/// An instruction that the loader fits to the running kernel's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CoreRelocation<'a> {
    /// The ELF section that it is in.
    pub section: &'a str,
    /// Its offset there, in bytes.
    pub offset: u32,
    /// The object's own version of the kernel's type.
    pub type_id: TypeId,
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
        let record_size = word(part, 0).filter(|&size| size >= 8)? as usize;
        let mut at = 4;
        loop {
            let (section, count) = (self.string(word(part, at)?)?, word(part, at + 4)?);
            at += 8;
            for _ in 0..count {
                let (offset, type_id) = (word(part, at)?, word(part, at + 4)?);
                found.push(CoreRelocation { section, offset, type_id });
                at += record_size;
            }
        }
    }
}
