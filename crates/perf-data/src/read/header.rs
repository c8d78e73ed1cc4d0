//! What a recording says about the machine and the command that made it.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::cursor::Cursor;
use crate::feature;

/// The feature sections that no sample depends on. Text is not yet escaped.
#[derive(Clone, Debug, Default)]
pub struct Header {
    /// The numbers of all the features that are present, those of [`super::Metadata`] included.
    pub features: BTreeSet<u8>,
    /// Where a file says that its records are. A pipe does not say.
    pub data: Option<Range<u64>>,
    /// As from `uname -n`.
    pub hostname: Option<Vec<u8>>,
    /// The recorder's version.
    pub version: Option<Vec<u8>>,
    /// How many CPUs were available, and how many online.
    pub cpus: Option<[u32; 2]>,
    /// The CPU's model name.
    pub cpu_description: Option<Vec<u8>>,
    /// Its vendor, family, model and stepping.
    pub cpu_id: Option<Vec<u8>>,
    /// The machine's memory, in kB.
    pub total_memory: Option<u64>,
    /// The recorder's arguments, from its own path on.
    pub command_line: Vec<Vec<u8>>,
    /// The resolution of the clock that `-k` chose, in nanoseconds.
    pub clock_resolution: Option<u64>,
    /// One instant on that clock and on the wall clock.
    pub clock: Option<ClockReference>,
    /// The kind of compression (1 for zstd), its level and its ratio.
    pub compression: Option<[u32; 3]>,
    /// The capabilities of the CPU's own PMU.
    pub cpu_capabilities: Capabilities,
    /// Those of other PMUs, with their names.
    pub pmu_capabilities: Vec<(Vec<u8>, Capabilities)>,
}

/// The name and value of each file in a PMU's `caps` folder in sysfs.
pub type Capabilities = Vec<[Vec<u8>; 2]>;

/// One instant on two clocks, for converting the times of samples to the time of day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockReference {
    /// A `clockid_t`.
    pub id: u32,
    /// Nanoseconds since 1970.
    pub wall_time: u64,
    /// The same instant on the samples' clock.
    pub time: u64,
}

impl ClockReference {
    /// A sample's time in nanoseconds since 1970.
    pub fn wall_time_of(self, time: u64) -> u64 {
        self.wall_time.wrapping_add(time.wrapping_sub(self.time))
    }
}

impl Header {
    pub(super) fn add(&mut self, number: u8, mut body: Cursor<'_>) -> Option<()> {
        match number {
            feature::HOSTNAME => self.hostname = Some(body.string()?.to_vec()),
            feature::VERSION => self.version = Some(body.string()?.to_vec()),
            feature::NRCPUS => self.cpus = Some(body.read()?),
            feature::CPUDESC => self.cpu_description = Some(body.string()?.to_vec()),
            feature::CPUID => self.cpu_id = Some(body.string()?.to_vec()),
            feature::TOTAL_MEM => self.total_memory = Some(body.read()?),
            feature::CMDLINE => {
                self.command_line = body.list(|body| Some(body.string()?.to_vec()))?;
            }
            feature::CLOCKID => self.clock_resolution = Some(body.read()?),
            feature::CLOCK_DATA => {
                let ([_version, id], [wall_time, time]) = (body.read()?, body.read()?);
                self.clock = Some(ClockReference { id, wall_time, time });
            }
            feature::COMPRESSED => {
                let _version: u32 = body.read()?;
                self.compression = Some(body.read()?);
            }
            feature::CPU_PMU_CAPS => self.cpu_capabilities = capabilities(&mut body)?,
            feature::PMU_CAPS => {
                self.pmu_capabilities = body.list(|body| {
                    let capabilities = capabilities(body)?;
                    Some((body.string()?.to_vec(), capabilities))
                })?;
            }
            _ => {}
        }
        Some(())
    }
}

fn capabilities(body: &mut Cursor<'_>) -> Option<Capabilities> {
    body.list(|body| Some([body.string()?.to_vec(), body.string()?.to_vec()]))
}
