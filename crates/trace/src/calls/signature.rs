//! What each call's arguments are, as `signatures.txt` says.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::constants::{self, Set};

/// The slot of a call's result. Its arguments have those before it.
pub const RESULT: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Int,
    Long,
    Size,
    Hex,
    Octal,
    Descriptor,
    /// The result of a call that only sometimes gives a descriptor, and otherwise 0.
    DescriptorOrZero,
    Named(&'static Set),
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
    pub kind: Kind,
    pub direction: Direction,
    /// The slot that counts what it points to.
    pub count: Option<usize>,
}

#[derive(Debug)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    pub result: Kind,
}

#[derive(Default)]
struct Table {
    calls: FxHashMap<&'static str, Signature>,
    members: FxHashMap<&'static str, Vec<Parameter>>,
    defaults: Vec<Parameter>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    for line in include_str!("signatures.txt").lines() {
        let mut words = line.split_whitespace();
        let Some(name) = words.next().filter(|&name| name != "#") else { continue };
        let result = words.clone().find_map(|word| word.strip_prefix('='));
        let parameters = words.filter(|word| !word.starts_with('='));
        let parameters: Vec<_> = parameters.map(|word| table.parameter(word)).collect();
        if name == "default" {
            table.defaults.extend(parameters);
        } else if let Some(name) = name.strip_prefix('.') {
            table.members.insert(name, parameters);
        } else {
            let result = result.map_or(Kind::Long, Kind::parse);
            table.calls.insert(name, Signature { parameters, result });
        }
    }
    table
});

static UNKNOWN: LazyLock<Signature> = LazyLock::new(|| Signature {
    parameters: ["arg0", "arg1", "arg2", "arg3", "arg4", "arg5"].map(Parameter::plain).into(),
    result: Kind::Long,
});

impl Table {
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
        Parameter { name, kind: Kind::parse(kind), direction, count }
    }
}

impl Parameter {
    fn plain(name: &'static str) -> Self {
        Self { name, kind: Kind::Hex, direction: Direction::In, count: None }
    }
}

impl Kind {
    /// The text is our own, and the tests parse all of it.
    fn parse(text: &'static str) -> Self {
        match (text, text.split_at(1)) {
            (_, ("%", name)) => Self::Named(constants::set(name).expect(name)),
            (_, ("#", name)) => Self::Enum(name),
            (_, ("|", name)) => Self::Bits(name),
            (_, ("*", name)) => Self::Struct(name),
            ("int", _) => Self::Int,
            ("long", _) => Self::Long,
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
    /// A call that is not listed has six numbers.
    pub fn of(call: &str) -> &'static Self {
        TABLE.calls.get(call).unwrap_or(&UNKNOWN)
    }
}

/// The members of a struct that are more than their C types say.
pub fn members_of(structure: &str) -> &'static [Parameter] {
    TABLE.members.get(structure).map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Calls;

    #[test]
    fn every_signature_is_of_a_call_and_counts_by_a_slot_that_it_has() {
        let calls = Calls::of("x86_64");
        for (name, Signature { parameters, .. }) in &TABLE.calls {
            assert!(calls.iter().any(|call| call.name == *name), "{name}");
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
