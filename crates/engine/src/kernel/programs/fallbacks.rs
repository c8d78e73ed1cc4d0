//! Chooses the stand-ins for what an old kernel lacks, and attaches the programs that require them.

use std::cell::OnceCell;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context as _, Result};
use probeline_bpf::code::Context;
use probeline_bpf::code::fallback::{self, Source, StubSlots, Substitutes};
use probeline_host::capabilities::Capabilities;
use probeline_host::features::Feature;
use probeline_host::{cpus, kernel};
use probeline_symbols::kallsyms;
use probeline_symbols::probes::ProbeAddress;
use probeline_sys::bpf::{Link, Map, Program, ProgramType, map_type};
use probeline_sys::perf_event::PerfEvent;

use crate::plan::programs::point::Point;
use crate::plan::programs::{Hooks, ProgramPlan};

/// The stand-ins of one object. On a recent kernel there are none.
pub struct Fallbacks {
    pub capabilities: Capabilities,
    /// Whether a program can be reached from another, and so from hooks that are not its own.
    has_tail_calls: bool,
    slots: Option<(Map, StubSlots)>,
    symbols: OnceCell<String>,
}

/// How a program gets its cookie.
pub enum CookieSource {
    /// From the kernel.
    Link,
    /// From a constant in its code.
    Constant,
    /// From a stub, which reaches it through this program array.
    Stub(Map, StubSlots),
}

impl Fallbacks {
    pub fn new(capabilities: Capabilities, has_tail_calls: bool) -> Self {
        Self { capabilities, has_tail_calls, slots: None, symbols: OnceCell::new() }
    }

    fn lacks(&self, feature: Feature) -> bool {
        !self.capabilities.has(feature)
    }

    /// What stands in for helpers in a program's code, and in that of its emitters.
    pub fn of_program(&mut self, program: &ProgramPlan, first_slot: u32) -> Result<Substitutes> {
        let hooks = &program.hooks;
        let routes = (first_slot..).zip(&hooks.routes);
        let points = routes.flat_map(|(slot, route)| route.points.iter().map(move |it| (it, slot)));
        let needs_stubs = hooks.has_cookies() && self.lacks(Feature::Cookies);
        match points.take(2).collect::<Vec<_>>()[..] {
            [(point, slot)] if !(needs_stubs && self.has_tail_calls) => self.at(point, slot, hooks),
            _ if needs_stubs => {
                let from_stub = Some(Source::FromStub(self.slots()?));
                let function_address = from_stub.filter(|_| hooks.context == Context::Kprobe);
                Ok(Substitutes { cookie: from_stub, function_address, parameter_count: None })
            }
            _ => Ok(Substitutes::default()),
        }
    }

    /// The values of the missing helpers at one place, which has this slot among the emitters.
    pub fn at(&self, point: &Point, slot: u32, hooks: &Hooks) -> Result<Substitutes> {
        let mut substitutes = match (point, &hooks.context) {
            (Point::Typed(name), Context::Trampoline { .. }) => {
                return self.at_function(&name.to_string_lossy(), None);
            }
            _ if !hooks.has_cookies() || !self.lacks(Feature::Cookies) => {
                return Ok(Substitutes::default());
            }
            _ => {
                Substitutes { cookie: Some(Source::Constant(point.cookie(slot))), ..<_>::default() }
            }
        };
        if let (Point::Probe(probe), Context::Kprobe) = (point, &hooks.context) {
            substitutes.function_address = Some(match &probe.site.place {
                _ if !probe.is_return => Source::KprobeAddress,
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
    pub fn at_function(&self, name: &str, module: Option<&str>) -> Result<Substitutes> {
        let mut substitutes = Substitutes::default();
        if self.lacks(Feature::FunctionAddress) {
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
        let mut lines = kallsyms::lines(self.symbols.get_or_init(kernel::symbols));
        let line = lines.find(|it| it.name == name && (module.is_none() || it.module == module));
        let address = line.map(|line| line.address).filter(|&address| address != 0);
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

impl CookieSource {
    /// The one for a program that was loaded with these substitutes.
    pub fn of(program: &Program, substitutes: Substitutes) -> io::Result<Self> {
        Ok(match substitutes.cookie {
            None => Self::Link,
            Some(Source::FromStub(slots)) => {
                let array = Map::array("probeline_stub", map_type::PROG_ARRAY, 4, 1)?;
                array.set_descriptor(0, program.as_fd())?;
                Self::Stub(array, slots)
            }
            Some(_) => Self::Constant,
        })
    }

    /// Attaches the program to a hook that has this cookie, and these values for missing helpers.
    pub fn attach(
        &self,
        program: &Program,
        hook: &PerfEvent,
        cookie: u64,
        place: Substitutes,
        context: &Context,
    ) -> io::Result<Link> {
        match self {
            Self::Link => program.attach(hook, cookie),
            Self::Constant => program.attach(hook, 0),
            Self::Stub(array, slots) => {
                let code = fallback::stub(place, *slots, array.as_raw_fd(), context);
                let is_tracepoint = *context == Context::Tracepoint;
                let kind = if is_tracepoint { ProgramType::Tracepoint } else { ProgramType::Probe };
                Program::load("probeline_stub", kind, &code)?.attach(hook, 0)
            }
        }
    }
}
