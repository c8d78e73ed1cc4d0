//! Types as C spells them.

use crate::btf::{Btf, Kind, MAX_DEPTH, TypeId, types};

impl Btf<'_> {
    /// A type's name for people, such as `const struct file *`.
    pub fn spell(&self, id: TypeId) -> String {
        self.spell_within(id, 0)
    }

    fn spell_within(&self, id: TypeId, depth: usize) -> String {
        let Some(found) = self.get(id).filter(|_| depth < MAX_DEPTH) else { return "?".into() };
        let inner = |id| self.spell_within(id, depth + 1);
        match (found.kind, self.encoded(id).and_then(types::keyword)) {
            (Kind::Pointer(target), _) => pointer_to(&inner(target)),
            (Kind::Array { element, length }, _) => format!("{}[{length}]", inner(element)),
            (Kind::Qualified(next), Some(word)) => qualified(word, &inner(next)),
            (Kind::Qualified(next), None) => inner(next),
            (Kind::Prototype { .. }, _) => "function".into(),
            (_, Some(word)) => format!("{word} {}", found.name).trim_end().into(),
            (_, None) => found.name.into(),
        }
    }
}

/// The spelling of a pointer to the type that is spelled `target`.
pub fn pointer_to(target: &str) -> String {
    format!("{target}{}", if target.ends_with('*') { "*" } else { " *" })
}

/// The spelling of `const` or `volatile` on the type that is spelled `inner`.
pub fn qualified(word: &str, inner: &str) -> String {
    if inner.ends_with('*') { format!("{inner}{word}") } else { format!("{word} {inner}") }
}
