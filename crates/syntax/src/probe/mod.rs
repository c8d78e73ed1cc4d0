//! Probe definitions, as `perf probe` spells them: `[key=value;]...[[GROUP:]NAME=]POINT [ARG]...`.

mod argument;

use std::fmt;

pub use argument::{Access, Argument, ArgumentSource, Base, Cast, Dereference, Style};

use crate::{SyntaxError, number};

/// The kernel allows a probe no more.
pub const MAX_ARGUMENTS: usize = 128;
const MAX_TEXT: usize = 16 << 10;
const MAX_NAME: usize = 63;
const STATIC_PREFIX: &str = "sdt_";
/// The group of a probe that names none, and the start of that of a program's.
pub const GROUP: &str = "probe";

/// Where to probe, and what to read there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// The event's group.
    pub group: Option<String>,
    /// The event's name.
    pub name: Option<String>,
    /// The program or library to probe, instead of the kernel.
    pub exec: Option<String>,
    /// The kernel module to probe.
    pub module: Option<String>,
    /// Whether inlined copies of a function count.
    pub inlines: bool,
    /// The place in the code.
    pub point: Point,
    /// Whether the probe fires when the function returns.
    pub is_return: bool,
    /// The values to read.
    pub arguments: Vec<Argument>,
}

/// A place in code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Point {
    /// In a function.
    Function {
        /// Its name, which may hold wildcards.
        name: String,
        /// What follows an `@`: the source file that defines it, or its symbol's version. A default
        /// version may start with a second `@`.
        file: Option<String>,
        /// Where in it.
        position: Position,
    },
    /// `file.c:120`.
    Line(String, u32),
    /// `0xADDR`.
    Address(u64),
    /// `sdt_PROVIDER:NAME`, a USDT probe. Each half may hold wildcards.
    #[expect(missing_docs, reason = "the form shows them")]
    Static { provider: String, name: String },
}

impl Point {
    /// The USDT probe that this text names, with or without perf's `%` in front.
    pub fn of_static(text: &str) -> Option<Self> {
        let named = text.strip_prefix('%').unwrap_or(text).strip_prefix(STATIC_PREFIX)?;
        let (provider, name) = named.split_once(':')?;
        let is_name = |half: &str| !half.is_empty() && !half.contains([':', '%', '=']);
        (is_name(provider) && is_name(name) && name.parse::<u32>().is_err())
            .then(|| Self::Static { provider: provider.into(), name: name.into() })
    }
}

/// A place in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// This many bytes from its entry.
    Offset(u64),
    /// This many lines below its name.
    Line(u32),
}

impl Position {
    /// The function's first instruction.
    pub const ENTRY: Self = Self::Offset(0);
}

impl Probe {
    /// A probe with no name and no arguments at a function's entry or return.
    pub fn function(name: &str, is_return: bool) -> Self {
        Self {
            group: None,
            name: None,
            exec: None,
            module: None,
            inlines: true,
            point: Point::Function { name: name.into(), file: None, position: Position::ENTRY },
            is_return,
            arguments: Vec::new(),
        }
    }

    /// Whether it names functions by a pattern.
    pub fn is_wildcard(&self) -> bool {
        matches!(&self.point, Point::Function { name, .. } if is_pattern(name))
    }

    /// The whole name of a pattern's event, unless it was given one. tracefs would not accept it.
    pub fn pattern_name(&self) -> Option<String> {
        let Point::Function { name, .. } = &self.point else { return None };
        let suffix = if self.is_return { "__return" } else { "" };
        (self.name.is_none() && is_pattern(name))
            .then(|| format!("{}:{name}{suffix}", self.event_group()))
    }

    /// Its event's group, as `perf probe` chooses it.
    pub fn event_group(&self) -> String {
        let of_file = |path: &String| {
            let file = path.rsplit('/').next().unwrap_or(path);
            let stem = file.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
            as_identifier(&format!("{GROUP}_{}", stem.unwrap_or(file)))
        };
        match (&self.group, &self.point) {
            (Some(group), _) => group.clone(),
            (_, Point::Static { provider, .. }) => {
                as_identifier(&format!("{STATIC_PREFIX}{provider}"))
            }
            _ => self.exec.as_ref().map_or(GROUP.into(), of_file),
        }
    }

