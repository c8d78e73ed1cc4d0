//! Decodes the DWARF entries that describe types, for probe arguments and for BPF objects alike.
//!
//! The caller follows references between entries, since that depends on how its units are stored.

use gimli::{AttributeValue, DebuggingInformationEntry, Reader};

/// What kind of type an entry describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are C's")]
pub enum Kind {
    Base,
    Enum,
    /// A pointer or a C++ reference.
    Pointer,
    Array,
    /// An array that GCC's vector extension lets live in a register.
    Vector,
    /// A struct, a union or a class.
    Composite,
    Typedef,
    /// `const`, `volatile`, `restrict` or `_Atomic`.
    Qualified,
    Other,
}

/// How the bits of a base type are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are C's")]
pub enum Encoding {
    Int { signed: bool },
    Bool,
    Float,
    ComplexFloat,
}

/// The methods that read a type's entry, or that of a member or an array's dimension.
pub trait TypeEntry {
    /// The kind of a type.
    fn kind(&self) -> Kind;
    /// The size of a type in bytes, if the entry states one.
    fn byte_size(&self) -> Option<u64>;
    /// The encoding of a base type, or of an enum that names no underlying type.
    fn encoding(&self) -> Encoding;
    /// The number of elements in one dimension of an array, or 0 if that is unknown.
    fn element_count(&self) -> u64;
    /// The width of a member that is a bit-field, or 0 for any other member.
    fn bit_size(&self) -> u64;
    /// Where a member starts. A static member or a virtual base has no fixed offset.
    fn bit_offset(&self, size_of_its_type: impl FnOnce() -> u64) -> Option<u64>;
}

impl<R: Reader> TypeEntry for DebuggingInformationEntry<R> {
    fn kind(&self) -> Kind {
        match self.tag() {
            gimli::DW_TAG_base_type => Kind::Base,
            gimli::DW_TAG_enumeration_type => Kind::Enum,
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => Kind::Pointer,
            gimli::DW_TAG_array_type if self.has_attr(gimli::DW_AT_GNU_vector) => Kind::Vector,
            gimli::DW_TAG_array_type => Kind::Array,
            gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type | gimli::DW_TAG_class_type => {
                Kind::Composite
            }
            gimli::DW_TAG_typedef => Kind::Typedef,
            gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => Kind::Qualified,
            _ => Kind::Other,
        }
    }

    fn byte_size(&self) -> Option<u64> {
        number(self, gimli::DW_AT_byte_size)
    }

    fn encoding(&self) -> Encoding {
        let Some(AttributeValue::Encoding(encoding)) = self.attr_value(gimli::DW_AT_encoding)
        else {
            return Encoding::Int { signed: false };
        };
        match encoding {
            gimli::DW_ATE_boolean => Encoding::Bool,
            gimli::DW_ATE_float => Encoding::Float,
            gimli::DW_ATE_complex_float => Encoding::ComplexFloat,
            gimli::DW_ATE_signed | gimli::DW_ATE_signed_char => Encoding::Int { signed: true },
            _ => Encoding::Int { signed: false },
        }
    }

    fn element_count(&self) -> u64 {
        let past_last = || number(self, gimli::DW_AT_upper_bound)?.checked_add(1);
        number(self, gimli::DW_AT_count).or_else(past_last).unwrap_or(0)
    }

    fn bit_size(&self) -> u64 {
        number(self, gimli::DW_AT_bit_size).unwrap_or(0)
    }

    fn bit_offset(&self, size_of_its_type: impl FnOnce() -> u64) -> Option<u64> {
        if self.has_attr(gimli::DW_AT_declaration) {
            return None;
        }
        let start = match self.attr(gimli::DW_AT_data_member_location) {
            Some(bytes) => bytes.udata_value()?.checked_mul(8)?,
            None => number(self, gimli::DW_AT_data_bit_offset).unwrap_or(0),
        };
        // The older form counts from the top of a storage unit, and is negative in a packed struct.
        let Some(from_top) = self.attr(gimli::DW_AT_bit_offset) else { return Some(start) };
        let from_top = from_top.udata_value().or_else(|| Some(from_top.sdata_value()? as u64))?;
        let unit_size = self.byte_size().unwrap_or_else(size_of_its_type);
        let end = start.wrapping_add(unit_size.wrapping_mul(8)).wrapping_sub(from_top);
        end.checked_sub(self.bit_size())
    }
}

fn number<R: Reader>(entry: &DebuggingInformationEntry<R>, name: gimli::DwAt) -> Option<u64> {
    entry.attr(name)?.udata_value()
}
