//! Reads the recordings that are compared.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use probeline_analysis::diff::{self, Recorded, SharedEvent};
use probeline_analysis::inventory::{self, Inventory};
use probeline_analysis::profile::Options;
use probeline_perf_data::Metadata;

use crate::input::{self, Reading};
use crate::messages::{self, UsageError};

/// The profiles of the base, followed by the new ones.
#[derive(Default)]
pub struct Sides {
    pub recordings: Vec<Recorded>,
    /// The files of each.
    inventories: Vec<Inventory>,
    /// How many of them are the base.
    bases: usize,
    /// Why a recording would pass for a quicker run than it was, if one would.
    pub shortfall: Option<String>,
    /// The description of the last recording.
    pub metadata: Metadata,
    /// All that is missing from the profiles.
    caveats: Vec<String>,
}

impl Sides {
    /// Reads the recordings of the base.
    pub fn of_base(
        paths: &[PathBuf],
        open: impl Fn(&Path) -> Result<Reading>,
        options: &Options,
    ) -> Result<Self> {
        let mut sides = Self { bases: paths.len(), ..Self::default() };
        paths.iter().try_for_each(|path| sides.add(&open(path)?, options))?;
        Ok(sides)
    }

    /// Reads another recording. A damaged one is an error, since it would look like a quicker run.
    pub fn add(&mut self, reading: &Reading, options: &Options) -> Result<()> {
        let name = reading.recording.name.clone();
        let read = || reading.profile(reading.recording.reader()?, options.clone());
        let (profile, walked) = read().with_context(|| name.clone())?;
        let caveats = walked.caveats_of(&profile);
        if !caveats.is_empty() {
            messages::say(format_args!("In {name}:"));
        }
        profile.warnings.iter().cloned().for_each(input::warn);
        self.caveats.extend(caveats.iter().map(|caveat| format!("{name}: {caveat}")));
        let shortfall = diff::shortfall(&profile, walked.reader.metadata(), walked.walk.losses())
            .or_else(|| walked.is_unfinished_pipe().then(|| "ends too early".into()));
        if let Some(shortfall) = shortfall {
            self.shortfall.get_or_insert(format!("{name} {shortfall}"));
        }
        self.metadata.header.command_line.clone_from(&walked.reader.metadata().header.command_line);
        self.inventories.push(inventory::listed(walked.reader.metadata()));
        self.recordings.push(Recorded { name, profile });
        walked.finish()
    }

    /// Lets the functions of different builds match.
    pub fn forget_builds(&mut self) {
        let same = diff::same_builds(&self.inventories);
        self.recordings.iter_mut().for_each(|it| diff::forget_builds(&mut it.profile, &same));
    }

    /// The base, and the new recordings.
    pub fn both(&self) -> [&[Recorded]; 2] {
        self.recordings.split_at(self.bases).into()
    }

    /// The events that can be compared, and every warning that has been given.
    pub fn events(&self) -> Result<(Vec<SharedEvent<'_>>, Vec<String>)> {
        let (events, warnings) = diff::shared_events(&self.recordings, self.bases)
            .map_err(|mismatch| UsageError(mismatch.to_string()))?;
        warnings.iter().for_each(messages::warn);
        Ok((events, [self.caveats.clone(), warnings].concat()))
    }
}
