//! Names of functions that stay the same when a program is built again.

use std::collections::BTreeSet;

use crate::inventory::Inventory;
use crate::profile::Profile;
use crate::text::{COPY_SUFFIXES, escaped};

const GENERATED_CODE: &str = "[JIT]";

/// The paths, escaped, of the files that all these recordings have in one and the same build.
pub fn same_builds(inventories: &[Inventory]) -> BTreeSet<String> {
    let (same, differing): (Vec<_>, Vec<_>) = inventories
        .iter()
        .flatten()
        .partition(|file| inventories.iter().all(|it| it.contains(*file)));
    let paths =
        |files: Vec<&(Vec<u8>, _)>| BTreeSet::from_iter(files.iter().map(|it| escaped(&it.0)));
    &paths(same) - &paths(differing)
}

/// Removes what belongs to one build from the labels of a profile's frames. Addresses mean nothing
/// in another build, so all unnamed code in a file then has one label, unless it is among `same_builds`.
pub fn forget_builds(profile: &mut Profile, same_builds: &BTreeSet<String>) {
    for frame in &mut profile.frames {
        frame.has_bounds &= frame.object.as_ref().is_some_and(|it| same_builds.contains(it));
        // The name of a process's generated code has its pid, which differs from run to run.
        if frame.object_name().starts_with(GENERATED_CODE) {
            frame.object = Some(GENERATED_CODE.into());
        }
        if let Some(name) = &mut frame.symbol {
            name.truncate(original_name(name).len());
        }
    }
}

/// The name of the function that a compiler made this one from.
pub fn original_name(name: &str) -> &str {
    let name = name.split_once(" [clone .").map_or(name, |(start, _)| start);
    let is_copy = |word: &str| COPY_SUFFIXES.contains(&word);
    let is_number = |word: &str| word.parse::<u128>().is_ok();
    let starts_suffix = |&(at, _): &(usize, &str)| {
        let mut words = name[at + 1..].split('.');
        let first = words.next().unwrap_or_default();
        // Without a number, it could be a function of Go or Python that is called `part`.
        let is_whole = first == "cold" || words.clone().next().is_some_and(is_number);
        is_copy(first) && is_whole && words.all(|word| is_copy(word) || is_number(word))
    };
    name.match_indices('.').find(starts_suffix).map_or(name, |(at, _)| &name[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_have_the_name_of_their_function() {
        for name in ["f", "f.cold", "f.isra.0", "f.part.1.constprop.2.cold", "f.llvm.81723648172"] {
            assert_eq!(original_name(name), "f");
        }
        assert_eq!(original_name("f(int) [clone .isra.0] [clone .cold]"), "f(int)");
        for name in ["main.part", "main.run.func1", "app.cold.start", "f."] {
            assert_eq!(original_name(name), name);
        }
    }
}
