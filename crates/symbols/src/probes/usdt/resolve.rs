//! Resolves a USDT operand to a fetch.

use std::cell::OnceCell;

use probeline_ctypes::btf::Btf;

use super::operand::{self, Dialect, Location, Sum, Term};
use crate::probes::dwarf::{DebugInfo, Sections};
use crate::probes::elf::{Definitions, Elf};
use crate::probes::fetch::{Fetch, Memory, Shape, Start, Step};
use crate::probes::{Architecture, Kernel};

/// Reads the operands of one file. An error says why an operand cannot be read.
pub(super) struct Resolver<'a> {
    elf: &'a Elf<'a>,
    kernel: &'a dyn Kernel,
    architecture: &'a Architecture,
    dialect: Dialect,
    /// These are read when an operand first names a symbol.
    definitions: OnceCell<Definitions<'a>>,
    /// These are read when several source files have a variable of that name.
    debug_sections: OnceCell<Option<Sections<'a>>>,
}

/// What a symbol adds to a sum.
enum SymbolValue {
    /// An address as the file is linked, which moves when the file is loaded elsewhere.
    Address(u64),
    Number(u64),
}

impl<'a> Resolver<'a> {
    pub fn new(
        elf: &'a Elf<'a>,
        kernel: &'a dyn Kernel,
        architecture: &'a Architecture,
        dialect: Dialect,
    ) -> Self {
        let (definitions, debug_sections) = Default::default();
        Self { elf, kernel, architecture, dialect, definitions, debug_sections }
    }

    /// How to read an operand of the probe whose instruction is at the address `site`.
    pub fn read(&self, text: &str, site: u64) -> Result<(Fetch, Shape), String> {
        let (of, place) = operand::split_type(text);
        let size = match of.size {
            1 | 2 | 4 | 8 => of.size as u8,
            size => return Err(format!("it has {size} bytes, and an argument holds at most 8")),
        };
        let location = operand::parse(place, self.dialect, self.architecture)
            .ok_or("it is neither in memory nor in a general register")?;
        let value = match location {
            Location::Register(register) => {
                Fetch::register(register.offset).bits(register.low_bit, 8 * size, of.is_signed)
            }
            Location::Immediate(sum) => self.sum(&sum, site)?,
            Location::Memory(sum) if sum.modifier == "gotpcrel" => self.through_got(&sum, site)?,
            Location::Memory(sum) => self.sum(&sum, site)?.load(Memory::User, size),
        };
        let shape = if of.is_signed { Shape::Signed(size) } else { Shape::Hex(size) };
        Ok((value.bits(0, 8 * size, of.is_signed), shape))
    }

    fn sum(&self, sum: &Sum, site: u64) -> Result<Fetch, String> {
        let mut number = sum.number;
        let mut start = if sum.is_thread_local { Some(self.thread_pointer()?) } else { None };
        if let Some(name) = &sum.symbol {
            match self.symbol(name, sum, site)? {
                SymbolValue::Number(value) => number = number.wrapping_add_unsigned(value),
                SymbolValue::Address(_) if start.is_some() => {
                    return Err("it adds an address to the thread pointer".into());
                }
                SymbolValue::Address(address) => {
                    start = Some(self.elf.running_address(address, site))
                }
            }
        }

        // A named probe can say only "a register plus a number", so that form is kept plain.
        let (mut fetch, rest) = match (start, &sum.registers[..]) {
            (Some(start), all) => (start, all),
            (None, [base, rest @ ..]) if base.shift == 0 && base.register.width == 64 => {
                (Fetch::register(base.register.offset), rest)
            }
            (None, all) => (Fetch::constant(0), all),
        };
        for &Term { register, is_signed, shift } in rest {
            let (register, width) = (register.offset, register.width);
            fetch.steps.push(Step::AddRegister { register, width, signed: is_signed, shift });
        }
        Ok(fetch.plus(number))
    }

    /// `name@GOTPCREL(%rip)` holds the symbol's address. The linker keeps that slot only if the
    /// address is not known until the file is loaded.
    fn through_got(&self, sum: &Sum, site: u64) -> Result<Fetch, String> {
        let name = sum.symbol.as_deref().unwrap_or_default();
        Ok(match self.elf.got_slot_of(name) {
            Some(slot) => self.elf.running_address(slot, site).load(Memory::User, 8),
            None => self.elf.running_address(self.value_of(name, site)?, site),
        })
    }

    fn symbol(&self, name: &str, sum: &Sum, site: u64) -> Result<SymbolValue, String> {
        const PAGE_BITS: u64 = 0xfff;
        let value = || self.value_of(name, site);
        let got = || self.value_of("_GLOBAL_OFFSET_TABLE_", site);
        let slot = || self.elf.got_slot_of(name).ok_or(format!("the linker left '{name}' no slot"));
        Ok(SymbolValue::Number(match sum.modifier.as_str() {
            "" => return value().map(SymbolValue::Address),
            "dtpoff" => value()?,
            "tpoff" => {
                let size = self.elf.thread_local_size().ok_or("the file has no such variables")?;
                value()?.wrapping_sub(size)
            }
            "gotoff" => value()?.wrapping_sub(got()?),
            "got" => slot()?.wrapping_sub(got()?),
            // The register holds the page of the symbol and the number together.
            "lo12" => {
                let low_bits = value()?.wrapping_add_signed(sum.number) & PAGE_BITS;
                low_bits.wrapping_sub(sum.number as u64)
            }
            "got_lo12" => slot()? & PAGE_BITS,
            other => return Err(format!("the assembler's '{other}' is not known")),
        }))
    }

    /// The value of the symbol that the code at `site` means by this name.
    fn value_of(&self, name: &str, site: u64) -> Result<u64, String> {
        if name.starts_with(".L") {
            return Err(format!("'{name}' is a compiler's label, which the assembler drops"));
        }
        let definitions = self.definitions.get_or_init(|| self.elf.definitions());
        if !definitions.has(name) {
            return Err(format!("the file has no symbol '{name}'; install its debug package"));
        }
        definitions.value_seen_from(site, name, || self.source_file(site)).ok_or_else(|| {
            format!("several source files have a '{name}'; install the file's debug package")
        })
    }

    fn source_file(&self, site: u64) -> Option<String> {
        let sections = self.debug_sections.get_or_init(|| Sections::load(self.elf).ok());
        let debug = DebugInfo::new(sections.as_ref()?);
        debug.unit_name(debug.function_at(site)?).map(Into::into)
    }

    /// The base of `%fs`, which is not among the registers that a probe is given.
    fn thread_pointer(&self) -> Result<Fetch, String> {
        let offset = || {
            let btf = Btf::parse(self.kernel.btf()?).ok()?;
            let thread = btf.offset_of("task_struct", "thread")?;
            thread.checked_add(btf.offset_of("thread_struct", "fsbase")?)
        };
        let offset = offset().ok_or("it is thread-local, and the kernel has no BTF")?;
        Ok(Fetch::new(Start::CurrentTask).plus(offset.into()).load(Memory::Kernel, 8))
    }
}
