//! Resolving a probe in an ELF file, be it a program, a library, the kernel or a module.

mod listing;
mod points;

pub use listing::Listing;
use probeline_syntax::probe::Probe;

use crate::probes::arguments::types::{Location, Type, Variable};
use crate::probes::arguments::{MissingArgument, Scope};
use crate::probes::calls::Code;
use crate::probes::dwarf::{DebugInfo, Frame, Instance, Sections};
use crate::probes::elf::{Elf, Symbol};
use crate::probes::error::Unreadable;
use crate::probes::fetch::{Fetch, Memory};
use crate::probes::{
    Architecture, Error, ProbeAddress, Resolved, ResultType, Site, arguments, missing_arguments,
    names, pattern, site,
};

/// Where the file's code runs: in a process, or in the kernel.
pub(crate) trait Host {
    fn memory(&self) -> Memory;
    /// The place of an address in `function`, if it may be probed.
    fn place(&self, elf: &Elf, function: &Symbol, address: u64) -> Result<ProbeAddress, Error>;
    /// Where the data that is linked at `address` lies while the code at `probed` runs.
    fn locate(&self, elf: &Elf, address: u64, probed: u64) -> Result<Fetch, Unreadable>;
    /// The offset of `comm` in `task_struct`.
    fn comm_offset(&self) -> Option<u32>;
    /// Whether the probe is to be a named one, behind which no BPF program runs.
    fn is_named(&self) -> bool {
        false
    }
}

/// An instruction to probe.
struct Candidate<'a> {
    address: u64,
    /// The function whose code holds it.
    symbol: Symbol<'a>,
    /// The function whose variables are in view, which may be inlined in the other.
    instance: Option<&'a Instance>,
}

pub(crate) struct ElfResolver<'a> {
    elf: &'a Elf<'a>,
    debug: &'a DebugInfo<'a>,
    probe: &'a Probe,
    architecture: &'a Architecture,
    host: &'a dyn Host,
}

impl<'a> ElfResolver<'a> {
    pub fn resolve(
        elf: &Elf,
        probe: &Probe,
        architecture: &Architecture,
        host: &dyn Host,
    ) -> Result<Resolved, Error> {
        let sections = Sections::load(elf)?;
        let debug = DebugInfo::new(&sections);
        let program = ElfResolver { elf, debug: &debug, probe, architecture, host };
        let mut notes = Vec::new();
        let mut candidates = program.candidates(&mut notes)?;
        let mut seen = std::collections::HashSet::new();
        candidates.retain(|candidate| {
            candidate.as_ref().map_or(true, |candidate| seen.insert(candidate.address))
        });
        site::check_count(candidates.len())?;
        let mut unavailable = Vec::new();
        let mut attempts: Vec<_> = candidates
            .into_iter()
            .map(|candidate| program.site(candidate?, &mut notes, &mut unavailable))
            .collect();
        missing_arguments::fill(&mut attempts, unavailable, &mut notes)?;
        Resolved::new(attempts, notes)
    }

