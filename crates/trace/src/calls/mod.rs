//! An architecture's system calls, and a choice among them.

pub(crate) mod constants;
pub(crate) mod signature;

use std::borrow::Cow;
use std::collections::BTreeSet;

use glob::Pattern;
use probeline_arch::{Architecture, Family};

use self::signature::{Signature, members_of};

/// The built-in program adds this to the numbers of 32-bit programs.
const CALLS_OF_32_BITS: std::ops::Range<i32> = 32000..33000;

/// One system call.
#[derive(Clone)]
pub struct Call {
    /// Its number.
    pub number: i32,
    /// Its name, or one that is made of its number.
    pub name: Cow<'static, str>,
    pub(crate) signature: &'static Signature,
}

/// The calls of one architecture.
#[derive(Default)]
pub struct Calls(Vec<Option<&'static str>>);

impl Calls {
    /// `architecture` is as from `uname -m`. The calls of an unknown one have no names.
    pub fn of(architecture: &str) -> Self {
        let list = match Architecture::named(architecture.as_bytes()).map(|it| it.family) {
            Some(Family::X86_64) => probeline_builtins::X86_SYSCALLS,
            Some(Family::Arm64) => probeline_builtins::ARM64_SYSCALLS,
            None => "",
        };
        let mut names = Vec::new();
        for (name, number) in list.split(',').filter_map(|entry| entry.trim().split_once('=')) {
            let Ok(number) = number.parse::<usize>() else { continue };
            names.resize(names.len().max(number + 1), None);
            names[number] = Some(name);
        }
        Self(names)
    }

    /// Those of this machine.
    pub fn native() -> Self {
        Self::of(Architecture::NATIVE.name)
    }

    /// The call with any number.
    pub fn get(&self, number: i32) -> Call {
        let name: Cow<'static, str> = match self.0.get(number as usize) {
            Some(Some(name)) => (*name).into(),
            _ if CALLS_OF_32_BITS.contains(&number) => {
                format!("syscall32_{}", number - CALLS_OF_32_BITS.start).into()
            }
            _ => format!("syscall_{number}").into(),
        };
        Call { number, signature: Signature::of(&name), name }
    }

    pub(crate) fn named(&self, name: &str) -> Option<Call> {
        self.0.iter().position(|own| *own == Some(name)).map(|number| self.get(number as i32))
    }

    /// Each call that has a name.
    pub fn iter(&self) -> impl Iterator<Item = Call> {
        (0..).zip(&self.0).filter(|(_, name)| name.is_some()).map(|(number, _)| self.get(number))
    }

    /// The names of the kernel's types that the chosen calls are shown through.
    pub fn type_names(&self, choice: &Choice) -> BTreeSet<&'static str> {
        let chosen = self.iter().filter(|call| choice.includes(&call.name));
        let parameters = chosen.flat_map(|call| &call.signature.parameters);
        let outer: BTreeSet<_> = parameters.filter_map(|it| it.kind.type_name()).collect();
        let inner = outer.iter().flat_map(|name| members_of(name));
        inner.filter_map(|it| it.kind.type_name()).chain(outer.iter().copied()).collect()
    }
}

/// Which calls are wanted. By default, all.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

impl Choice {
    /// Adds or excludes a name or glob. False, with no change, if it matches none of `calls`.
    pub fn add(&mut self, glob: &str, excludes: bool, calls: &Calls) -> bool {
        let names = || calls.0.iter().flatten();
        let pattern = Pattern::new(glob).ok().filter(|it| names().any(|name| it.matches(name)));
        let list = if excludes { &mut self.excluded } else { &mut self.included };
        pattern.map(|pattern| list.push(pattern)).is_some()
    }

    /// Whether nothing was added.
    pub fn is_default(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    /// Whether the call of this name is wanted.
    pub fn includes(&self, name: &str) -> bool {
        let has = |list: &[Pattern]| list.iter().any(|pattern| pattern.matches(name));
        (self.included.is_empty() || has(&self.included)) && !has(&self.excluded)
    }
}
