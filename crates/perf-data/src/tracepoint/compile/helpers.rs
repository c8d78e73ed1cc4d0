//! The functions that the kernel leaves in a `print fmt` for its readers to supply.

use probeline_ctypes::payload::IntType;

use super::parser::Parser;
use super::value::{Expression, Number};
use super::{CompileError, Result};
use crate::tracepoint::FieldKind;
use crate::tracepoint::field::FieldLocation;
use crate::tracepoint::tree::{Dump, Integer, Memory, Name, Text};

impl Parser<'_> {
    /// Reads a call from after its opening parenthesis.
    pub fn call(&mut self, name: &str) -> Result<Expression> {
        let value = match name {
            "__get_str"
            | "__get_rel_str"
            | "__get_dynamic_array"
            | "__get_rel_dynamic_array"
            | "__get_sockaddr"
            | "__get_rel_sockaddr" => {
                Expression::pointer(self.dynamic_array()?, Some(IntType::BYTE))
            }
            "__get_dynamic_array_len" | "__get_rel_dynamic_array_len" => {
                let node = Integer::Length(self.dynamic_array()?);
                Expression::Number(Number { node, of: IntType::INT.unsigned() })
            }
            "__get_bitmask" | "__get_rel_bitmask" => {
                Text::Dump(Memory::at(self.dynamic_array()?), Dump::Bitmask).into()
            }
            "__get_cpumask" | "__get_rel_cpumask" => {
                Text::Dump(Memory::at(self.dynamic_array()?), Dump::BitList).into()
            }
            "__print_flags" | "__print_flags_u64" => self.flags()?.into(),
            "__print_symbolic" | "__print_symbolic_u64" => self.symbolic()?.into(),
            "__print_hex" => self.hex(b" ")?.into(),
            "__print_hex_str" => self.hex(b"")?.into(),
            "__print_array" => self.array()?.into(),
            "__print_dynamic_array" => {
                let data = Memory::at(self.dynamic_array()?);
                Text::HexArray { data, element_size: self.next_argument()?.number()?.node }.into()
            }
            "__builtin_expect" => {
                let value = self.expression()?;
                self.next_argument()?;
                value
            }
            _ => return Err(CompileError::Undefined(name.to_owned())),
        };
        self.expect(")")?;
        Ok(value)
    }

    fn next_argument(&mut self) -> Result<Expression> {
        self.expect(",")?;
        self.expression()
    }

    /// Reads `name`, or `name[N]` for one of a probe's array of strings.
    fn dynamic_array(&mut self) -> Result<FieldLocation> {
        let location = self.field()?.location();
        match location.kind {
            FieldKind::DataLoc | FieldKind::RelLoc => Ok(location),
            FieldKind::Array if self.accept("[") => {
                let index = self.expression()?.number()?.as_constant();
                let index = index.filter(|&index| index < location.size as u64 / 4);
                let index = index.ok_or(CompileError::Expected("an index within the array"))?;
                self.expect("]")?;
                let offset = location.offset + 4 * index as usize;
                Ok(FieldLocation { offset, size: 4, kind: FieldKind::DataLoc })
            }
            _ => Err(CompileError::Expected("a dynamic array")),
        }
    }

    fn hex(&mut self, separator: &'static [u8]) -> Result<Text> {
        let data = self.expression()?.memory()?;
        Ok(Text::Hex { data, length: self.next_argument()?.number()?.node, separator })
    }

    fn array(&mut self) -> Result<Text> {
        let data = self.expression()?.memory()?;
        let count = self.next_argument()?.number()?.node;
        Ok(Text::Array { data, count, element_size: self.next_argument()?.number()?.node })
    }

    fn flags(&mut self) -> Result<Text> {
        let value = self.expression()?.number()?.unsigned();
        let separator = self.next_argument()?.literal()?;
        let mut masks = self.table(value.of)?;
        masks.retain(|mask| mask.value != 0);
        Ok(Text::Flags { value: value.node, separator, masks })
    }

    fn symbolic(&mut self) -> Result<Text> {
        let value = self.expression()?.number()?.unsigned();
        let mut names = self.table(value.of)?;
        // The sort is stable, so a value keeps the first of its names.
        names.sort_by_key(|name| name.value);
        names.dedup_by_key(|name| name.value);
        Ok(Text::Symbolic { value: value.node, names })
    }

    /// Reads `, { value, "name" }` repeatedly, for looking up values of the unsigned type `of`.
    ///
    /// Many tables hold the names of enumerators that the kernel failed to turn into numbers.
    /// Without those entries, such a value prints as a number, which is still true.
    fn table(&mut self, of: IntType) -> Result<Vec<Name>> {
        let mut names = Vec::new();
        while self.accept(",") && self.accept("{") {
            if self.accept("}") {
                continue;
            }
            let value = self.expression()?.number().ok().and_then(|number| number.as_constant());
            let text = self.next_argument()?.literal().ok();
            self.expect("}")?;
            let fits = |&value: &u64| of.wrap(value) == value || of.signed().wrap(value) == value;
            if let Some((value, text)) = value.filter(fits).zip(text) {
                names.push(Name { value: of.wrap(value), text });
            }
        }
        Ok(names)
    }
}