    fn site(
        &self,
        candidate: Candidate<'a>,
        notes: &mut Vec<String>,
        unavailable: &mut Vec<MissingArgument>,
    ) -> Result<Site, Error> {
        let Candidate { mut address, symbol, instance } = candidate;
        let inlined = instance.filter(|instance| instance.is_inlined());
        let mut function = names::readable(symbol.name);
        if let Some(inlined) = inlined {
            function = format!("{} (inlined in {function})", self.debug.name(inlined));
        }
        let starts_function = |address| address == symbol.address && !symbol.name.contains(".cold");
        if self.probe.is_return && !starts_function(address) {
            return Err(site::not_an_entry(&function));
        }

        let Self { elf, debug, architecture, .. } = *self;
        let code = Code { elf, debug, architecture, has_marks: !self.host.is_named() };
        let checked = starts_function(address).then(|| code.after_stack_check(&symbol)).flatten();
        let probed = std::cell::Cell::new(checked.unwrap_or(address));
        let locate = |target| self.locate(target, probed.get());
        let frame = |address| Frame {
            debug: self.debug,
            architecture: self.architecture,
            memory: self.host.memory(),
            address,
            is_entry: starts_function(address),
            locate: &locate,
        };
        let variables = match instance {
            Some(_) if !arguments::names_variables(self.probe) => Ok(Vec::new()),
            Some(instance) => {
                let is_copy = pattern::has_changed_parameters(symbol.name);
                frame(address).variables(instance, is_copy, self.probe).or_else(|why| {
                    if !self.probe.is_return {
                        address = self.debug.prologue_end(instance).filter(|end| symbol.addresses().contains(end)).ok_or(why)?;
                        probed.set(address);
                        notes.push(format!("probing {function} after its prologue, where its parameters can be read"));
                        return frame(address).variables(instance, is_copy, self.probe);
                    }
                    Ok(Vec::new())
                })
            }
            None if let Some(path) = self.debug.missing_dwo() => Err(Unreadable::new(
                format!("{} is missing or is from another build", path.display()),
                "Put the program's .dwo files or its .dwp beside it, or use $argN or registers.",
            )),
            None => Err(Unreadable::new(
                format!("{} has no debug information for the function", self.elf.name),
                "Install its debug package or rebuild it with -g, or use $argN or registers.",
            )),
        };
        let (frame, address) = (frame(address), probed.get());
        let (is_entry, place) = (frame.is_entry, self.host.place(self.elf, &symbol, address)?);
        let scope = Scope {
            architecture: self.architecture,
            function: &function,
            memory: self.host.memory(),
            is_entry: frame.is_entry && inlined.is_none(),
            types: &self.debug,
            variables,
            global: &|name| {
                frame.global(name, instance).or_else(|| self.symbol_variable(name, address))
            },
            returns: instance.map_or(Type::Opaque, |instance| self.debug.returns(instance)),
            old_registers: Vec::new(),
            is_syscall: false,
            is_static: false,
            comm_offset: &|| self.host.comm_offset(),
        };
        let arguments = scope.arguments_allowing_missing(self.probe, notes, unavailable)?;
        let (variables, language) = (scope.declarations(), elf.language_at(address));
        let typed = instance.filter(|it| self.probe.is_return && self.debug.has_types(it));
        let result = typed.map(|_| ResultType::of(&scope.returns, self.architecture));
        let result = result.unwrap_or_default();
        let mut site = Site {
            is_entry,
            arguments,
            variables,
            result,
            language,
            ..Site::bare(place, function)
        };
        if is_entry && self.host.memory() == Memory::User {
            site.entries = code.entries(&symbol);
            if self.probe.is_return {
                let returns = code.returns(&symbol)?;
                site.returns = returns.breakpoints;
                site.is_reentered = returns.is_reentered;
            }
        }
        Ok(site)
    }

    /// Where the variable that is linked at `address` lies while the code at `probed` runs.
    fn locate(&self, address: u64, probed: u64) -> Result<Fetch, Unreadable> {
        match self.elf.got_slot_for(address) {
            Some((slot, offset)) => Ok(self.through_slot(slot, probed)?.plus(offset as i64)),
            None => self.host.locate(self.elf, address, probed),
        }
    }

    fn through_slot(&self, slot: u64, probed: u64) -> Result<Fetch, Unreadable> {
        Ok(self.host.locate(self.elf, slot, probed)?.load(self.host.memory(), 8))
    }

    /// A global that DWARF does not locate. Without a declaration there, only its size is known.
    fn symbol_variable(&self, name: &str, probed: u64) -> Option<Variable> {
        let named: Vec<_> =
            self.elf.variables.iter().filter(|symbol| symbol.name == name).collect();
        let (address, size) = match named[..] {
            [symbol] => (self.locate(symbol.address, probed), symbol.size),
            [] => (self.through_slot(self.elf.got_slot_of(name)?, probed), 0),
            _ => return None,
        };
        let location =
            address.map_or_else(Location::Missing, |at| Location::Memory(at, self.host.memory()));
        let ty = self.debug.declared_type(name).unwrap_or(match size {
            1 | 2 | 4 | 8 => Type::Int { size, signed: false },
            _ => Type::Opaque,
        });
        Some(Variable::of_symbol(name, ty, location))
    }
}
