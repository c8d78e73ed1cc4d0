//! What is done about the build ids of programs and libraries.

use probeline_engine::BuildIds;

#[derive(clap::Args)]
pub struct BuildIdArgs {
    /// Leave out the build ids of user programs
    #[arg(short = 'B', long)]
    no_buildid: bool,

    /// Keep no sampled program in the build-id cache, ~/.debug
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,

    /// List the build id of every mapped program [default]
    #[arg(long, visible_alias = "no-no-buildid", overrides_with = "no_buildid")]
    buildid_all: bool,

    /// Keep the sampled programs in the cache [default]
    #[arg(long, overrides_with = "no_buildid_cache", conflicts_with = "no_buildid")]
    no_no_buildid_cache: bool,

    /// Have the kernel put a build id in the record of each new mapping
    #[arg(long)]
    pub buildid_mmap: bool,
}

impl BuildIdArgs {
    /// Whether an option asks for what only a file's end can hold.
    pub fn needs_file(&self) -> bool {
        self.no_no_buildid_cache
    }

    pub fn choice(&self) -> BuildIds {
        if self.no_buildid {
            BuildIds::Ignored
        } else if self.no_buildid_cache {
            BuildIds::Identified
        } else {
            BuildIds::Kept
        }
    }
}
