//! The marks by which a probe's sample tells that an argument could not be read.

use crate::{Field, Format, Machine};

/// The last field of a probe that probeline makes, with a bit for each of the others that failed.
pub const FAULTS: &str = "__probe_faults";

/// The bit that says that one field holds no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FaultMark {
    faults: Field,
    bit: usize,
}

impl Format {
    /// The mark of the field with this name, if the format has marks.
    pub fn fault_mark(&self, name: &str) -> Option<FaultMark> {
        let faults = self.fields.last().filter(|field| field.name == FAULTS)?.clone();
        let bit = self.own_fields().position(|field| field.name == name)?;
        (bit < u64::BITS as usize).then_some(FaultMark { faults, bit })
    }
}

impl FaultMark {
    /// Whether the field could not be read for this sample.
    pub fn is_set(&self, payload: &[u8], machine: Machine) -> bool {
        self.faults.integer(payload, machine).is_some_and(|faults| faults >> self.bit & 1 == 1)
    }
}
