//! Following members and indices from a variable, and reading what they lead to.

use probeline_syntax::probe::{Access, Cast, Style};

use super::types::{Location, Type, Types};
use crate::probes::error::Unreadable;
use crate::probes::fetch::{Argument, Fetch, Memory, Shape, Step};

const BY_OFFSET: &str = "Read it by offset instead, as in +8($arg1):u32.";

/// A value of some type, somewhere within a location.
#[derive(Clone)]
pub(super) struct Object {
    ty: Type,
    location: Location,
    bit_offset: i64,
    /// The width of a bit-field; otherwise 0.
    bit_size: u64,
    /// Where its pointers lead, unless their type says user memory.
    pointers: Memory,
}

impl Object {
    pub fn new(ty: Type, location: Location, pointers: Memory) -> Self {
        Self { ty, location, bit_offset: 0, bit_size: 0, pointers }
    }

    pub fn access(self, access: &Access, types: &dyn Types) -> Result<Self, Unreadable> {
        match (access, &self.ty) {
            (Access::Member(name), Type::Pointer { .. }) => self.follow()?.member(name, types),
            (Access::Member(name), Type::Array { .. }) => {
                self.access(&Access::Index(0), types)?.member(name, types)
            }
            (Access::Member(name), _) => self.member(name, types),
            (&Access::Index(index), Type::Pointer { .. }) => self.follow()?.step(index),
            (&Access::Index(index), Type::Array { element, length }) => {
                // A last member of length 1 is the old spelling of a flexible array.
                if *length > 1 && !u64::try_from(index).is_ok_and(|index| index < *length) {
                    let advice = format!("Use an index from 0 to {}.", length - 1);
                    return Err(Unreadable::new(format!("[{index}] is outside the array"), advice));
                }
                Self { ty: (**element).clone(), ..self }.step(index)
            }
            (Access::Index(index), _) => Err(Unreadable::new(
                format!("[{index}] follows neither an array nor a pointer"),
                "Leave the index out.",
            )),
        }
    }

    fn member(self, name: &str, types: &dyn Types) -> Result<Self, Unreadable> {
        let Type::Composite { id, .. } = &self.ty else {
            return Err(Unreadable::new("a member is asked of what is no known struct", BY_OFFSET));
        };
        let members = types.members(*id);
        let Some(member) = members.iter().find(|member| member.name == name) else {
            return Err(Unreadable::unknown("member", name, members.iter().map(|m| &*m.name)));
        };
        let bit_offset = self.bit_offset.saturating_add_unsigned(member.bit_offset);
        Ok(Self { ty: member.ty.clone(), bit_offset, bit_size: member.bit_size, ..self })
    }

    /// The object that lies `count` of its own size further on.
    fn step(self, count: i32) -> Result<Self, Unreadable> {
        let size = i64::try_from(self.ty.size()).ok().filter(|&size| size > 0 || count == 0);
        let offset = size
            .and_then(|size| size.checked_mul(i64::from(count) * 8)?.checked_add(self.bit_offset));
        let bit_offset =
            offset.ok_or(Unreadable::new("its elements have no known size", BY_OFFSET))?;
        Ok(Self { bit_offset, ..self })
    }

    fn follow(self) -> Result<Self, Unreadable> {
        let memory = self.pointee_memory();
        let address = self.integer(64, false)?;
        let ty = if let Type::Pointer { target, .. } = self.ty { *target } else { Type::Opaque };
        Ok(Self::new(ty, Location::Memory(address, memory), memory))
    }

    fn pointee_memory(&self) -> Memory {
        if matches!(self.ty, Type::Pointer { user: true, .. }) {
            Memory::User
        } else {
            self.pointers
        }
    }

    /// The one place that holds `width` bits of the object, and their offset there.
    fn piece(&self, width: u64) -> Result<(&Location, i64), Unreadable> {
        let mut offset = self.bit_offset;
        let Location::Pieces(pieces) = &self.location else { return Ok((&self.location, offset)) };
        for (size, piece) in pieces {
            if u64::try_from(offset).is_ok_and(|offset| offset + width <= *size) {
                return Ok((piece, offset));
            }
            offset = offset.saturating_sub_unsigned(*size);
        }
        Err(Unreadable::optimised_out())
    }

    fn integer(&self, width: u8, signed: bool) -> Result<Fetch, Unreadable> {
        match self.piece(width.into())? {
            (Location::Value(value), shift @ 0..64) if shift as u8 + width <= 64 => {
                Ok(value.clone().bits(shift as u8, width, signed))
            }
            (Location::Memory(address, memory), offset) => {
                let (mut byte, mut shift) = (offset.div_euclid(8), offset.rem_euclid(8) as u8);
                let size = (shift + width).div_ceil(8).next_power_of_two();
                if size > 8 {
                    return Err(Unreadable::new(
                        "it spans more than 8 bytes",
                        "Read its bytes by offset.",
                    ));
                }
                // A load that was rounded up must not run past the struct, which may end a page.
                let spare = i64::from(size - (shift + width).div_ceil(8)).min(byte.max(0));
                (byte, shift) = (byte - spare, shift + 8 * spare as u8);
                Ok(address.clone().plus(byte).load(*memory, size).bits(shift, width, signed))
            }
            (Location::Missing(why), _) => Err(why.clone()),
            _ => Err(Unreadable::optimised_out()),
        }
    }