    /// Its event's name. That of `function`, if given, stands in for a pattern.
    pub fn event_name(&self, function: Option<&str>) -> String {
        let name = match (&self.name, &self.point) {
            (Some(name), _) | (None, Point::Static { name, .. }) => name.clone(),
            (None, Point::Address(address)) => format!("abs_{address:x}"),
            (None, Point::Line(file, line)) => {
                format!("{}_L{line}", file.rsplit('/').next().unwrap_or(file))
            }
            (None, Point::Function { name, position, .. }) => {
                let name = function.filter(|_| is_pattern(name)).unwrap_or(name);
                let name = name.split(['.', '(', ' ']).next().unwrap_or(name).replace("::", "_");
                match position {
                    Position::Line(line @ 1..) => format!("{name}_L{line}"),
                    _ => name,
                }
            }
        };
        let (mut name, suffix) =
            (as_identifier(&name), if self.is_return { "__return" } else { "" });
        name.truncate(MAX_NAME - suffix.len());
        name + suffix
    }
}

/// Whether a name holds wildcards. The star in Go's `main.(*Server).Serve` is none.
pub fn is_pattern(name: &str) -> bool {
    name.replace(".(*", "").contains(['*', '?', '['])
}

/// The nearest name that the kernel takes for an event or a group.
pub fn as_identifier(text: &str) -> String {
    let lead = text.starts_with(|c: char| c.is_ascii_digit()).then_some('_');
    let rest = text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    lead.into_iter().chain(rest).take(MAX_NAME).collect()
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => write!(f, "{address:#x}"),
            Self::Static { provider, name } => write!(f, "{STATIC_PREFIX}{provider}:{name}"),
            Self::Line(file, line) => write!(f, "{file}:{line}"),
            Self::Function { name, file, position } => {
                f.write_str(name)?;
                file.iter().try_for_each(|file| write!(f, "@{file}"))?;
                match *position {
                    Position::ENTRY => Ok(()),
                    Position::Offset(offset) => write!(f, "+{offset}"),
                    Position::Line(line) => write!(f, ":{line}"),
                }
            }
        }
    }
}

/// The part of the text that is at fault, and why.
type Fault<'a> = (&'a str, String);

/// Parses a probe's definition.
pub fn parse(text: &str) -> Result<Probe, SyntaxError> {
    if text.len() > MAX_TEXT {
        return Err(SyntaxError::new(0, format!("a probe may be at most {MAX_TEXT} bytes long")));
    }
    if let Some(at) = text.find(|c: char| c.is_control() && c != '\t') {
        return Err(SyntaxError::new(at, "a probe cannot hold control characters"));
    }
    definition(text).map_err(|(part, message)| {
        SyntaxError::new(part.as_ptr().addr().saturating_sub(text.as_ptr().addr()), message)
    })
}

fn definition(mut text: &str) -> Result<Probe, Fault<'_>> {
    let mut probe = Probe::function("", false);
    while let Some((prefix, rest)) = text.split_once(';') {
        setting(prefix.trim(), &mut probe)?;
        text = rest;
    }
    let mut words = text.split_ascii_whitespace();
    let mut place = words.next().ok_or((text, "expected a function to probe".into()))?;
    if let Some((event, rest)) = place.split_once('=') {
        let (group, name) = event.split_once(':').map_or((None, event), |(g, n)| (Some(g), n));
        if group.is_none() && matches!(name, "exec" | "module") && rest.contains('/') {
            return Err((place, format!("expected ';' after '{place}'")));
        }
        probe.group = group.map(identifier).transpose()?;
        probe.name = Some(identifier(name)?);
        place = rest;
    }
    let named_static = Point::of_static(place);
    if let Some((before, suffix)) = place.split_once('%').filter(|_| named_static.is_none()) {
        if suffix != "return" {
            return Err((suffix, "expected 'return' after '%', and nothing more".into()));
        }
        (place, probe.is_return) = (before, true);
    }
    probe.point = named_static.map_or_else(|| point(place), Ok)?;
    let is_entry = matches!(
        probe.point,
        Point::Function { position: Position::ENTRY, .. } | Point::Address(_)
    );
    if probe.is_return && !is_entry {
        return Err((place, "%return requires a function, with no offset or line".into()));
    }
    for word in words {
        if probe.arguments.len() == MAX_ARGUMENTS {
            return Err((word, format!("a probe may have at most {MAX_ARGUMENTS} arguments")));
        }
        let argument = argument::parse(word)?;
        if argument.alias.is_some() && probe.arguments.iter().any(|a| a.alias == argument.alias) {
            return Err((word, "another argument has that name".into()));
        }
        probe.arguments.push(argument);
    }
    Ok(probe)
}

