//! One module for each subcommand.

pub mod evlist;
pub mod script;
