//! The named values in an event's raw data, be it a tracepoint's record or a typed BPF payload.

use std::sync::Arc;

use probeline_ctypes::payload::{FieldRef, Payload, Shape, Type, Value};
use probeline_perf_data::tracepoint::{FAULTS, Field, FieldKind, Format, Machine};

/// The text that stands for a probe's argument that could not be read.
pub const FAULT_TEXT: &str = "(fault)";

/// The fields of one event.
#[derive(Clone, Debug, Default)]
pub struct EventFields {
    tracepoint: Vec<(Field, Type)>,
    machine: Option<Machine>,
    /// The index of the field in which a probe marks the arguments that it could not read.
    faults: Option<usize>,
    payload: Option<Arc<Payload>>,
}

/// A field, or a part of one, that was looked up once and can be read from any number of samples.
pub struct ResolvedField {
    of: Type,
    location: FieldLocation,
}

enum FieldLocation {
    Tracepoint {
        fields: Arc<EventFields>,
        index: usize,
        element: Option<usize>,
        /// The bit of the probe's fault mask that belongs to this field, or 0.
        fault_bit: u64,
    },
    Payload(PayloadMembers),
}

/// Where the field is in each of a payload's types.
type Members<'a> = Vec<Option<FieldRef<'a>>>;

self_cell::self_cell!(
    struct PayloadMembers {
        owner: Arc<Payload>,
        #[covariant]
        dependent: Members,
    }
);

impl ResolvedField {
    /// The field's type.
    pub fn field_type(&self) -> &Type {
        &self.of
    }

    /// The field's value in a sample's raw data, if the sample has it.
    #[inline]
    pub fn read<'a>(&'a self, raw: &'a [u8]) -> Option<Value<'a>> {
        match &self.location {
            FieldLocation::Payload(members) => {
                let (variant, bytes) = members.borrow_owner().identify(raw)?;
                members.borrow_dependent()[variant]?.read(bytes)
            }
            FieldLocation::Tracepoint { fields, index, element, .. } => {
                let (field, of) = &fields.tracepoint[*index];
                match (fields.read(field, of, raw)?, *element) {
                    (value, None) => Some(value),
                    (Value::Array(mut elements), Some(element)) => elements.nth(element),
                    _ => None,
                }
            }
        }
    }

    /// Where a tracepoint's record has it. An element of an array is given as a field of its own.
    pub fn in_record(&self) -> Option<Field> {
        let FieldLocation::Tracepoint { fields, index, element, .. } = &self.location else {
            return None;
        };
        let (whole, size) = (fields.tracepoint[*index].0.clone(), self.of.size() as usize);
        let Some(element) = element else { return Some(whole) };
        let start = element.checked_mul(size).filter(|start| start + size <= whole.size)?;
        let (offset, kind) = (whole.offset + start, FieldKind::Scalar);
        (whole.kind == FieldKind::Array).then_some(Field { offset, size, kind, ..whole })
    }

    /// Whether the field is a probe's argument that could not be read in this sample.
    #[inline]
    pub(crate) fn is_fault(&self, raw: &[u8]) -> bool {
        match &self.location {
            FieldLocation::Tracepoint { fields, fault_bit, .. } => {
                fields.fault_mask(raw) & fault_bit != 0
            }
            FieldLocation::Payload(_) => false,
        }
    }

    /// The field's value as an integer, unless it is missing or could not be read.
    #[inline]
    pub fn integer(&self, raw: &[u8]) -> Option<i128> {
        if self.is_fault(raw) { None } else { self.read(raw)?.as_integer() }
    }
}

impl EventFields {
    /// Those of a tracepoint whose records this machine lays out.
    pub fn of_tracepoint(format: &Format, machine: Machine) -> Self {
        let typed = |field: &Field| Some((field.clone(), type_of(field, machine)?));
        let tracepoint: Vec<_> = format.fields.iter().filter_map(typed).collect();
        let faults = tracepoint.iter().position(|(field, _)| field.name == FAULTS);
        Self { tracepoint, machine: Some(machine), faults, payload: None }
    }

    /// Those of what a program sends.
    pub fn of_payload(payload: Payload) -> Self {
        Self { payload: Some(payload.into()), ..Self::default() }
    }

    /// The types of its payloads, if it is a typed `bpf-output` event.
    pub fn payload(&self) -> Option<&Payload> {
        self.payload.as_deref()
    }

    /// For a tracepoint, all its fields including the common ones, and the machine that laid them
    /// out.
    pub fn tracepoint(&self) -> Option<(&[(Field, Type)], Machine)> {
        Some((&self.tracepoint, self.machine?))
    }

    /// The unescaped names and the types of the event's fields, without the `common_` ones. A payload
    /// lists the fields of each of its types in turn. A tracepoint's arrays have length 0, meaning any.
    pub fn types(&self) -> impl Iterator<Item = (&str, &Type)> {
        let of_payload = self.variants().flat_map(Type::fields).map(|it| (&*it.name, &it.of));
        self.own_fields().map(|(field, of)| (&*field.name, of)).chain(of_payload)
    }

    /// Looks up `FIELD`, `.FIELD` or `EVENT.FIELD` for the event of this name. A tracepoint's name may
    /// leave out its system.
    pub fn find(self: &Arc<Self>, event: &str, name: &str) -> Option<ResolvedField> {
        let short_name = event.split_once(':').map(|(_, short)| short);
        let prefixes = [Some(event), short_name, Some("")].into_iter().flatten();
        let paths = prefixes.filter_map(|prefix| name.strip_prefix(prefix)?.strip_prefix('.'));
        paths.chain([name]).find_map(|path| self.resolve(path))
    }

