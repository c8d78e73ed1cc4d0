//! From a USDT probe to plain uprobes, one at each of its places.

use anyhow::{Context as _, Result, ensure};
use probeline_bpf::catalog::Catalog;
use probeline_bpf::code::Context;
use probeline_bpf::code::usdt::UsdtArguments;
use probeline_host::diagnostics::note;
use probeline_host::files;
use probeline_host::files::LocalFiles;
use probeline_host::probing::RunningKernel;
use probeline_symbols::probes::usdt::{Miscounted, Operand};
use probeline_symbols::probes::{Architecture, ProbeAddress, Site, usdt};
use probeline_syntax::probe::Probe;
use probeline_sys::bpf::ProgramType;

use super::hooks::{Hooks, Route};
use super::{MapPlan, ProgramPlan};
use crate::plan::programs::point::{Point, ProbePoint};

/// The table in which libbpf's header looks up how many arguments there are, and their sizes.
const SPECS: &str = "__bpf_usdt_specs";

/// A semaphore that must be set in each new process.
pub struct SemaphoreRepair {
    /// `PROVIDER:NAME`.
    pub probe: String,
    pub semaphore: Miscounted,
    /// The uprobe at [`Miscounted::start`].
    pub point: Option<ProbePoint>,
}

/// The places that have the same operands share a route. A probe that was `typed` has arguments, and
/// a `usdt/` program reads the operands by itself.
pub fn place(file: &str, provider: &str, name: &str, typed: Option<&Probe>) -> Result<Hooks> {
    let (file, probe) = (files::find(file)?, format!("{provider}:{name}"));
    let is_wanted =
        |own_provider: &str, own_name: &str| (own_provider, own_name) == (provider, name);
    let kernel = RunningKernel::default();
    let places = usdt::in_file(&file, &is_wanted, &LocalFiles, &kernel, Architecture::NATIVE)?;
    ensure!(
        !places.is_empty(),
        "'{}' has no USDT probe {probe}\n'probeline list -x FILE sdt' lists its probes.",
        file.display()
    );

    let page_size = rustix::param::page_size() as u64;
    let miscounted =
        usdt::miscounted(&file, &places, page_size, &LocalFiles, Architecture::NATIVE)?;
    let point_at = |offset, semaphore| {
        let site = Site::bare(ProbeAddress::FileOffset(offset), probe.clone());
        ProbePoint { semaphore, ..ProbePoint::new(site, Some(file.clone())) }
    };

    let mut sites = Vec::new().into_iter();
    if let Some(typed) = typed {
        let resolved = usdt::resolve_static(typed, &places, &kernel, Architecture::NATIVE)?;
        resolved.notes.iter().for_each(note);
        sites = resolved.sites.into_iter();
    }
    let mut routes = Vec::<Route>::new();
    for found in places {
        let arguments = sites.next().map(|site| site.arguments).unwrap_or_default();
        let point = Point::Probe(point_at(found.offset, found.semaphore).into());
        let usdt =
            Some(UsdtArguments { probe: probe.clone(), spec_id: 0, operands: found.operands });
        match routes.iter_mut().find(|route| route.usdt == usdt) {
            Some(route) => route.points.push(point),
            None => routes.push(Route { points: vec![point], usdt, arguments, ..Route::default() }),
        }
    }
    for semaphore in miscounted {
        let point = semaphore.start.map(|start| point_at(start.offset, None));
        routes[0].repairs.push(SemaphoreRepair { probe: probe.clone(), semaphore, point });
    }
    Ok(Hooks { program_type: ProgramType::Probe, context: Context::Uprobe, routes })
}

/// Fills the header's table, with one entry for each distinct list of sizes.
pub fn describe_arguments(
    programs: &mut [ProgramPlan],
    maps: &mut MapPlan,
    catalog: &Catalog,
) -> Result<()> {
    let Some(spec_type) = catalog.map_types(SPECS).value else { return Ok(()) };
    let routes = programs.iter_mut().flat_map(|program| &mut program.hooks.routes);
    let mut specs = Vec::new();
    for arguments in routes.filter_map(|route| route.usdt.as_mut()) {
        let spec = describe(&spec_type, &arguments.operands)
            .with_context(|| format!("map '{SPECS}' is not as <bpf/usdt.bpf.h> declares it"))?;
        let id = specs.iter().position(|known| *known == spec).unwrap_or(specs.len());
        if id == specs.len() {
            specs.push(spec);
        }
        arguments.spec_id = id as u32;
    }
    for map in maps.definitions.iter_mut().filter(|map| map.name == SPECS) {
        map.max_entries = map.max_entries.max(specs.len() as u32);
    }
    maps.offer(SPECS, (0..).zip(specs));
    Ok(())
}

fn describe(spec_type: &probeline_ctypes::payload::Type, operands: &[Operand]) -> Result<Vec<u8>> {
    const LARGEST_SPEC: u32 = 4096;
    let mut spec = vec![0; spec_type.size().min(LARGEST_SPEC) as usize];
    let mut set = |path: &str, number: usize| {
        probeline_bpf::assign::assign(spec_type, path, &number.to_string(), &mut spec)
    };
    set("arg_cnt", operands.len())?;
    for (index, operand) in operands.iter().enumerate() {
        let unused_bits = 64 - 8 * operand.size().min(8);
        set(&format!("args[{index}].arg_bitshift"), unused_bits as usize)?;
    }
    Ok(spec)
}
