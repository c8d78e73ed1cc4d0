//! A recording's samples as weighted stacks.

use anyhow::Result;
use probeline_output::stacks::{Options, Profile, Stacks, Tally};

use super::{FinishedWalk, Reading};
use crate::messages;

/// A profile, and the walk that gave it.
pub struct Gathered<'a> {
    pub profile: Profile,
    pub walked: FinishedWalk<'a, Stacks>,
    /// All that is missing from it, for the file that is made of it.
    pub caveats: Vec<String>,
}

impl Reading {
    /// Fails if no sample is left, since no viewer makes sense of that.
    pub fn gather(&self, options: Options) -> Result<Gathered<'_>> {
        let mut tally = Tally::default();
        let walked = self.walk(Stacks::new(options), &mut |run| {
            tally.add(run);
            Ok(())
        })?;
        let profile = walked.walk.consumer().profile(tally);
        profile.omissions().for_each(messages::warn);
        if profile.samples() == 0 {
            walked.finish()?;
            anyhow::bail!("{} has no samples, or none that were selected", self.recording.name);
        }
        let caveats = walked.caveats().chain(profile.omissions()).collect();
        Ok(Gathered { profile, walked, caveats })
    }
}
