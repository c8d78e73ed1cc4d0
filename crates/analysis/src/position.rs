//! Where in the source an instruction comes from.

use probeline_symbols::SourceFrame;

use crate::escaped;

/// A line of one function.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The function's name, escaped.
    pub function: String,
    /// The path of the source file, not yet escaped.
    pub path: String,
    /// The line, which is 0 for code that the compiler has not given one.
    pub line: u32,
}

impl Position {
    /// The line in the outermost function, and then in each that was inlined there.
    pub(crate) fn all_of(innermost_first: &[SourceFrame<'_>]) -> Vec<Self> {
        let position = |frame: &SourceFrame<'_>| {
            let (function, source) = (escaped(frame.function.unwrap_or("[unknown]")), frame.line?);
            Some(Self { function, path: source.path.into(), line: source.line })
        };
        innermost_first.iter().rev().map_while(position).collect()
    }
}
