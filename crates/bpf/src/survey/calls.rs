//! What calls do, and the outputs among them.

use probeline_sys::bpf::instruction::Instruction;

use super::flow::Flow;
use super::image::Patch;
use super::state::{AbstractValue, OutputCall, Region, State};
use super::{Address, Output, OutputHelper, PayloadOrigin};
use crate::helper::Helper::{self, *};

/// An output costs this many steps, which bounds the memory that they take.
const OUTPUT_COST: usize = 256;
const MAX_HOLDERS: usize = 32;

impl Flow<'_> {
    /// The result of a call.
    pub fn call(
        &mut self,
        function: Address,
        at: Address,
        instruction: Instruction,
        state: &mut State,
    ) -> Option<AbstractValue> {
        let arguments: [AbstractValue; 5] = std::array::from_fn(|index| state.registers[index + 1]);
        state.registers[1..=5].fill(AbstractValue::Unknown);
        if let Some(callee) = self.callee(at, instruction) {
            return self.function(callee, arguments);
        }
        let patch = self.image.patches.get(&at);
        self.found.throws |= matches!(patch, Some(Patch::Throw));
        let is_helper = instruction.helper().is_some() && patch.is_none();
        self.found.reads_context |=
            arguments[usize::from(is_helper)..].contains(&AbstractValue::Context);
        if !is_helper {
            return Some(AbstractValue::Unknown);
        }

        let Some(called) = Helper::from_number(instruction.immediate) else {
            return Some(AbstractValue::Unknown);
        };
        self.found.may_see_caller |= [
            bpf_perf_event_output,
            bpf_get_stackid,
            bpf_get_stack,
            bpf_get_task_stack,
            bpf_task_pt_regs,
        ]
        .contains(&called);
        let reserved = AbstractValue::Pointer(Region::Reservation(at), Some(0));
        let (helper, map, data, size) = match (called, arguments) {
            (bpf_perf_event_output | bpf_skb_output | bpf_xdp_output, [_, map, _, data, size]) => {
                (OutputHelper::PerfEventOutput, map, data, size)
            }
            (bpf_ringbuf_output, [map, data, size, ..]) => {
                (OutputHelper::RingbufOutput, map, data, size)
            }
            (bpf_ringbuf_reserve, [map, size, ..]) => {
                (OutputHelper::RingbufReserve, map, reserved, size)
            }
            (bpf_ringbuf_reserve_dynptr, [map, size, ..]) => {
                (OutputHelper::RingbufReserveDynptr, map, reserved, size)
            }
            (other, [first, ..]) => return Some(self.other_helper(other, first)),
        };
        let size = if let AbstractValue::Constant(size) = size { Some(size as u32) } else { None };
        if self.sent.insert(OutputCall { function, at, helper, map, data, size }) {
            self.spend(OUTPUT_COST)?;
        }
        Some(if helper == OutputHelper::RingbufReserve { reserved } else { AbstractValue::Unknown })
    }

    fn other_helper(&mut self, helper: Helper, first: AbstractValue) -> AbstractValue {
        match (helper, first) {
            (
                bpf_map_lookup_elem | bpf_map_lookup_percpu_elem | bpf_task_storage_get,
                AbstractValue::Map(map),
            ) => {
                return AbstractValue::Pointer(Region::MapValue(map), Some(0));
            }
            (bpf_perf_event_read | bpf_perf_event_read_value, AbstractValue::Map(map)) => {
                self.counters.insert(map);
            }
            (bpf_trace_printk | bpf_trace_vprintk, _) => self.found.calls_printk = true,
            (bpf_override_return, _) => self.found.overrides_return = true,
            (bpf_tail_call, _) => self.found.makes_tail_calls = true,
            _ => {}
        }
        AbstractValue::Unknown
    }

    pub fn outputs(&self) -> Vec<Output> {
        // A size that looked constant on the first pass through a loop is dropped if a later pass
        // changed it.
        let is_final = |sent: &&OutputCall| {
            sent.size.is_none() || !self.sent.contains(&OutputCall { size: None, ..**sent })
        };
        let output = |sent: &OutputCall| Output {
            map: if let AbstractValue::Map(map) = sent.map { self.map_name(map) } else { None },
            helper: sent.helper,
            function: sent.function,
            at: sent.at,
            size: sent.size,
            source: self.source(sent.data).unwrap_or(PayloadOrigin::Unknown),
        };
        self.sent.iter().filter(is_final).map(output).collect()
    }

    fn map_name(&self, map: Address) -> Option<String> {
        self.image.maps.get(&map).cloned()
    }

    fn source(&self, data: AbstractValue) -> Option<PayloadOrigin> {
        let AbstractValue::Pointer(region, Some(offset)) = data else { return None };
        Some(match region {
            Region::Stack(function) => {
                let frame_size = self.deepest.get(&function)?.unsigned_abs().next_multiple_of(8);
                PayloadOrigin::Stack { function, offset, frame_size }
            }
            Region::MapValue(map) => PayloadOrigin::MapValue {
                map: self.map_name(map)?,
                offset: offset.try_into().ok()?,
            },
            Region::Global(section) => PayloadOrigin::Global {
                section: self.image.section_name(section).into(),
                offset: offset.try_into().ok()?,
            },
            Region::Reservation(call) => {
                let holders = self.holders.get(&call).into_iter().flatten();
                PayloadOrigin::Reservation { holders: holders.take(MAX_HOLDERS).copied().collect() }
            }
        })
    }
}
