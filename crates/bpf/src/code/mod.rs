//! The instructions that probeline generates.

mod assembler;
pub mod call_data;
mod context;
mod cookie;
pub mod emitter;
pub mod fallback;
pub mod filter;
mod frame;
mod null_check;
mod prologue;
pub mod relay;
mod rewritten;
mod ring_buffer;
pub mod semaphore;
mod stats;
mod step;
pub mod tally;
mod target;
pub mod tracker;
pub mod usdt;
mod variant;
pub mod wrapper;

pub use context::{Context, ReturnProbeState, address_request};
pub use cookie::Cookie;
pub use rewritten::Rewritten;
pub use ring_buffer::Stamp;
pub use stats::{ProgramStats, Sink};

/// Why code cannot be put around a program.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "it uses nearly all of its stack, and probeline requires {0} bytes more\nKeep large variables in a per-CPU array."
    )]
    NoRoom(i16),
    #[error("it is too long to add instructions to\nSplit it into functions that are not inlined.")]
    TooLong,
    #[error("it jumps outside itself, or through a table")]
    StrayJump,
    #[error(
        "it calls probe_argument({0}), but its section has no such argument\nThey count from 0."
    )]
    NoSuchArgument(usize),
    #[error(
        "it calls probe_argument() in a function that is not inlined\nMark that function __always_inline."
    )]
    ArgumentOutOfReach,
    #[error(
        "its arguments require a register that fentry and fexit do not give\nUse the function's parameters, or $retval."
    )]
    NoRegister,
}
