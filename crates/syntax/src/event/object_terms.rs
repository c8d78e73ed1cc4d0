//! The terms that only a BPF object takes.

use std::ops::RangeInclusive;

use super::Term;
use crate::{SyntaxError, number};

/// Their forms, for suggestions.
pub const FORMS: &[&str] = &[
    "map:NAME.value",
    "map:NAME.event",
    "map:NAME.type",
    "map:NAME.size",
    "map:NAME.save",
    "save-maps",
    "var:NAME",
    "attach",
    "only",
    "skip",
    "all-tasks",
    "printk",
];

/// Keys of a map. `None` is all of them.
pub type Keys = Option<Vec<RangeInclusive<i128>>>;

/// One such term. Programs are named by globs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ObjectTerm {
    /// `map:NAME.…`.
    Map(String, MapSetting),
    /// `var:NAME=VALUE`.
    Variable(String, Assignment),
    /// `attach:PROGRAM=TARGET`, or `attach=TARGET` for each program whose section names none.
    Attach(Option<String>, String),
    /// `only=PROGRAM`.
    Only(String),
    /// `skip=PROGRAM`.
    Skip(String),
    /// `all-tasks` or `all-tasks:PROGRAM`.
    AllTasks(String),
    /// `printk`.
    Printk,
    /// `save-maps`.
    SaveMaps,
}

/// What is done with a map.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MapSetting {
    /// `.value[KEYS].member=VALUE`.
    Value(Keys, Assignment),
    /// `.event[CPUS]=EVENT`.
    Event(Keys, String),
    /// `.type=STRUCT`: what is sent through it.
    Type(String),
    /// `.size=N`: its number of entries, or a ring buffer's bytes.
    Size(u32),
    /// `.save`, or `.save=STYLE`.
    Save(Option<String>),
}

/// A value for a part of a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The way to that part, such as `.limits[2]`; empty for the whole.
    pub path: String,
    /// The value, whose meaning depends on the type.
    pub text: String,
}

impl ObjectTerm {
    /// `None` if the term is not one of these.
    pub fn parse(term: &Term) -> Result<Option<Self>, SyntaxError> {
        let text = || term.text().map(str::to_owned);
        let bare = |parsed| match term.value {
            None => Ok(parsed),
            Some(_) => Err(term.fault(format!("'{}' accepts no value", term.key))),
        };
        let (key, subject) =
            term.key.split_once(':').map_or((&*term.key, None), |(k, s)| (k, Some(s)));
        Ok(Some(match (key, subject) {
            ("map", Some(subject)) => {
                let (map, setting) = subject.split_once('.').unwrap_or((subject, ""));
                Self::Map(map.into(), map_setting(term, setting)?)
            }
            ("var", Some(subject)) => {
                let (name, path) = split_name(subject);
                Self::Variable(name.into(), assignment(term, path)?)
            }
            ("attach", program) => Self::Attach(program.map(Into::into), text()?),
            ("only", None) => Self::Only(text()?),
            ("skip", None) => Self::Skip(text()?),
            ("all-tasks", program) => bare(Self::AllTasks(program.unwrap_or("*").into()))?,
            ("printk", None) => bare(Self::Printk)?,
            ("save-maps", None) => bare(Self::SaveMaps)?,
            _ => return Ok(None),
        }))
    }
}

fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(['.', '[']).unwrap_or(text.len()))
}

fn assignment(term: &Term, path: &str) -> Result<Assignment, SyntaxError> {
    // An empty string is a value.
    let text = term.value.as_deref().map_or_else(|| term.text(), Ok)?;
    Ok(Assignment { path: path.into(), text: text.into() })
}

fn map_setting(term: &Term, text: &str) -> Result<MapSetting, SyntaxError> {
    let (setting, rest) = split_name(text);
    let (keys, path) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        None => (None, rest),
        Some(("all", path)) => (None, path),
        Some((keys, path)) => {
            let fault = || term.fault("indices are 'all', or rising ones such as [0,2,5...9]");
            (Some(keys.split(',').map(range).collect::<Option<_>>().ok_or_else(fault)?), path)
        }
    };
    Ok(match setting {
        "value" => MapSetting::Value(keys, assignment(term, path)?),
        "event" if path.is_empty() => MapSetting::Event(keys, term.text()?.into()),
        "type" if rest.is_empty() => MapSetting::Type(term.text()?.into()),
        "save" if rest.is_empty() => MapSetting::Save(term.value.clone()),
        "size" if rest.is_empty() => {
            let size = number::quantity(term.text()?, number::Dimension::Size);
            let size = size.and_then(|size| size.try_into().ok()).filter(|&size| size > 0);
            MapSetting::Size(
                size.ok_or_else(|| term.fault("a map's size is a number from 1 to 2^32 - 1"))?,
            )
        }
        _ => {
            return Err(
                term.fault("expected map:NAME and then .value, .event, .type, .size or .save")
            );
        }
    })
}

fn range(text: &str) -> Option<RangeInclusive<i128>> {
    let (first, last) = text.split_once("...").unwrap_or((text, text));
    Some(number::signed(first.trim())?..=number::signed(last.trim())?)
        .filter(|range| !range.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Option<ObjectTerm>, SyntaxError> {
        let (key, value) = text.split_once('=').map_or((text, None), |(k, v)| (k, Some(v.into())));
        ObjectTerm::parse(&Term { offset: 7, key: key.into(), value })
    }

    #[test]
    fn each_form() {
        let set = |path: &str, text: &str| Assignment { path: path.into(), text: text.into() };
        let map = |setting| ObjectTerm::Map("m".into(), setting);
        for (text, expected) in [
            (
                "map:m.value[-1,3...5].a[1]=-2",
                map(MapSetting::Value(Some(vec![-1..=-1, 3..=5]), set(".a[1]", "-2"))),
            ),
            ("map:m.event[all]=evt", map(MapSetting::Event(None, "evt".into()))),
            ("map:m.size=4K", map(MapSetting::Size(4096))),
            ("map:m.save", map(MapSetting::Save(None))),
            ("var:v[2].name=", ObjectTerm::Variable("v".into(), set("[2].name", ""))),
            ("attach:on_*=f", ObjectTerm::Attach(Some("on_*".into()), "f".into())),
            ("all-tasks", ObjectTerm::AllTasks("*".into())),
        ] {
            assert_eq!(parse(text), Ok(Some(expected)));
        }
        assert_eq!(parse("umask=1"), Ok(None));
    }

    #[test]
    fn faults() {
        for bad in [
            "map:m=1",
            "map:m.size=0",
            "map:m.value",
            "map:m.value[2...1]=1",
            "map:m.type[0]=t",
            "only",
            "printk=0",
        ] {
            assert_eq!(parse(bad).unwrap_err().offset, 7, "{bad}");
        }
    }
}
