//! Kernel probes that need DWARF.

use super::Resolver;
use crate::probes::elf::{Elf, Symbol};
use crate::probes::error::Unreadable;
use crate::probes::fetch::{Fetch, Memory, Start};
use crate::probes::pattern::Pattern;
use crate::probes::program::{ElfResolver, Host};
use crate::probes::{Error, ProbeAddress, Resolved};

impl Resolver<'_> {
    /// Returns `None` if no debug file is installed.
    pub(super) fn by_source(&self) -> Option<Result<Resolved, Error>> {
        self.with_debug_file(|elf| ElfResolver::resolve(elf, self.probe, self.architecture, self))
    }

    pub(super) fn with_debug_file<T>(
        &self,
        work: impl FnOnce(&Elf) -> Result<T, Error>,
    ) -> Option<Result<T, Error>> {
        let file = self.kernel.debug_file(self.module)?;
        let name = self.module.map_or("vmlinux".into(), |module| format!("{module}.ko"));
        let elf = Elf::parse(&name, (*file).as_ref(), None, None, self.architecture);
        Some(elf.and_then(|elf| work(&elf)))
    }
}

impl Host for Resolver<'_> {
    fn memory(&self) -> Memory {
        Memory::Kernel
    }

    fn place(&self, elf: &Elf, function: &Symbol, address: u64) -> Result<ProbeAddress, Error> {
        let (mut running, _) = self.symbols.matching(&Pattern::new(function.name)?);
        running.retain(|line| line.name == function.name && line.module == self.module);
        running.sort_by_key(|line| line.address);
        let linked: Vec<_> = elf.functions.iter().filter(|f| f.name == function.name).collect();
        // Functions of one name keep their order, except in a module, whose sections the kernel
        // rearranges.
        let is_certain =
            running.len() == linked.len() && (linked.len() == 1 || self.module.is_none());
        match linked.iter().position(|f| f.address == function.address).filter(|_| is_certain) {
            Some(rank) => self.symbols.place(&running[rank], address - function.address),
            None => Err(Error::place(
                format!("cannot tell where {} is in the running kernel", function.name),
                "It may have been freed after boot, or be in a module that is not loaded.",
            )),
        }
    }

    fn locate(&self, elf: &Elf, address: u64, probed: u64) -> Result<Fetch, Unreadable> {
        if elf.section_holds(".data..percpu", address) {
            return Err(super::function::no_address());
        }
        if self.module.is_none() && !self.probe.is_return && address >> 63 == 1 {
            return Ok(Fetch::new(Start::ProbedAddress).plus(address.wrapping_sub(probed) as i64));
        }
        let running =
            elf.variables.iter().find(|v| v.addresses().contains(&address)).and_then(|v| {
                let line = self.symbols.variable(v.name).filter(|line| line.address >> 63 == 1)?;
                Some(Fetch::constant(line.address.wrapping_add(address - v.address)))
            });
        running.ok_or_else(super::function::no_address)
    }

    fn comm_offset(&self) -> Option<u32> {
        super::comm_offset(self.kernel)
    }
}
