//! The value of a key, and the values that a frame has.

use probeline_perf_data::kind::misc;

use super::keys::FrameKey;
use super::stack::{FrameDetail, StackFrame};
use crate::file_name;
use crate::text::alternate_hex;

const INLINED: &str = " (inlined)";

/// The value of one key. Samples with equal values are grouped, and groups of equal weight are
/// shown in the order of their values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KeyValue {
    /// The value as a number, where it is one.
    pub number: i128,
    /// The value as perf shows it in a column, escaped.
    pub text: String,
    /// The object and the start address, which tell apart functions that have the same name.
    function: (String, u64),
    /// What kind of value the text is.
    pub kind: ValueKind,
}

/// What kind of value the text of a [`KeyValue`] is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ValueKind {
    /// The sample has no value, and the text is a placeholder.
    #[default]
    Missing,
    /// The text needs no quotes.
    Plain,
    /// The text is a string, which is written like this in quotes.
    Quoted(Box<str>),
}

impl KeyValue {
    /// The value of a key that an event lacks.
    pub const BLANK: &Self = &Self {
        number: 0,
        text: String::new(),
        function: (String::new(), 0),
        kind: ValueKind::Missing,
    };

    pub(super) fn new(number: impl Into<i128>, text: impl Into<String>) -> Self {
        Self { number: number.into(), text: text.into(), kind: ValueKind::Plain, ..Self::default() }
    }

    pub(super) fn missing(number: impl Into<i128>, placeholder: impl Into<String>) -> Self {
        Self { kind: ValueKind::Missing, ..Self::new(number, placeholder) }
    }

    /// The value that a frame has for a key.
    pub fn of_frame(key: FrameKey, frame: &StackFrame) -> Self {
        match key {
            FrameKey::Object => Self::new(0, frame.object_name()),
            FrameKey::Address => Self::new(frame.address, alternate_hex(frame.address)),
            FrameKey::SourceLine => Self::new(0, source_line(frame)),
            FrameKey::SourceFile => match &frame.line {
                Some((path, _)) => Self::new(0, file_name(path)),
                None => Self::default(),
            },
            FrameKey::Symbol | FrameKey::SymbolOffset => {
                let level = level(frame.cpumode);
                let Some(name) = &frame.symbol else {
                    let address = if key == FrameKey::Symbol {
                        frame.function_start()
                    } else {
                        frame.object_address
                    };
                    let prefix = if address == 0 { "" } else { "0x" };
                    let text = format!("[{level}] {prefix}{address:016x}");
                    return Self::new(address, text).in_function(frame, 0);
                };
                let mut text = format!("[{level}] {name}{}", inlined_mark(frame));
                if key == FrameKey::SymbolOffset {
                    text += &format!("+{:#x}", frame.symbol_offset);
                }
                Self::new(-1, text).in_function(frame, frame.function_start())
            }
        }
    }

    /// A frame as a node of a call graph whose nodes are told apart by `detail`.
    pub fn of_call(detail: FrameDetail, frame: &StackFrame) -> Self {
        let Some(name) = &frame.symbol else {
            if frame.has_bounds && detail == FrameDetail::Function {
                let start = frame.function_start();
                return Self::new(start, frame.label()).in_function(frame, start);
            }
            return Self::new(frame.address, alternate_hex(frame.address)).in_function(frame, 0);
        };
        let position = match frame.line {
            _ if detail == FrameDetail::Function => String::new(),
            Some(_) => format!(" {}", source_line(frame)),
            None => format!(" +{}", frame.symbol_offset),
        };
        let start = frame.function_start();
        let address = if detail == FrameDetail::Address { frame.object_address } else { start };
        // Of equal branches, perf puts the function with the highest address first.
        Self::new(-i128::from(start), format!("{name}{position}{}", inlined_mark(frame)))
            .in_function(frame, address)
    }

    fn in_function(self, frame: &StackFrame, address: u64) -> Self {
        Self { function: (frame.object.clone().unwrap_or_default(), address), ..self }
    }
}

fn inlined_mark(frame: &StackFrame) -> &'static str {
    if frame.inlined { INLINED } else { "" }
}

fn source_line(frame: &StackFrame) -> String {
    match (&frame.line, &frame.symbol, &frame.object) {
        (Some((path, line)), ..) => format!("{}:{line}", file_name(path)),
        (_, Some(name), _) => format!("{name}+{}", frame.symbol_offset),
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
