//! Recording for a reader in this process, which shows events as they happen.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// A record reaches the reader after two rounds at most.
pub const ROUND: Duration = Duration::from_millis(20);

pub struct Live {
    /// The way to the reader.
    pub pipe: File,
    /// Whether the command must keep off stdout.
    pub takes_stdout: bool,
    /// Set by the reader, to end the run.
    pub has_enough: Arc<AtomicBool>,
}
