//! How many stacks were whole, and why the others were not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use probeline_perf_data::kind::CutMark;

/// What has become of the stacks that the recorder has unwound.
#[derive(Clone, Default)]
pub struct StackCounts {
    whole: u64,
    cut: BTreeMap<CutMark, u64>,
    /// What the user can do for better stacks.
    pub(crate) remarks: BTreeSet<String>,
}

impl StackCounts {
    pub(super) fn count(&mut self, mark: Option<CutMark>) {
        *mark.map_or(&mut self.whole, |mark| self.cut.entry(mark).or_default()) += 1;
    }

    pub(super) fn add(&mut self, mut more: Self) {
        self.whole += more.whole;
        more.cut.into_iter().for_each(|(mark, count)| *self.cut.entry(mark).or_default() += count);
        self.remarks.append(&mut more.remarks);
    }

    /// Whether any stack was cut short.
    pub fn has_cut(&self) -> bool {
        !self.cut.is_empty()
    }
}

impl Display for StackCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} whole", self.whole)?;
        self.cut.iter().try_for_each(|(mark, count)| {
            let cause = match mark {
                CutMark::FrameLimit => "at the limit on frames",
                CutMark::EndOfCopy => "at the end of the copy",
                CutMark::Unreadable => "by unreadable memory",
                CutMark::NoWayOn => "by a missing file or unwind table",
                CutMark::Merged => "where paths have merged",
                CutMark::NoCopy => "for want of room in a ring or a table",
            };
            write!(f, ", {count} cut {cause}")
        })
    }
}
