//! How the kernel totals an event, and what its rows mean.

use probeline_analysis::totals::Query;
use probeline_bpf::code::tally::Tally;
use probeline_ctypes::payload::Type;

pub struct EventTally {
    pub tally: Tally,
    /// The question that it answers. Its keys and its fields are in the tally's order.
    pub query: Query,
    /// For each key, the type of its field, if it is one that the event has.
    pub types: Vec<Option<Type>>,
    /// The names of its probes' functions, by the index in their cookies.
    pub functions: Vec<String>,
}