fn setting<'a>(text: &'a str, probe: &mut Probe) -> Result<(), Fault<'a>> {
    let (key, value) = text.split_once('=').unwrap_or((text, &text[text.len()..]));
    let flag = || match value.to_ascii_lowercase().as_str() {
        yes if yes.starts_with('y') || matches!(yes, "1" | "on" | "true") => Ok(true),
        no if no.starts_with('n') || matches!(no, "0" | "off" | "false") => Ok(false),
        _ => Err((value, format!("{key}= must be yes or no"))),
    };
    match key {
        "exec" | "module" if value.is_empty() => Err((value, format!("{key}= requires a name"))),
        "exec" | "module" if probe.exec.is_some() || probe.module.is_some() => {
            Err((key, "a probe accepts only one exec= or module=".into()))
        }
        "exec" | "module" => {
            let setting = if key == "exec" { &mut probe.exec } else { &mut probe.module };
            *setting = Some(value.into());
            Ok(())
        }
        "inlines" => flag().map(|inlines| probe.inlines = inlines),
        "force" => flag().map(drop),
        _ => Err((key, "expected exec=, module=, inlines= or force= before ';'".into())),
    }
}

fn point(text: &str) -> Result<Point, Fault<'_>> {
    if text.starts_with("0x") {
        let address = number::unsigned(text).ok_or((text, "expected a hex address".into()))?;
        return Ok(Point::Address(address));
    }
    let (rest, position) = split_position(text)?;
    let (name, file) = match rest.split_once('@') {
        Some((_, "")) => return Err((rest, "expected a source file after '@'".into())),
        // perf needs a backslash before each `@` of a version.
        Some((name, file)) => {
            let escaped = file.strip_prefix('\\').filter(|rest| rest.starts_with('@'));
            (name.trim_end_matches('\\'), Some(escaped.unwrap_or(file)))
        }
        None => (rest, None),
    };
    // perf also takes the position before the file.
    let (name, position) = match (split_position(name)?, position) {
        ((name, None), position) | ((name, position), None) => (name, position),
        _ => return Err((text, "a probe accepts only one offset or line".into())),
    };
    let is_source = name.contains('.') && !name.contains("::");
    match (file, position) {
        (None, Some(Position::Line(line))) if is_source => Ok(Point::Line(name.into(), line)),
        (Some(file), Some(Position::Line(line))) if name.is_empty() => {
            Ok(Point::Line(file.into(), line))
        }
        _ if name.is_empty() || name.replace("::", "").contains([':', '=']) => {
            Err((name, "expected function, function+offset, function:line or file:line".into()))
        }
        _ => Ok(Point::Function {
            name: name.into(),
            file: file.map(Into::into),
            position: position.unwrap_or(Position::ENTRY),
        }),
    }
}

/// Takes `+16` or `:12` off the end.
fn split_position(text: &str) -> Result<(&str, Option<Position>), Fault<'_>> {
    let Some(at) = text.rfind(['+', ':']) else { return Ok((text, None)) };
    let (before, digits) = (&text[..at], &text[at + 1..]);
    if !digits.starts_with(|c: char| c.is_ascii_digit()) || digits.contains('@') {
        return Ok((text, None));
    }
    let position = match text.as_bytes()[at] {
        b'+' => number::unsigned(digits).map(Position::Offset),
        _ => digits.parse().ok().map(Position::Line),
    };
    Ok((before, Some(position.ok_or((digits, "expected a number".into()))?)))
}

