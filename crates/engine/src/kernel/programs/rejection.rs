//! Says why libbpf or the verifier refused an object.

use std::fmt::Write;

use anyhow::anyhow;
use probeline_bpf::code::wrapper::Variant;
use probeline_bpf::code::{Rewritten, usdt};
use probeline_bpf::object::core_access::{CoreAccess, Position};
use probeline_host::features::Feature;
use probeline_host::kernel;
use probeline_sys::bpf::verifier::{FAILED_CORE_ACCESS, Rejection};
use probeline_sys::bpf::{Function, LibbpfError, SourceLine};
use rustix::process::{Resource, getrlimit};

use crate::event::{details, libbpf_reason};

const LOG_START: &str = "-- BEGIN PROG LOAD LOG --\n";
const LOG_END: &str = "-- END PROG LOAD LOG --";

/// What is needed to trace an instruction of a wrapped program back to the source.
pub struct Listing {
    pub program: String,
    pub wrapped: Rewritten,
    pub lines: Vec<SourceLine>,
    pub functions: Vec<Function>,
    pub variants: Vec<Variant>,
}

/// Explains why the object at `path`, whose ELF file is `image`, did not load.
pub fn explain(path: &str, image: &[u8], error: &LibbpfError, listings: &[Listing]) -> String {
    if error.log.contains("failed to find valid kernel BTF")
        && let Err(absent) = kernel::btf()
    {
        return format!("'{path}' uses the kernel's types, but {absent:#}");
    }
    let found = error.log.split_once(LOG_START).and_then(|(before, rest)| {
        let listing =
            listings.iter().find(|l| before.ends_with(&format!("prog '{}': ", l.program)))?;
        Some((listing, rest.split(LOG_END).next()?))
    });
    let Some((listing, log)) = found else {
        return match refused_access(image, &error.log) {
            Some(access) => format!(
                "cannot load '{path}': its use of {} does not fit this kernel: {}",
                access.subject(),
                libbpf_reason(error)
            ),
            None => format!("cannot load '{path}': {}", libbpf_reason(error)),
        };
    };
    let Rejection { instruction, reason, unknown_helper } =
        Rejection::find(log, |at| listing.wrapped.original(at));
    let program = &listing.program;
    if let Some(argument) =
        unknown_helper.and_then(|helper| usdt::explain_unreadable(&listing.variants, helper))
    {
        return format!(
            "program '{program}' reads {argument}\n\
             BPF_USDT reads every argument that it declares. Read only the others, with bpf_usdt_arg()."
        );
    }
    let mut text = if unknown_helper == Some(FAILED_CORE_ACCESS) {
        let access = instruction.and_then(|(index, _)| listing.access_at(image, index));
        format!("program '{program}' uses {}\n", describe_failure(access))
    } else {
        format!("the verifier rejected program '{program}': {reason}\n")
    };
    if reason.contains("not a known constant") && !Feature::DynamicPointers.is_present() {
        text +=
            "This kernel lacks dynamic pointers, so bpf_ringbuf_output requires a constant size.\n";
    }
    if let Some((index, code)) = instruction {
        let line = listing.lines.iter().rfind(|line| line.instruction <= index && line.line != 0);
        let _ = match line {
            Some(SourceLine { file, line, text: source, .. }) => {
                writeln!(text, "{file}:{line}: {}", source.trim())
            }
            None => writeln!(
                text,
                "At instruction {index}: {code}\nCompile with -g to see the source line."
            ),
        };
    }
    text + &details(log, "the verifier's")
}

/// Old kernels charge maps and programs to the limit on locked memory, and then deny permission.
pub fn with_advice_on_memory(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    let is_denied = ["Operation not permitted", "-EPERM"].iter().any(|it| text.contains(it));
    match getrlimit(Resource::Memlock).current {
        Some(limit) if is_denied && !Feature::CgroupAccounting.is_present() => anyhow!(
            "{text}\nThis kernel counts maps as locked memory, of which you may have {} KiB. \
             Raise ulimit -l, or run probeline as root.",
            limit / 1024
        ),
        _ => error,
    }
}

impl Listing {
    /// The CO-RE access that an instruction makes, by its index before wrapping.
    fn access_at<'a>(&self, image: &'a [u8], index: usize) -> Option<CoreAccess<'a>> {
        let function = self.functions.iter().find(|function| function.code.contains(&index))?;
        CoreAccess::find(image, &function.name, Position::Instruction(index - function.code.start))
    }
}

fn describe_failure(access: Option<CoreAccess>) -> String {
    match access.zip(kernel::types().ok()) {
        Some((access, kernel)) => format!("{}, but {}", access.subject(), access.mismatch(kernel)),
        None => "a type or field that this kernel lacks".into(),
    }
}

/// The access that libbpf gave up on, in a line such as `prog 'f': relo #3: failed to relocate`.
fn refused_access<'a>(image: &'a [u8], log: &str) -> Option<CoreAccess<'a>> {
    log.lines().rev().find_map(|line| {
        let (function, rest) = line.split_once("prog '")?.1.split_once("': relo #")?;
        let (index, _) = rest.split_once(": failed to ")?;
        CoreAccess::find(image, function, Position::Relocation(index.parse().ok()?))
    })
}
