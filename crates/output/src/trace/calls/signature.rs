//! What each call's arguments are, as `signatures.txt` and `signatures-32.txt` say.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::constants::{self, ConstantSet};

/// The slot of a call's result. Its arguments have those before it.
pub const RESULT: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArgumentKind {
    Int,
    Long,
    /// The low half of a 64-bit number, whose high half is in the next slot.
    Low,
    /// A slot that is not shown.
    Unused,
    Size,
    Hex,
    Octal,
    Descriptor,
    /// The result of a call that only sometimes gives a descriptor, and otherwise 0.
    DescriptorOrZero,
    Named(&'static ConstantSet),
    /// One value, or any bits, of an enum of the kernel's.
    Enum(&'static str),
    Bits(&'static str),
    /// The result of a call that does not return.
    Never,
    // The rest are pointers.
    String,
    /// The file and the arguments of an exec.
    Program,
    Words,
    Bytes,
    /// Bytes that are not cut as short as other buffers.
    Path,
    Vectors,
    Message,
    Address,
    /// One `int`, or two.
    Number,
    Pair,
    Signals,
    Struct(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
    Both,
}

#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub kind: ArgumentKind,
    pub direction: Direction,
    /// The slot that counts what it points to.
    pub count: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    pub result: ArgumentKind,
}

#[derive(Default)]
struct SignatureTable {
    /// By the prefix of the line, such as `i386` or none, and the call's name.
    calls: FxHashMap<(&'static str, &'static str), Signature>,
    members: FxHashMap<&'static str, Vec<Parameter>>,
    defaults: Vec<Parameter>,
}

/// The structs that hold longs or pointers, each with the kernel's name for its 32-bit form.
const STRUCTS_OF_32_BITS: &[(&str, &str)] = &[
    ("__kernel_itimerspec", "old_itimerspec32"),
    ("__kernel_old_itimerval", "old_itimerval32"),
    ("__kernel_old_timeval", "old_timeval32"),
    ("__kernel_timespec", "old_timespec32"),
    ("__kernel_timex", "old_timex32"),
    ("mq_attr", "compat_mq_attr"),
    ("rlimit", "compat_rlimit"),
    ("rusage", "compat_rusage"),
    ("sigaction", "compat_sigaction"),
    ("sigaltstack", "compat_sigaltstack"),
    ("stat", "compat_stat"),
    ("statfs", "compat_statfs"),
    ("sysinfo", "compat_sysinfo"),
    ("tms", "compat_tms"),
];

static TABLE: LazyLock<SignatureTable> = LazyLock::new(|| {
    let mut table = SignatureTable::default();
    include_str!("signatures.txt").lines().for_each(|line| table.add_line(line));
    for ((prefix, name), native) in table.calls.clone() {
        if prefix.is_empty() {
            table.calls.insert(("32", name), native.with_32_bit_structs());
        }
    }
    include_str!("signatures-32.txt").lines().for_each(|line| table.add_line(line));
    table
});

static UNKNOWN: LazyLock<Signature> = LazyLock::new(|| Signature {
    parameters: ["arg0", "arg1", "arg2", "arg3", "arg4", "arg5"].map(Parameter::plain).into(),
    result: ArgumentKind::Long,
});

impl SignatureTable {
    fn add_line(&mut self, line: &'static str) {
        let words: Vec<_> = line.split_whitespace().collect();
        let (name, signature) = match words[..] {
            [] | ["#", ..] => return,
            [name, "like", native] => (name, self.calls[&("", native)].clone()),
            [name, ref rest @ ..] => {
                let result = rest.iter().find_map(|word| word.strip_prefix('='));
                let parameters = rest.iter().filter(|word| !word.starts_with('='));
                let parameters = parameters.map(|word| self.parameter(word)).collect();
                (
                    name,
                    Signature {
                        parameters,
                        result: result.map_or(ArgumentKind::Long, ArgumentKind::parse),
                    },
                )
            }
        };
        if name == "default" {
            self.defaults.extend(signature.parameters);
        } else if let Some(name) = name.strip_prefix('.') {
            self.members.insert(name, signature.parameters);
        } else {
            self.calls.insert(name.split_once(':').unwrap_or(("", name)), signature);
        }
    }

    fn parameter(&self, word: &'static str) -> Parameter {
        let Some((name, kind)) = word.split_once(':') else {
            let default = self.defaults.iter().find(|default| default.name == word);
            return default.copied().unwrap_or(Parameter::plain(word));
        };
        let (kind, count) = match kind.split_once('@') {
            Some((kind, slot)) => (kind, Some(slot.parse().unwrap_or(RESULT))),
            None => (kind, None),
        };
        let (direction, kind) = match kind.split_at(1) {
            (">", kind) => (Direction::Out, kind),
            ("+", kind) => (Direction::Both, kind),
            _ => (Direction::In, kind),
        };
        Parameter { name, kind: ArgumentKind::parse(kind), direction, count }
    }
}

impl Parameter {
    fn plain(name: &'static str) -> Self {
        Self { name, kind: ArgumentKind::Hex, direction: Direction::In, count: None }
    }
}

impl ArgumentKind {
    /// The text is our own, and the tests parse all of it.
    fn parse(text: &'static str) -> Self {
        match (text, text.split_at(1)) {
            (_, ("%", name)) => Self::Named(constants::set(name).expect(name)),
            (_, ("#", name)) => Self::Enum(name),
            (_, ("|", name)) => Self::Bits(name),
            (_, ("*", name)) => Self::Struct(name),
            ("int", _) => Self::Int,
            ("long", _) => Self::Long,
            ("low", _) => Self::Low,
            ("unused", _) => Self::Unused,
            ("size", _) => Self::Size,
            ("hex", _) => Self::Hex,
            ("octal", _) => Self::Octal,
            ("fd", _) => Self::Descriptor,
            ("fd_or_0", _) => Self::DescriptorOrZero,
            ("never", _) => Self::Never,
            ("string", _) => Self::String,
            ("program", _) => Self::Program,
            ("words", _) => Self::Words,
            ("bytes", _) => Self::Bytes,
            ("path", _) => Self::Path,
            ("vectors", _) => Self::Vectors,
            ("message", _) => Self::Message,
            ("address", _) => Self::Address,
            ("number", _) => Self::Number,
            ("pair", _) => Self::Pair,
            ("signals", _) => Self::Signals,
            _ => unreachable!("signatures.txt has the unknown kind {text}"),
        }
    }

    /// The kernel's type that it is shown through.
    pub fn type_name(self) -> Option<&'static str> {
        match self {
            Self::Enum(name) | Self::Bits(name) | Self::Struct(name) => Some(name),
            _ => None,
        }
    }
}

impl Signature {
    /// The signature under the first of `prefixes` that lists the call. An unlisted call is shown
    /// as six numbers.
    pub fn of(prefixes: &[&'static str], call: &'static str) -> &'static Self {
        let listed = prefixes.iter().find_map(|&prefix| TABLE.calls.get(&(prefix, call)));
        listed.unwrap_or(&UNKNOWN)
    }

    /// The signature of a call that has no name.
    pub fn unknown() -> &'static Self {
        &UNKNOWN
    }

    fn with_32_bit_structs(mut self) -> Self {
        for parameter in &mut self.parameters {
            let twin =
                STRUCTS_OF_32_BITS.iter().find(|it| parameter.kind == ArgumentKind::Struct(it.0));
            if let Some((_, narrow)) = twin {
                parameter.kind = ArgumentKind::Struct(narrow);
            }
        }
        self
    }
}

/// The members of a struct that are decoded further than their C types, such as flags.
pub fn members_of(structure: &str) -> &'static [Parameter] {
    TABLE.members.get(structure).map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::Calls;

    #[test]
    fn every_signature_is_of_a_call_and_counts_by_a_slot_that_it_has() {
        let all = ["x86_64", "aarch64"].map(Calls::of);
        let names: Vec<_> = all.iter().flat_map(Calls::with_32_bits).map(|it| it.name).collect();
        for ((_, name), Signature { parameters, .. }) in &TABLE.calls {
            assert!(names.iter().any(|known| known == name), "{name}");
            assert!(parameters.len() <= RESULT, "{name}");
            for Parameter { count, direction, .. } in parameters {
                let is_sound = |slot| match slot {
                    RESULT => *direction == Direction::Out,
                    _ => slot < parameters.len(),
                };
                assert!(count.is_none_or(is_sound), "{name}");
            }
        }
    }
}