    fn address(&self) -> Result<(Fetch, Memory), Unreadable> {
        match self.piece(8)? {
            (Location::Memory(address, memory), offset) => {
                Ok((address.clone().plus(offset / 8), *memory))
            }
            (Location::Missing(why), _) => Err(why.clone()),
            _ => Err(Unreadable::new("the array is in registers", "Read one element, as in a[0].")),
        }
    }

    /// Reads it as a field. Go's `string` and Rust's `&str` are text without being told so.
    pub fn field(
        self,
        name: &str,
        cast: Option<Cast>,
        types: &dyn Types,
    ) -> Result<Argument, Unreadable> {
        const STRINGS: [[&str; 2]; 2] = [["str", "len"], ["data_ptr", "length"]];
        if let Type::Composite { id, size: 16 } = self.ty
            && matches!(cast, None | Some(Cast::String | Cast::UserString))
            && let [text, length] = &types.members(id)[..]
            && STRINGS.contains(&[&text.name, &length.name])
            && matches!(&text.ty, Type::Pointer { target, .. } if target.size() == 1)
        {
            let member = |name: &str| self.clone().member(name, types);
            let (fetch, shape) = member(&text.name)?.string(cast == Some(Cast::UserString))?;
            let length = Some(member(&length.name)?.integer(64, false)?);
            return Ok(Argument { length, ..Argument::new(name, fetch, shape) });
        }
        self.read(cast).map(|(fetch, shape)| Argument::new(name, fetch, shape))
    }

    pub fn read(self, cast: Option<Cast>) -> Result<(Fetch, Shape), Unreadable> {
        if let Type::BigEndian { size, signed } = self.ty {
            // Most of these are ports, so even one without a sign is shown in decimal.
            let style = if signed { Style::Signed } else { Style::Unsigned };
            let cast = cast.unwrap_or(Cast::Integer(style, None));
            return self.in_native_order(size, signed)?.read(Some(cast));
        }
        let is_array = matches!(self.ty, Type::Array { .. });
        let (style, size) = match cast {
            Some(Cast::String | Cast::UserString) => {
                return self.string(cast == Some(Cast::UserString));
            }
            Some(Cast::Bits { width, shift, size }) => {
                let (container, _) = self.read(Some(Cast::Integer(Style::Unsigned, Some(size))))?;
                return Ok((container.bits(shift, width, false), Shape::Unsigned(size)));
            }
            Some(Cast::Integer(style, size)) => (Some(style), size),
            // As in C, an array stands for its address.
            None if is_array => return Ok((self.address()?.0, Shape::Hex(8))),
            None => (None, None),
        };
        let is_scalar =
            matches!(self.ty, Type::Int { .. } | Type::Float { .. } | Type::Pointer { .. });
        let own_size =
            Some(self.ty.size()).filter(|size| is_scalar && matches!(size, 1 | 2 | 4 | 8));
        let own_size = own_size.map(|size| size as u8);
        let Some(size) = size.or(own_size) else {
            return Err(match self.ty {
                Type::Composite { .. } => {
                    Unreadable::new("it is a struct or union", "Name one of its members.")
                }
                _ => Unreadable::new(
                    "it is no value of 1, 2, 4 or 8 bytes",
                    "Give it a type, such as :x64.",
                ),
            });
        };
        let is_signed = matches!(self.ty, Type::Int { signed: true, .. });
        let shape = match style {
            Some(Style::Signed) => Shape::Signed(size),
            None if is_signed => Shape::Signed(size),
            Some(Style::Unsigned) => Shape::Unsigned(size),
            Some(Style::Hex) | None => Shape::Hex(size),
        };
        // Bits beyond the variable's own belong to something else, so a wider type extends it.
        let own_width = match self.bit_size {
            0 => own_size.unwrap_or(size) * 8,
            bits => bits.min(64) as u8,
        };
        let signed = matches!(shape, Shape::Signed(_));
        let fetch = match size * 8 {
            width if width <= own_width => self.integer(width, signed)?,
            _ if signed || !is_signed => self.integer(own_width, is_signed)?,
            width => self.integer(own_width, true)?.bits(0, width, false),
        };
        Ok((fetch, shape))
    }

    /// The value of a big-endian integer.
    fn in_native_order(self, size: u64, signed: bool) -> Result<Self, Unreadable> {
        if self.bit_size != 0 {
            return Err(Unreadable::new(
                "it is a big-endian bit-field",
                "Read its bytes by offset.",
            ));
        }
        let mut value = self.integer(8 * size as u8, false)?;
        value.steps.push(Step::SwapBytes(size as u8));
        Ok(Self::new(Type::Int { size, signed }, Location::Value(value), self.pointers))
    }

    fn string(&self, in_user_memory: bool) -> Result<(Fetch, Shape), Unreadable> {
        let (address, memory) = match self.ty {
            Type::Array { .. } | Type::Opaque => self.address()?,
            Type::Pointer { .. } | Type::Int { size: 8, .. } => {
                (self.integer(64, false)?, self.pointee_memory())
            }
            _ => {
                return Err(Unreadable::new(
                    "it is neither a pointer nor an array",
                    "Leave out :string.",
                ));
            }
        };
        Ok((address, Shape::String(if in_user_memory { Memory::User } else { memory })))
    }
}
