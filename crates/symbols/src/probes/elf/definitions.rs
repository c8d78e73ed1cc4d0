//! Finds the symbol that a name in a file's assembly refers to, even if several source files define
//! that name.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use object::{Object, ObjectSymbol, elf};

use super::Elf;

/// The symbols of a linked file, with the source files that the static ones belong to.
#[derive(Default)]
pub(crate) struct Definitions<'a> {
    by_name: HashMap<&'a str, Vec<Definition>>,
    /// The names of the source files, without their folders.
    sources: Vec<&'a str>,
    /// The code of each static function, and the index of its source file.
    static_functions: Vec<(Range<u64>, usize)>,
}

#[derive(Clone, Copy)]
struct Definition {
    /// An address, or the offset of a thread-local variable.
    value: u64,
    /// The index of its source file, if it is static.
    source: Option<usize>,
}

impl<'a> Elf<'a> {
    pub fn definitions(&self) -> Definitions<'a> {
        let mut all = Definitions::default();
        let unstripped = self.debug.as_ref().unwrap_or(&self.file);
        // The static symbols of a source file follow the symbol that names it.
        let mut source = None;
        for symbol in unstripped.symbols().chain(self.file.dynamic_symbols()) {
            let (raw, name) = (symbol.elf_symbol(), symbol.name().unwrap_or_default());
            if raw.st_type() == elf::STT_FILE {
                source = (!name.is_empty()).then_some(all.sources.len());
                all.sources.push(name);
                continue;
            }
            // An undefined function has a value if its address is that of its PLT entry.
            if symbol.is_undefined() && symbol.address() == 0 {
                continue;
            }
            let is_static = symbol.is_local() && raw.st_visibility() == elf::STV_DEFAULT;
            let found =
                Definition { value: symbol.address(), source: source.filter(|_| is_static) };
            let unversioned = name.split('@').next().unwrap_or(name);
            all.by_name.entry(unversioned).or_default().push(found);
            if let (elf::STT_FUNC, Some(source)) = (raw.st_type(), found.source) {
                let end = found.value.saturating_add(symbol.size());
                all.static_functions.push((found.value..end, source));
            }
        }
        all
    }
}

impl Definitions<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// The value of `name` for the code at `address`, unless that is in doubt. `source_file` gives
    /// the path that the code was compiled from, and is asked only if the symbols do not tell.
    pub fn value_seen_from(
        &self,
        address: u64,
        name: &str,
        source_file: impl FnOnce() -> Option<String>,
    ) -> Option<u64> {
        let candidates = self.by_name.get(name)?;
        if let Some(only) = only_value(candidates.iter()) {
            return Some(only);
        }
        let own = match self.static_functions.iter().find(|(code, _)| code.contains(&address)) {
            Some(&(_, source)) => Some(source),
            None => self.source_named(&source_file()?)?,
        };
        let of_source = |source| candidates.iter().filter(move |it| it.source == source);
        only_value(of_source(own)).or_else(|| only_value(of_source(None)))
    }

    /// The index of a source file, if it has static symbols. The outer `None` means that several
    /// files have its name.
    fn source_named(&self, path: &str) -> Option<Option<usize>> {
        let is_it = |name: &str| Path::new(name).file_name() == Path::new(path).file_name();
        let mut found = (0..self.sources.len()).filter(|&index| is_it(self.sources[index]));
        let first = found.next();
        found.next().is_none().then_some(first)
    }
}

fn only_value<'a>(mut definitions: impl Iterator<Item = &'a Definition>) -> Option<u64> {
    let first = definitions.next()?.value;
    definitions.all(|other| other.value == first).then_some(first)
}
