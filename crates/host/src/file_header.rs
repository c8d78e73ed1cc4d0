//! The header of a recording, which its recorder rewrites at each checkpoint while others read it.
//!
//! Linux lets a read see half of a write, so both sides hold a `flock` while they copy the header.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use std::{io, thread};

use probeline_perf_data::FILE_HEADER_SIZE;
use probeline_perf_data::write::Patch;

/// A lock is held for a system call or two. Whoever holds it for longer has been stopped, or is some
/// other program, and so is not copying the header. The recorder has rings to empty, and waits less.
const RECORDER_PATIENCE: Duration = Duration::from_millis(20);
const READER_PATIENCE: Duration = Duration::from_secs(2);

/// The header as one checkpoint left it, or as much of it as the file has.
pub fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut header = vec![0; FILE_HEADER_SIZE as usize];
    let _lock = Lock::take(file, File::try_lock_shared, READER_PATIENCE);
    let length = file.read_at(&mut header, 0)?;
    header.truncate(length);
    Ok(header)
}

/// Replaces the header, and writes the `cover` of the checkpoint that the old one points at.
///
/// Nothing comes between the two writes, since perf 7.2 cannot read the file there.
pub fn write(file: &File, cover: Option<Patch>, header: &[u8]) -> io::Result<()> {
    let _lock = Lock::take(file, File::try_lock, RECORDER_PATIENCE);
    if let Some(cover) = cover {
        file.write_all_at(&cover.bytes, cover.offset)?;
    }
    file.write_all_at(header, 0)
}

struct Lock<'a>(&'a File);

impl<'a> Lock<'a> {
    /// Gives up when `patience` is over, or at once if the file system has no locks.
    fn take(
        file: &'a File,
        try_lock: fn(&File) -> Result<(), TryLockError>,
        patience: Duration,
    ) -> Option<Self> {
        let deadline = Instant::now() + patience;
        loop {
            match try_lock(file) {
                Ok(()) => return Some(Self(file)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    thread::sleep(Duration::from_micros(100));
                }
                Err(_) => return None,
            }
        }
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A wait has a lower bound however slow the machine is.
    #[test]
    fn each_side_waits_for_the_other_but_not_for_ever() {
        let stored = tempfile::NamedTempFile::new().unwrap();
        let (recorder, reader) = (stored.as_file(), stored.reopen().unwrap());

        reader.lock_shared().unwrap();
        let start = Instant::now();
        write(recorder, None, b"header").unwrap();
        assert!(start.elapsed() >= RECORDER_PATIENCE);
        reader.unlock().unwrap();

        recorder.lock().unwrap();
        let start = Instant::now();
        assert_eq!(read(&reader).unwrap(), b"header");
        assert!(start.elapsed() >= READER_PATIENCE);
        recorder.unlock().unwrap();

        write(recorder, None, b"H").unwrap();
        assert_eq!(read(&reader).unwrap(), b"Header");
        stored.reopen().unwrap().try_lock().expect("neither side keeps its lock");
    }
}
