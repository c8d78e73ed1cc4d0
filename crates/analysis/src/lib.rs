//! Records to answers: process state, resolved samples and their text.
//!
//! A recording's records, in time order, either change the [`state`] of the recorded machine or
//! are samples, whose addresses a [`Resolver`] names against that state. [`script`] prints them,
//! and [`evlist`] describes their events. All that is read from this machine comes through [`Host`].

mod counters;
mod event_list;
mod event_name;
pub mod evlist;
mod host;
mod loss;
mod resolve;
pub mod script;
pub mod state;
mod text;
mod warning;

pub use host::{Host, KernelIdentity};
pub use resolve::{Frame, Location, Resolver};
pub use warning::Warning;
