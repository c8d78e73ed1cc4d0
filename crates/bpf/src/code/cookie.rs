//! What a program's attachment tells the code around it about the place that was hit.

use probeline_symbols::probes::Guard;
use probeline_sys::bpf::instruction::{R0, R1, R6};

use super::assembler::Assembler;
use super::assembler::Operation::*;
use crate::helper::Helper;

const SLOT_BITS: i32 = 14;
const GUARD_MASK: i32 = 7;
const AFTER_RETURN: i32 = 1 << 17;
const FUNCTION_SHIFT: i32 = 18;

/// An attachment's cookie.
#[derive(Clone, Copy, Default)]
pub struct Cookie {
    /// Which of the program's variants and emitters serve there.
    pub slot: u32,
    /// What decides whether a hit counts.
    pub guard: Guard,
    /// Whether it is a return probe, which fires when the function has returned.
    pub is_after_return: bool,
    /// What to add to the probed instruction's address to get its function's.
    pub to_function: i32,
    /// Which of the probe's functions it is in, if totals are made by function.
    pub function: u16,
}

impl Cookie {
    /// How many slots, and how many functions, it can tell apart.
    pub const LIMIT: usize = 1 << SLOT_BITS;
}

impl From<Cookie> for u64 {
    fn from(cookie: Cookie) -> Self {
        let after_return = if cookie.is_after_return { AFTER_RETURN as u32 } else { 0 };
        let low = cookie.slot | (cookie.guard as u32) << SLOT_BITS | after_return;
        let low = low | u32::from(cookie.function) << FUNCTION_SHIFT;
        Self::from(cookie.to_function as u32) << 32 | Self::from(low)
    }
}

/// With the context in `r6`, each of these puts the cookie, or one part of it, in `r0`.
impl Assembler {
    fn cookie(&mut self) {
        self.set(R1, R6);
        self.call(Helper::bpf_get_attach_cookie);
    }

    pub(super) fn cookie_slot(&mut self) {
        self.cookie();
        self.apply(And, R0, (1 << SLOT_BITS) - 1);
    }

    pub(super) fn cookie_guard(&mut self) {
        self.cookie();
        self.apply(ShiftRight, R0, SLOT_BITS);
        self.apply(And, R0, GUARD_MASK);
    }

    pub(super) fn cookie_is_after_return(&mut self) {
        self.cookie();
        self.apply(And, R0, AFTER_RETURN);
    }

    pub(super) fn cookie_function(&mut self) {
        self.cookie();
        self.set_32(R0, R0);
        self.apply(ShiftRight, R0, FUNCTION_SHIFT);
    }

    pub(super) fn cookie_to_function(&mut self) {
        self.cookie();
        self.apply(ShiftRightSigned, R0, 32);
    }
}
