//! The perf.data format: attributes, records, reading and writing.

pub mod attr;
pub mod feature;
pub mod kind;
