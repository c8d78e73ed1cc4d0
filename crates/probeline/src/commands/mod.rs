//! One module for each subcommand.

pub mod buildid_list;
pub mod config;
pub mod data;
mod ending;
pub mod evlist;
pub mod explain;
pub mod flamegraph;
pub mod generate;
pub mod inject;
pub mod list;
mod live;
pub mod probe;
pub mod record;
pub mod report;
pub mod script;
pub mod stat;
pub mod test;
pub mod top;
pub mod trace;
pub mod version;

pub use self::ending::Ending;
