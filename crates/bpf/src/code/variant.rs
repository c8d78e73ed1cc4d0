//! What differs between the places that one program is attached to.

use probeline_symbols::probes::fetch::{Argument, Fetch};
use probeline_symbols::probes::usdt::Operand;
use probeline_sys::bpf::instruction::Instruction;

/// How a program is called at some of its places.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variant {
    /// The cookie of those places' attachments.
    pub cookie: u32,
    /// The values that follow the context and `err`. They have the same shapes in each variant.
    pub arguments: Vec<Argument>,
    /// Values for the registers at these offsets, if the program is not to see its real context.
    pub registers: Option<Vec<(u16, Fetch)>>,
    /// What `bpf_usdt_arg` reads, if those are places of a USDT probe.
    pub usdt: Option<UsdtArguments>,
    /// The index of the event that gets the hits it selects.
    pub event: Option<u32>,
    /// The program that makes those samples. It is empty if there are none.
    pub emitter: Vec<Instruction>,
}

/// The arguments of a USDT probe at some of its places.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsdtArguments {
    /// `PROVIDER:NAME`, for messages.
    pub probe: String,
    /// The entry of the header's table that has their number and sizes.
    pub spec_id: u32,
    /// The arguments, in order.
    pub operands: Vec<Operand>,
}
