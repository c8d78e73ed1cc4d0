//! System calls and events as the lines of `trace`.
//!
//! [`Calls`] knows what each call's arguments are. From that, [`capture`] tells the built-in program
//! what to copy, and [`augmented`] sets up a user's program that does so itself. [`Trace`] is the
//! consumer that pairs entries with returns, decodes them and lays them out.

pub mod augmented;
mod calls;
pub mod capture;
mod decode;
mod show;
mod timeline;

pub use calls::{Call, Calls, Choice};
pub use timeline::{CALL_EVENTS, Options, Timeline, Trace};
