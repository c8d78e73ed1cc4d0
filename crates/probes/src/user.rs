//! Probes in programs and libraries.

use std::path::Path;

use probeline_symbols::Files;
use probeline_syntax::probe::Probe;

use crate::{Architecture, Error, Resolved};

/// Finds a probe's sites in the file at `path`, which should have no symbolic links in it.
pub fn resolve_user(
    _: &Probe,
    _: &Path,
    _: &dyn Files,
    _: &Architecture,
) -> Result<Resolved, Error> {
    Err(Error::place("probes in programs are not supported", "Probe the kernel."))
}
