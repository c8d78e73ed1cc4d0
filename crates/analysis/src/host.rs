//! What the analysis needs from the machine that it runs on.

use std::io;

use probeline_symbols::{Bytes, Files, build_id};

/// The reading machine.
pub trait Host: Files + Sync {
    /// The running kernel.
    fn kernel(&self) -> KernelIdentity;

    /// The text of a symbol list that the user vouches for, whatever kernel is running.
    fn chosen_kallsyms(&self) -> Option<&str>;

    /// The text of the running kernel's symbol list.
    fn running_kallsyms(&self) -> io::Result<String>;

    /// The image of the running kernel's vDSO.
    fn vdso(&self) -> io::Result<Bytes>;
}

/// What tells one kernel from another.
#[derive(Clone, Debug, Default)]
pub struct KernelIdentity {
    /// Its GNU build id.
    pub build_id: Option<Vec<u8>>,
    /// As from `uname -r`.
    pub release: Option<Vec<u8>>,
}

impl KernelIdentity {
    /// Whether this recorded kernel is known to be the `running` one.
    pub(crate) fn is(&self, running: &Self) -> bool {
        match (&self.build_id, &running.build_id) {
            (Some(recorded), Some(running)) => build_id::matches(recorded, running),
            _ => self.release.is_some() && self.release == running.release,
        }
    }
}
