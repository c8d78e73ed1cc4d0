//! What the recorder saw of the machine while it recorded: which file had a path, which modules were
//! loaded, and how far each perf map had been written. Times are on the samples' clock.

use std::collections::BTreeMap;

use crate::cursor::Cursor;
use crate::put::Put;
use crate::{Inode, limit};

/// Everything that the recorder observed, or only what is new since it last stored some.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observations {
    /// By the path and the inode of a mapping. A file that is overwritten has several versions.
    pub files: BTreeMap<(Vec<u8>, Inode), Vec<FileVersion>>,
    /// The modules that were loaded and unloaded, in order of time.
    pub modules: Vec<ModuleChange>,
    /// The sizes of each process's perf map, by pid and in order of time.
    pub perf_maps: BTreeMap<i32, Vec<MapSize>>,
}

/// A time during which a file is known to have had one build id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileVersion {
    /// The id.
    pub build_id: Vec<u8>,
    /// When the file last changed before it was seen.
    pub since: u64,
    /// When it was last seen unchanged.
    pub until: u64,
}

/// A kernel module that was loaded or unloaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleChange {
    /// When it happened, or 0 if the module was loaded before the recording.
    pub time: u64,
    /// Its name, without brackets.
    pub name: Vec<u8>,
    /// Its build id, which is empty if it has none.
    pub build_id: Vec<u8>,
    /// The address of its code.
    pub start: u64,
    /// Its size, or 0 if it was unloaded.
    pub size: u64,
}

/// How long a perf map was at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapSize {
    /// The moment.
    pub time: u64,
    /// In bytes.
    pub size: u64,
    /// The checksum of its last bytes at that moment. It shows whether a file that is read later is
    /// still the same map.
    pub checksum: u32,
}

const FILE: u32 = 0;
const MODULE: u32 = 1;
const MAP_SIZE: u32 = 2;
/// A file that is overwritten more often keeps only its latest versions.
const MAX_VERSIONS: usize = 256;

impl Observations {
    /// The build id that a mapped file had at this time, if that was seen.
    pub fn build_id(&self, path: &[u8], inode: Inode, time: u64) -> Option<&[u8]> {
        let versions = self.files.get(&(path.to_vec(), inode))?;
        let version = versions.iter().find(|it| (it.since..=it.until).contains(&time))?;
        Some(&version.build_id)
    }

    /// Whether a build id was seen for any file of this path.
    pub fn has_path(&self, path: &[u8]) -> bool {
        let lowest = Inode { major: 0, minor: 0, number: 0, generation: 0 };
        self.files.range((path.to_vec(), lowest)..).next().is_some_and(|((it, _), _)| it == path)
    }

    /// Adds later observations. Returns about how many more bytes of memory that takes.
    pub fn extend(&mut self, later: Self) -> usize {
        let mut growth = 0;
        for ((path, inode), versions) in later.files {
            let size = path.len() + limit::OVERHEAD;
            let known = self.files.entry((path, inode)).or_default();
            for version in versions {
                match known.last_mut() {
                    Some(last)
                        if last.build_id == version.build_id && version.since <= last.until =>
                    {
                        last.until = last.until.max(version.until);
                    }
                    _ => {
                        growth += size + version.build_id.len();
                        known.push(version);
                    }
                }
            }
            known.drain(..known.len().saturating_sub(MAX_VERSIONS));
        }
        for change in later.modules {
            growth += change.name.len() + change.build_id.len() + limit::OVERHEAD;
            self.modules.push(change);
        }
        for (pid, sizes) in later.perf_maps {
            let known = self.perf_maps.entry(pid).or_default();
            growth += size_of_val(&*sizes) + if known.is_empty() { limit::OVERHEAD } else { 0 };
            known.extend(sizes);
        }
        growth
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for ((path, inode), versions) in &self.files {
            for version in versions {
                out.put(&FILE).put(inode).put(&[version.since, version.until]);
                out.put_counted(path).put_counted(&version.build_id);
            }
        }
        for change in &self.modules {
            out.put(&MODULE).put(&[change.time, change.start, change.size]);
            out.put_counted(&change.name).put_counted(&change.build_id);
        }
        for (pid, sizes) in &self.perf_maps {
            for size in sizes {
                size.encode(out.put(&MAP_SIZE).put(pid));
            }
        }
        out
    }

    pub(crate) fn decode(mut body: Cursor<'_>) -> Option<Self> {
        let mut all = Self::default();
        while !body.0.is_empty() {
            match body.read()? {
                FILE => {
                    let (inode, [since, until]) = (body.read()?, body.read()?);
                    let (path, id) = (body.counted_bytes()?.to_vec(), body.counted_bytes()?);
                    let version = FileVersion { build_id: id.to_vec(), since, until };
                    all.files.entry((path, inode)).or_default().push(version);
                }
                MODULE => {
                    let [time, start, size] = body.read()?;
                    let (name, build_id) =
                        (body.counted_bytes()?.into(), body.counted_bytes()?.into());
                    all.modules.push(ModuleChange { time, name, build_id, start, size });
                }
                MAP_SIZE => {
                    let sizes = all.perf_maps.entry(body.read()?).or_default();
                    sizes.push(MapSize::decode(&mut body)?);
                }
                _ => return None,
            }
        }
        Some(all)
    }
}

impl MapSize {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put(&[self.time, self.size]).put(&self.checksum);
    }

    pub(crate) fn decode(body: &mut Cursor<'_>) -> Option<Self> {
        Some(Self { time: body.read()?, size: body.read()?, checksum: body.read()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INODE: Inode = Inode { major: 8, minor: 1, number: 77, generation: 5 };

    fn sighting(id: u8, since: u64, until: u64) -> Observations {
        let version = FileVersion { build_id: vec![id; 20], since, until };
        Observations {
            files: [((b"/app".to_vec(), INODE), vec![version])].into(),
            ..<_>::default()
        }
    }

    #[test]
    fn a_build_id_holds_only_while_the_file_was_seen_unchanged() {
        let mut all = sighting(1, 10, 20);
        assert_eq!(all.extend(sighting(1, 10, 30)), 0);
        assert!(all.extend(sighting(2, 40, 50)) > 0);
        let at = |time| all.build_id(b"/app", INODE, time).map(|id| id[0]);
        assert_eq!([9, 10, 30, 35, 40, 51].map(at), [None, Some(1), Some(1), None, Some(2), None]);
    }

    #[test]
    fn what_is_encoded_is_decoded_and_damage_is_no_panic() {
        let mut all = sighting(1, 10, 20);
        let (name, build_id) = (b"nf_core".to_vec(), vec![3; 20]);
        all.modules.push(ModuleChange { time: 1, name, build_id, start: 2, size: 3 });
        all.perf_maps.insert(7, vec![MapSize { time: 4, size: 5, checksum: 6 }; 2]);
        let bytes = all.encode();
        assert_eq!(Observations::decode(Cursor(&bytes)).as_ref(), Some(&all));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut damaged = bytes[..random.usize(1..bytes.len())].to_vec();
            let at = random.usize(..damaged.len());
            damaged[at] = random.u8(..);
            assert_ne!(Observations::decode(Cursor(&damaged)).as_ref(), Some(&all));
        }
    }
}
