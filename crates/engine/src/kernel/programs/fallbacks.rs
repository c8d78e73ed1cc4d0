//! Chooses the stand-ins for what an old kernel lacks.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::os::fd::AsRawFd;

use anyhow::{Context as _, Result};
use probeline_bpf::code::Context;
use probeline_bpf::code::fallback::{self, Source, StubSlots, Substitutes};
use probeline_host::capabilities::Capabilities;
use probeline_host::features::Feature;
use probeline_host::{cpus, kernel};
use probeline_symbols::kallsyms;
use probeline_symbols::probes::ProbeAddress;
use probeline_sys::bpf::instruction::Instruction;
use probeline_sys::bpf::{Map, map_type};

use crate::plan::programs::point::Point;
use crate::plan::programs::{Hooks, ProgramPlan, Route};

/// A function's module, if it is in one, and its address.
type Symbol = (Option<String>, u64);

/// The stand-ins of one object. On a recent kernel there are none.
pub struct Fallbacks {
    pub capabilities: Capabilities,
    /// Whether a program can be reached from another, and so from hooks that are not its own.
    has_tail_calls: bool,
    slots: Option<(Map, StubSlots)>,
    /// The indices of the programs that ask for their function's address, or whose samples have it.
    with_address: HashSet<usize>,
    /// The functions that have each name.
    addresses: OnceCell<HashMap<String, Vec<Symbol>>>,
}

impl Fallbacks {
    pub fn new(capabilities: Capabilities, has_tail_calls: bool) -> Self {
        let (with_address, addresses) = Default::default();
        Self { capabilities, has_tail_calls, slots: None, with_address, addresses }
    }

    fn lacks(&self, feature: Feature) -> bool {
        !self.capabilities.has(feature)
    }

    /// Whether programs on these hooks cannot rely on their attachments' cookies.
    fn replaces_cookies(&self, hooks: &Hooks) -> bool {
        hooks.has_cookies()
            && (self.lacks(Feature::Cookies)
                || (hooks.context == Context::Kprobe && self.lacks(Feature::FunctionAddress)))
    }

    /// What stands in for helpers in a program's code, and in that of its emitters.
    pub fn of_program(
        &mut self,
        program: &ProgramPlan,
        code: &[Instruction],
        first_slot: u32,
    ) -> Result<Substitutes> {
        let hooks = &program.hooks;
        let is_plain = |route: &Route| {
            route.event.is_none() && route.registers.is_none() && route.arguments.is_empty()
        };
        if self.has_tail_calls
            || fallback::asks_for_address(code)
            || !hooks.routes.iter().all(is_plain)
        {
            self.with_address.insert(program.index);
        }
        let routes = (first_slot..).zip(&hooks.routes);
        let points = routes.flat_map(|(slot, route)| route.points.iter().map(move |it| (it, slot)));
        let needs_stubs = self.replaces_cookies(hooks);
        match points.take(2).collect::<Vec<_>>()[..] {
            [(point, slot)] if !(needs_stubs && self.has_tail_calls) => {
                self.at(point, slot, program)
            }
            _ if needs_stubs => {
                let from_stub = Some(Source::FromStub(self.slots()?));
                let function_address = from_stub.filter(|_| hooks.context == Context::Kprobe);
                Ok(Substitutes { cookie: from_stub, function_address, parameter_count: None })
            }
            _ => Ok(Substitutes::default()),
        }
    }

    /// The values of the missing helpers at one place, which has this slot among the emitters.
    pub fn at(&self, point: &Point, slot: u32, program: &ProgramPlan) -> Result<Substitutes> {
        let (hooks, has_address) = (&program.hooks, self.with_address.contains(&program.index));
        let mut substitutes = match (point, &hooks.context) {
            (Point::Typed(name), Context::Trampoline { .. }) => {
                return self.at_function(&name.to_string_lossy(), None, has_address);
            }
            _ if !self.replaces_cookies(hooks) => {
                return Ok(Substitutes::default());
            }
            _ => {
                Substitutes { cookie: Some(Source::Constant(point.cookie(slot))), ..<_>::default() }
            }
        };
        if let (Point::Probe(probe), Context::Kprobe) = (point, &hooks.context) {
            substitutes.function_address = Some(match &probe.site.place {
                _ if !probe.is_return || !has_address => Source::KprobeAddress,
                ProbeAddress::KernelSymbol { module, name, .. } => {
                    self.address_of(name, module.as_deref())?
                }
                &ProbeAddress::KernelAddress(address) | &ProbeAddress::FileOffset(address) => {
                    Source::Constant(address)
                }
            });
        }
        Ok(substitutes)
    }

    /// The same for fentry or fexit on a function.
    pub fn at_function(
        &self,
        name: &str,
        module: Option<&str>,
        has_address: bool,
    ) -> Result<Substitutes> {
        let mut substitutes = Substitutes::default();
        if has_address && self.lacks(Feature::FunctionAddress) {
            substitutes.function_address = Some(self.address_of(name, module)?);
        }
        if self.lacks(Feature::FunctionArguments) {
            let count = kernel::function_id(name, None)
                .and_then(|id| kernel::parameter_count(kernel::types().ok()?, id));
            let count = count.with_context(|| {
                format!("{name} is not in the kernel's own BTF, and this kernel has no bpf_get_func_arg\nUse a kprobe.")
            });
            substitutes.parameter_count = Some(count?);
        }
        Ok(substitutes)
    }

    fn address_of(&self, name: &str, module: Option<&str>) -> Result<Source> {
        let addresses = self.addresses.get_or_init(|| {
            let mut addresses = HashMap::<_, Vec<_>>::new();
            for line in kallsyms::lines(&kernel::symbols()).filter(|it| it.is_function()) {
                let place = (line.module.map(str::to_owned), line.address);
                addresses.entry(line.name.to_owned()).or_default().push(place);
            }
            addresses
        });
        let mut namesakes = addresses.get(name).into_iter().flatten();
        let found = namesakes.find(|(own, _)| module.is_none() || own.as_deref() == module);
        let address = found.map(|&(_, address)| address).filter(|&address| address != 0);
        address.map(Source::Constant).with_context(|| {
            format!(
                "this kernel has no bpf_get_func_ip, and {} does not show the address of {name}\n\
                 Run probeline as root, with kernel.kptr_restrict below 2.",
                kernel::SYMBOLS
            )
        })
    }

    fn slots(&mut self) -> Result<StubSlots> {
        if let Some((_, slots)) = self.slots {
            return Ok(slots);
        }
        let cpus = cpus::possible()?;
        let map = Map::array("probeline_stub", map_type::ARRAY, StubSlots::size(cpus), 1)?;
        let slots = StubSlots { map: map.as_raw_fd(), cpus };
        Ok(self.slots.insert((map, slots)).1)
    }
}
