//! Records to answers: process state, resolved samples and their text.
//!
//! A recording's records, in time order, either change the [`state`] of the recorded machine or
//! are samples, whose addresses a [`Resolver`] names against that state. A [`walk`] hands them
//! to a command: [`script`] prints them, [`report`] adds them up, and [`evlist`] describes their events. All that is read from
//! this machine comes through [`Host`].

mod account;
mod event_fields;
mod event_list;
mod event_name;
pub mod evlist;
pub mod header;
mod host;
mod loss;
pub mod report;
mod resolve;
pub mod script;
pub mod stat;
pub mod state;
pub mod text;
pub mod walk;
mod warning;

pub use account::Account;
pub use event_fields::EventFields;
pub use event_list::EventList;
pub use host::{Appended, Host, JitContents, JitFile, KernelIdentity, LoadedModule, Process};
pub use resolve::{Frame, Location, Resolver, Site};
pub use text::{escaped, file_name};
pub use warning::Warning;
