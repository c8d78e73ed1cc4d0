//! Reads the records that have been added to a file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use probeline_perf_data::{Record, Unpacker, kind};

use crate::source::Reassembler;

const CHUNK_SIZE: u64 = 256 << 10;

pub struct Tail {
    file: File,
    offset: u64,
    reassembler: Reassembler,
    unpacker: Unpacker,
}

impl Tail {
    /// The file's records start at `offset`.
    pub fn new(file: File, offset: u64) -> Self {
        Self { file, offset, reassembler: Reassembler::default(), unpacker: Unpacker::default() }
    }

    /// Passes on each record from the last call's `end` up to this one, unpacked.
    pub fn read(&mut self, end: u64, mut take: impl FnMut(Record<'_>)) -> Result<()> {
        let (mut chunk, mut outcome) = (Vec::new(), Ok(()));
        while self.offset < end {
            chunk.resize((end - self.offset).min(CHUNK_SIZE) as usize, 0);
            self.file.read_exact_at(&mut chunk, self.offset)?;
            self.offset += chunk.len() as u64;
            self.reassembler.read(&chunk, |record| {
                if record.kind != kind::COMPRESSED {
                    return take(record);
                }
                self.unpacker.feed(record);
                while let Some(record) = self
                    .unpacker
                    .next_record()
                    .map_err(|damage| outcome = Err(damage))
                    .ok()
                    .flatten()
                {
                    take(record);
                }
            });
        }
        Ok(outcome?)
    }
}
