//! The layers of docs/architecture.md: which crate may use which, and no cycle between modules.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each crate of the product, with those that it may use. It may also use what those may.
const LAYERS: &[(&str, &[&str])] = &[
    ("ctypes", &[]),
    ("perf-data", &["ctypes"]),
    ("syntax", &["perf-data"]),
    ("symbols", &["syntax"]),
    ("analysis", &["symbols"]),
    ("output", &["analysis"]),
    ("sys", &["perf-data"]),
    ("bpf", &["symbols", "sys"]),
    ("host", &["output", "sys"]),
    ("engine", &["bpf", "host"]),
    ("probeline", &["engine"]),
];
const TOOLS: [&str; 2] = ["benchmark", "kernel-tests"];

fn folder_of(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

fn may_use(user: &str, used: &str) -> bool {
    let (_, below) = LAYERS.iter().find(|(name, _)| *name == user).expect("a known crate");
    below.iter().any(|&lower| lower == used || may_use(lower, used))
}

/// The libraries that a crate is built with, but for those that only its tests need.
fn dependencies(name: &str) -> Vec<String> {
    let manifest = fs::read_to_string(folder_of(name).join("Cargo.toml")).unwrap();
    let section = manifest.lines().skip_while(|line| *line != "[dependencies]").skip(1);
    let entries = section.take_while(|line| !line.starts_with('['));
    entries.filter_map(|line| Some(line.split_once(['.', ' '])?.0.to_owned())).collect()
}

/// The text of a source file, or of all below a folder.
fn source_text(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source_text(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it == "rs") => {
            fs::read_to_string(path).unwrap()
        }
        Err(_) => String::new(),
    }
}

/// The first name of each path that follows `prefix`, also inside braces.
fn names_after<'a>(prefix: &str, text: &'a str) -> Vec<&'a str> {
    let first_name = |path: &'a str| {
        let path = path.trim_start();
        &path[..path.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(path.len())]
    };
    let mut names = Vec::new();
    for rest in text.split(prefix).skip(1) {
        match rest.strip_prefix('{').and_then(|list| list.split_once('}')) {
            Some((list, _)) => names.extend(list.split(',').map(first_name)),
            None => names.push(first_name(rest)),
        }
    }
    names
}

#[test]
fn dependencies_point_down() {
    let folders = fs::read_dir(folder_of("")).unwrap();
    let found: BTreeSet<_> =
        folders.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    let known = LAYERS.iter().map(|(name, _)| *name).chain(TOOLS);
    assert_eq!(found, known.map(String::from).collect());
    for (name, _) in LAYERS {
        let all = dependencies(name);
        assert!(!all.is_empty(), "{name} has no dependencies");
        for used in all.iter().filter_map(|it| it.strip_prefix("probeline-")) {
            assert!(may_use(name, used), "{name} may not use {used}");
        }
    }
}

#[test]
fn only_the_command_knows_options_and_the_terminal() {
    for (name, _) in LAYERS {
        let text = source_text(&folder_of(name).join("src"));
        let uses_clap = dependencies(name).iter().any(|it| it == "clap");
        assert_eq!(uses_clap, *name == "probeline", "{name}");
        for forbidden in ["eprintln!", "eprint!", "ExitCode", "process::exit"] {
            assert!(*name == "probeline" || !text.contains(forbidden), "{name} has {forbidden}");
        }
    }
}

#[test]
fn no_modules_of_a_crate_form_a_cycle() {
    for (name, _) in LAYERS {
        let mut uses = BTreeMap::<String, BTreeSet<String>>::new();
        for path in fs::read_dir(folder_of(name).join("src")).unwrap().map(|it| it.unwrap().path())
        {
            let (module, text) = (path.file_stem().unwrap().to_str().unwrap(), source_text(&path));
            let mut used = names_after("crate::", &text);
            if path.is_file() {
                used.extend(names_after("super::", &text));
            }
            used.retain(|other| *other != module);
            uses.entry(module.into()).or_default().extend(used.into_iter().map(String::from));
        }
        assert!(uses.len() > 1, "{name} has no modules");
        // Take away the modules that use none of those that are left. Only cycles and their users stay.
        let is_leaf = |used: &BTreeSet<String>, left: &BTreeMap<_, _>| {
            !used.iter().any(|it| left.contains_key(it))
        };
        while let Some(leaf) =
            uses.iter().find(|(_, used)| is_leaf(used, &uses)).map(|(it, _)| it.clone())
        {
            uses.remove(&leaf);
        }
        let left: BTreeSet<_> = uses.keys().cloned().collect();
        uses.values_mut().for_each(|used| used.retain(|it| left.contains(it)));
        assert!(uses.is_empty(), "{name} has a cycle among {uses:?}");
    }
}
