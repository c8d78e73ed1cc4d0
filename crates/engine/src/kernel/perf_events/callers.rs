//! Makes the samples that are taken as a function returns start at its caller.
//!
//! A return probe shows that by itself. A plain probe on a return instruction shows the function
//! with its frame already gone, which hides the caller. fexit shows the BPF program, and an old
//! kernel's kretprobe shows its own trampoline.

use std::collections::HashMap;

use probeline_ctypes::arch::Architecture;
use probeline_perf_data::attr::Attr;
use probeline_perf_data::kind::misc;
use probeline_perf_data::{Record, Records, Registers, Sample, Word, context, kind};
use zerocopy::FromBytes;

use crate::event::Caller;

const NATIVE: &Architecture = Architecture::NATIVE;
/// A function calls its trampoline within this many bytes of its entry.
const PATCHED_SIZE: u64 = 16;
/// A payload of whole words is padded with this many bytes.
const PADDING: usize = 4;

/// The events whose samples are changed, by their ids.
#[derive(Default)]
pub struct CallerFixups(pub HashMap<u64, (Attr, Caller)>);

impl CallerFixups {
    /// Changes the whole records from `start` on.
    pub fn apply(&self, records: &mut Vec<u8>, start: usize) {
        if self.0.is_empty() {
            return;
        }
        let original = records.split_off(start);
        let mut rest = &original[..];
        for record in Records::new(&original).map_while(Result::ok) {
            let bytes;
            (bytes, rest) = rest.split_at(record.size());
            if self.write_fixed(record, records).is_none() {
                records.extend_from_slice(bytes);
            }
        }
    }

    /// `None` if it is to stay as it is.
    fn write_fixed(&self, record: Record, out: &mut Vec<u8>) -> Option<()> {
        let id = record.body.first_chunk().filter(|_| record.kind == kind::SAMPLE)?;
        let (attr, stored) = self.0.get(&u64::from_ne_bytes(*id))?;
        let mut sample = Sample::parse(record, attr).ok()?;
        let [function, caller]: [u64; 2] = match stored {
            Caller::InFields => FromBytes::read_from_prefix(sample.raw.get(8..)?).ok()?.0,
            Caller::InTrailer => {
                let unpadded = &sample.raw[..sample.raw.len().checked_sub(PADDING)?];
                let (payload, addresses) = FromBytes::read_from_suffix(unpadded).ok()?;
                sample.raw = payload;
                addresses
            }
        };
        let (mut callchain, mut values) =
            (sample.callchain.to_vec(), sample.user_regs.values.to_vec());
        if sample.cpumode == misc::KERNEL && function.cast_signed() > 0 && caller != 0 {
            // A thread that exits reports a goroutine's call, and its own stack has no part in that.
            callchain = [context::USER, function, caller].map(Word::new).into();
            (sample.cpumode, sample.ip, sample.user_stack) = (misc::USER, function, &[]);
            (sample.user_regs.abi, values) = (0, Vec::new());
        } else if caller != 0 && sample.ip != caller {
            let first = callchain.iter_mut().find(|entry| entry.get() < context::MAX);
            first.into_iter().for_each(|first| first.set(caller));
            sample.ip = caller;
            if sample.cpumode == misc::USER {
                step_out(&mut values, sample.user_regs.mask, caller);
                let popped = NATIVE.return_address_size as usize;
                sample.user_stack = sample.user_stack.get(popped..).unwrap_or_default();
            }
        } else if sample.cpumode == misc::KERNEL && caller == 0 && function != 0 {
            let is_in_function = |entry: &Word| entry.get().wrapping_sub(function) <= PATCHED_SIZE;
            // Newer kernels jump to the trampoline, so the function has no frame behind those of the
            // program and the trampoline.
            let frames = callchain.iter().skip(1).take_while(|entry| entry.get() < context::MAX);
            let trampoline = (frames.count() > 2).then_some(2);
            let last = callchain.iter().position(is_in_function).or(trampoline);
            if let Some(last) = last.filter(|&last| last > 0) {
                callchain.drain(1..=last);
            }
            let first = last.and(callchain.get(1)).map(|entry| entry.get());
            sample.ip = first.filter(|&ip| ip < context::MAX).unwrap_or(function);
        }
        let user_regs = Registers { values: &values, ..sample.user_regs };
        Sample { callchain: &callchain, user_regs, ..sample }.write(attr, out).ok()
    }
}

