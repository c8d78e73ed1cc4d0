//! The USDT semaphores that the kernel gets wrong when it loads their file.
//!
//! The kernel knows a semaphore by its file offset, and lld and mold put several segments in one
//! page of the file. In a process that starts while the probe is in place, two things then go wrong:
//!
//! - The kernel raises the semaphore in the first writable mapping of that page. If that is the
//!   segment that relocation makes read-only, the program never sees it.
//! - It puts a breakpoint in every read-only mapping of a probe's page. It raises the semaphore
//!   once for them all, lowers it once for each, and leaves a breakpoint behind when that fails.
//!
//! Setting the semaphore to the number of breakpoints, once the file is loaded, fixes both.

use std::collections::BTreeMap;
use std::path::Path;

use super::Usdt;
use crate::Files;
use crate::probes::elf::Elf;
use crate::probes::user::with_elf;
use crate::probes::{Architecture, Error};

/// A semaphore that must be set in each process that loads its file. Addresses are as it is linked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Miscounted {
    /// The semaphore's address.
    pub address: u64,
    /// Whether the kernel raises it in the wrong mapping, so that its probe never fires.
    pub is_shadowed: bool,
    /// Each address at which the kernel counts a breakpoint for it.
    pub breakpoints: Vec<u64>,
    /// The first instruction to run once the file is relocated, if that is known.
    pub start: Option<Start>,
}

/// An instruction in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    /// Its address.
    pub address: u64,
    /// Its offset in the file.
    pub offset: u64,
}

/// Finds the semaphores of these probes that the kernel counts wrongly.
pub fn miscounted(
    path: &Path,
    places: &[Usdt],
    page_size: u64,
    files: &dyn Files,
    architecture: &Architecture,
) -> Result<Vec<Miscounted>, Error> {
    let mut by_semaphore = BTreeMap::<u64, Vec<u64>>::new();
    for place in places {
        if let Some(semaphore) = place.semaphore {
            by_semaphore.entry(semaphore).or_default().push(place.offset);
        }
    }
    if by_semaphore.is_empty() {
        return Ok(Vec::new());
    }
    with_elf(path, files, architecture, |elf| {
        let check = |(&semaphore, sites): (&u64, &Vec<u64>)| {
            let address = elf.address_of(semaphore)?;
            let first_writable = elf.mappings_of(semaphore, page_size, true).next();
            let is_shadowed = first_writable.is_some_and(|first| first != address);
            let in_every_mapping = |&site: &u64| elf.mappings_of(site, page_size, false);
            let breakpoints: Vec<_> = sites.iter().flat_map(in_every_mapping).collect();
            let is_wrong = is_shadowed || breakpoints.len() > sites.len();
            is_wrong.then(|| Miscounted { address, is_shadowed, breakpoints, start: start(elf) })
        };
        Ok(by_semaphore.iter().filter_map(check).collect())
    })
}

/// `.init` runs before a file's constructors. A program without one still has its entry point.
fn start(elf: &Elf) -> Option<Start> {
    let address = elf.section(".init").map_or(elf.entry(), |(_, address)| address);
    let (offset, _) = elf.code(address).filter(|_| address != 0)?;
    Some(Start { address, offset })
}
