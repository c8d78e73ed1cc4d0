//! The one loop over a recording's records: in stored order, with compressed ones unpacked.

use super::source::{Input, Step};
use super::unpack::Unpacker;
use crate::{Error, Record, kind};

pub(super) struct RecordStream<'a> {
    pub source: Input<'a>,
    unpacker: Unpacker,
    /// The offset of the compressed record whose contents are being handed out.
    unpacking: Option<u64>,
}

impl<'a> RecordStream<'a> {
    pub fn new(source: Input<'a>) -> Self {
        Self { source, unpacker: Unpacker::default(), unpacking: None }
    }

    pub fn is_unpacking(&self) -> bool {
        self.unpacking.is_some()
    }

    /// Whether [`Self::next`] might wait for a recorder.
    pub fn may_block(&self) -> bool {
        let Input::Stream { input, .. } = &self.source else { return false };
        !self.is_unpacking() && matches!(Record::first(input.buffer()), Ok(None))
    }

    /// The offset of the next record, or of the compressed record that holds it.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.unpacking.unwrap_or_else(|| self.source.offset())
    }

    #[inline]
    pub fn next(&mut self) -> Result<Step<'_>, Error> {
        let offset = self.offset();
        if self.is_unpacking() {
            let Some(record) = self.unpacker.next_record().map_err(|damage| damage.at(offset))?
            else {
                self.unpacking = None;
                return Ok(Step::EndOfCompressed);
            };
            return Ok(Step::Record(record));
        }
        match self.source.next()? {
            Step::Record(record @ Record { kind: kind::COMPRESSED | kind::COMPRESSED2, .. }) => {
                self.unpacker.feed(record);
                self.unpacking = Some(offset);
                Ok(Step::Compressed(record.kind))
            }
            Step::End { .. } if self.unpacker.is_inside_record() => {
                Err(Error::Truncated { part: "a compressed record", offset })
            }
            other => Ok(other),
        }
    }
}
