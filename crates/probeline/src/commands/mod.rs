//! One module for each subcommand.

pub mod buildid_list;
pub mod evlist;
pub mod inject;
pub mod record;
pub mod report;
pub mod script;
pub mod test;

/// How the process ends.
pub enum Ending {
    Status(u8),
    /// By this signal, which a shell tells apart from any status.
    Signal(i32),
}
