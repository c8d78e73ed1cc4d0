//! Reads a recording into a profile, for a file that is made of it.

use anyhow::Result;
use probeline_analysis::profile::{Options, Profile, Profiler};

use super::{FinishedWalk, Reading, warn};

/// A profile, and the walk that gave it.
pub struct Gathered<'a> {
    pub profile: Profile,
    pub walked: FinishedWalk<'a, Profiler>,
    /// All that is missing from the profile.
    pub caveats: Vec<String>,
}

impl Reading {
    /// Fails if no sample is left, since no viewer makes sense of that.
    pub fn gather(&self, options: Options) -> Result<Gathered<'_>> {
        let mut walked = self.walk(Profiler::new(options), &mut |()| Ok(()))?;
        let profile = Profiler::snapshot(&walked.walk);
        // This frees the cores' own tables for the writer.
        walked.walk.take_workers();
        profile.warnings.iter().cloned().for_each(warn);
        if profile.samples() == 0 {
            walked.finish()?;
            anyhow::bail!("{} has no samples, or none that were selected", self.recording.name);
        }
        let left_out = profile.warnings.iter().map(ToString::to_string);
        let caveats = walked.caveats().chain(left_out).collect();
        Ok(Gathered { profile, walked, caveats })
    }
}
