//! The name of a program's ELF section, which says where the program runs.

use crate::event::TracepointPattern;

/// The group of every event that a probe makes.
pub const PROBE_GROUP: &str = "perf_bpf_probe";

/// Where a program runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Section {
    /// `category:tracepoint`.
    Tracepoint(TracepointPattern),
    /// `!category:tracepoint`: nowhere, until a tracepoint's program makes a tail call to it.
    TailCalled,
    /// `name=function` or `function`.
    Probe {
        /// The event's name within [`PROBE_GROUP`].
        name: Option<String>,
        /// The kernel function whose entry is probed.
        function: String,
    },
}

/// Parses a section's name. The error says what was expected.
pub fn parse(text: &str) -> Result<Section, String> {
    if let Some((name, function)) = text.split_once('=') {
        let name = match name.split_once(':') {
            Some((PROBE_GROUP, name)) => name,
            Some((group, _)) => {
                return Err(format!("a probe's group is {PROBE_GROUP}, not '{group}'"));
            }
            None => name,
        };
        if !is_word(name, "_") {
            return Err(format!("the event name '{name}' is not a C identifier"));
        }
        return probe(Some(name), function);
    }
    match text.split_once(':') {
        Some((system, _)) if system.starts_with('!') => Ok(Section::TailCalled),
        Some((system, name)) if [system, name].iter().all(|half| is_word(half, "_-*?[]!")) => {
            Ok(Section::Tracepoint(TracepointPattern { system: system.into(), name: name.into() }))
        }
        _ => probe(None, text),
    }
}

fn probe(name: Option<&str>, function: &str) -> Result<Section, String> {
    if !is_word(function, "_.") {
        return Err("expected name=function, function or category:tracepoint".into());
    }
    Ok(Section::Probe { name: name.map(str::to_owned), function: function.to_owned() })
}

fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_forms() {
        let probe = |name: Option<&str>, function: &str| {
            Ok(Section::Probe { name: name.map(Into::into), function: function.into() })
        };
        assert_eq!(parse("do_fork"), probe(None, "do_fork"));
        assert_eq!(parse("fork=_do_fork"), probe(Some("fork"), "_do_fork"));
        assert_eq!(parse("perf_bpf_probe:f=g.isra.0"), probe(Some("f"), "g.isra.0"));
        assert_eq!(parse("!syscalls:sys_enter_open"), Ok(Section::TailCalled));
        let pattern = TracepointPattern { system: "syscalls".into(), name: "sys_enter_*".into() };
        assert_eq!(parse("syscalls:sys_enter_*"), Ok(Section::Tracepoint(pattern)));
    }

    #[test]
    fn other_names_are_refused() {
        for bad in ["", "=f", "a=", "a b=f", "probe:a=f", "a:", "../x:y", "a=f\nb"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
