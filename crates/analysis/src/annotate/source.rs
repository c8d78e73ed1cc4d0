//! The text of the lines that some instructions come from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use probeline_ctypes::payload::text::escape_into;
use probeline_symbols::Binary;

use super::code::Instruction;
use crate::{Host, Position, escaped};

/// Generated source can be all on one line.
const MAX_LINE_LEN: usize = 240;
const TAB: &[u8] = b"    ";

/// By path and line, the escaped text.
#[derive(Default)]
pub struct SourceText(BTreeMap<String, BTreeMap<u32, String>>);

impl SourceText {
    /// Also returns a sentence for each reason why files were not read.
    pub(super) fn read(
        instructions: &[Instruction],
        program: &Binary,
        ran: Option<u64>,
        host: &dyn Host,
    ) -> (Self, Vec<String>) {
        let mut wanted = BTreeMap::<&str, BTreeSet<u32>>::new();
        for Position { path, line, .. } in instructions.iter().flat_map(|it| &it.positions) {
            wanted.entry(path).or_default().insert(*line);
        }
        let (mut files, mut unread) = (BTreeMap::new(), BTreeMap::<String, Vec<&str>>::new());
        for (path, lines) in wanted {
            match host.source_file(Path::new(path), program, ran) {
                Ok(text) => {
                    let numbered = (1..).zip(text.split(|&byte| byte == b'\n'));
                    let numbered = numbered.filter(|(number, _)| lines.contains(number));
                    files.insert(path.into(), numbered.map(|(at, it)| (at, shown(it))).collect());
                }
                Err(error) => unread.entry(error.to_string()).or_default().push(path),
            }
        }
        let explain = |(reason, paths): (String, Vec<&str>)| match paths.len() - 1 {
            0 => format!("the text of {} is not shown: {reason}", escaped(paths[0])),
            more => {
                format!("the text of {} and {more} more is not shown: {reason}", escaped(paths[0]))
            }
        };
        (Self(files), unread.into_iter().map(explain).collect())
    }

    /// The text at a position, if its file could be read.
    pub fn at(&self, position: &Position) -> Option<&str> {
        self.0.get(&position.path)?.get(&position.line).map(String::as_str)
    }
}

fn shown(line: &[u8]) -> String {
    let line = line.trim_ascii_end();
    let mut text = Vec::new();
    for (index, part) in line[..line.len().min(MAX_LINE_LEN)].split(|&it| it == b'\t').enumerate() {
        text.extend(if index > 0 { TAB } else { b"" });
        escape_into(&mut text, part);
    }
    text.extend(if line.len() > MAX_LINE_LEN { &b"..."[..] } else { b"" });
    String::from_utf8_lossy(&text).into_owned()
}
