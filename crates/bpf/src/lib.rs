//! BPF objects and the code that probeline puts around their programs.
//!
//! The kernel treats a program's result as a verdict for everyone who traces the same tracepoint,
//! and runs the program for every task. So a user's program is never attached bare:
//!
//! ```text
//! hook -> gate -> the user's program -> verdict -> emitter -> a bpf-output event -> the ring
//!          |                               |
//!          not the target: return 1        zero: return 1
//! ```
//!
//! [`code::wrapper`] adds the gate and the verdict, [`code::emitter`] builds the sample that the
//! hook itself would have given, and [`code::tracker`] keeps the gate's list of tasks.
//! [`survey`] follows a program's data flow, [`catalog`] uses that to infer the C types of its
//! output, and [`assign`] sets its variables.

pub mod assign;
pub mod builtins;
pub mod catalog;
pub mod code;
pub mod control;
mod helper;
pub mod object;
pub mod probe_format;
pub mod survey;
