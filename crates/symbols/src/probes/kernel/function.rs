//! The arguments of kernel functions, from BTF.

use std::collections::HashMap;

use probeline_ctypes::btf::{Btf, Kind, TypeId};
use probeline_syntax::probe::Point;

use super::btf::{self, Prototype};
use super::{Resolver, renamed};
use crate::probes::arguments::types::{Location, Type, Variable};
use crate::probes::arguments::{Scope, convention};
use crate::probes::error::Unreadable;
use crate::probes::fetch::{Fetch, Memory};
use crate::probes::pattern::Pattern;
use crate::probes::{
    Declaration, Error, Function, ProbeAddress, Resolved, ResultType, Site, arguments, pattern,
};

/// A place in a kernel function.
pub(super) struct Target<'a> {
    pub symbol: &'a str,
    pub module: Option<&'a str>,
    pub offset: u64,
    /// The address of that place, if it is known.
    pub address: Option<u64>,
    /// Whether the user knows the function by an older name.
    pub is_renamed: bool,
    pub place: Result<ProbeAddress, Error>,
}

/// The functions that have this name, or any name, with their prototypes' ids.
fn functions<'a>(
    types: impl Iterator<Item = probeline_ctypes::btf::Type<'a>>,
) -> impl Iterator<Item = (&'a str, TypeId)> {
    types.filter_map(|ty| if let Kind::Function(id) = ty.kind { Some((ty.name, id)) } else { None })
}

