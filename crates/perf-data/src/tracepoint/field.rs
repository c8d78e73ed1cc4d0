//! One field of a tracepoint's payload.

use probeline_ctypes::payload::IntType;

use crate::tracepoint::Machine;

/// Where a field keeps its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    /// An integer, a pointer or a structure, in place.
    Scalar,
    /// An array in place. One of size 0 runs to the end of the payload.
    Array,
    /// `__data_loc`: a u32 with a length in its high half and an offset into the payload in its low.
    DataLoc,
    /// `__rel_loc`: the same, with the offset counted from the end of the field.
    RelLoc,
}

/// A `field:` line of a format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The name, without any array bounds.
    pub name: String,
    /// The C type of the field or, for the three kinds of array, of one element.
    pub type_name: String,
    /// The number of elements of an array in place, if it is declared as a plain number.
    pub length: Option<usize>,
    /// Bytes from the start of the payload.
    pub offset: usize,
    /// Bytes at that offset.
    pub size: usize,
    /// Whether the integer, or each element, has a sign.
    pub signed: bool,
    /// Where the value is.
    pub kind: FieldKind,
}

impl Field {
    /// Whether this is one of the fields that every tracepoint starts with, such as `common_pid`.
    pub fn is_common(&self) -> bool {
        self.name.starts_with("common_")
    }

    /// Whether this is an array of `char`.
    pub fn is_string(&self) -> bool {
        self.kind != FieldKind::Scalar && matches!(&*self.type_name, "char" | "const char")
    }

    /// Whether the field, or each element, is declared as a pointer.
    pub fn is_pointer(&self) -> bool {
        self.type_name.contains('*')
    }

    /// Whether the integer, or each element, is in the other byte order than the machine's, as a
    /// `__be16` is on x86.
    pub fn is_swapped(&self, machine: Machine) -> bool {
        let is_big_endian = |word| matches!(word, "__be16" | "__be32" | "__be64");
        !machine.big_endian && !self.is_pointer() && self.type_name.split(' ').any(is_big_endian)
    }

    /// Whether perf's converters show it in hexadecimal: a pointer, or an unsigned long.
    pub fn is_hexadecimal(&self) -> bool {
        self.is_pointer() || !self.signed && self.type_name.contains("long")
    }

    /// The field's data, or `None` if the payload does not hold all of it.
    pub fn bytes<'a>(&self, payload: &'a [u8], machine: Machine) -> Option<&'a [u8]> {
        self.location().bytes(payload, machine)
    }

    /// The value of a scalar of 1, 2, 4 or 8 bytes, with its sign extended to 64 bits.
    pub fn integer(&self, payload: &[u8], machine: Machine) -> Option<u64> {
        if self.kind != FieldKind::Scalar {
            return None;
        }
        self.byte_order(machine).integer(self.bytes(payload, machine)?, self.signed)
    }

    /// A machine whose byte order is this field's.
    pub(crate) fn byte_order(&self, machine: Machine) -> Machine {
        Machine { big_endian: machine.big_endian || self.is_swapped(machine), ..machine }
    }

    /// The bytes in one element of an array, if its bounds or its type tell.
    pub fn element_size(&self, machine: Machine) -> Option<usize> {
        let declared = self.length.filter(|_| self.kind == FieldKind::Array && self.size > 0);
        match declared {
            Some(length) if self.size.is_multiple_of(length) => Some(self.size / length),
            _ if self.is_pointer() => Some(machine.long_size),
            _ => IntType::named(self.type_name.split_whitespace(), machine.long_size)
                .map(IntType::size),
        }
    }

    pub(crate) fn location(&self) -> FieldLocation {
        FieldLocation { offset: self.offset, size: self.size, kind: self.kind }
    }
}

/// The parts of a field that locate its data in a payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FieldLocation {
    pub offset: usize,
    pub size: usize,
    pub kind: FieldKind,
}

impl FieldLocation {
    #[inline]
    pub fn bytes(self, payload: &[u8], machine: Machine) -> Option<&[u8]> {
        let rest = payload.get(self.offset..)?;
        let (in_place, after) = rest.split_at_checked(self.size)?;
        let base = match self.kind {
            FieldKind::Array if self.size == 0 => return Some(rest),
            FieldKind::Scalar | FieldKind::Array => return Some(in_place),
            FieldKind::DataLoc => payload,
            FieldKind::RelLoc => after,
        };
        let location = machine.unsigned(in_place)?;
        let (offset, length) = (location as u16, (location >> 16) as u16);
        base.get(offset.into()..)?.get(..length.into())
    }
}
