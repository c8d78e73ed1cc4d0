//! What is done about the build ids of programs and libraries.

#[derive(clap::Args)]
pub struct BuildIdArgs {
    /// Leave out the build ids of user programs; the default when files are switched
    #[arg(short = 'B', long)]
    no_buildid: bool,

    /// Keep no sampled program in the build-id cache, ~/.debug
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,

    /// List the build id of every mapped program, even when files are switched
    #[arg(long, visible_alias = "no-no-buildid", overrides_with = "no_buildid")]
    buildid_all: bool,

    /// Also keep the sampled programs in the cache, even when files are switched
    #[arg(long, overrides_with = "no_buildid_cache", conflicts_with = "no_buildid")]
    no_no_buildid_cache: bool,

    /// Have the kernel put a build id in the record of each new mapping
    #[arg(long)]
    pub buildid_mmap: bool,
}

impl BuildIdArgs {
    /// Whether an option asks for what only a file's end can hold.
    pub fn needs_file(&self) -> bool {
        self.buildid_all || self.no_no_buildid_cache
    }

    pub fn choice(&self, switches_files: bool) -> BuildIds {
        match self {
            Self { no_buildid: true, .. } => BuildIds::Ignored,
            Self { no_no_buildid_cache: true, .. } => BuildIds::Kept,
            Self { buildid_all: false, .. } if switches_files => BuildIds::Ignored,
            _ if switches_files || self.no_buildid_cache => BuildIds::Identified,
            _ => BuildIds::Kept,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BuildIds {
    Ignored,
    /// Their build ids are listed.
    Identified,
    /// And those that were sampled are kept in the build-id cache.
    Kept,
}
