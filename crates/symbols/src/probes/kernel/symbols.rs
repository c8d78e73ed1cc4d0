//! Finding functions in the kernel's symbol list.

use std::cell::OnceCell;
use std::collections::HashSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Kernel;
use crate::kallsyms;
use crate::kallsyms::KallsymsLine;
use crate::probes::pattern::Pattern;
use crate::probes::{Error, ProbeAddress, pattern};

/// The symbol list, read on first use.
pub(super) struct Symbols<'a> {
    kernel: &'a dyn Kernel,
    /// The module that the probe is confined to.
    module: Option<&'a str>,
    lines: OnceCell<Vec<KallsymsLine<'a>>>,
    name_counts: OnceCell<FxHashMap<&'a str, usize>>,
}

impl<'a> Symbols<'a> {
    pub fn new(kernel: &'a dyn Kernel, module: Option<&'a str>) -> Self {
        Self { kernel, module, lines: OnceCell::new(), name_counts: OnceCell::new() }
    }

    fn lines(&self) -> &[KallsymsLine<'a>] {
        self.lines.get_or_init(|| kallsyms::lines(self.kernel.kallsyms()).collect())
    }

    fn functions(&self) -> impl Iterator<Item = KallsymsLine<'a>> {
        // Compiled BPF programs and trampolines are listed as if they were modules.
        let is_generated = |module: &str| module == "bpf" || module.starts_with("__builtin__");
        self.lines().iter().copied().filter(move |line| {
            line.is_function()
                && self.module.is_none_or(|module| line.module == Some(module))
                && !line.module.is_some_and(is_generated)
        })
    }

    /// The entries of the matching functions, each once, and how many more a wildcard leaves out
    /// because they cannot be traced.
    pub fn matching(&self, pattern: &Pattern) -> (Vec<KallsymsLine<'a>>, usize) {
        let mut found: Vec<_> =
            self.functions().filter(|line| pattern.matches_symbol(line.name)).collect();
        let mut seen = HashSet::new();
        found.retain(|line| line.address == 0 || seen.insert(line.address));
        let all = found.len();
        if pattern.is_wild()
            && all > 0
            && let Some(list) = self.kernel.traceable_functions()
        {
            // The list has one name for each address, which may be an alias of the one matched.
            let mut aliases = FxHashMap::<_, Vec<_>>::default();
            let addresses: FxHashSet<_> = found.iter().map(|line| line.address).collect();
            for line in self.functions().filter(|it| it.address != 0) {
                if addresses.contains(&line.address) {
                    aliases.entry(line.address).or_default().push(line.name);
                }
            }
            let names_of = |line: &KallsymsLine<'a>| {
                aliases.get(&line.address).cloned().unwrap_or_else(|| vec![line.name])
            };
            let mut unlisted: FxHashSet<_> = found.iter().flat_map(names_of).collect();
            for line in list.lines() {
                unlisted.remove(line.split_once(' ').map_or(line, |(name, _)| name));
            }
            found.retain(|line| names_of(line).iter().any(|name| !unlisted.contains(name)));
        }
        let untraceable = all - found.len();
        (found, untraceable)
    }

    /// The function that holds an address.
    pub fn holding(&self, address: u64) -> Option<KallsymsLine<'a>> {
        let below = self.functions().filter(|line| (1..=address).contains(&line.address));
        below
            .max_by_key(|line| line.address)
            .filter(|line| self.size(line).is_some_and(|size| address - line.address < size))
    }

    /// The distance to the next symbol.
    pub fn size(&self, function: &KallsymsLine) -> Option<u64> {
        let later = self.lines().iter().filter(|line| line.address > function.address);
        later.map(|line| line.address - function.address).min()
    }

    /// The variable with this name, if only one has it.
    pub fn variable(&self, name: &str) -> Option<KallsymsLine<'a>> {
        let named = self.lines().iter().filter(|line| line.name == name && !line.is_function());
        let (own, others): (Vec<KallsymsLine>, _) =
            named.partition(|line| line.module == self.module);
        match (&own[..], &others[..]) {
            (&[only], _) | ([], &[only]) => Some(only),
            _ => None,
        }
    }

    /// Whether a variable is at this address while the kernel runs. A per-CPU one is not: its symbol
    /// is an offset, or the template from which each CPU's copy was made.
    pub fn is_running_address(&self, address: u64) -> bool {
        let bound = |name| self.variable(name).map_or(0, |line| line.address);
        address >> 63 == 1 && !(bound("__per_cpu_start")..bound("__per_cpu_end")).contains(&address)
    }

    /// By name if that is unique, and otherwise by address.
    pub fn place(&self, function: &KallsymsLine, offset: u64) -> Result<ProbeAddress, Error> {
        let counts = self.name_counts.get_or_init(|| {
            let mut counts =
                FxHashMap::with_capacity_and_hasher(self.lines().len(), <_>::default());
            for line in self.lines() {
                *counts.entry(line.name).or_default() += 1;
            }
            counts
        });
        match (counts.get(function.name), function.address) {
            (Some(2..), 0) => Err(Error::place(
                format!(
                    "several functions are named '{}', and the kernel hides their addresses",
                    function.name
                ),
                "Run as root, with kernel.kptr_restrict below 2.",
            )),
            (Some(2..), address) => Ok(ProbeAddress::KernelAddress(address.wrapping_add(offset))),
            _ => Ok(ProbeAddress::KernelSymbol {
                module: function.module.map(Into::into),
                name: function.name.into(),
                offset,
            }),
        }
    }

    /// `names` are those that were tried, the user's own first.
    pub fn not_found(&self, names: &[String]) -> Error {
        let entries =
            || self.functions().map(|line| line.name).filter(|name| pattern::is_entry(name));
        let advice = match self.module {
            Some(module) if self.functions().next().is_none() => {
                format!(
                    "The module {module} is not loaded. Load it, or if it is built in leave it out.\n\
                     For a program of that name, give its path, as in ./{module}."
                )
            }
            _ => names
                .iter()
                .rev()
                .find_map(|name| probeline_syntax::suggestion(name, entries()))
                .unwrap_or(
                    "It may be inlined, or in a module that is not loaded: see /proc/kallsyms. For a program's function, name its file too."
                        .into(),
                ),
        };
        Error::NotFound { name: names[0].clone(), file: None, advice }
    }
}
