//! From a probe's text to kprobes or uprobes, or to fentry and fexit where there are no kprobes.

use std::mem::take;
use std::path::Path;

use anyhow::{Result, bail};
use probeline_bpf::code::{Context, ReturnProbeState};
use probeline_bpf::probe_format::Heading;
use probeline_bpf::survey;
use probeline_host::capabilities::Capabilities;
use probeline_host::diagnostics::note;
use probeline_host::features::Feature;
use probeline_host::files::LocalFiles;
use probeline_host::probing::RunningKernel;
use probeline_host::{files, kernel};
use probeline_symbols::probes::fetch::{Argument, Fetch, Memory, Shape, Start, Step};
use probeline_symbols::probes::{
    Architecture, Breakpoint, Guard, Language, Lookup, ProbeAddress, Resolved, Site,
    resolve_kernel, resolve_user,
};
use probeline_syntax::probe::{self, Probe};
use probeline_sys::bpf::ProgramType;
use rustix::io::Errno;

use super::hooks::{Hooks, Route};
use super::timing::TimedFunctions;
use crate::plan::programs::point::{Point, ProbePoint, c_string};

const NATIVE: &Architecture = Architecture::NATIVE;

pub struct ProbeResolver {
    kernel: RunningKernel,
    /// Whether a probe may be made in order to check a function's name.
    may_open: bool,
    pub capabilities: Capabilities,
}

impl ProbeResolver {
    pub fn new(may_open: bool, capabilities: Capabilities) -> Self {
        Self { kernel: RunningKernel::default(), may_open, capabilities }
    }

    /// Asking may load a program, so nothing is asked for a plan that will not be loaded.
    fn ask(&self, feature: Feature) -> Option<bool> {
        (self.may_open && self.capabilities.may_load_bpf).then(|| self.capabilities.has(feature))
    }

    pub fn is_known_to_have(&self, feature: Feature) -> bool {
        self.ask(feature) == Some(true)
    }

    pub fn lacks(&self, feature: Feature) -> bool {
        self.ask(feature) == Some(false)
    }

    /// Whether fentry and fexit can time any function. The kernels that lack `bpf_get_func_ip`
    /// include those in which a program on a function that it calls itself overflows the stack.
    pub fn has_safe_trampolines(&self) -> bool {
        self.capabilities.has_btf && !self.lacks(Feature::FunctionAddress)
    }

    pub fn place(&self, probe: &Probe, program: &survey::ProgramFacts) -> Result<Hooks> {
        if let (probe::Point::Static { provider, name }, Some(file)) = (&probe.point, &probe.exec) {
            return super::usdt::place(file, provider, name, Some(probe));
        }
        let (is_return, reads_context) = (probe.is_return, program.reads_context);
        let (context, points): (_, Vec<_>) = if let Some(name) = &probe.exec {
            let file = files::find(name)?;
            let sites = sites(resolve_user(probe, &file, &LocalFiles, &self.kernel, NATIVE)?);
            let must_return = program.may_see_caller;
            let points =
                sites.into_iter().flat_map(|site| user_points(site, &file, is_return, must_return));
            let points: Vec<_> = points.collect();
            (user_context(is_return, &points), points)
        } else {
            let lookup = if is_return { Lookup::Thorough } else { Lookup::Quick };
            let mut resolved = resolve_kernel(probe, &self.kernel, NATIVE, lookup)?;
            if self.may_open && !self.capabilities.has_kprobes {
                return on_trampoline(probe, sites(resolved), reads_context);
            }
            // Reading the symbol list takes longer than all else, so the kernel is asked first.
            let mut opened = None;
            if let (true, [site]) = (self.may_open && resolved.is_unchecked, &resolved.sites[..]) {
                match ProbePoint::new(site.clone(), None).open() {
                    Err(error)
                        if matches!(
                            Errno::from_io_error(&error),
                            Some(Errno::NOENT | Errno::ADDRNOTAVAIL)
                        ) =>
                    {
                        resolved = resolve_kernel(probe, &self.kernel, NATIVE, Lookup::Thorough)?;
                    }
                    tried => opened = tried.ok(),
                }
            }
            let point = |site| ProbePoint {
                is_return,
                opened: opened.take(),
                ..ProbePoint::new(site, None)
            };
            (Context::Kprobe, sites(resolved).into_iter().map(point).collect())
        };
        let registers = |site: &Site| {
            (reads_context && !site.old_registers.is_empty()).then(|| site.old_registers.clone())
        };
        Ok(Hooks::of_probes(context, points, registers))
    }

