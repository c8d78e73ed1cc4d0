//! The named values in an event's raw data, be it a tracepoint's record or a typed BPF payload.

use probeline_payload::{Payload, Shape, Type, Value};
use probeline_tracepoint::{Field, FieldKind, Format, Machine};

/// The fields of one event.
#[derive(Clone, Debug, Default)]
pub struct EventFields {
    tracepoint: Vec<(Field, Type)>,
    machine: Option<Machine>,
    payload: Option<Payload>,
}

impl EventFields {
    pub(crate) fn of_tracepoint(format: &Format, machine: Machine) -> Self {
        let typed = |field: &Field| Some((field.clone(), type_of(field, machine)?));
        let tracepoint = format.fields.iter().filter_map(typed).collect();
        Self { tracepoint, machine: Some(machine), payload: None }
    }

    pub(crate) fn of_payload(payload: Payload) -> Self {
        Self { payload: Some(payload), ..Self::default() }
    }

    /// The types of its payloads, if it is a typed `bpf-output` event.
    pub fn payload(&self) -> Option<&Payload> {
        self.payload.as_ref()
    }

    /// If it is a tracepoint: all its fields, the common ones too, and what finds their bytes.
    pub fn tracepoint(&self) -> Option<(&[(Field, Type)], Machine)> {
        Some((&self.tracepoint, self.machine?))
    }

    /// The names, not yet escaped, and types of its own fields. Those of each payload type follow
    /// one another. A tracepoint's arrays all have length 0, which stands for any.
    pub fn types(&self) -> impl Iterator<Item = (&str, &Type)> {
        let of_payload = self.variants().flat_map(Type::fields).map(|it| (&*it.name, &it.of));
        self.own().map(|(field, of)| (&*field.name, of)).chain(of_payload)
    }

    /// The type of a field or a part of one, such as `bytes`, `peer.port` or `args[1]`.
    pub fn type_at(&self, path: &str) -> Option<&Type> {
        match self.in_tracepoint(path) {
            Some((_, of, None)) => Some(of),
            Some((_, of, Some(_))) => match of.shape() {
                Shape::Array { element, .. } => Some(element),
                _ => None,
            },
            None => self.variants().find_map(|of| Some(of.place(path).ok()?.of)),
        }
    }

    /// The names and values of those of its own fields that a sample's raw data holds.
    pub fn values<'a>(&'a self, raw: &'a [u8]) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let of_payload = self.variant(raw).and_then(|(of, bytes)| match of.read(bytes)? {
            Value::Struct(fields) => Some(fields),
            _ => None,
        });
        let own = self.own().filter_map(|(it, of)| Some((&*it.name, self.read(it, of, raw)?)));
        own.chain(of_payload.into_iter().flatten())
    }

    /// The value at a path that [`Self::type_at`] takes.
    pub fn value<'a>(&'a self, path: &str, raw: &'a [u8]) -> Option<Value<'a>> {
        if let Some((of, bytes)) = self.variant(raw) {
            return of.place(path).ok()?.read(bytes);
        }
        let (field, of, index) = self.in_tracepoint(path)?;
        match (self.read(field, of, raw)?, index) {
            (value, None) => Some(value),
            (Value::Array(mut elements), Some(index)) => elements.nth(index),
            _ => None,
        }
    }

    fn own(&self) -> impl Iterator<Item = &(Field, Type)> {
        self.tracepoint.iter().filter(|(field, _)| !field.is_common())
    }

    fn variants(&self) -> impl Iterator<Item = &Type> {
        self.payload.iter().flat_map(Payload::variants).map(|variant| &variant.of)
    }

    fn variant<'a>(&'a self, raw: &'a [u8]) -> Option<(&'a Type, &'a [u8])> {
        let payload = self.payload.as_ref()?;
        payload.identify(raw).map(|(index, bytes)| (&payload.variants()[index].of, bytes))
    }

    fn in_tracepoint(&self, path: &str) -> Option<(&Field, &Type, Option<usize>)> {
        let (name, index) = match path.strip_suffix(']').and_then(|it| it.split_once('[')) {
            Some((name, index)) => (name, Some(index.parse().ok()?)),
            None => (path, None),
        };
        let (field, of) = self.tracepoint.iter().find(|(field, _)| field.name == name)?;
        Some((field, of, index))
    }

    fn read<'a>(&self, field: &Field, of: &'a Type, raw: &'a [u8]) -> Option<Value<'a>> {
        of.read(field.bytes(raw, self.machine?)?)
    }
}

/// The type that reads a field's bytes. What is neither numbers nor text is an array of bytes.
fn type_of(field: &Field, machine: Machine) -> Option<Type> {
    let number = |size: usize| {
        let shape = match field.is_pointer() && size == 8 {
            true => Shape::Pointer,
            false => Shape::Integer { signed: field.signed },
        };
        let of = Type::new("", size.try_into().ok()?, shape).filter(|_| size <= 8)?;
        Some(if field.is_swapped(machine) { of.big_endian() } else { of })
    };
    let element = match field.kind {
        FieldKind::Scalar if let Some(number) = number(field.size) => return Some(number),
        FieldKind::Scalar => None,
        _ if field.is_string() => Type::new("", 1, Shape::Char { signed: true }),
        _ => field.element_size(machine).and_then(number),
    };
    let element = element.or_else(|| Type::new("", 1, Shape::Integer { signed: false }))?;
    Type::new("", 0, Shape::Array { element: element.into(), length: 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tracepoints_big_endian_field_has_its_value() {
        let text =
            "name: demo\nID: 1\nformat:\nfield:__be16 port;\toffset:0;\tsize:2;\tsigned:0;\n";
        let machine = Machine { big_endian: false, long_size: 8 };
        let fields = EventFields::of_tracepoint(&Format::parse(text).unwrap(), machine);
        assert!(matches!(fields.value("port", &[1, 187]), Some(Value::Unsigned(443))));
    }
}
