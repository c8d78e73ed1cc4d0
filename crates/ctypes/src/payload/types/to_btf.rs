//! Writes a type as a BTF blob of its own.

use std::collections::HashMap;

use super::{Shape, Type};

const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
const HEADER_SIZE: u32 = 24;

const INT: u32 = 1 << 24;
const POINTER: u32 = 2 << 24;
const ARRAY: u32 = 3 << 24;
const STRUCT: u32 = 4 << 24;
const TYPEDEF: u32 = 8 << 24;
const FLOAT: u32 = 16 << 24;
const ENUM64: u32 = 19 << 24;
const FLAG: u32 = 1 << 31;

/// A blob whose last type is `root`. A union is a struct whose fields overlap.
pub(crate) fn to_btf(root: &Type) -> Vec<u8> {
    let mut blob = Blob::default();
    blob.string("");
    blob.add(root);
    let size = 4 * blob.types.len() as u32;
    let header = [MAGIC_AND_VERSION, HEADER_SIZE, 0, size, size, blob.strings.len() as u32];
    header.into_iter().chain(blob.types).flat_map(u32::to_le_bytes).chain(blob.strings).collect()
}

#[derive(Default)]
struct Blob<'a> {
    types: Vec<u32>,
    ids: HashMap<Vec<u32>, u32>,
    strings: Vec<u8>,
    offsets: HashMap<&'a str, u32>,
}

impl<'a> Blob<'a> {
    fn string(&mut self, text: &'a str) -> u32 {
        *self.offsets.entry(text).or_insert_with(|| {
            let offset = self.strings.len() as u32;
            self.strings.extend(text.bytes().chain([0]));
            offset
        })
    }

    fn add(&mut self, of: &'a Type) -> u32 {
        const BOOL: u32 = 4;
        let integer = |encoding: u32| (INT, of.size, vec![(encoding << 24) | (of.size * 8)]);
        let (info, size, rest) = match &of.shape {
            Shape::Integer { signed } | Shape::Char { signed } => integer((*signed).into()),
            Shape::Bool => integer(BOOL),
            Shape::Float => (FLOAT, of.size, Vec::new()),
            Shape::Pointer => (POINTER, 0, Vec::new()),
            Shape::Array { element, length } => (ARRAY, 0, vec![self.add(element), 0, *length]),
            Shape::Enum { signed, values } => {
                let info = ENUM64 | values.len() as u32 | if *signed { FLAG } else { 0 };
                let words = (values.iter()).flat_map(|(name, value)| {
                    [self.string(name), *value as u32, (value >> 32) as u32]
                });
                (info, of.size, words.collect())
            }
            Shape::Struct(fields) => {
                let flag = if fields.iter().any(|field| field.bits > 0) { FLAG } else { 0 };
                let words = fields.iter().flat_map(|field| {
                    let place = field.bits << 24 | field.bit_offset;
                    [self.string(&field.name), self.add(&field.of), place]
                });
                (STRUCT | flag | fields.len() as u32, of.size, words.collect())
            }
        };
        let words = [vec![self.string(&of.name), info, size], rest].concat();
        let id = self.intern(words);
        if !of.is_big_endian {
            return id;
        }
        let name = match of.size {
            2 => "__be16",
            4 => "__be32",
            _ => "__be64",
        };
        let typedef = vec![self.string(name), TYPEDEF, id];
        self.intern(typedef)
    }

    /// The id of the type that is encoded as these words.
    fn intern(&mut self, words: Vec<u32>) -> u32 {
        let next = self.ids.len() as u32 + 1;
        *self.ids.entry(words).or_insert_with_key(|words| {
            self.types.extend(words);
            next
        })
    }
}
