//! Functions that newer kernels call something else, and where their arguments went.

use probeline_ctypes::btf::Btf;

use super::btf::spelled;
use crate::probes::Architecture;
use crate::probes::arguments::types::{Location, Variable};
use crate::probes::fetch::{Fetch, Memory};

/// The names that one function has had, oldest first.
const FORK_NAMES: [&str; 3] = ["do_fork", "_do_fork", "kernel_clone"];
/// The parameters of `_do_fork`, with their members in `kernel_clone_args`.
const FORK_PARAMETERS: [(&str, &str, &str); 6] = [
    ("clone_flags", "unsigned long", "flags"),
    ("stack_start", "unsigned long", "stack"),
    ("stack_size", "unsigned long", "stack_size"),
    ("parent_tidptr", "int *", "parent_tid"),
    ("child_tidptr", "int *", "child_tid"),
    ("tls", "unsigned long", "tls"),
];

/// Parameters that lie in a struct, to which the function's only real parameter points.
pub(super) struct Unpacked {
    pub parameters: Vec<Variable>,
    pub old_registers: Vec<(u16, Fetch)>,
}

/// `name`, and then what newer kernels call the function.
pub(super) fn later_names(name: &str, architecture: &Architecture) -> Vec<String> {
    if let Some(age) = FORK_NAMES.iter().position(|&old| old == name) {
        return FORK_NAMES[age..].iter().map(ToString::to_string).collect();
    }
    let call = name.strip_prefix("sys_").or_else(|| name.strip_prefix("SyS_"));
    // The functions with these calls' own names serve only 32-bit programs.
    let function = call.map(|call| match call {
        "stat" | "lstat" | "fstat" | "uname" => format!("new{call}"),
        "sendfile" => "sendfile64".into(),
        "umount2" => "umount".into(),
        _ => call.into(),
    });
    let wrapper = function.map(|function| format!("{}{function}", architecture.syscall_prefix));
    [name.to_owned()].into_iter().chain(wrapper).collect()
}

/// A system call's arguments, from the name and C type of each.
pub(super) fn syscall(
    architecture: &Architecture,
    btf: Option<&Btf>,
    parameters: &[(String, String)],
) -> Unpacked {
    let parameters = parameters.iter().map(|(name, ty)| (name.as_str(), ty.as_str()));
    unpack(architecture, btf, &architecture.syscall_arguments.map(u32::from), parameters)
}

/// The arguments of `do_fork`.
pub(super) fn fork(architecture: &Architecture, btf: &Btf) -> Option<Unpacked> {
    let offsets =
        FORK_PARAMETERS.iter().map(|(.., member)| btf.offset_of("kernel_clone_args", member));
    let parameters = FORK_PARAMETERS.iter().map(|&(name, ty, _)| (name, ty));
    Some(unpack(architecture, Some(btf), &offsets.collect::<Option<Vec<_>>>()?, parameters))
}

fn unpack<'a>(
    architecture: &Architecture,
    btf: Option<&Btf>,
    offsets: &[u32],
    parameters: impl Iterator<Item = (&'a str, &'a str)>,
) -> Unpacked {
    let slots = offsets
        .iter()
        .map(|&offset| Fetch::register(architecture.arguments[0]).plus(offset.into()));
    let values = slots.clone().map(|slot| slot.load(Memory::Kernel, 8));
    let parameters = parameters.zip(slots).map(|((name, ty), slot)| Variable {
        name: name.into(),
        ty: spelled(btf, ty),
        c_type: ty.into(),
        location: Location::Memory(slot, Memory::Kernel),
        is_parameter: true,
    });
    Unpacked {
        parameters: parameters.collect(),
        old_registers: architecture.arguments.iter().copied().zip(values).collect(),
    }
}
