//! Reads a recording into a profile.

use anyhow::Result;
use probeline_analysis::profile::{Options, Profile, Profiler};
use probeline_perf_data::Reader;

use super::{FinishedWalk, Reading, warn};

/// A profile, and the walk that gave it.
pub struct Gathered<'a> {
    pub profile: Profile,
    pub walked: FinishedWalk<'a, Profiler>,
    /// All that is missing from the profile.
    pub caveats: Vec<String>,
}

impl FinishedWalk<'_, Profiler> {
    /// All that is missing from the walk's profile.
    pub fn caveats_of(&self, profile: &Profile) -> Vec<String> {
        self.caveats().chain(profile.warnings.iter().map(ToString::to_string)).collect()
    }
}

impl Reading {
    /// Adds up the selected samples. The profile's own warnings are left to the caller.
    pub fn profile<'a>(
        &'a self,
        reader: Reader<'a>,
        options: Options,
    ) -> Result<(Profile, FinishedWalk<'a, Profiler>)> {
        let mut walked = self.walk_on(reader, Profiler::new(options), &mut |()| Ok(()))?;
        let profile = Profiler::snapshot(&walked.walk);
        // This frees the cores' own tables for what is made of the profile.
        walked.walk.take_workers();
        Ok((profile, walked))
    }

    /// The same, with its warnings given. It fails if no sample is left, since no viewer makes sense of that.
    pub fn gather(&self, options: Options) -> Result<Gathered<'_>> {
        let (profile, walked) = self.profile(self.recording.reader()?, options)?;
        profile.warnings.iter().cloned().for_each(warn);
        if profile.samples() == 0 {
            walked.finish()?;
            anyhow::bail!("{} has no samples, or none that were selected", self.recording.name);
        }
        let caveats = walked.caveats_of(&profile);
        Ok(Gathered { profile, walked, caveats })
    }
}
