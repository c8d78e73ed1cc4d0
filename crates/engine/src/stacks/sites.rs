//! Keeps one stack for each allocation site, and makes a sample of each site that leaks.

use std::io;

use probeline_perf_data::kind::{CutMark, misc};
use probeline_perf_data::{Origin, Records, Sample, Word, context};
use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use crate::source::{EventIndex, LiveSite, Snapshot, Source};

#[derive(Default)]
pub struct Sites(FxHashMap<(usize, u64), Site>);

/// A site's sample, but for its payload.
struct Site {
    origin: Origin,
    ip: u64,
    cgroup: u64,
    chain: Vec<Word>,
    cut: Option<CutMark>,
}

impl Site {
    /// Keeps only the frames that another stack of the site agrees with.
    fn compare(&mut self, other: Self) {
        let common = self.chain.iter().zip(&other.chain).take_while(|(a, b)| a == b).count();
        if common < self.chain.len().min(other.chain.len()) {
            self.chain.truncate(common);
            self.cut = Some(CutMark::Merged);
        } else if common < other.chain.len() && self.cut != Some(CutMark::Merged) {
            *self = other;
        }
    }

    fn without_stack(live: &LiveSite, id: u64) -> Self {
        let (pid, tid) = ((live.pid_tgid >> 32) as i32, live.pid_tgid as i32);
        let origin = Origin { pid, tid, id, stream_id: id, time: live.time, ..Origin::default() };
        let chain = [context::USER, live.caller].map(Word::new).into();
        Self { origin, ip: live.caller, cgroup: 0, chain, cut: Some(CutMark::NoCopy) }
    }
}

impl Sites {
    /// Takes in the unwound samples of sites.
    pub(super) fn add(&mut self, samples: &[u8], stored: &EventIndex) {
        for record in Records::new(samples).map_while(Result::ok) {
            let (event, attr) = stored.of(record);
            let Ok(sample) = Sample::parse(record, attr) else { continue };
            let Some(id) = sample.raw.first_chunk().copied().map(u64::from_ne_bytes) else {
                continue;
            };
            let Sample { origin, ip, cgroup, cut, .. } = sample;
            let site = Site { origin, ip, cgroup, chain: sample.callchain.to_vec(), cut };
            match self.0.get_mut(&(event, id)) {
                Some(known) => known.compare(site),
                None => drop(self.0.insert((event, id), site)),
            }
        }
    }

    /// Adds a sample to the snapshot for each of its live sites. It keeps the time of its stack, at
    /// which its process still had that code.
    pub fn write_leaks(&self, snapshot: &mut Snapshot, source: &impl Source) -> io::Result<()> {
        for live in &snapshot.live_sites {
            let site = match self.0.get(&(live.event.index(), live.id)) {
                Some(site) => site,
                None => &Site::without_stack(live, source.ids(live.event)[0]),
            };
            // This is `struct merged_leak`, and `struct event` is its start.
            let payload = [live.bytes, live.allocations, 1];
            let words = if site.cut == Some(CutMark::Merged) { 3 } else { 2 };
            let Site { origin, ip, cgroup, cut, .. } = *site;
            let (cpumode, callchain, raw) = (misc::USER, &*site.chain, payload[..words].as_bytes());
            let sample =
                Sample { cpumode, origin, ip, cgroup, cut, callchain, raw, ..Sample::default() };
            let attr = source.evlist().events[live.event].stored_attr();
            sample.write(&attr, &mut snapshot.records).map_err(io::Error::other)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_keeps_what_all_of_its_stacks_share() {
        let site = |chain: &[u64], cut| Site {
            chain: chain.iter().copied().map(Word::new).collect(),
            cut,
            ..Site::without_stack(&LiveSite::default(), 0)
        };
        let mut known = site(&[1, 2], Some(CutMark::Unreadable));
        known.compare(site(&[1, 2, 3, 4], None));
        assert_eq!((known.chain.len(), known.cut), (4, None));
        known.compare(site(&[1, 2, 5, 4], None));
        known.compare(site(&[1, 2, 3, 4], None));
        assert_eq!((known.chain.len(), known.cut), (2, Some(CutMark::Merged)));
    }
}