    /// The functions that a probe names, for a program that times them.
    pub fn timed_functions(&self, probe: &Probe) -> Result<TimedFunctions> {
        let file = probe.exec.as_deref().map(files::find).transpose()?;
        let resolve = |probe: Probe| match &file {
            Some(file) => resolve_user(&probe, file, &LocalFiles, &self.kernel, NATIVE),
            None => resolve_kernel(&probe, &self.kernel, NATIVE, Lookup::Thorough),
        };
        let mut resolved =
            resolve(Probe { is_return: true, arguments: Vec::new(), ..probe.clone() })?;
        if !probe.arguments.is_empty() {
            let entries =
                sites(resolve(Probe { is_return: false, inlines: false, ..probe.clone() })?);
            for site in &mut resolved.sites {
                let Some(entry) = entries.iter().find(|entry| entry.place == site.place) else {
                    bail!("the arguments cannot be read at the entry of {}", site.function);
                };
                site.arguments.clone_from(&entry.arguments);
            }
        }
        let first_in = |language| resolved.sites.iter().find(|site| site.language == language);
        if let Some(site) = first_in(Language::UnknownInGo) {
            bail!(
                "{} cannot be timed, since it is in Go's assembly, or from a Go older than 1.18\n\
                 Time one of its callers, or record its entry and its %return as two events.",
                site.function
            );
        }
        if let Some((go, other)) = first_in(Language::Go).zip(first_in(Language::Other)) {
            bail!(
                "{} is in Go and {} is not, so one event cannot time both\nGive each its own -e.",
                go.function,
                other.function
            );
        }
        if let Some(site) = resolved.sites.iter().find(|site| site.is_reentered) {
            bail!(
                "{} cannot be timed, since it and another function end by jumping to each other\n\
                 Time one of its callers, or build with -fno-optimize-sibling-calls.",
                site.function
            );
        }
        Ok(TimedFunctions { sites: sites(resolved), file })
    }
}

/// The probes that stand for one site in a program or library.
///
/// With `must_return`, each return instruction gets a return probe, which lasts for that one
/// instruction, so that the registers and the stack are really the caller's.
pub(crate) fn user_points(
    mut site: Site,
    file: &Path,
    is_return: bool,
    must_return: bool,
) -> Vec<ProbePoint> {
    let (entries, returns) = (take(&mut site.entries), take(&mut site.returns));
    let breakpoints = if is_return { returns } else { entries };
    if breakpoints.is_empty() {
        return vec![ProbePoint::new(site, Some(file.into()))];
    }
    let point = |Breakpoint { offset, to_function, guard, is_tail_jump }| {
        let site = Site { place: ProbeAddress::FileOffset(offset), ..site.clone() };
        let can_count = !matches!(guard, Guard::Set | Guard::CheckDepth);
        let is_return = is_tail_jump || (is_return && must_return && can_count);
        ProbePoint { is_return, guard, to_function, ..ProbePoint::new(site, Some(file.into())) }
    };
    breakpoints.into_iter().map(point).collect()
}

pub(crate) fn user_context(is_return: bool, points: &[ProbePoint]) -> Context {
    if is_return {
        Context::UserReturn(points.iter().any(|it| it.is_return).then(return_probe_state))
    } else {
        Context::Uprobe
    }
}

