//! The kernel's functions that generated code calls, or looks for in a user's program.

/// Each by its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Helper {
    MapLookup = 1,
    MapUpdate = 2,
    MapDelete = 3,
    /// `bpf_probe_read`, which tells user memory from the kernel's by the address.
    Read = 4,
    MonotonicTime = 5,
    Print = 6,
    CurrentCpu = 8,
    TailCall = 12,
    CurrentPidTgid = 14,
    CurrentUidGid = 15,
    CurrentName = 16,
    PerfEventOutput = 25,
    StackId = 27,
    CurrentTask = 35,
    /// `bpf_probe_write_user`.
    WriteUser = 36,
    /// `bpf_probe_read_str`, which does the same.
    ReadString = 45,
    OverrideReturn = 58,
    Stack = 67,
    CurrentCgroup = 80,
    ReadUser = 112,
    ReadKernel = 113,
    ReadUserString = 114,
    NamespacePidTgid = 120,
    AncestorCgroup = 123,
    RingOutput = 130,
    RingReserve = 131,
    RingSubmit = 132,
    FunctionAddress = 173,
    AttachCookie = 174,
    PrintMany = 177,
    FunctionArgument = 183,
    FunctionResult = 184,
    RingReserveDynamic = 198,
    RingSubmitDynamic = 199,
    RingDiscardDynamic = 200,
    WriteDynamic = 202,
}

impl Helper {
    /// Those whose first argument is the program's context.
    pub const TAKING_CONTEXT: [Self; 6] = [
        Self::TailCall,
        Self::PerfEventOutput,
        Self::StackId,
        Self::OverrideReturn,
        Self::Stack,
        Self::FunctionAddress,
    ];

    /// The one among `helpers` that has this number.
    pub fn among(helpers: &[Self], number: i32) -> Option<Self> {
        helpers.iter().copied().find(|&helper| helper as i32 == number)
    }
}
