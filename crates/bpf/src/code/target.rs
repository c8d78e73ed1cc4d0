//! Code that finds a thread in the target's table.

use super::assembler::{Assembler, Operation::*, Width::U32};
use super::helper::Helper;
use super::tracker::PidNamespace;
use crate::control::{Control, TID_LIMIT};
use crate::instruction::{FRAME, R0, R1, R2, R3, R4};

impl Assembler {
    /// From a thread id in `r0`, puts the address of its word in `r1` and its bit in `r2`.
    pub(super) fn locate_thread(&mut self, control: Control) {
        self.apply(And, R0, TID_LIMIT as i32 - 1);
        self.set(R2, R0);
        self.apply(ShiftRight, R2, 5);
        self.apply(ShiftLeft, R2, 2);
        self.set_map_value(R1, control.map, control.layout.target());
        self.apply(Add, R1, R2);
        self.apply(And, R0, 31);
        self.set(R2, 1);
        self.apply(ShiftLeft, R2, R0);
    }

    /// Puts the running thread's id and its process's at `place` on the stack. Zeros for a stranger.
    pub(super) fn ids_in(&mut self, namespace: PidNamespace, place: i16) {
        self.set_64(R1, namespace.device);
        self.set_64(R2, namespace.inode);
        self.set_sum(R3, FRAME, i32::from(place));
        self.set(R4, 8);
        self.call(Helper::NamespacePidTgid);
    }

    /// Makes `r0` non-zero if the running thread is in the target.
    pub(super) fn test_running_thread(&mut self, control: Control) {
        self.call(Helper::CurrentPidTgid);
        self.locate_thread(control);
        self.load(U32, R0, R1, 0);
        self.apply(And, R0, R2);
    }
}
