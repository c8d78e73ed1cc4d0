//! The one aggregation of samples, from which reports, flame graphs and exported profiles are made.
//!
//! A [`Profiler`] is the consumer of a walk. Each core adds every sample's [`Weight`] to the
//! [`Total`] of its [`Stack`], which stands for its event, the values of the chosen [`Key`]s and its
//! frames. [`Profiler::snapshot`] merges the cores' totals into a [`Profile`]. It takes nothing away,
//! so a profile can be read while it grows.

mod combine;
mod key_reader;
mod key_value;
mod keys;
mod mappings;
mod plan;
mod profiler;
mod snapshot;
mod spots;
mod stack;
mod weight;

pub use self::key_value::{KeyValue, ValueKind};
pub use self::keys::{BranchKey, FrameKey, Key, SampleKey};
pub use self::mappings::{Mappings, Segment};
pub use self::plan::{MeasuredField, Options, ProfileEvent};
pub(crate) use self::plan::{list_fields, no_integer_field};
pub use self::profiler::Profiler;
pub use self::snapshot::{EventTotals, Profile, SampledEvent, TimedSample};
pub(crate) use self::spots::Function;
pub use self::spots::{Spot, Spots};
pub use self::stack::{FrameDetail, Stack, StackFrame, Total};
pub use self::weight::{Unit, Weight};
