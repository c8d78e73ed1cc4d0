//! Addresses in a call chain, and the frames that they resolve to.

use probeline_perf_data::kind::misc;
use probeline_symbols::SourceLine;

/// What lies at an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location<'a> {
    /// The file or other mapping, escaped.
    pub object: Option<&'a str>,
    /// The symbol, not yet escaped, and the offset into it.
    pub symbol: Option<(&'a str, u64)>,
}

/// One entry of a call chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The virtual address.
    pub address: u64,
    /// [`misc::KERNEL`], [`misc::USER`] and so on.
    pub cpumode: u16,
    /// What lies there.
    pub location: Location<'a>,
    /// Whether the function was inlined into that of the next frame, which has the same address.
    pub inlined: bool,
    /// The address as perf's `dsoff` gives it: the offset into a file or module, or else itself.
    pub object_address: u64,
    /// The source line. It is looked up only for a consumer that wants lines.
    pub line: Option<SourceLine<'a>>,
}

impl Frame<'static> {
    /// The root of a stack that was cut short. It stands for the callers that are missing.
    pub const TRUNCATED: Self = Self {
        address: 0,
        cpumode: misc::USER,
        location: Location { object: Some("[truncated]"), symbol: Some(("[truncated]", 0)) },
        inlined: false,
        object_address: 0,
        line: None,
    };
}

/// An address in a sample, which stands for one frame or, with inlined functions, for several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeAddress {
    /// The virtual address.
    pub address: u64,
    /// [`misc::KERNEL`], [`misc::USER`] and so on.
    pub cpumode: u16,
    /// Whether inlined functions get frames of their own.
    pub inline: bool,
    /// Whether it is a return address, which can lie past the function that made the call.
    pub follows_call: bool,
}
