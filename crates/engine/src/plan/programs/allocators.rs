//! Finds the allocators that the target may use, and the places at which `leaks` watches them.

use std::collections::{BTreeMap, HashSet};
use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use probeline_bpf::code::Context;
use probeline_host::diagnostics::{note, warn};
use probeline_host::files::{self, LocalFiles};
use probeline_host::probing::RunningKernel;
use probeline_symbols::probes::fetch::{Argument, Fetch, Shape, Start};
use probeline_symbols::probes::{Architecture, Error, Guard, Resolved, Site, resolve_symbols};

use super::hooks::Hooks;
use super::point::ProbePoint;
use super::probes::{user_context, user_points};
use crate::plan::static_probes::TargetFiles;
use crate::target::Target;

const NATIVE: &Architecture = Architecture::NATIVE;

/// A program that the target starts later may bring one of these.
const LIBRARIES: [&str; 4] =
    ["libc.so.6", "libjemalloc.so.2", "libtcmalloc.so.4", "libtcmalloc_minimal.so.4"];

/// The functions of each value of `enum signature`, of which the first frees.
///
/// Only a file that has `malloc` is probed. The C++ library's own `new` and `delete` call that one.
const FUNCTIONS: [&str; 6] = [
    "free cfree free_sized free_aligned_sized dallocx sdallocx tc_free_sized \
     _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm _ZdlPvRKSt9nothrow_t _ZdaPvRKSt9nothrow_t \
     _ZdlPvSt11align_val_t _ZdaPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t \
     _ZdlPvSt11align_val_tRKSt9nothrow_t _ZdaPvSt11align_val_tRKSt9nothrow_t",
    "malloc valloc pvalloc mallocx _Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t \
     _ZnwmSt11align_val_t _ZnamSt11align_val_t \
     _ZnwmSt11align_val_tRKSt9nothrow_t _ZnamSt11align_val_tRKSt9nothrow_t",
    "memalign aligned_alloc",
    "calloc",
    "realloc rallocx",
    "posix_memalign",
];

/// The probes of the two programs.
#[derive(Default)]
pub struct Allocators {
    calls: Vec<ProbePoint>,
    returns: Vec<ProbePoint>,
}

impl Allocators {
    /// `named` is the value of `allocator=`.
    pub fn find(target: TargetFiles, named: Option<&str>) -> Result<Self> {
        let named = named.map(files::find).transpose()?;
        ensure!(
            named.as_deref().is_none_or(has_malloc),
            "allocator= requires a file that has malloc"
        );
        let mut paths = Vec::from_iter(named.into_iter().chain(target.paths()));
        let preloaded = env::var("LD_PRELOAD").unwrap_or_default();
        // Each probe is slow to open and to close, and a running process shows which it needs.
        let likely = if matches!(target.target, Some(Target::Running(_))) {
            &LIBRARIES[..1]
        } else {
            &LIBRARIES
        };
        paths.extend(
            preloaded.split([' ', ':']).chain(likely.iter().copied()).flat_map(files::find),
        );
        let identity = |path: &PathBuf| path.metadata().map(|it| (it.dev(), it.ino())).ok();
        let by_identity: BTreeMap<_, _> = paths.into_iter().map(|it| (identity(&it), it)).collect();

        let (mut allocators, mut names) = (Self::default(), Vec::new());
        for path in by_identity.values().filter(|path| has_malloc(path)) {
            let target = path.read_link().unwrap_or(path.clone());
            let name = target.file_name().unwrap_or_default().to_string_lossy().into_owned();
            allocators.add(path, &name);
            names.push(name);
        }
        ensure!(
            !allocators.returns.is_empty(),
            "no file of the target has a malloc that can be probed\nName one, as in leaks/allocator=./libmine.so/."
        );
        note(format_args!("leaks watches the malloc of {}", names.join(", ")));
        Ok(allocators)
    }

    /// Functions can be aliases, or share their returns, so each instruction is probed once.
    fn add(&mut self, path: &Path, file_name: &str) {
        let named = (0..)
            .zip(FUNCTIONS)
            .flat_map(|(signature, names)| names.split(' ').map(move |it| (signature, it)));
        let wanted = Vec::from_iter(named.clone().map(|(signature, name)| (name, signature > 0)));
        let (mut returns, mut unseen) = (HashSet::new(), Vec::new());
        for ((signature, name), resolved) in named.zip(resolve(&wanted, path)) {
            unseen.extend(matches!(resolved, Some(Err(_))).then_some(name));
            for site in resolved.into_iter().flatten().flat_map(|it| it.sites) {
                let points = if signature > 0 {
                    user_points(site.clone(), path, true, false)
                } else {
                    Vec::new()
                };
                // The program knows a call by its frame, and so needs no marks.
                let points =
                    points.into_iter().filter(|it| matches!(it.guard, Guard::None | Guard::IfSet));
                let points = points.filter(|it| returns.insert(it.site.place.clone()));
                self.returns.extend(points.map(|it| ProbePoint { guard: Guard::None, ..it }));
                let fetch = Fetch { start: Start::Constant(signature), steps: Vec::new() };
                let arguments = vec![Argument::new("signature", fetch, Shape::Unsigned(4))];
                self.calls.push(ProbePoint::new(Site { arguments, ..site }, Some(path.into())));
            }
        }
        if !unseen.is_empty() {
            warn(format_args!(
                "leaks misses the calls of {} in {file_name}, which cannot be probed safely",
                unseen.join(", ")
            ));
        }
    }

    pub fn take_hooks(&mut self, is_return: bool) -> Hooks {
        if !is_return {
            return Hooks::of_probes(Context::Uprobe, std::mem::take(&mut self.calls), |_| None);
        }
        let own = |it| (it, Fetch { start: Start::Register(it), steps: Vec::new() });
        let (context, points) =
            (user_context(true, &self.returns), std::mem::take(&mut self.returns));
        Hooks::of_probes(context, points, |_| Some([NATIVE.ip, NATIVE.sp].map(own).into()))
    }
}

fn has_malloc(path: &Path) -> bool {
    matches!(resolve(&[("malloc", false)], path)[..], [Some(_)])
}

/// A process also maps files that are not for us to read, and those have no functions.
fn resolve(functions: &[(&str, bool)], path: &Path) -> Vec<Option<Result<Resolved, Error>>> {
    resolve_symbols(functions, path, &LocalFiles, &RunningKernel::default(), NATIVE)
        .unwrap_or_default()
}
