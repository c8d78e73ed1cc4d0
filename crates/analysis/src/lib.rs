//! Replays a recording: the state of its processes, and its samples with their addresses resolved.
//!
//! Each record, in time order, either changes the [`state`] of the recorded machine or is a sample,
//! whose addresses a [`Resolver`] names against that state. A [`walk`] hands the samples to a
//! consumer, such as the one that adds them up in a [`profile`], from which [`totals`] by key can be
//! taken. Everything that is read from this machine comes through [`Host`].

mod account;
pub mod annotate;
pub mod calls;
pub mod diff;
pub mod distribution;
mod event_fields;
mod event_list;
pub mod event_name;
pub mod explain;
pub mod field_names;
pub mod foresight;
mod frame;
mod host;
pub mod inventory;
mod locks;
pub mod loss;
mod position;
pub mod profile;
mod resolve;
pub mod state;
pub mod text;
pub mod totals;
pub mod walk;
mod warning;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use account::Account;
pub use event_fields::{EventFields, FAULT_TEXT, ResolvedField};
pub use event_list::EventList;
pub use frame::{CodeAddress, Frame, Location};
pub use host::{Appended, Host, JitContents, JitFile, KernelIdentity, LoadedModule, Process};
pub use position::Position;
pub use resolve::Resolver;
pub use text::{escaped, file_name};
pub use warning::{Truncation, Warning};

type IndexSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
type IndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;

/// A panic reaches the caller through the thread pool, so a poisoned lock adds nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
