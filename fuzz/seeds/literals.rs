//! The strings in a crate's code and tests.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::Lit;

/// Those of the named crates, each once.
pub fn of(crates: &[&str]) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    crates.iter().for_each(|name| search(&Path::new("crates").join(name), &mut found));
    found
}

fn search(path: &Path, found: &mut BTreeSet<String>) {
    if let Ok(entries) = path.read_dir() {
        entries.for_each(|entry| search(&entry.unwrap().path(), found));
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        collect(fs::read_to_string(path).unwrap().parse().unwrap(), found);
    }
}

fn collect(tokens: TokenStream, found: &mut BTreeSet<String>) {
    for token in tokens {
        match token {
            TokenTree::Group(group) if group.to_string().starts_with("[doc") => {}
            TokenTree::Group(group) => collect(group.stream(), found),
            TokenTree::Literal(literal) => {
                if let Lit::Str(text) = Lit::new(literal) {
                    found.insert(text.value());
                }
            }
            _ => {}
        }
    }
}

/// The short ones as a dictionary, since without a sanitizer libFuzzer cannot see strings compared.
pub fn dictionary(strings: &BTreeSet<String>) -> String {
    let words = strings.iter().flat_map(|text| text.split(' ').chain([&**text]));
    let words: BTreeSet<_> = words.filter(|word| (1..32).contains(&word.len())).collect();
    let hex = |word: &str| word.bytes().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    words.into_iter().map(|word| format!("\"{}\"\n", hex(word))).collect()
}
