//! The marks by which a probe's sample tells that an argument could not be read.

use crate::tracepoint::{Format, Machine};

/// The last field of a probe that probeline makes, with a bit for each of the others that failed.
pub const FAULTS: &str = "__probe_faults";

/// The bit that says that one field holds no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaultMark {
    /// The offset of [`FAULTS`].
    offset: usize,
    bit: usize,
}

impl Format {
    /// The mark of the field with this name, if the format has marks.
    pub fn fault_mark(&self, name: &str) -> Option<FaultMark> {
        let offset = self.fields.last().filter(|field| field.name == FAULTS)?.offset;
        let bit = self.own_fields().position(|field| field.name == name)?;
        (bit < u64::BITS as usize).then_some(FaultMark { offset, bit })
    }
}

impl FaultMark {
    /// Whether the field could not be read for this sample.
    pub fn is_set(&self, payload: &[u8], machine: Machine) -> bool {
        let bytes = payload.get(self.offset..self.offset + size_of::<u64>());
        bytes
            .and_then(|bytes| machine.unsigned(bytes))
            .is_some_and(|faults| faults >> self.bit & 1 == 1)
    }
}
