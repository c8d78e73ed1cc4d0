//! Packs records into compressed ones, as perf's `-z` does.

use std::io;

use zstd::stream::raw::{Encoder, InBuffer, Operation, OutBuffer};

use super::{Features, Put};
use crate::record::HEADER_SIZE;
use crate::{feature, kind};

/// This many bytes fit in one record even if they do not compress at all.
const CHUNK_SIZE: usize = 60 << 10;
/// perf unpacks each record into a buffer of this size, after any incomplete record from the
/// previous one.
const READERS_BUFFER: u32 = 128 << 10;

/// One recording's zstd stream.
pub struct Compressor {
    encoder: Encoder<'static>,
    level: i32,
    packed: Vec<u8>,
    /// The bytes that went in, and those that came out.
    pub totals: (u64, u64),
}

impl Compressor {
    /// The highest level.
    pub const BEST: i32 = 22;

    /// Starts a stream.
    pub fn new(level: i32) -> io::Result<Self> {
        Ok(Self { encoder: Encoder::new(level)?, level, packed: Vec::new(), totals: (0, 0) })
    }

    /// How many times smaller the records have become.
    pub fn ratio(&self) -> f64 {
        let (original, packed) = self.totals;
        if packed == 0 { 0.0 } else { original as f64 / packed as f64 }
    }

    /// Says that the recording is compressed, and how well so far.
    pub fn describe(&self, features: &mut Features) {
        const ZSTD: u32 = 1;
        let body = [0, ZSTD, self.level as u32, self.ratio().round() as u32, READERS_BUFFER];
        features.replace(feature::COMPRESSED, &body);
    }

    /// Returns compressed records that hold `bytes`, which may start or end inside a record.
    pub fn pack(&mut self, bytes: &[u8]) -> io::Result<&[u8]> {
        self.packed.clear();
        for chunk in bytes.chunks(CHUNK_SIZE) {
            let start = self.packed.len();
            self.packed.put(&kind::COMPRESSED).put(&[0_u16; 2]).reserve(u16::MAX.into());
            let mut input = InBuffer::around(chunk);
            let mut output = OutBuffer::around_pos(&mut self.packed, start + HEADER_SIZE);
            self.encoder.run(&mut input, &mut output)?;
            let is_whole = input.pos() == chunk.len() && self.encoder.flush(&mut output)? == 0;
            let (Ok(size), true) = (u16::try_from(self.packed.len() - start), is_whole) else {
                return Err(io::Error::other("zstd has overrun its own bound"));
            };
            self.packed[start + 6..][..2].copy_from_slice(&size.to_ne_bytes());
        }
        self.totals.0 += bytes.len() as u64;
        self.totals.1 += self.packed.len() as u64;
        Ok(&self.packed)
    }
}
