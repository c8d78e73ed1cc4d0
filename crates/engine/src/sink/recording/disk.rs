//! Keeps a run's files within a number and a total size, by deleting the oldest.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Shared by the file that is being written and the one that is being finished.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<Usage>>);

#[derive(Default)]
struct Usage {
    most_files: usize,
    most_bytes: u64,
    /// The size of all files, closed or not.
    bytes: u64,
    /// Each closed file with its size, oldest first: earlier runs', and then this one's.
    earlier: VecDeque<(PathBuf, u64)>,
    own: VecDeque<(PathBuf, u64)>,
}

impl Disk {
    pub fn new(most_files: Option<usize>, most_bytes: Option<u64>) -> Self {
        Self(Arc::new(Mutex::new(Usage {
            most_files: most_files.unwrap_or(usize::MAX),
            most_bytes: most_bytes.unwrap_or(u64::MAX),
            ..Usage::default()
        })))
    }

    fn usage(&self) -> MutexGuard<'_, Usage> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts earlier runs' files, oldest first, toward the total size.
    pub fn adopt(&self, files: Vec<(PathBuf, u64)>) -> io::Result<()> {
        let usage = &mut *self.usage();
        usage.bytes += files.iter().map(|(_, size)| size).sum::<u64>();
        usage.earlier = files.into();
        usage.make_room(0)
    }

    /// Makes room for bytes that are about to be written.
    pub fn claim(&self, bytes: u64) -> io::Result<()> {
        let usage = &mut *self.usage();
        if usage.bytes + bytes > usage.most_bytes {
            let closed: u64 = usage.earlier.iter().chain(&usage.own).map(|(_, size)| size).sum();
            if usage.bytes - closed + bytes > usage.most_bytes {
                let text = "--max-total-size has no room for it; raise that, or use smaller rings";
                return Err(io::Error::new(ErrorKind::QuotaExceeded, text));
            }
            usage.make_room(bytes)?;
        }
        usage.bytes += bytes;
        Ok(())
    }

    /// A file whose bytes were all claimed may be deleted from now on.
    pub fn close(&self, path: PathBuf, size: u64) -> io::Result<()> {
        let usage = &mut *self.usage();
        if (usage.most_files, usage.most_bytes) == (usize::MAX, u64::MAX) {
            return Ok(());
        }
        usage.own.push_back((path, size));
        let is_over = usage.own.len() > usage.most_files;
        usage.own.pop_front_if(|_| is_over).map_or(Ok(()), |oldest| usage.delete(oldest))
    }
}

impl Usage {
    fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        while self.bytes + bytes > self.most_bytes
            && let Some(oldest) = self.earlier.pop_front().or_else(|| self.own.pop_front())
        {
            self.delete(oldest)?;
        }
        Ok(())
    }

    fn delete(&mut self, (path, size): (PathBuf, u64)) -> io::Result<()> {
        self.bytes -= size;
        match fs::remove_file(&path) {
            // Its user has moved it away, to keep it.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(|error| {
                io::Error::new(error.kind(), format!("cannot delete '{}': {error}", path.display()))
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_files_make_room() {
        let folder = tempfile::tempdir().unwrap();
        let made = |name: &str| {
            fs::write(folder.path().join(name), "").unwrap();
            folder.path().join(name)
        };
        let left = || probeline_host::names_in(folder.path()).concat();
        let disk = Disk::new(Some(2), Some(100));
        disk.adopt(vec![(made("a"), 60), (made("b"), 50)]).unwrap();
        assert_eq!(left(), "b");
        for name in ["c", "d", "e"] {
            disk.claim(10).unwrap();
            disk.close(made(name), 10).unwrap();
        }
        assert_eq!(left(), "bde");
        disk.claim(85).unwrap();
        assert_eq!(left(), "e");
        assert_eq!(disk.claim(16).unwrap_err().kind(), ErrorKind::QuotaExceeded);
        assert_eq!(left(), "e", "nothing is deleted in vain");
    }
}
