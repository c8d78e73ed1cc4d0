//! Code that tells whether a thread, or a CPU, is in the target.

use probeline_sys::bpf::instruction::{FRAME, R0, R1, R2, R3, R4, R7};

use super::assembler::Assembler;
use super::assembler::Condition::*;
use super::assembler::Operation::*;
use super::assembler::Width::U32;
use crate::control::{CPU_LIMIT, Control, PROGRAMS_BITS, PidNamespace, THREAD_BITS, TID_LIMIT};
use crate::helper::Helper;

/// The most levels of cgroups that are searched.
const CGROUP_DEPTH: i32 = 64;

impl Assembler {
    /// From a thread id in `r0`, puts the address of its word in `r1` and its bits in `r2`.
    pub(super) fn locate_thread(&mut self, control: Control) {
        self.locate_in(control, control.layout.target(), TID_LIMIT, THREAD_BITS);
    }

    /// Like `locate_thread`, but for the running thread in the table of named threads. It uses the
    /// stack from -16 to -8.
    pub(super) fn locate_named(&mut self, control: Control, namespace: PidNamespace) {
        self.ids_in(namespace, -16);
        self.load(U32, R0, FRAME, -16);
        self.locate_in(control, control.layout.named(), TID_LIMIT, THREAD_BITS);
    }

    fn locate_in(&mut self, control: Control, table: u32, entries: u32, width: u32) {
        self.apply(And, R0, entries as i32 - 1);
        self.apply(ShiftLeft, R0, width.ilog2() as i32);
        self.set(R2, R0);
        self.apply(ShiftRight, R2, 5);
        self.apply(ShiftLeft, R2, 2);
        self.set_map_value(R1, control.map, table);
        self.apply(Add, R1, R2);
        self.apply(And, R0, 31);
        self.set(R2, (1 << width) - 1);
        self.apply(ShiftLeft, R2, R0);
    }

    /// Puts in `r0` those of the located bits that are set.
    fn test_located(&mut self) {
        self.load(U32, R0, R1, 0);
        self.apply(And, R0, R2);
    }

    /// Puts the thread that was located into the target.
    pub(super) fn add_located(&mut self) {
        self.apply(And, R2, PROGRAMS_BITS as i32);
        self.test_located();
        self.apply(Xor, R2, R0);
        self.atomic_add(U32, R1, 0, R2);
    }

    /// Takes it out of the target.
    pub(super) fn remove_located(&mut self) {
        self.test_located();
        self.apply(Multiply, R0, -1);
        self.atomic_add(U32, R1, 0, R0);
    }

    /// Stores the running thread's id and its process's id at `place` on the stack. Both are zero
    /// for a thread outside the namespace.
    pub(super) fn ids_in(&mut self, namespace: PidNamespace, place: i16) {
        self.set_64(R1, namespace.device);
        self.set_64(R2, namespace.inode);
        self.set_sum(R3, FRAME, i32::from(place));
        self.set(R4, 8);
        self.call(Helper::bpf_get_ns_current_pid_tgid);
    }

    /// Makes `r0` non-zero if the running thread is in the target.
    pub(super) fn test_running_thread(&mut self, control: Control) {
        self.call(Helper::bpf_get_current_pid_tgid);
        self.locate_thread(control);
        self.test_located();
        if let Some(namespace) = control.layout.namespace {
            let done = self.label();
            self.jump_if(R0, NotEqual, 0, done);
            self.locate_named(control, namespace);
            self.test_located();
            self.place(done);
        }
    }

    /// Makes `r0` non-zero if this CPU is recorded.
    pub(super) fn test_cpu(&mut self, control: Control) {
        if !control.layout.has_cpus {
            return self.set(R0, 1);
        }
        self.call(Helper::bpf_get_smp_processor_id);
        self.locate_in(control, control.layout.cpus(), CPU_LIMIT, 1);
        self.test_located();
    }

    /// Makes `r0` non-zero if the running thread is in this cgroup or below it. It uses `r7`.
    ///
    /// Every level is tried, since a cgroup namespace hides how deep the cgroup is.
    pub(super) fn test_cgroup(&mut self, id: u64) {
        let (next, done) = (self.label(), self.label());
        self.set(R7, 0);
        self.place(next);
        self.set(R1, R7);
        self.call(Helper::bpf_get_current_ancestor_cgroup_id);
        self.jump_if(R0, Equal, 0, done);
        self.set_64(R1, id);
        self.jump_if(R0, Equal, R1, done);
        self.apply(Add, R7, 1);
        self.jump_if(R7, AtMost, CGROUP_DEPTH, next);
        self.set(R0, 0);
        self.place(done);
    }
}
