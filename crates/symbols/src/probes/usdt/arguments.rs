//! The arguments that a user has chosen among those of a USDT probe.

use probeline_syntax::probe::Probe;

use super::{Operand, Usdt};
use crate::probes::arguments::Scope;
use crate::probes::arguments::types::{Location, Type, Variable};
use crate::probes::error::Unreadable;
use crate::probes::fetch::{Memory, Shape};
use crate::probes::kernel::comm_offset;
use crate::probes::{Architecture, Error, Kernel, ProbeAddress, Resolved, Site};

/// A site for each of these places, in their order. A probe that names no arguments gets all that
/// can be read.
pub fn resolve_static(
    probe: &Probe,
    places: &[Usdt],
    kernel: &dyn Kernel,
    architecture: &Architecture,
) -> Result<Resolved, Error> {
    let (mut sites, mut notes) = (Vec::new(), Vec::new());
    for Usdt { provider, name, offset, operands, .. } in places {
        let function = format!("{provider}:{name}");
        let scope = Scope {
            architecture,
            function: &function,
            memory: Memory::User,
            is_entry: false,
            types: &(),
            variables: Ok((1..).zip(operands).map(variable).collect()),
            global: &|_| None,
            returns: Type::Opaque,
            old_registers: Vec::new(),
            is_syscall: false,
            is_static: true,
            comm_offset: &|| comm_offset(kernel),
        };
        let mut arguments = scope.arguments(probe, &mut notes)?;
        for (number, operand) in (1..).zip(operands).filter(|_| probe.arguments.is_empty()) {
            match &operand.argument {
                Ok(argument) => arguments.push(argument.clone()),
                Err(cause) => notes.push(format!("leaving out arg{number} of {function}: {cause}")),
            }
        }
        sites.push(Ok(Site {
            arguments,
            ..Site::bare(ProbeAddress::FileOffset(*offset), function)
        }));
    }
    Resolved::new(sites, notes)
}

fn variable((number, operand): (u32, &Operand)) -> Variable {
    let (signed, location) = match &operand.argument {
        Ok(it) => (matches!(it.shape, Shape::Signed(_)), Location::Value(it.fetch.clone())),
        Err(cause) => (false, Location::Missing(Unreadable::new(cause, "Leave it out."))),
    };
    Variable {
        name: format!("arg{number}"),
        ty: Type::Int { size: operand.size().into(), signed },
        c_type: operand.type_name(),
        location,
        is_parameter: true,
    }
}