fn identifier(text: &str) -> Result<String, Fault<'_>> {
    let is_valid = text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match text.len() {
        _ if !is_valid => Err((text, format!("the name '{text}' is not a C identifier"))),
        ..=MAX_NAME => Ok(text.into()),
        _ => Err((text, format!("a name may be at most {MAX_NAME} bytes long"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_and_names() {
        let probe = parse("exec=/my bin/a;inlines=no;force=y;g:n=ns::f%return $retval").unwrap();
        let expected = Probe {
            group: Some("g".into()),
            name: Some("n".into()),
            exec: Some("/my bin/a".into()),
            inlines: false,
            arguments: vec![argument::parse("$retval").unwrap()],
            ..Probe::function("ns::f", true)
        };
        assert_eq!(probe, expected);
        assert_eq!(parse("module=ext4;f").unwrap().module.unwrap(), "ext4");
    }

    #[test]
    fn events_are_named_as_in_perf() {
        for (text, expected) in [
            ("vfs_read count", "probe:vfs_read"),
            ("vfs_read%return", "probe:vfs_read__return"),
            ("vfs_*", "probe:vfs_open"),
            ("g:n=f:3", "g:n"),
            ("exec=/lib/libc.so.6;malloc:3", "probe_libc:malloc_L3"),
            ("exec=a;ns::f(int)", "probe_a:ns_f"),
            ("fs/9p.c:7", "probe:_9p_c_L7"),
            ("exec=a;%sdt_shop:placed id=arg1", "sdt_shop:placed"),
            ("g:n=sdt_shop:placed", "g:n"),
            ("sdt_init:12", "probe:sdt_init_L12"),
        ] {
            let probe = parse(text).unwrap();
            let name = probe.event_name(Some("vfs_open.isra.0"));
            assert_eq!(format!("{}:{name}", probe.event_group()), expected);
        }
    }

    #[test]
    fn points() {
        let function = |name: &str, file: Option<&str>, position| Point::Function {
            name: name.into(),
            file: file.map(Into::into),
            position,
        };
        for (text, expected) in [
            ("f.isra.0+0x10", function("f.isra.0", None, Position::Offset(16))),
            ("a::b:12", function("a::b", None, Position::Line(12))),
            ("f@c++/a.c:2", function("f", Some("c++/a.c"), Position::Line(2))),
            ("f:2@a.c", function("f", Some("a.c"), Position::Line(2))),
            ("f@@V_2.3+4", function("f", Some("@V_2.3"), Position::Offset(4))),
            (r"f\@\@V_2", function("f", Some("@V_2"), Position::ENTRY)),
            ("vfs_*", function("vfs_*", None, Position::ENTRY)),
            ("fs/open.c:120", Point::Line("fs/open.c".into(), 120)),
            ("0xff", Point::Address(255)),
        ] {
            assert_eq!(parse(text).unwrap().point, expected);
        }
    }

    #[test]
    fn faults_are_located() {
        for (text, offset) in [
            ("", 0),
            ("a=", 2),
            ("1a=f", 0),
            ("f%ret", 2),
            ("n=f+4%return", 2),
            ("f+4x", 2),
            ("sched:switch", 0),
            ("exec=a;module=b;f", 7),
            ("inlines=maybe;f", 8),
            ("f a=x a=y", 6),
            ("f a:u7", 4),
            ("f a->", 5),
            ("f +8(%di", 2),
            ("f $arg0", 2),
            ("f\n", 1),
        ] {
            assert_eq!(parse(text).unwrap_err().offset, offset, "{text}");
        }
    }

    #[test]
    fn any_text_is_refused_in_place_or_has_a_point_that_reads_back() {
        let pieces: Vec<_> =
            "f|f |é|a.c|=|;|exec=|:|::|@|+|-|8|0x|%return|%di|$arg|(|)|[|]|->|.| |u8|b1@2/8|@user"
                .split('|')
                .collect();
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..30_000 {
            let text = crate::jumble(&mut random, &pieces);
            match parse(&text) {
                Err(error) => assert!(text.is_char_boundary(error.offset), "{text}"),
                Ok(Probe { point: Point::Line(..), .. }) => {}
                // `f+8+0` would read back as `f+8`.
                Ok(_) if text.contains("+0") => {}
                Ok(Probe { point, .. }) => {
                    assert_eq!(parse(&format!("n={point}")).map(|p| p.point), Ok(point), "{text}");
                }
            }
        }
    }
}
