//! Some of a kernel's types, which travel in a recording so that system calls can be read anywhere.

use std::collections::{BTreeMap, BTreeSet};

use crate::btf::Btf;
use crate::payload::Type;
use crate::payload::types::{Budget, MAX_PARTS, from_btf};
use crate::payload::wire::{Malformed, Reader, Writer};

/// Structs, unions and enums, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelTypes(BTreeMap<String, Type>);

impl KernelTypes {
    /// Those of `names` that `btf` defines.
    pub fn find(btf: &Btf, names: &BTreeSet<&str>) -> Self {
        let mut found = BTreeMap::new();
        for named in btf.named_any(names) {
            if let Some(of) = from_btf(btf, named.id, &mut Budget::new(MAX_PARTS)) {
                found.entry(named.name.into()).or_insert(of);
            }
        }
        Self(found)
    }

    /// The type of this name.
    pub fn get(&self, name: &str) -> Option<&Type> {
        self.0.get(name)
    }

    /// The form in which a recording holds them.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        for (name, of) in &self.0 {
            out.bytes(name.as_bytes()).optional_type(Some(of));
        }
        out.0
    }

    /// Decodes what [`Self::encode`] wrote. The bytes may be untrusted.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (mut input, mut types) = (Reader::new(bytes), BTreeMap::new());
        while !input.rest.is_empty() {
            types.insert(input.text()?, input.optional_type()?.ok_or(Malformed)?);
        }
        Ok(Self(types))
    }
}
