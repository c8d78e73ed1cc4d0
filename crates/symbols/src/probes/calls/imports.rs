//! Where a jump through the PLT or the global offset table leads.

use super::Code;
use super::branches::{self, Kind};
use crate::probes::elf::Binding;

const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
/// The loader fills these, and nothing changes them afterwards.
const GOT_SECTIONS: [&str; 2] = [".got", ".got.plt"];
/// The longest start of a PLT stub, up to the end of its jump.
const STUB_SIZE: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination<'a> {
    /// This address in the file.
    Code(u64),
    /// The function with this name, which the loader chooses.
    Import(&'a str),
    Unknown,
}

impl<'a> Code<'a> {
    /// Where a jump to `target` really goes.
    pub(super) fn behind_stub(&self, target: u64) -> Destination<'a> {
        if !self.is_in(&PLT_SECTIONS, target) {
            return Destination::Code(target);
        }
        let bytes = self.elf.code(target).map_or(&[][..], |(_, bytes)| bytes);
        let stub = branches::decode(
            &bytes[..bytes.len().min(STUB_SIZE)],
            target,
            self.architecture.family,
        );
        match stub
            .iter()
            .map(|it| it.kind)
            .find(|kind| !matches!(kind, Kind::Plain | Kind::Padding))
        {
            Some(Kind::JumpThrough(slot)) => self.in_slot(slot),
            _ => Destination::Unknown,
        }
    }

    /// Where a jump through the pointer at `slot` goes.
    pub(super) fn in_slot(&self, slot: u64) -> Destination<'a> {
        if !self.is_in(&GOT_SECTIONS, slot) {
            return Destination::Unknown;
        }
        match self.elf.binding_of(slot) {
            // Another library often replaces these, so the file's own may not be the ones that run.
            Some(Binding::Named { name, address: Some(address) }) if !never_unwinds(name) => {
                Destination::Code(address)
            }
            Some(Binding::Named { name, .. }) => Destination::Import(name),
            Some(Binding::Chosen { resolver }) => {
                let named =
                    self.elf.functions.iter().find(|it| it.is_indirect && it.address == resolver);
                named.map_or(Destination::Unknown, |it| Destination::Import(it.name))
            }
            Some(Binding::Fixed(address)) => Destination::Code(address),
            None => self.elf.word_at(slot).map_or(Destination::Unknown, Destination::Code),
        }
    }

    fn is_in(&self, sections: &[&str], address: u64) -> bool {
        let mut found = sections.iter().filter_map(|name| self.elf.section(name));
        found.any(|(bytes, start)| address.wrapping_sub(start) < bytes.len() as u64)
    }
}

/// Functions that call nothing back and throw nothing, whichever library has them.
const SELF_CONTAINED: &str = "memcpy mempcpy memmove memset memcmp memchr memrchr bcmp bzero \
    strlen strnlen strcmp strncmp strcasecmp strncasecmp strcpy strncpy stpcpy stpncpy strcat \
    strncat strchr strchrnul strrchr strstr strspn strcspn strpbrk strdup strndup __mem*_chk \
    __str*_chk malloc calloc realloc free aligned_alloc posix_memalign _Zdl* _Zda* \
    pthread_mutex_* pthread_rwlock_* pthread_spin_*";

pub fn is_among(patterns: &str, name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name);
    let mut patterns = patterns.split_whitespace().flat_map(glob::Pattern::new);
    patterns.any(|pattern| pattern.matches(&name))
}

pub fn never_unwinds(name: &str) -> bool {
    is_among(SELF_CONTAINED, name.as_bytes())
}