/// Changes the sampled registers as a return instruction would.
fn step_out(values: &mut [Word], mask: u64, caller: u64) {
    let mut change = |number: usize, change: &dyn Fn(u64) -> u64| {
        let bit = 1 << NATIVE.sampled_by_dwarf_number[number];
        if let Some(value) = values.get_mut((mask & (bit - 1)).count_ones() as usize)
            && mask & bit != 0
        {
            value.set(change(value.get()));
        }
    };
    change(NATIVE.frame.pc, &|_| caller);
    change(NATIVE.frame.sp, &|sp| sp.wrapping_add_signed(NATIVE.return_address_size));
}

#[cfg(test)]
mod tests {
    use probeline_perf_data::Origin;
    use probeline_perf_data::attr::SampleType as S;
    use zerocopy::IntoBytes;

    use super::*;

    /// The address, the call chain and the payload's size.
    fn fixed(cpumode: u16, chain: &[u64], [function, caller]: [u64; 2]) -> (u64, Vec<u64>, usize) {
        let sample_type = S::IDENTIFIER | S::IP | S::CALLCHAIN | S::RAW;
        let attr = Attr { sample_type, ..Attr::new(0, 0) };
        let (callchain, raw) =
            (Vec::from_iter(chain.iter().copied().map(Word::new)), [7, function, caller]);
        let origin = Origin { id: 5, ..Origin::default() };
        let sample = Sample {
            cpumode,
            origin,
            ip: chain[1],
            callchain: &callchain,
            raw: raw.as_bytes(),
            ..Sample::default()
        };
        let mut records = Vec::new();
        sample.write(&attr, &mut records).unwrap();
        CallerFixups([(5, (attr, Caller::InTrailer))].into()).apply(&mut records, 0);
        let sample = Sample::parse(Records::new(&records).next().unwrap().unwrap(), &attr).unwrap();
        (sample.ip, sample.callchain.iter().map(|it| it.get()).collect(), sample.raw.len())
    }

    #[test]
    fn every_kind_of_return_starts_at_the_caller() {
        use context::{KERNEL, USER};
        const KERNEL_FUNCTION: u64 = 0xffff_ffff_8100_0100;
        let in_user_space = (0x250, vec![USER, 0x250, 0x350], 12);
        assert_eq!(fixed(misc::USER, &[USER, 0x150, 0x350], [0x100, 0x250]), in_user_space);
        assert_eq!(fixed(misc::USER, &[USER, 0x250, 0x350], [0x100, 0x250]), in_user_space);
        let in_kernel = (0x250, vec![KERNEL, 0x250, USER, 0x50], 12);
        let fexit = [KERNEL, 0x900, 0x950, 0x105, 0x250, USER, 0x50];
        assert_eq!(fixed(misc::KERNEL, &fexit, [0x100, 0]), in_kernel);
        let by_jump = [KERNEL, 0x900, 0x950, 0x250, USER, 0x50];
        assert_eq!(fixed(misc::KERNEL, &by_jump, [0x100, 0]), in_kernel);
        assert_eq!(fixed(misc::KERNEL, &in_kernel.1, [KERNEL_FUNCTION, 0x250]), in_kernel);
        let by_kretprobe = [KERNEL, 0x900, USER, 0x50];
        assert_eq!(fixed(misc::KERNEL, &by_kretprobe, [KERNEL_FUNCTION, 0x250]), in_kernel);
        let of_goroutine = (0x100, vec![USER, 0x100, 0x250], 12);
        assert_eq!(fixed(misc::KERNEL, &by_kretprobe, [0x100, 0x250]), of_goroutine);
    }
}
