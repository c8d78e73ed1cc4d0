//! From a probe's text to kprobes or uprobes, or to fentry and fexit where there are no kprobes.

use anyhow::{Result, bail};
use probeline_bpf::code::Context;
use probeline_bpf::probe_format::Heading;
use probeline_probes::fetch::{Argument, Fetch, Memory, Shape, Start, Step};
use probeline_probes::{Architecture, Lookup, Place, Resolved, Site, resolve_kernel, resolve_user};
use probeline_syntax::probe::Probe;
use probeline_sys::bpf::ProgramType;
use rustix::io::Errno;

use super::hooks::{Hooks, Route};
use crate::host::files::{self, LocalFiles};
use crate::host::kernel;
use crate::host::probing::RunningKernel;
use crate::messages::note;
use crate::programs::point::{Point, ProbePoint, c_string, has_kprobes};

const NATIVE: &Architecture = Architecture::NATIVE;

pub struct Placer {
    kernel: RunningKernel,
    /// Whether a probe may be made in order to check a function's name.
    may_open: bool,
}

impl Placer {
    pub fn new(may_open: bool) -> Self {
        Self { kernel: RunningKernel::default(), may_open }
    }

    /// `reads_context` is whether the program looks at its registers.
    pub fn place(&self, probe: &Probe, reads_context: bool) -> Result<Hooks> {
        let is_return = probe.is_return;
        let point =
            |site, file| ProbePoint { site, file, is_return, semaphore: None, opened: None };
        let (context, points): (_, Vec<_>) = if let Some(name) = &probe.exec {
            let file = files::find(name)?;
            let sites = sites(resolve_user(probe, &file, &LocalFiles, &self.kernel, NATIVE)?);
            let context =
                if is_return { Context::Uretprobe(returning_function()) } else { Context::Uprobe };
            (context, sites.into_iter().map(|site| point(site, Some(file.clone()))).collect())
        } else {
            let mut resolved = resolve_kernel(probe, &self.kernel, NATIVE, Lookup::Quick)?;
            if self.may_open && !has_kprobes() {
                return on_trampoline(probe, sites(resolved), reads_context);
            }
            // Reading the symbol list takes longer than all else, so the kernel is asked first.
            let mut opened = None;
            if let (true, [site]) = (self.may_open && resolved.is_unchecked, &resolved.sites[..]) {
                match point(site.clone(), None).open() {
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
            let points = sites(resolved)
                .into_iter()
                .map(|site| ProbePoint { opened: opened.take(), ..point(site, None) });
            (Context::Kprobe, points.collect())
        };

        let mut routes = Vec::<Route>::new();
        for point in points {
            let Site { arguments, old_registers, .. } = point.site.clone();
            let registers = (reads_context && !old_registers.is_empty()).then_some(old_registers);
            let point = Point::Probe(point);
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
        Ok(Hooks { program_type: ProgramType::Probe, context, routes })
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
                place: Place::KernelSymbol { name, offset: 0, .. },
                arguments,
                old_registers,
                ..
            },
        ],
    ) = <[Site; 1]>::try_from(sites)
    else {
        bail!(
            "cannot probe '{}': this kernel has no kprobes, and {stand_in} serves only one whole function\n\
             Offsets, lines, wildcards and inlined copies take CONFIG_KPROBE_EVENTS.",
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

/// The way to where the kernel notes which function a uretprobe is for. Without BTF it gives 0.
fn returning_function() -> Fetch {
    let way = || {
        let members = [
            ("task_struct", "utask"),
            ("uprobe_task", "vaddr"),
            ("uprobe_dispatch_data", "bp_addr"),
        ];
        let step = |(structure, member)| {
            Some([
                Step::Add(kernel::offset_of(structure, member).ok()?.into()),
                Step::Load(Memory::Kernel, 8),
            ])
        };
        let steps = members.into_iter().map(step).collect::<Option<Vec<_>>>()?.concat();
        Some(Fetch { start: Start::CurrentTask, steps })
    };
    way().unwrap_or(Fetch { start: Start::Constant(0), steps: Vec::new() })
}

/// The fields that a probe's sample starts with.
pub fn heading(context: &Context, is_return: bool) -> (Heading, Vec<Argument>) {
    let field = |name: &str, start| Argument {
        name: name.into(),
        fetch: Fetch { start, steps: Vec::new() },
        shape: Shape::Hex(8),
    };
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
