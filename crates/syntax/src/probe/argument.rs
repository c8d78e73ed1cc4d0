//! One argument of a probe: `[alias=]EXPR[:TYPE][@user]`.

use super::{Fault, identifier};
use crate::number;

/// How many members, indices or dereferences may follow one another.
const MAX_STEPS: usize = 16;

/// A value to read when a probe is hit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    /// The argument as it was typed.
    pub text: String,
    /// The name given to its field.
    pub alias: Option<String>,
    /// What to read.
    pub value: ArgumentSource,
    /// The type to read it as.
    pub cast: Option<Cast>,
    /// Whether its pointers lead to user memory.
    pub user: bool,
}

/// What an argument reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArgumentSource {
    /// A variable, and the members and elements taken from it in turn.
    Variable(String, Vec<Access>),
    /// A value that needs no types, and its dereferences from the innermost out.
    Raw(Base, Vec<Dereference>),
    /// `$params`.
    Parameters,
    /// `$vars`.
    Variables,
    /// `$comm`.
    Comm,
}

/// A step in a C expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// `.name` or `->name`.
    Member(String),
    /// `[2]`.
    Index(i32),
}

/// The start of a [`ArgumentSource::Raw`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Base {
    /// `%di`.
    Register(String),
    /// `$retval`.
    ReturnValue,
    /// `$arg1`, counted from 1.
    Argument(u16),
    /// `$stack`.
    StackPointer,
    /// `$stack0`, counted in words.
    StackWord(u16),
}

/// `+8(…)`, or `+u8(…)` for user memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dereference {
    /// Added to the address.
    pub offset: i32,
    /// Whether the address is in user memory.
    pub user: bool,
}

/// A type after `:`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cast {
    /// `u32` and the like, with the size in bytes if one is given.
    Integer(Style, Option<u8>),
    /// `string`.
    String,
    /// `ustring`.
    UserString,
    /// `bWIDTH@SHIFT/CONTAINER`.
    Bits {
        /// How many bits to keep.
        width: u8,
        /// The lowest of them.
        shift: u8,
        /// The size of their container, in bytes.
        size: u8,
    },
}

/// How an integer is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `s`.
    Signed,
    /// `u`.
    Unsigned,
    /// `x`.
    Hex,
}

pub(super) fn parse(text: &str) -> Result<Argument, Fault<'_>> {
    let (alias, rest) = match text.split_once('=') {
        Some((alias, rest)) => (Some(identifier(alias)?), rest),
        None => (None, text),
    };
    let (rest, user) = rest.strip_suffix("@user").map_or((rest, false), |rest| (rest, true));
    let (rest, cast) = match rest.split_once(':') {
        Some((rest, name)) => {
            let expected = "expected a type: u8…u64, s8…s64, x8…x64, string, ustring or b4@2/32";
            (rest, Some(cast(name).ok_or((name, expected.into()))?))
        }
        None => (rest, None),
    };
    let value = match rest {
        "$params" | "$vars" if rest != text => {
            return Err((text, format!("{rest} accepts no name, type or @user")));
        }
        "$comm" if user || cast.is_some_and(|cast| cast != Cast::String) => {
            return Err((text, "$comm is always a string in the kernel's memory".into()));
        }
        "$params" => ArgumentSource::Parameters,
        "$vars" => ArgumentSource::Variables,
        "$comm" => ArgumentSource::Comm,
        _ if rest.starts_with(['%', '$', '+', '-']) => raw(rest)?,
        _ => variable(rest)?,
    };
    Ok(Argument { text: text.into(), alias, value, cast, user })
}

fn cast(text: &str) -> Option<Cast> {
    let bytes = |bits| ["8", "16", "32", "64"].iter().position(|&b| b == bits).map(|log| 1 << log);
    let style = match text.split_at_checked(1)? {
        _ if text == "string" => return Some(Cast::String),
        _ if text == "ustring" => return Some(Cast::UserString),
        ("b", rest) => {
            let (width, rest) = rest.split_once('@')?;
            let (shift, container) = rest.split_once('/')?;
            let (width, shift, size): (u8, u8, u8) =
                (width.parse().ok()?, shift.parse().ok()?, bytes(container)?);
            let fits = width > 0 && width.checked_add(shift)? <= size * 8;
            return fits.then_some(Cast::Bits { width, shift, size });
        }
        ("s", _) => Style::Signed,
        ("u", _) => Style::Unsigned,
        ("x", _) => Style::Hex,
        _ => return None,
    };
    Some(Cast::Integer(style, if text.len() == 1 { None } else { Some(bytes(&text[1..])?) }))
}

