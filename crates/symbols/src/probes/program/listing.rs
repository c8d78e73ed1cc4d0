//! The lines of a function that can be probed.

use std::collections::BTreeSet;
use std::path::PathBuf;

use probeline_syntax::probe::Probe;

use super::{ElfResolver, Host};
use crate::probes::dwarf::{DebugInfo, Sections};
use crate::probes::elf::Elf;
use crate::probes::{Architecture, Error};

/// Where a function's source is, and which of its lines have code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// Its name.
    pub function: String,
    /// The file, as the compiler knew it.
    pub file: PathBuf,
    /// The line of its name.
    pub first: u64,
    /// Counted from that one, as in `function:3`.
    pub lines: BTreeSet<u64>,
}

impl Listing {
    pub(crate) fn of(
        elf: &Elf,
        probe: &Probe,
        architecture: &Architecture,
        host: &dyn Host,
    ) -> Result<Vec<Self>, Error> {
        let sections = Sections::load(elf)?;
        let debug = DebugInfo::new(&sections);
        let program = ElfResolver { elf, debug: &debug, probe, architecture, host };
        let mut found: Vec<Self> = Vec::new();
        for instance in
            program.candidates(&mut Vec::new())?.iter().flatten().flat_map(|it| it.instance)
        {
            let Some((file, first)) = debug.declaration(instance) else { continue };
            let lines = debug
                .lines_of(instance, &file, first)
                .into_iter()
                .map(|line| line - first)
                .chain([0]);
            let lines = lines.collect();
            match found.iter_mut().find(|known| (&known.file, known.first) == (&file, first)) {
                Some(known) => known.lines.extend::<BTreeSet<_>>(lines),
                None => found.push(Self { function: debug.name(instance), file, first, lines }),
            }
        }
        if found.is_empty() { Err(program.no_debug_information()) } else { Ok(found) }
    }
}