impl Hooks {
    /// The points at which the program is called alike share a route.
    pub(crate) fn of_probes(
        context: Context,
        points: Vec<ProbePoint>,
        registers: impl Fn(&Site) -> Option<Vec<(u16, Fetch)>>,
    ) -> Self {
        let mut routes = Vec::<Route>::new();
        for point in points {
            let (arguments, registers) = (point.site.arguments.clone(), registers(&point.site));
            let point = Point::Probe(point.into());
            match routes
                .iter_mut()
                .find(|route| (&route.arguments, &route.registers) == (&arguments, &registers))
            {
                Some(route) => route.points.push(point),
                None => routes.push(Route {
                    points: vec![point],
                    arguments,
                    registers,
                    ..Route::default()
                }),
            }
        }
        Self { program_type: ProgramType::Probe, context, routes }
    }
}

fn sites(resolved: Resolved) -> Vec<Site> {
    resolved.notes.iter().for_each(note);
    resolved.sites
}

fn on_trampoline(probe: &Probe, sites: Vec<Site>, reads_context: bool) -> Result<Hooks> {
    let is_return = probe.is_return;
    let (program_type, stand_in) =
        if is_return { (ProgramType::Fexit, "fexit") } else { (ProgramType::Fentry, "fentry") };
    let Ok(
        [
            Site {
                place: ProbeAddress::KernelSymbol { name, offset: 0, .. },
                arguments,
                old_registers,
                ..
            },
        ],
    ) = <[Site; 1]>::try_from(sites)
    else {
        bail!(
            "cannot probe '{}': this kernel has no kprobes, and {stand_in} serves only one whole function\n\
             Offsets, lines, wildcards and inlined copies require CONFIG_KPROBE_EVENTS.",
            probe.point
        );
    };
    note(format_args!("this kernel has no kprobes; probing {name} with {stand_in}"));
    let own = |&offset: &u16| (offset, Fetch { start: Start::Register(offset), steps: Vec::new() });
    let mut registers: Vec<_> =
        NATIVE.arguments.iter().chain(is_return.then_some(&NATIVE.return_value)).map(own).collect();
    registers.push((NATIVE.ip, Fetch { start: Start::ProbedAddress, steps: Vec::new() }));
    registers.extend(old_registers);
    let points = vec![Point::Typed(c_string(name)?)];
    let route = Route {
        points,
        arguments,
        registers: reads_context.then_some(registers),
        ..Route::default()
    };
    Ok(Hooks { program_type, context: Context::Trampoline { is_return }, routes: vec![route] })
}

/// Where the kernel keeps what it knows of a task's return probes. Without BTF, each part reads as 0.
fn return_probe_state() -> ReturnProbeState {
    let from_task = |members: &[(&str, &str, u8)]| {
        let mut steps = Vec::new();
        for &(structure, member, size) in members {
            let Ok(offset) = kernel::offset_of(structure, member) else {
                return Fetch { start: Start::Constant(0), steps: Vec::new() };
            };
            steps.extend([Step::Add(offset.into()), Step::Load(Memory::Kernel, size)]);
        }
        Fetch { start: Start::CurrentTask, steps }
    };
    let utask = ("task_struct", "utask", 8);
    ReturnProbeState {
        instruction: from_task(&[
            utask,
            ("uprobe_task", "vaddr", 8),
            ("uprobe_dispatch_data", "bp_addr", 8),
        ]),
        depth: from_task(&[utask, ("uprobe_task", "depth", 4)]),
    }
}

/// The fields that a probe's sample starts with.
pub fn heading(context: &Context, is_return: bool) -> (Heading, Vec<Argument>) {
    let field =
        |name: &str, start| Argument::new(name, Fetch { start, steps: Vec::new() }, Shape::Hex(8));
    let caller = match context {
        Context::Trampoline { is_return: true } => Start::Constant(0), // fexit does not tell.
        _ if is_return => Start::Register(NATIVE.ip),
        _ => return (Heading::Entry, vec![field("__probe_ip", Start::ProbedAddress)]),
    };
    (
        Heading::Return,
        vec![field("__probe_func", Start::ProbedAddress), field("__probe_ret_ip", caller)],
    )
}