fn raw(mut text: &str) -> Result<ArgumentSource, Fault<'_>> {
    let mut dereferences = Vec::new();
    while text.starts_with(['+', '-']) {
        check_depth(dereferences.len(), text)?;
        let (outer, inner) = dereference(text).ok_or((text, "expected +OFFSET(VALUE)".into()))?;
        dereferences.insert(0, outer);
        text = inner;
    }
    let numbered = |prefix| text.strip_prefix(prefix)?.parse::<u16>().ok();
    let base = match (text, numbered("$arg"), numbered("$stack")) {
        ("$retval", ..) => Base::ReturnValue,
        ("$stack", ..) => Base::StackPointer,
        (_, Some(number @ 1..), _) => Base::Argument(number),
        (_, _, Some(word)) => Base::StackWord(word),
        _ if text.starts_with('%') => Base::Register(identifier(&text[1..])?),
        _ => return Err((text, "expected %register, $retval, $arg1, $stack or $stack0".into())),
    };
    Ok(ArgumentSource::Raw(base, dereferences))
}

fn dereference(text: &str) -> Option<(Dereference, &str)> {
    let (offset, inner) = text[1..].strip_suffix(')')?.split_once('(')?;
    let size = i32::try_from(number::unsigned(offset.strip_prefix('u').unwrap_or(offset))?).ok()?;
    let user = offset.starts_with('u');
    Some((Dereference { offset: if text.starts_with('-') { -size } else { size }, user }, inner))
}

fn variable(text: &str) -> Result<ArgumentSource, Fault<'_>> {
    let (name, mut rest) = word(text)?;
    let mut path = Vec::new();
    while !rest.is_empty() {
        check_depth(path.len(), rest)?;
        if let Some(member) = rest.strip_prefix("->").or_else(|| rest.strip_prefix('.')) {
            let (member, after) = word(member)?;
            path.push(Access::Member(member));
            rest = after;
        } else {
            let index = rest.strip_prefix('[').and_then(|rest| rest.split_once(']'));
            let index = index
                .and_then(|(index, after)| Some((number::signed(index)?.try_into().ok()?, after)));
            let (index, after) =
                index.ok_or((rest, "expected ->member, .member or [number]".into()))?;
            path.push(Access::Index(index));
            rest = after;
        }
    }
    Ok(ArgumentSource::Variable(name, path))
}

fn word(text: &str) -> Result<(String, &str), Fault<'_>> {
    let (name, rest) = text.split_at(text.find(['-', '.', '[']).unwrap_or(text.len()));
    Ok((identifier(name)?, rest))
}

fn check_depth(steps: usize, rest: &str) -> Result<(), Fault<'_>> {
    match steps {
        ..MAX_STEPS => Ok(()),
        _ => Err((rest, format!("an argument may go at most {MAX_STEPS} steps deep"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expressions() {
        let argument = parse("n=a->b.c[2]:b4@2/32@user").unwrap();
        let path = vec![Access::Member("b".into()), Access::Member("c".into()), Access::Index(2)];
        assert_eq!(argument.value, ArgumentSource::Variable("a".into(), path));
        assert_eq!(argument.cast, Some(Cast::Bits { width: 4, shift: 2, size: 4 }));
        assert_eq!((argument.alias.as_deref(), argument.user), (Some("n"), true));

        let steps = [(-16, false), (8, true)].map(|(offset, user)| Dereference { offset, user });
        let expected = ArgumentSource::Raw(Base::Register("di".into()), steps.into());
        assert_eq!(parse("+u8(-0x10(%di)):s").unwrap().value, expected);
        assert!(parse(&format!("a{}", ".b".repeat(17))).is_err());
        assert!(parse("a:b30@3/32").is_err());
    }
}
