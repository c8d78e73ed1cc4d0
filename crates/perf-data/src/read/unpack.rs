//! Compressed records. Together they are one zstd stream, which is flushed but never ended.

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use crate::cursor::Cursor;
use crate::error::Corruption;
use crate::kind;
use crate::limit::{self, Limit};
use crate::record::Record;

const MIN_GROWTH: usize = 128 << 10;

/// Unpacks the compressed records of one recording, in turn.
#[derive(Default)]
pub struct Unpacker {
    decoder: Option<Decoder<'static>>,
    unpacked: Vec<u8>,
    /// How much of it has been handed out.
    taken: usize,
    /// The error to report once the unpacked records have been handed out.
    damage: Option<Corruption>,
    /// The compressed bytes so far, and the unpacked bytes of the records whose ratio is limited.
    packed: u64,
    side_band: u64,
}

impl Unpacker {
    /// Unpacks a compressed record, for [`Self::next_record`] to hand out.
    pub fn feed(&mut self, record: Record<'_>) {
        self.unpacked.drain(..std::mem::take(&mut self.taken));
        let mut body = Cursor(record.body);
        let compressed = match record.kind {
            kind::COMPRESSED2 => body.read::<u64>().and_then(|len| body.bytes(len)),
            _ => Some(body.0),
        };
        let compressed = compressed.ok_or(Corruption::ShortRecord(record.kind));
        self.damage = compressed.and_then(|compressed| self.decode(compressed)).err();
    }

    /// The next whole record among the unpacked bytes.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>, Corruption> {
        let Some(record) = Record::first(&self.unpacked[self.taken..])? else {
            return self.damage.map_or(Ok(None), Err);
        };
        self.taken += record.size();
        // A saved map can be all zeros, and has a limit of its own.
        if record.kind != kind::SAMPLE && !super::attachments::is_part(record) {
            self.side_band += record.size() as u64;
            if self.side_band > limit::SIDE_BAND_ALLOWANCE + limit::SIDE_BAND_RATIO * self.packed {
                return Err(Limit::SideBand.into());
            }
        }
        Ok(Some(record))
    }

    /// Whether the unpacked bytes end inside a record.
    pub fn is_inside_record(&self) -> bool {
        self.taken < self.unpacked.len()
    }

    fn decode(&mut self, compressed: &[u8]) -> Result<(), Corruption> {
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            none => none.insert(Decoder::new().map_err(|_| Corruption::Compression)?),
        };
        self.packed += compressed.len() as u64;
        let mut input = InBuffer::around(compressed);
        loop {
            let len = self.unpacked.len();
            if len > limit::UNPACKED_RECORD {
                self.unpacked = Vec::new();
                return Err(Limit::UnpackedRecord.into());
            }
            if self.unpacked.capacity() - len < MIN_GROWTH {
                // It doubles, but not past the limit, since zstd fills whatever room there is.
                self.unpacked.reserve_exact(len.min(limit::UNPACKED_RECORD - len) + MIN_GROWTH);
            }
            let mut output = OutBuffer::around_pos(&mut self.unpacked, len);
            decoder.run(&mut input, &mut output).map_err(|_| Corruption::Compression)?;
            if input.pos() == compressed.len() && output.pos() < output.capacity() {
                return Ok(());
            }
        }
    }
}