impl Resolver<'_> {
    /// Runs `work` with the types of the kernel, and those of a module if it has any.
    pub(super) fn with_btf<T>(
        &self,
        module: Option<&str>,
        work: impl FnOnce(Option<&Btf>) -> T,
    ) -> T {
        let Some(kernel) = self.kernel.btf().and_then(|bytes| Btf::parse(bytes).ok()) else {
            return work(None);
        };
        let bytes = module.and_then(|module| self.kernel.module_btf(module));
        let split = bytes.as_ref().and_then(|bytes| Btf::parse_split(&kernel, bytes).ok());
        work(Some(split.as_ref().unwrap_or(&kernel)))
    }

    pub(super) fn first_in_btf<'n>(&self, names: &'n [String]) -> Option<&'n str> {
        let find = |module| {
            self.with_btf(module, |btf| {
                names
                    .iter()
                    .find(|name| btf.is_some_and(|btf| functions(btf.named(name)).next().is_some()))
            })
        };
        // A module's types include the kernel's.
        find(self.module)
            .filter(|_| self.module.is_none() || find(None).is_none())
            .map(String::as_str)
    }

    /// The functions that match, by name.
    pub(super) fn describe(&self, pattern: &Pattern) -> Vec<Function> {
        let (mut lines, _) = self.symbols.matching(pattern);
        lines.sort_by_key(|line| (line.module, line.name));
        lines.dedup_by_key(|line| (line.module, line.name));
        let mut found = Vec::new();
        for group in lines.chunk_by(|a, b| a.module == b.module) {
            self.with_btf(group[0].module, |btf| {
                let types = btf.iter().flat_map(|btf| btf.ids().filter_map(|id| btf.get(id)));
                let ids: HashMap<_, _> = functions(types).collect();
                found.extend(group.iter().map(|line| {
                    let declared = || {
                        let prototype = btf::prototype(btf?, *ids.get(line.name)?)?;
                        let parameters = prototype.parameters.into_iter().map(|it| it.0);
                        Some((prototype.result, parameters.collect()))
                    };
                    Function {
                        name: line.name.into(),
                        module: line.module.map(Into::into),
                        prototype: self.syscall_prototype(line.name).or_else(declared),
                    }
                }));
            });
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        found
    }

    fn syscall_prototype(&self, symbol: &str) -> Option<(String, Vec<Declaration>)> {
        let call = symbol.strip_prefix(self.architecture.syscall_prefix)?;
        let parameters = self.kernel.syscall_parameters(call)?.into_iter();
        Some((
            "long".into(),
            parameters.map(|(name, c_type)| Declaration { name, c_type }).collect(),
        ))
    }

    pub(super) fn sites(
        &self,
        mut targets: Vec<Target>,
        mut notes: Vec<String>,
    ) -> Result<Resolved, Error> {
        targets.sort_by_key(|target| target.module);
        let mut attempts = Vec::new();
        for group in targets.chunk_by(|a, b| a.module == b.module) {
            self.with_btf(group[0].module, |btf| {
                let mut prototypes: HashMap<&str, Vec<TypeId>> = HashMap::new();
                if let Some(btf) =
                    btf.filter(|_| self.probe.is_return || !self.probe.arguments.is_empty())
                {
                    let mut add = |(name, id)| prototypes.entry(name).or_default().push(id);
                    match group {
                        [only] => functions(btf.named(pattern::source_name(only.symbol)))
                            .for_each(&mut add),
                        _ => functions(btf.ids().filter_map(|id| btf.get(id))).for_each(&mut add),
                    }
                }
                for target in group {
                    let ids = prototypes.get(pattern::source_name(target.symbol));
                    // A module's own function comes after any namesake in the kernel.
                    let prototype = ids.and_then(|ids| btf::prototype(btf?, *ids.last()?));
                    attempts.push(self.site(target, btf, prototype, &mut notes));
                }
            });
        }
        Resolved::new(attempts, notes)
    }

    fn site(
        &self,
        target: &Target,
        btf: Option<&Btf>,
        prototype: Option<Prototype>,
        notes: &mut Vec<String>,
    ) -> Result<Site, Error> {
        let (probe, architecture) = (self.probe, self.architecture);
        let place = target.place.clone()?;
        let is_entry = target.offset == 0 && !target.symbol.contains(".cold");
        let is_described = prototype.is_some() && !pattern::has_changed_parameters(target.symbol);
        let mut scope = Scope {
            architecture,
            function: target.symbol,
            memory: Memory::Kernel,
            is_entry,
            types: btf.map_or(&(), |btf| btf),
            variables: self.parameters(target, btf, prototype.as_ref()),
            global: &|name| self.global(name),
            returns: prototype.map_or(Type::Opaque, |prototype| prototype.returns),
            old_registers: Vec::new(),
            is_syscall: false,
            is_static: false,
            comm_offset: &|| btf?.offset_of("task_struct", "comm"),
        };
        let call = target.symbol.strip_prefix(architecture.syscall_prefix);
        if call.is_some() {
            scope.returns = Type::Int { size: 8, signed: true };
        }
        let unpacked = match call {
            _ if !is_entry => None,
            Some(call) => {
                let wanted = arguments::names_variables(probe);
                let parameters = if wanted { self.kernel.syscall_parameters(call) } else { None };
                if parameters.is_none() && target.is_renamed {
                    let cause = format!("the kernel has no tracepoint that describes {call}");
                    scope.variables = Err(Unreadable::new(cause, "Use $arg1 to $arg6."));
                }
                if parameters.is_some() && scope.variables.is_err() {
                    // BTF knows a call without arguments only by an alias.
                    scope.variables = Ok(Vec::new());
                }
                scope.is_syscall = target.is_renamed;
                Some(renamed::syscall(architecture, btf, &parameters.unwrap_or_default()))
            }
            None if target.is_renamed => btf.and_then(|btf| renamed::fork(architecture, btf)),
            None => None,
        };
        if let Some(renamed::Unpacked { parameters, old_registers }) = unpacked {
            if call.is_none() && !probe.is_return && !probe.arguments.is_empty() {
                notes.push(
                    "clone_flags no longer holds the exit signal, which is args->exit_signal"
                        .into(),
                );
            }
            if !parameters.is_empty() || scope.variables.is_ok() {
                let real = scope
                    .variables
                    .into_iter()
                    .flatten()
                    .map(|real| Variable { is_parameter: false, ..real });
                // The wrapper's `regs` is kernel memory, unlike all else behind a system call.
                let real = real.filter(|_| !scope.is_syscall);
                scope.variables = Ok(real.chain(parameters).collect());
            }
            if target.is_renamed && !probe.is_return {
                scope.old_registers = old_registers;
            }
        }
        let arguments = scope.arguments(probe, notes)?;
        let is_shared = matches!(
            (&place, &probe.point),
            (ProbeAddress::KernelAddress(_), Point::Function { .. })
        );
        if is_shared && arguments::names_variables(probe) {
            notes.push(format!("BTF describes only one of the functions named {}; the others may have different parameters", target.symbol));
        }
        let result = is_described.then(|| ResultType::of(&scope.returns, architecture));
        Ok(Site {
            address: target.address,
            is_entry,
            arguments,
            variables: scope.declarations(),
            old_registers: scope.old_registers,
            result: result.unwrap_or_default(),
            ..Site::bare(place, target.symbol.into())
        })
    }

    fn parameters(
        &self,
        target: &Target,
        btf: Option<&Btf>,
        prototype: Option<&Prototype>,
    ) -> Result<Vec<Variable>, Unreadable> {
        let advice = "Use registers or $argN, or install the kernel's debug package.";
        let (btf, prototype) = match (btf, prototype) {
            _ if target.offset != 0 || target.symbol.contains(".cold") => {
                let advice = "Use registers, or install the kernel's debug package.";
                return Err(Unreadable::new(
                    "BTF locates parameters only at a function's entry",
                    advice,
                ));
            }
            _ if pattern::has_changed_parameters(target.symbol) => {
                return Err(Unreadable::new(
                    "the compiler changed the parameters of this copy",
                    advice,
                ));
            }
            (Some(btf), Some(prototype)) => (btf, prototype),
            (Some(_), None) => {
                return Err(Unreadable::new("BTF does not describe the function", advice));
            }
            (None, _) => {
                let advice = "Use registers or $argN, or name a BTF file in PROBELINE_BTF.";
                return Err(Unreadable::new("the kernel has no BTF", advice));
            }
        };
        let (names, types): (Vec<_>, Vec<_>) = prototype.parameters.iter().cloned().unzip();
        let locations =
            convention::locate(self.architecture, btf, Memory::Kernel, &prototype.returns, &types);
        let parameters = names.into_iter().zip(types).zip(locations);
        Ok(parameters
            .map(|((Declaration { name, c_type }, ty), location)| Variable {
                name,
                ty,
                c_type,
                location,
                is_parameter: true,
            })
            .collect())
    }

    /// A global from the symbol list, which knows no types.
    pub(super) fn global(&self, name: &str) -> Option<Variable> {
        let location = match self.symbols.variable(name)?.address {
            address if self.symbols.is_running_address(address) => {
                Location::Memory(Fetch::constant(address), Memory::Kernel)
            }
            _ => Location::Missing(no_address()),
        };
        Some(Variable::of_symbol(name, Type::Opaque, location))
    }
}

pub(super) fn no_address() -> Unreadable {
    Unreadable::new(
        "it is a per-CPU variable, or the kernel hides its address",
        "Run as root, and read per-CPU variables with bpf_this_cpu_ptr.",
    )
}