    /// Looks up a field or a part of one, such as `bytes`, `peer.port` or `args[1]`.
    pub fn resolve(self: &Arc<Self>, path: &str) -> Option<ResolvedField> {
        if let Some(payload) = &self.payload {
            let members = PayloadMembers::new(Arc::clone(payload), |payload| {
                payload.variants().iter().map(|variant| variant.of.place(path).ok()).collect()
            });
            let of = members.borrow_dependent().iter().flatten().next()?.of.clone();
            return Some(ResolvedField { of, location: FieldLocation::Payload(members) });
        }
        let (name, element) = match path.strip_suffix(']').and_then(|it| it.split_once('[')) {
            Some((name, element)) => (name, Some(element.parse().ok()?)),
            None => (path, None),
        };
        let index = self.tracepoint.iter().position(|(field, _)| field.name == name)?;
        let whole = &self.tracepoint[index].1;
        let of = match (element, whole.shape()) {
            (None, _) => whole.clone(),
            (Some(_), Shape::Array { element, .. }) => Type::clone(element),
            (Some(_), _) => return None,
        };
        let fault_bit =
            self.own_fields().position(|(field, _)| field.name == name).map_or(0, fault_bit);
        let fields = Arc::clone(self);
        let location = FieldLocation::Tracepoint { fields, index, element, fault_bit };
        Some(ResolvedField { of, location })
    }

    /// The names and values of the fields in a sample's raw data, without the `common_` ones.
    pub fn values<'a>(&'a self, raw: &'a [u8]) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let of_payload = self.variant(raw).and_then(|(of, bytes)| match of.read(bytes)? {
            Value::Struct(fields) => Some(fields),
            _ => None,
        });
        let own =
            self.own_fields().filter_map(|(it, of)| Some((&*it.name, self.read(it, of, raw)?)));
        own.chain(of_payload.into_iter().flatten())
    }

    /// The same as [`Self::values`], but a probe's argument that could not be read has no value.
    pub fn checked_values<'a>(
        &'a self,
        raw: &'a [u8],
    ) -> impl Iterator<Item = (&'a str, Option<Value<'a>>)> {
        let mask = self.fault_mask(raw);
        self.values(raw).enumerate().map(move |(index, (name, value))| {
            (name, (mask & fault_bit(index) == 0).then_some(value))
        })
    }

    /// Whether a field describes the probe itself, as opposed to one of its arguments.
    pub fn describes_probe(name: &str) -> bool {
        matches!(name, "__probe_ip" | "__probe_func" | "__probe_ret_ip" | FAULTS)
    }

    #[inline]
    fn fault_mask(&self, raw: &[u8]) -> u64 {
        let Some(index) = self.faults else { return 0 };
        let (field, of) = &self.tracepoint[index];
        match self.read(field, of, raw) {
            Some(Value::Unsigned(mask)) => mask,
            _ => 0,
        }
    }

    fn own_fields(&self) -> impl Iterator<Item = &(Field, Type)> {
        self.tracepoint.iter().filter(|(field, _)| !field.is_common())
    }

    fn variants(&self) -> impl Iterator<Item = &Type> {
        self.payload.iter().flat_map(|payload| payload.variants()).map(|variant| &variant.of)
    }

    fn variant<'a>(&'a self, raw: &'a [u8]) -> Option<(&'a Type, &'a [u8])> {
        let payload = self.payload.as_ref()?;
        payload.identify(raw).map(|(index, bytes)| (&payload.variants()[index].of, bytes))
    }

    fn read<'a>(&self, field: &Field, of: &'a Type, raw: &'a [u8]) -> Option<Value<'a>> {
        of.read(field.bytes(raw, self.machine?)?)
    }
}

/// The bit of a probe's fault mask for its own field at this index.
fn fault_bit(index: usize) -> u64 {
    if index < 64 { 1 << index } else { 0 }
}

/// The type that reads a field's bytes. What is neither numbers nor text is an array of bytes.
fn type_of(field: &Field, machine: Machine) -> Option<Type> {
    let number = |size: usize| {
        let shape = if field.is_pointer() && size == 8 {
            Shape::Pointer
        } else {
            Shape::Integer { signed: field.signed }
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
        assert_eq!(Arc::new(fields).resolve("port").unwrap().integer(&[1, 187]), Some(443));
    }

    #[test]
    fn an_argument_that_could_not_be_read_is_no_integer() {
        let text = format!(
            "name: demo\nID: 1\nformat:\n\
             field:u8 common_type;\toffset:0;\tsize:1;\tsigned:0;\n\
             field:u8 first;\toffset:1;\tsize:1;\tsigned:0;\n\
             field:u8 second[2];\toffset:2;\tsize:2;\tsigned:0;\n\
             field:u64 {FAULTS};\toffset:4;\tsize:8;\tsigned:0;\n"
        );
        let machine = Machine { big_endian: false, long_size: 8 };
        let fields = Arc::new(EventFields::of_tracepoint(&Format::parse(&text).unwrap(), machine));
        let read = |mask: u8| {
            let raw = [9, 5, 6, 7, mask, 0, 0, 0, 0, 0, 0, 0];
            ["common_type", "first", "second[1]"].map(|it| fields.resolve(it)?.integer(&raw))
        };
        assert_eq!(read(0b01), [Some(9), None, Some(7)]);
        assert_eq!(read(0b10), [Some(9), Some(5), None]);
    }
}
