//! Finds out what the kernel's BPF can do, by offering it tiny programs that are never run.

use std::io::{self, ErrorKind};

use super::instruction::{FRAME, Instruction, R0, R1, opcode};
use super::{Program, ProgramType, check, ffi};

/// The numbers of the helpers that are tried.
pub mod helper {
    pub use super::ffi::{
        BPF_FUNC_for_each_map_elem, BPF_FUNC_get_attach_cookie,
        BPF_FUNC_get_current_ancestor_cgroup_id, BPF_FUNC_get_func_arg, BPF_FUNC_get_func_ip,
        BPF_FUNC_get_task_stack, BPF_FUNC_ktime_get_coarse_ns, BPF_FUNC_loop,
        BPF_FUNC_ringbuf_reserve_dynptr, BPF_FUNC_task_pt_regs, BPF_FUNC_task_storage_get,
    };
}

fn zero_result() -> [Instruction; 2] {
    let set = Instruction::new(opcode::BPF_ALU64 | opcode::BPF_MOV, R0, R0, 0, 0);
    [set, Instruction::new(opcode::EXIT, R0, R0, 0, 0)]
}

/// Whether the program of a probe may call this helper.
pub fn probes_may_call(helper: u32) -> io::Result<bool> {
    // SAFETY: the options may be null.
    let answer = unsafe {
        ffi::libbpf_probe_bpf_helper(ffi::BPF_PROG_TYPE_KPROBE, helper, std::ptr::null())
    };
    check(answer).map(|answer| answer > 0)
}

/// Whether the kernel has a helper at all. This serves for those that only fentry and fexit may
/// call, since such programs cannot be tried without a function.
pub fn has_helper(helper: u32) -> bool {
    let call = Instruction::new(opcode::CALL, R0, R0, 0, helper as i32);
    let code = [&[call][..], &zero_result()].concat();
    let loaded = Program::load("probeline_try", ProgramType::Probe, &code);
    !loaded.is_err_and(|error| error.to_string().contains("invalid func"))
}

/// Whether an atomic operation can give the old value.
pub fn has_fetching_atomics() -> bool {
    let form = opcode::BPF_STX | opcode::BPF_DW;
    let atomic = [
        Instruction::new(opcode::BPF_ALU64 | opcode::BPF_MOV, R1, R0, 0, 0),
        Instruction::new(form | opcode::BPF_MEM, FRAME, R1, -8, 0),
        Instruction::new(form | opcode::BPF_ATOMIC, FRAME, R1, -8, opcode::BPF_FETCH),
    ];
    let code = [&atomic[..], &zero_result()].concat();
    Program::load("probeline_try", ProgramType::Probe, &code).is_ok()
}

/// Whether the program of a tracepoint may sleep.
pub fn has_sleepable_tracepoints() -> bool {
    Program::load_sleepable("probeline_try", ProgramType::Tracepoint, &zero_result()).is_ok()
}

/// Loads a program that does nothing. `None` if the kernel has no programs of this type.
pub fn empty_program(program_type: ProgramType) -> io::Result<Option<Program>> {
    match Program::load("probeline_try", program_type, &zero_result()) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(None),
        loaded => loaded.map(Some),
    }
}
