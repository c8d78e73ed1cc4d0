//! Watches the kernel's log for oopses and warnings.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};

/// Priority alone does not tell: a slow emulated timer also logs as a warning.
const FAULTS: [&str; 5] = ["WARNING:", "BUG", "Oops", "general protection fault", "Call Trace:"];
/// `KERN_WARNING`. A crash in user space is logged in the same words, but as information.
const WARNING: u32 = 4;

pub struct KernelLog(File);

impl KernelLog {
    /// Starts after the messages of the boot.
    pub fn open() -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let log = rustix::fs::open("/dev/kmsg", flags, Mode::empty()).context("/dev/kmsg")?;
        let mut log = File::from(log);
        log.seek(SeekFrom::End(0))?;
        Ok(Self(log))
    }

    /// Everything logged since the last call, if any of it reports a fault.
    pub fn new_faults(&mut self) -> Result<Option<String>> {
        let mut report = String::from("the kernel logged a fault:");
        let mut faulty = false;
        let mut buffer = [0; 8192];
        loop {
            // Each read gives one record: `PREFIX,SEQUENCE,TIME,FLAGS;MESSAGE`.
            let length = match self.0.read(&mut buffer) {
                Ok(length) => length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    faulty = true;
                    report.push_str("\n(the log overflowed)");
                    continue;
                }
                Err(error) => return Err(error).context("/dev/kmsg"),
            };
            let record = String::from_utf8_lossy(&buffer[..length]);
            let (header, message) = record.split_once(';').context("a record with no header")?;
            let prefix: u32 = header.split(',').next().unwrap_or(header).parse()?;
            faulty |= prefix % 8 <= WARNING && FAULTS.iter().any(|fault| message.contains(fault));
            report.push('\n');
            report.push_str(message.trim_end());
        }
        Ok(faulty.then_some(report))
    }
}
