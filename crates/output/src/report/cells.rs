//! What a column or a call graph shows for a frame.

use probeline_analysis::text::{alternate_hex, module_label};
use probeline_analysis::{Frame, escaped, file_name};
use probeline_format::kind::misc;

use super::graph_style::Label;
use super::keys::PlaceKey;

/// One value. Equal cells share a row, and rows of equal weight are in the order of their cells.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Cell {
    pub number: i128,
    /// Escaped.
    pub text: String,
    /// What tells functions of one name apart: their object, and their place in it.
    pub home: (String, u64),
}

impl Cell {
    pub fn new(number: impl Into<i128>, text: impl Into<String>) -> Self {
        Self { number: number.into(), text: text.into(), home: Default::default() }
    }

    pub fn of_place(key: PlaceKey, frame: &Frame<'_>) -> Self {
        let object = frame.location.object;
        match (key, function(frame)) {
            (PlaceKey::Object, _) => Self::new(0, object_name(frame)),
            (PlaceKey::Address, _) => Self::new(frame.address, alternate_hex(frame.address)),
            (PlaceKey::SourceLine, _) => Self::new(0, source_line(frame)),
            (PlaceKey::SourceFile, _) => {
                Self::new(0, frame.line.map(|it| escaped(file_name(it.path))).unwrap_or_default())
            }
            (PlaceKey::Symbol, Some(cell)) => {
                Self { text: format!("[{}] {}", level(frame.cpumode), cell.text), ..cell }
            }
            (PlaceKey::SymbolOffset, Some(cell)) => {
                let offset = frame.location.symbol.map_or(0, |(_, offset)| offset);
                Self {
                    text: format!("[{}] {}+{offset:#x}", level(frame.cpumode), cell.text),
                    ..cell
                }
            }
            (PlaceKey::Symbol | PlaceKey::SymbolOffset, None) => {
                let (level, address) = (level(frame.cpumode), frame.object_address);
                let prefix = if address == 0 { "" } else { "0x" };
                let text = format!("[{level}] {prefix}{address:016x}");
                Self { number: address.into(), text, home: (object.unwrap_or("").into(), 0) }
            }
        }
    }

    /// A node of a call graph.
    pub fn of_call(label: Label, frame: &Frame<'_>) -> Self {
        let Some(mut cell) = function(frame) else {
            let home = (frame.location.object.unwrap_or("").into(), 0);
            return Self { number: frame.address.into(), text: alternate_hex(frame.address), home };
        };
        // Of equal branches, perf puts the function with the highest address first.
        cell.number = -i128::from(cell.home.1);
        if label != Label::Function {
            let place = match (frame.line, frame.location.symbol) {
                (None, Some((_, offset))) => format!("+{offset}"),
                _ => source_line(frame),
            };
            let name = cell.text.strip_suffix(INLINED).unwrap_or(&cell.text);
            cell.text = format!("{name} {place}{}", if frame.inlined { INLINED } else { "" });
        }
        if label == Label::Address {
            cell.home.1 = frame.object_address;
        }
        cell
    }
}

/// A file's name, a module's in brackets, or the process that generated the code.
pub(super) fn object_name(frame: &Frame<'_>) -> String {
    let Some(path) = frame.location.object else { return "[unknown]".into() };
    match path.strip_prefix("/tmp/perf-").and_then(|rest| rest.strip_suffix(".map")) {
        Some(pid) => format!("[JIT] tid {pid}"),
        None if frame.cpumode == misc::KERNEL && path.contains(".ko") => module_label(path),
        None => file_name(path).into(),
    }
}

const INLINED: &str = " (inlined)";

/// An inlined function is one function, wherever it was inlined.
fn function(frame: &Frame<'_>) -> Option<Cell> {
    let (name, offset) = frame.location.symbol?;
    let start = if frame.inlined { 0 } else { frame.object_address.wrapping_sub(offset) };
    let text = escaped(name) + if frame.inlined { INLINED } else { "" };
    Some(Cell { number: -1, text, home: (frame.location.object.unwrap_or("").into(), start) })
}

fn source_line(frame: &Frame<'_>) -> String {
    match (frame.line, frame.location.symbol, frame.location.object) {
        (Some(source), ..) => format!("{}:{}", escaped(file_name(source.path)), source.line),
        (_, Some((name, offset)), _) => format!("{}+{offset}", escaped(name)),
        (.., Some(object)) => format!("{}[{:x}]", file_name(object), frame.object_address),
        _ => "??:0".into(),
    }
}

fn level(cpumode: u16) -> char {
    match cpumode {
        misc::KERNEL => 'k',
        misc::USER => '.',
        misc::GUEST_KERNEL => 'g',
        misc::GUEST_USER => 'u',
        _ => 'H',
    }
}
