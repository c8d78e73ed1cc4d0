//! From a probe's text to places in code and the way to each argument.

pub mod fetch;
