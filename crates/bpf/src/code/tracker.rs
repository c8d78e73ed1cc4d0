//! Raw tracepoint programs that keep the target's table as perf's own inheritance would.
//!
//! Nothing runs when a thread exits: its bit stays, so its last events are seen, and is
//! overwritten when the id is used again.

use std::os::fd::RawFd;

use probeline_sys::bpf::instruction::{FRAME, Instruction, R0, R1, R2, R3, R6};

use super::assembler::Assembler;
use super::assembler::Condition::*;
use super::assembler::Operation::*;
use super::assembler::Width::*;
use crate::control::{AWAITED_PID, Control, PidNamespace};
use crate::helper::Helper;

/// A program, and the raw tracepoint that it belongs on.
pub struct Tracker {
    /// The tracepoint's name.
    pub tracepoint: &'static std::ffi::CStr,
    /// The program.
    pub code: Vec<Instruction>,
}

/// Gives each new thread its creator's bit if `inherit`, and otherwise clears it.
///
/// `pid_offset` is that of `pid` in the kernel's `task_struct`.
pub fn new_tasks(control: Control, pid_offset: u32, inherit: bool) -> Tracker {
    let mut code = Assembler::default();
    code.load(U64, R3, R1, 0);
    Tracker {
        tracepoint: c"task_newtask",
        code: follow_new_task(code, control, pid_offset, inherit),
    }
}

/// The same without the kernel's types, as a program for the tracepoint `task:task_newtask`.
///
/// `pid_offset` is that of the field `pid` in its record.
pub fn new_tasks_by_record(control: Control, pid_offset: u32, inherit: bool) -> Vec<Instruction> {
    let mut code = Assembler::default();
    code.set(R3, R1);
    follow_new_task(code, control, pid_offset, inherit)
}

/// The new thread's id is at `pid_offset` from `r3`. The result hides nothing from other tracers.
fn follow_new_task(
    mut code: Assembler,
    control: Control,
    pid_offset: u32,
    inherit: bool,
) -> Vec<Instruction> {
    let outsider = code.label();
    code.apply(Add, R3, pid_offset as i32);
    code.set_sum(R1, FRAME, -4);
    code.set(R2, 4);
    code.call(Helper::bpf_probe_read_kernel);

    if inherit {
        code.test_running_thread(control);
        code.jump_if(R0, Equal, 0, outsider);
        code.load(U32, R0, FRAME, -4);
        code.locate_thread(control);
        code.add_located();
        code.return_with(1);
    }
    code.place(outsider);
    code.load(U32, R0, FRAME, -4);
    code.locate_thread(control);
    code.remove_located();
    code.return_with(1);
    code.finish()
}

/// Adds the awaited process to the target when it calls exec.
///
/// Exec renames the task right where it enables perf's `enable_on_exec` events, so programs and
/// ordinary events start together.
pub fn first_exec(control: Control, namespace: PidNamespace) -> Tracker {
    let mut code = Assembler::default();
    let done = code.label();
    code.set_map_value(R6, control.map, AWAITED_PID);
    code.ids_in(namespace, -8);
    code.jump_if(R0, NotEqual, 0, done);
    code.load(U32, R0, FRAME, -8);
    code.load(U32, R1, R6, 0);
    code.jump_if(R0, NotEqual, R1, done);

    code.store(U32, R6, 0, 0);
    code.call(Helper::bpf_get_current_pid_tgid);
    code.locate_thread(control);
    code.add_located();
    code.place(done);
    code.return_with(0);
    Tracker { tracepoint: c"task_rename", code: code.finish() }
}

/// Moves a thread's bit along when it calls exec, which gives it the id of its process's first thread.
pub fn thread_execs(control: Control) -> Tracker {
    const OLD_TID: i16 = 8;
    let mut code = Assembler::default();
    let outsider = code.label();
    code.load(U64, R0, R1, OLD_TID);
    code.locate_thread(control);
    code.load(U32, R6, R1, 0);
    code.apply(And, R6, R2);
    code.call(Helper::bpf_get_current_pid_tgid);
    code.locate_thread(control);
    code.jump_if(R6, Equal, 0, outsider);
    code.add_located();
    code.return_with(0);
    code.place(outsider);
    code.remove_located();
    code.return_with(0);
    Tracker { tracepoint: c"sched_process_exec", code: code.finish() }
}

/// Moves a named thread's bit to the kernel's id for it as it exits, since its other id is then free.
pub fn named_exits(control: Control, namespace: PidNamespace) -> Tracker {
    let mut code = Assembler::default();
    let done = code.label();
    code.test_running_thread(control);
    code.jump_if(R0, Equal, 0, done);
    code.call(Helper::bpf_get_current_pid_tgid);
    code.locate_thread(control);
    code.add_located();
    code.locate_named(control, namespace);
    code.remove_located();
    code.place(done);
    code.return_with(0);
    Tracker { tracepoint: c"sched_process_exit", code: code.finish() }
}

/// Deletes each task that the kernel frees from a hash whose keys are the addresses of tasks.
pub fn freed_tasks(map: RawFd) -> Tracker {
    let mut code = Assembler::default();
    code.load(U64, R0, R1, 0);
    code.store(U64, FRAME, -8, R0);
    code.set_map(R1, map);
    code.set_sum(R2, FRAME, -8);
    code.call(Helper::bpf_map_delete_elem);
    code.return_with(0);
    Tracker { tracepoint: c"sched_process_free", code: code.finish() }
}
