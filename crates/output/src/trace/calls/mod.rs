//! An architecture's system calls, and a choice among them.

pub(crate) mod constants;
pub(crate) mod signature;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use glob::Pattern;
use probeline_ctypes::arch::{Architecture, Family, syscalls};

use self::signature::{Signature, members_of};

/// The built-in program moves the numbers of 32-bit programs' calls into this range.
pub(crate) const CALLS_OF_32_BITS: std::ops::Range<i32> = 32000..33000;
/// The kernel makes a task issue these to serve a user probe. They are not the program's own.
const CALLS_OF_PROBES: [&str; 2] = ["uprobe", "uretprobe"];

/// One system call.
#[derive(Clone)]
pub struct Call {
    /// Its number.
    pub number: i32,
    /// Its name, or one that is made of its number. A 32-bit call can have a native one's name.
    pub name: Cow<'static, str>,
    pub(crate) signature: &'static Signature,
}

impl Call {
    pub(crate) fn is_32_bit(&self) -> bool {
        CALLS_OF_32_BITS.contains(&self.number)
    }

    /// Whether it replaces the program.
    pub(crate) fn is_exec(&self) -> bool {
        matches!(&*self.name, "execve" | "execveat")
    }

    /// Whether a new task returns from it too.
    pub(crate) fn makes_task(&self) -> bool {
        matches!(&*self.name, "clone" | "clone3" | "fork" | "vfork")
    }
}

/// The calls of one architecture, and of the 32-bit programs that it runs.
#[derive(Default)]
pub struct Calls {
    /// The name and the signature of each number that has them.
    known: BTreeMap<i32, (&'static str, &'static Signature)>,
}

impl Calls {
    /// `architecture` is as from `uname -m`. The calls of an unknown one have no names.
    pub fn of(architecture: &str) -> Self {
        let mut calls = Self::default();
        match Architecture::named(architecture.as_bytes()).map(|it| it.family) {
            Some(Family::X86_64) => {
                calls.add_list(syscalls::X86_64, 0, &[""]);
                calls.add_list(syscalls::I386, CALLS_OF_32_BITS.start, &["i386", "32"]);
            }
            Some(Family::Arm64) => {
                calls.add_list(syscalls::ARM64, 0, &["arm64", ""]);
                calls.add_list(syscalls::ARM, CALLS_OF_32_BITS.start, &["arm", "32"]);
            }
            None => {}
        }
        calls
    }

    /// An entry of `list` is `read=0,` or `SHARED(read,3)`. `prefixes` choose among the signatures.
    fn add_list(&mut self, list: &'static str, first: i32, prefixes: &[&'static str]) {
        for entry in list.split_whitespace() {
            let mut parts = entry.trim_end_matches([',', ')']).rsplit(['=', ',', '(']);
            let number: i32 = parts.next().and_then(|it| it.parse().ok()).expect(entry);
            let name = parts.next().expect(entry);
            self.known.insert(first + number, (name, Signature::of(prefixes, name)));
        }
    }

    /// The calls of this machine.
    pub fn native() -> Self {
        Self::of(Architecture::NATIVE.name)
    }

    /// The call that has this number. An unknown number gets a made-up name.
    pub fn get(&self, number: i32) -> Call {
        if let Some(&(name, signature)) = self.known.get(&number) {
            return Call { number, name: name.into(), signature };
        }
        let name = if CALLS_OF_32_BITS.contains(&number) {
            format!("syscall32_{}", number - CALLS_OF_32_BITS.start)
        } else {
            format!("syscall_{number}")
        };
        Call { number, name: name.into(), signature: Signature::unknown() }
    }

    /// The native call of this name.
    pub(crate) fn named(&self, name: &str) -> Option<Call> {
        self.iter().find(|call| call.name == name)
    }

    /// The native call that the kernel's `sys_FUNCTION` serves, which its tracepoints are named after.
    pub fn of_function(&self, function: &str) -> Option<Call> {
        self.named(match function {
            "newstat" | "newlstat" | "newfstat" | "newuname" => &function["new".len()..],
            "sendfile64" => "sendfile",
            "fadvise64_64" => "fadvise64",
            "umount" => "umount2",
            "arm64_personality" => "personality",
            _ => function,
        })
    }

    /// Each native call that has a name.
    pub fn iter(&self) -> impl Iterator<Item = Call> {
        self.with_32_bits().take_while(|call| !call.is_32_bit())
    }

    /// Each native call that has a name, and then the calls of 32-bit programs.
    pub fn with_32_bits(&self) -> impl Iterator<Item = Call> {
        self.known.keys().map(|&number| self.get(number))
    }

    /// The names of the kernel's types that the chosen calls are shown through.
    pub fn type_names(&self, choice: &Choice) -> BTreeSet<&'static str> {
        let chosen = self.with_32_bits().filter(|call| choice.includes(&call.name));
        let parameters = chosen.flat_map(|call| &call.signature.parameters);
        let outer: BTreeSet<_> = parameters.filter_map(|it| it.kind.type_name()).collect();
        let inner = outer.iter().flat_map(|name| members_of(name));
        inner.filter_map(|it| it.kind.type_name()).chain(outer.iter().copied()).collect()
    }
}

/// A filter of system calls by name. By default it includes all of them.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

impl Choice {
    /// Includes or excludes a name or glob. Returns false, and changes nothing, if it matches none
    /// of `calls`.
    pub fn add(&mut self, glob: &str, excludes: bool, calls: &Calls) -> bool {
        let names = || calls.known.values().map(|(name, _)| name);
        let pattern = Pattern::new(glob).ok().filter(|it| names().any(|name| it.matches(name)));
        let list = if excludes { &mut self.excluded } else { &mut self.included };
        let Some(pattern) = pattern else { return false };
        list.push(pattern);
        true
    }

    /// Whether nothing was added.
    pub fn is_default(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    /// Whether the call of this name is wanted. Those that probes cause must be named in full.
    pub fn includes(&self, name: &str) -> bool {
        if CALLS_OF_PROBES.contains(&name) && !self.included.iter().any(|it| it.as_str() == name) {
            return false;
        }
        let has = |list: &[Pattern]| list.iter().any(|pattern| pattern.matches(name));
        (self.included.is_empty() || has(&self.included)) && !has(&self.excluded)
    }
}
