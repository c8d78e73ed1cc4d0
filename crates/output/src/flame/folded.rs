//! `comm;main;work 42`: the input of flamegraph.pl, inferno and speedscope.

use std::collections::BTreeMap;

use super::{Flames, Frame, MixError};
use crate::stacks::Kind;

impl Flames {
    /// A line for each stack, in order of name.
    pub fn folded(&self) -> Result<String, MixError> {
        if self.graphs.len() > 1 {
            let events = self.graphs.iter().map(|it| format!("{} ({})", it.event, it.samples));
            return Err(MixError::SeveralEvents(events.collect::<Vec<_>>().join(", ")));
        }
        let names: Vec<_> = self.frames.iter().map(name).collect();
        let mut lines = BTreeMap::<String, u128>::new();
        for (stack, total) in self.graphs.iter().flat_map(|graph| &graph.stacks) {
            let stack: Vec<_> = stack.iter().map(|&frame| &*names[frame as usize]).collect();
            *lines.entry(stack.join(";")).or_default() += total.weight;
        }
        Ok(lines.into_iter().map(|(stack, weight)| format!("{stack} {weight}\n")).collect())
    }
}

/// The format has no escapes, so what its readers would take for syntax is replaced.
fn name(frame: &Frame) -> String {
    let name = frame.name.replace(';', ":");
    let is_number = |word: &str| word.chars().all(|it| it.is_ascii_digit() || it == '.');
    match name.rsplit_once(' ') {
        _ if name.is_empty() => "[unnamed]".into(),
        _ if frame.kind == Kind::Label => name.replace(' ', "_"),
        // Two numbers at the end of a line are a before and an after.
        Some((start, last)) if is_number(last) => format!("{start}_{last}"),
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_reads_as_syntax() {
        let cases = [
            (Kind::User, "<[u8; 4] as Debug>::fmt", "<[u8: 4] as Debug>::fmt"),
            (Kind::User, "JS:run app.js 12", "JS:run app.js_12"),
            (Kind::Label, "# GC thread", "#_GC_thread"),
            (Kind::Label, "", "[unnamed]"),
        ];
        for (kind, text, expected) in cases {
            let frame = Frame { name: text.into(), object: None, kind, inlined: false };
            assert_eq!(name(&frame), expected);
        }
    }
}
