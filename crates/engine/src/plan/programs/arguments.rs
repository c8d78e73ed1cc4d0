//! The arguments that `slow-calls` keeps: where `arguments.h` puts them, and the types that show them.

use anyhow::{Context, Result, ensure};
use probeline_ctypes::payload::{Field, Payload, Shape as TypeShape, Type, Variant};
use probeline_symbols::probes::fetch::{Argument, Fetch, Shape, Start, Step};
use probeline_syntax::probe::{self, Probe};

/// The limits in `arguments.h`.
const MOST_ARGUMENTS: usize = 4;
const ROOM: u32 = 512;
pub const LARGEST_PAYLOAD: u32 = 40;

/// Gives a probe the arguments in the text of `args=`.
pub fn add_to(probe: Probe, text: Option<&str>) -> Result<Probe> {
    ensure!(probe.arguments.is_empty(), "name the arguments to keep in args=");
    let Some(text) = text else { return Ok(probe) };
    let parsed = probe::parse(&format!("f {text}"));
    let arguments =
        parsed.map_err(|error| anyhow::anyhow!("in args=, {}", error.message))?.arguments;
    ensure!(!arguments.is_empty(), "args= requires an argument, as in args='order path:string'");
    Ok(Probe { arguments, ..probe })
}

/// What the program is called with: each value or address, and then each length.
pub fn for_program(arguments: &[Argument]) -> Vec<Argument> {
    let constant = |value| Fetch { start: Start::Constant(value), steps: Vec::new() };
    let slots = || (0..MOST_ARGUMENTS).map(|index| arguments.get(index));
    let values = slots().map(|it| it.map_or(constant(0), |it| it.fetch.clone()));
    let lengths =
        slots().map(|it| it.and_then(|it| it.length.clone()).unwrap_or(constant(ROOM.into())));
    values.chain(lengths).map(|fetch| Argument::new("", fetch, Shape::Hex(8))).collect()
}

/// Where each argument lies behind a call's payload.
pub struct ArgumentLayout {
    fields: Vec<Field>,
    pub size: u32,
}

impl ArgumentLayout {
    pub fn new(arguments: &[Argument]) -> Result<Self> {
        ensure!(
            arguments.len() <= MOST_ARGUMENTS,
            "slow-calls keeps at most {MOST_ARGUMENTS} arguments, and args= has {}",
            arguments.len()
        );
        let strings = arguments.iter().filter(|it| matches!(it.shape, Shape::String(_))).count();
        let string_size =
            ((ROOM - 8 * (arguments.len() - strings) as u32) / strings.max(1) as u32) & !7;
        let (mut fields, mut size) = (Vec::new(), 0);
        for argument in arguments {
            let of = type_of(argument, string_size).context("an argument has no usual size")?;
            let (name, bit_offset) = (argument.name.clone(), size * 8);
            size += of.size().max(8);
            fields.push(Field { name, bit_offset, bits: 0, of });
        }
        // A payload with arguments must be longer than any without.
        Ok(Self { fields, size: size.max(LARGEST_PAYLOAD) })
    }

    /// The variables of `arguments.h`, each as its name, the path to a part, and a value.
    pub fn variables(&self) -> Vec<(&'static str, String, u32)> {
        let mut all = vec![
            ("argument_count", String::new(), self.fields.len() as u32),
            ("arguments_size", String::new(), self.size),
        ];
        for (index, Field { bit_offset, of, .. }) in self.fields.iter().enumerate() {
            let string_size = if of.size() > 8 { of.size() } else { 0 };
            all.push(("argument_offsets", format!("[{index}]"), bit_offset / 8));
            all.push(("string_sizes", format!("[{index}]"), string_size));
        }
        all
    }

    /// Adds a form of each type that has the arguments behind it.
    pub fn extend(&self, payload: &Payload) -> Result<Payload> {
        let extend = |Variant { of, .. }: &Variant| {
            let mut fields = of.fields().to_vec();
            for field in &self.fields {
                let name = &field.name;
                ensure!(
                    fields.iter().all(|own| own.name != *name),
                    "slow-calls has a field '{name}' of its own\nRename the argument, as in args=value={name}."
                );
                fields
                    .push(Field { bit_offset: field.bit_offset + of.size() * 8, ..field.clone() });
            }
            let size = of.size() + self.size;
            let of = Type::new(of.name(), size, TypeShape::Struct(fields));
            Ok(Variant { of: of.context("the name of an argument is too long")?, size: Some(size) })
        };
        let plain = payload.variants();
        plain
            .iter()
            .map(extend)
            .chain(plain.iter().cloned().map(Ok))
            .collect::<Result<_>>()
            .map(Payload::new)
    }
}

fn type_of(argument: &Argument, string_size: u32) -> Option<Type> {
    let (size, shape) = match argument.shape {
        Shape::String(_) => {
            return Type::array(
                Type::new("char", 1, TypeShape::Char { signed: true })?,
                string_size,
            );
        }
        Shape::Hex(8) => (8, TypeShape::Pointer),
        Shape::Signed(size) => (size, TypeShape::Integer { signed: true }),
        Shape::Unsigned(size) | Shape::Hex(size) => (size, TypeShape::Integer { signed: false }),
    };
    // A program gets a big-endian value as it is in memory.
    let swapped = argument.fetch.steps.iter().find_map(|step| match *step {
        Step::SwapBytes(size) => Some(size),
        _ => None,
    });
    match swapped {
        Some(size) => Some(Type::unsigned(size.into())?.big_endian()),
        None => Type::new("", size.into(), shape),
    }
}
