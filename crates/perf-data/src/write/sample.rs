//! Samples of `bpf-output` events that the recorder creates or completes.

use super::{MAX_RECORD, Put, TooLong};
use crate::attr::{Attr, SampleType as S};
use crate::kind::{self, CutMark};
use crate::record::HEADER_SIZE;
use crate::sample::{Registers, Sample, size_of_fields};

/// The size of the longest payload that fits beside a call chain of `depth` entries.
///
/// The kernel makes room by shortening a copy of the user stack, so that counts for little.
pub fn longest_payload(attr: &Attr, depth: usize) -> usize {
    let words = |field, count: usize| if attr.sample_type.contains(field) { count } else { 0 };
    let varying = words(S::CALLCHAIN, depth)
        + words(S::REGS_USER, attr.sample_regs_user.count_ones() as usize)
        + words(S::REGS_INTR, attr.sample_regs_intr.count_ones() as usize)
        + words(S::STACK_USER, 2);
    let others = HEADER_SIZE + size_of_fields(attr, !S::RAW) + 8 * varying;
    MAX_RECORD.saturating_sub(others + size_of::<u32>())
}

impl Sample<'_> {
    /// Appends it as a record of an event with this attr, which must sample `RAW`, and neither
    /// counters, branches nor AUX data.
    pub fn write(&self, attr: &Attr, out: &mut Vec<u8>) -> Result<(), TooLong> {
        debug_assert!(!attr.sample_type.intersects(S::READ | S::BRANCH_STACK | S::AUX));
        let has = |field| attr.sample_type.intersects(field);
        let put_registers = |out: &mut Vec<u8>, field, registers: Registers| {
            if has(field) {
                out.put(&registers.abi).put(registers.values);
            }
        };
        let (start, origin) = (out.len(), self.origin);
        out.put(&kind::SAMPLE).put(&[self.cpumode | self.cut.map_or(0, CutMark::bits), 0]);
        let fields = [
            (S::IDENTIFIER, origin.id),
            (S::IP, self.ip),
            (S::TID, zerocopy::transmute!([origin.pid, origin.tid])),
            (S::TIME, origin.time),
            (S::ADDR, self.addr),
            (S::ID, origin.id),
            (S::STREAM_ID, origin.stream_id),
            (S::CPU, zerocopy::transmute!([origin.cpu, 0])),
            (S::PERIOD, self.period),
            (S::CALLCHAIN, self.callchain.len() as u64),
        ];
        out.put_sampled(attr, &fields);
        if has(S::CALLCHAIN) {
            out.put(self.callchain);
        }
        let padded = (self.raw.len() + 4).next_multiple_of(8) - 4;
        out.put(&(padded as u32)).put(self.raw).put(&[0_u8; 8][..padded - self.raw.len()]);
        put_registers(out, S::REGS_USER, self.user_regs);
        let stack = &self.user_stack[..self.user_stack.len() & !7];
        out.put_sampled(attr, &[(S::STACK_USER, stack.len() as u64)]);
        if has(S::STACK_USER) && !stack.is_empty() {
            out.put(stack).put(&(stack.len() as u64));
        }
        out.put_sampled(attr, &[(S::WEIGHT | S::WEIGHT_STRUCT, self.weight)]);
        out.put_sampled(attr, &[(S::DATA_SRC, self.data_src), (S::TRANSACTION, self.transaction)]);
        put_registers(out, S::REGS_INTR, self.intr_regs);
        out.put_sampled(attr, &[(S::PHYS_ADDR, self.phys_addr), (S::CGROUP, self.cgroup)]);
        out.put_sampled(attr, &[(S::DATA_PAGE_SIZE, self.data_page_size)]);
        out.put_sampled(attr, &[(S::CODE_PAGE_SIZE, self.code_page_size)]);

        let size = out.len() - start;
        if size > MAX_RECORD {
            out.truncate(start);
            let limit = (MAX_RECORD + padded).saturating_sub(size);
            return Err(TooLong { size: self.raw.len(), limit });
        }
        out[start + 6..][..2].copy_from_slice(&(size as u16).to_ne_bytes());
        Ok(())
    }
}
