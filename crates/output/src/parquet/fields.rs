//! Gives each field of each event a column under `fields`, and reads its values.

use parquet::data_type::ByteArray;
use probeline_analysis::walk::ResolvedSample;
use probeline_analysis::{EventFields, escaped};
use probeline_ctypes::payload::{Shape, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::json::Json;
use crate::{IndexMap, MAX_FIELDS_SIZE};

/// Every column costs time for every row, whether that has the field or not.
const MAX_COLUMNS: usize = 4096;

/// The types that a field can have. They are few, so that a field's type seldom differs by file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Integer,
    Double,
    Text,
}

pub enum Cell {
    Signed(i64),
    Unsigned(u64),
    Double(f64),
    Text(ByteArray),
}

/// The columns by name. More can be added, but none changes its index.
#[derive(Clone, Default)]
pub struct FieldColumns {
    pub kinds: IndexMap<String, Kind>,
    /// A sentence for each field that could not have the column of its own name.
    pub renamings: Vec<String>,
}

/// The columns of one event's fields, or of a struct's members.
#[derive(Default)]
pub struct Slots(FxHashMap<String, Slot>);

#[derive(Default)]
struct Slot {
    /// A column for each [`Kind`], since the types of a payload may disagree about a field.
    columns: [Option<usize>; 3],
    members: Slots,
}

/// A field or a member that is no struct.
struct Leaf<'a> {
    event: usize,
    path: Vec<&'a str>,
    kind: Kind,
}

impl Kind {
    fn of(of: &Type) -> Self {
        match of.shape() {
            Shape::Integer { .. } if of.size() > 8 => Self::Text,
            Shape::Integer { .. } | Shape::Char { .. } | Shape::Bool => Self::Integer,
            Shape::Float => Self::Double,
            _ => Self::Text,
        }
    }

    fn suffix(self) -> &'static str {
        ["integer", "double", "text"][self as usize]
    }
}

impl FieldColumns {
    /// Adds the columns that these events lack, and returns each event's slots.
    pub fn assign(
        &mut self,
        events: &[(&str, Option<&EventFields>)],
    ) -> Result<Vec<Slots>, String> {
        let mut leaves = Vec::new();
        for (event, (_, fields)) in events.iter().enumerate() {
            for (name, of) in fields.iter().flat_map(|fields| fields.types()) {
                add_leaves(event, vec![name], of, &mut leaves);
            }
        }
        // Which field keeps a disputed name must not depend on the order of the events.
        leaves.sort_by_key(|leaf| leaf.kind);
        let mut slots: Vec<_> = events.iter().map(|_| Slots::default()).collect();
        let mut taken = FxHashSet::default();
        for Leaf { event, path, kind } in leaves {
            let columns = &mut slots[event].slot(&path).columns;
            let has_column = columns.iter().any(Option::is_some);
            let place = &mut columns[kind as usize];
            if place.is_none() {
                let is_free = |column| !taken.contains(&(event, column));
                let (column, renaming) = self.column(events[event].0, &path, kind, is_free);
                taken.insert((event, column));
                *place = Some(column);
                // A further type of the same field has not been displaced by another field.
                self.renamings.extend(renaming.filter(|_| !has_column));
            }
            if self.kinds.len() > MAX_COLUMNS {
                return Err(format!(
                    "the events have more than {MAX_COLUMNS} different fields; choose some with -e"
                ));
            }
        }
        Ok(slots)
    }

    /// Finds or adds a column. A new one that lacks its field's name comes with a sentence that says so.
    fn column(
        &mut self,
        event: &str,
        path: &[&str],
        kind: Kind,
        is_free: impl Fn(usize) -> bool,
    ) -> (usize, Option<String>) {
        // SQL ignores the case of names.
        let is_odd = |character: char| !character.is_ascii_alphanumeric();
        let wanted = path.join("_").replace(is_odd, "_").to_ascii_lowercase();
        let (mut name, mut attempts) = (wanted.clone(), 0);
        while let Some((column, _, &other)) = self.kinds.get_full(&name) {
            if other == kind && is_free(column) {
                return (column, None);
            }
            attempts += 1;
            name = match attempts {
                1 => format!("{wanted}_{}", kind.suffix()),
                _ => format!("{wanted}_{}_{attempts}", kind.suffix()),
            };
        }
        let renaming = (attempts > 0).then(|| {
            let field = escaped(path.join("."));
            format!("the field {field} of {event} is in fields.{name}, because another has fields.{wanted}")
        });
        (self.kinds.insert_full(name, kind).0, renaming)
    }
}

fn add_leaves<'a>(event: usize, path: Vec<&'a str>, of: &'a Type, leaves: &mut Vec<Leaf<'a>>) {
    let Shape::Struct(members) = of.shape() else {
        return leaves.push(Leaf { event, path, kind: Kind::of(of) });
    };
    for member in members {
        add_leaves(event, [&path[..], &[&member.name]].concat(), &member.of, leaves);
    }
}

impl Slots {
    fn slot(&mut self, path: &[&str]) -> &mut Slot {
        let slot = self.0.entry(path[0].into()).or_default();
        if path.len() == 1 { slot } else { slot.members.slot(&path[1..]) }
    }

    /// Calls `each` with the column and the value of every field that could be read. Returns `None`
    /// if the sample has no fields, or some are too large.
    pub fn read(&self, sample: &ResolvedSample, each: &mut impl FnMut(usize, Cell)) -> Option<()> {
        let (mut fields, mut room) = (sample.checked_fields().peekable(), MAX_FIELDS_SIZE);
        fields.peek()?;
        let mut readable = fields.filter_map(|(name, value)| Some((name, value?)));
        readable.try_for_each(|(name, value)| self.read_value(name, value, &mut room, each))
    }

    fn read_value(
        &self,
        name: &str,
        value: Value<'_>,
        room: &mut usize,
        each: &mut impl FnMut(usize, Cell),
    ) -> Option<()> {
        let slot = self.0.get(name);
        let mut text = |text: Vec<u8>| {
            *room = room.checked_sub(text.len())?;
            Some((Kind::Text, Cell::Text(text.into())))
        };
        let (kind, cell) = match value {
            Value::Struct(mut members) => {
                return members
                    .try_for_each(|(name, it)| slot?.members.read_value(name, it, room, each));
            }
            Value::Unsigned(number) => (Kind::Integer, Cell::Unsigned(number)),
            Value::Signed(number) => (Kind::Integer, Cell::Signed(number)),
            Value::Bool(truth) => (Kind::Integer, Cell::Signed(truth.into())),
            Value::Float(number) => (Kind::Double, Cell::Double(number.into())),
            Value::Double(number) => (Kind::Double, Cell::Double(number)),
            Value::Text(bytes) => text(escaped(bytes).into())?,
            Value::Enum(_, Some(name)) => text(escaped(name).into())?,
            Value::Enum(number, None) => text(number.to_string().into())?,
            Value::Pointer(address) => text(format!("{address:#x}").into())?,
            Value::Wide(bits) => text(format!("{bits:#x}").into())?,
            Value::Array(_) => {
                let mut json = Vec::new();
                json.value(value, MAX_FIELDS_SIZE)?;
                text(json)?
            }
        };
        each(slot?.columns[kind as usize]?, cell);
        Some(())
    }
}
