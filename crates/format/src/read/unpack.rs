//! Compressed records. Together they are one zstd stream, which is flushed but never ended.

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use crate::cursor::Cursor;
use crate::error::Damage;
use crate::kind;
use crate::record::{Record, Records};

/// The most that one record, of under 64 KiB, may unpack to.
const MAX_UNPACKED_MIB: usize = 256;
const STEP: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Unpacker {
    decoder: Option<Decoder<'static>>,
    /// Between calls, the start of a record that the next piece completes.
    unpacked: Vec<u8>,
}

impl Unpacker {
    /// Passes on each record that the compressed `record` completes.
    pub fn unpack(
        &mut self,
        record: Record<'_>,
        mut each: impl FnMut(Record<'_>),
    ) -> Result<(), Damage> {
        let mut body = Cursor(record.body);
        let piece = match record.kind {
            kind::COMPRESSED2 => body.read::<u64>().and_then(|len| body.bytes(len)),
            _ => Some(body.0),
        };
        let decoded = self.decode(piece.ok_or(Damage::ShortRecord(record.kind))?);
        if decoded != Err(Damage::Oversized(MAX_UNPACKED_MIB)) {
            let mut records = Records::new(&self.unpacked);
            records.try_for_each(|inner| inner.map(&mut each))?;
            let used = self.unpacked.len() - records.rest().len();
            self.unpacked.drain(..used);
        }
        decoded
    }

    /// Whether the pieces so far end inside a record.
    pub fn is_inside_record(&self) -> bool {
        !self.unpacked.is_empty()
    }

    fn decode(&mut self, piece: &[u8]) -> Result<(), Damage> {
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            none => none.insert(Decoder::new().map_err(|_| Damage::Compression)?),
        };
        let mut input = InBuffer::around(piece);
        loop {
            let len = self.unpacked.len();
            if len > MAX_UNPACKED_MIB << 20 {
                return Err(Damage::Oversized(MAX_UNPACKED_MIB));
            }
            self.unpacked.reserve(STEP);
            let mut output = OutBuffer::around_pos(&mut self.unpacked, len);
            decoder.run(&mut input, &mut output).map_err(|_| Damage::Compression)?;
            if input.pos() == piece.len() && output.pos() < output.capacity() {
                return Ok(());
            }
        }
    }
}
