//! One module for each subcommand.

pub mod buildid_list;
pub mod data;
mod ending;
pub mod evlist;
pub mod flamegraph;
pub mod inject;
pub mod record;
pub mod report;
pub mod script;
pub mod test;

pub use self::ending::Ending;
