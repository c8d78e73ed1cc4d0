//! What calls do, and the outputs among them.

use super::flow::Flow;
use super::image::{Patch, Slot};
use super::state::{Region, State, Value};
use super::{Address, Output, OutputHelper, Source};

const MAP_LOOKUP_ELEM: i32 = 1;
const TRACE_PRINTK: i32 = 6;
const TAIL_CALL: i32 = 12;
const PERF_EVENT_READ: i32 = 22;
const PERF_EVENT_OUTPUT: i32 = 25;
const GET_STACKID: i32 = 27;
const PERF_EVENT_READ_VALUE: i32 = 55;
const OVERRIDE_RETURN: i32 = 58;
const GET_STACK: i32 = 67;
const SKB_OUTPUT: i32 = 111;
const XDP_OUTPUT: i32 = 121;
const RINGBUF_OUTPUT: i32 = 130;
const RINGBUF_RESERVE: i32 = 131;
const GET_TASK_STACK: i32 = 141;
const TASK_STORAGE_GET: i32 = 156;
const TASK_PT_REGS: i32 = 175;
const TRACE_VPRINTK: i32 = 177;
const MAP_LOOKUP_PERCPU_ELEM: i32 = 195;
const RINGBUF_RESERVE_DYNPTR: i32 = 198;

/// An output costs this many steps, which bounds the memory that they take.
const OUTPUT_COST: usize = 256;
const MAX_HOLDERS: usize = 32;

/// The arguments of one path's call of an output helper.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sent {
    function: Address,
    at: Address,
    helper: OutputHelper,
    map: Value,
    data: Value,
    size: Option<u32>,
}

impl Flow<'_> {
    /// The result of a call.
    pub fn call(
        &mut self,
        function: Address,
        at: Address,
        slot: Slot,
        state: &mut State,
    ) -> Option<Value> {
        let arguments: [Value; 5] = std::array::from_fn(|index| state.registers[index + 1]);
        state.registers[1..=5].fill(Value::Unknown);
        if let Some(callee) = self.callee(at, slot) {
            return self.function(callee, arguments);
        }
        let patch = self.image.patches.get(&at);
        self.found.throws |= matches!(patch, Some(Patch::Throw));
        let is_helper = slot.from == 0 && patch.is_none();
        self.found.reads_context |= arguments[usize::from(is_helper)..].contains(&Value::Context);
        if !is_helper {
            return Some(Value::Unknown);
        }

        self.found.may_see_caller |=
            [PERF_EVENT_OUTPUT, GET_STACKID, GET_STACK, GET_TASK_STACK, TASK_PT_REGS]
                .contains(&slot.immediate);
        let reserved = Value::Pointer(Region::Reservation(at), Some(0));
        let (helper, map, data, size) = match (slot.immediate, arguments) {
            (PERF_EVENT_OUTPUT | SKB_OUTPUT | XDP_OUTPUT, [_, map, _, data, size]) => {
                (OutputHelper::PerfEventOutput, map, data, size)
            }
            (RINGBUF_OUTPUT, [map, data, size, ..]) => {
                (OutputHelper::RingbufOutput, map, data, size)
            }
            (RINGBUF_RESERVE, [map, size, ..]) => {
                (OutputHelper::RingbufReserve, map, reserved, size)
            }
            (RINGBUF_RESERVE_DYNPTR, [map, size, ..]) => {
                (OutputHelper::RingbufReserveDynptr, map, reserved, size)
            }
            (other, [first, ..]) => return Some(self.other_helper(other, first)),
        };
        let size = if let Value::Constant(size) = size { Some(size as u32) } else { None };
        if self.sent.insert(Sent { function, at, helper, map, data, size }) {
            self.spend(OUTPUT_COST)?;
        }
        Some(if helper == OutputHelper::RingbufReserve { reserved } else { Value::Unknown })
    }

    fn other_helper(&mut self, helper: i32, first: Value) -> Value {
        match (helper, first) {
            (MAP_LOOKUP_ELEM | MAP_LOOKUP_PERCPU_ELEM | TASK_STORAGE_GET, Value::Map(map)) => {
                return Value::Pointer(Region::MapValue(map), Some(0));
            }
            (PERF_EVENT_READ | PERF_EVENT_READ_VALUE, Value::Map(map)) => {
                self.counters.insert(map);
            }
            (TRACE_PRINTK | TRACE_VPRINTK, _) => self.found.calls_printk = true,
            (OVERRIDE_RETURN, _) => self.found.overrides_return = true,
            (TAIL_CALL, _) => self.found.makes_tail_calls = true,
            _ => {}
        }
        Value::Unknown
    }

    pub fn outputs(&self) -> Vec<Output> {
        // A size that seemed constant until a loop came round is not.
        let is_final = |sent: &&Sent| {
            sent.size.is_none() || !self.sent.contains(&Sent { size: None, ..**sent })
        };
        let output = |sent: &Sent| Output {
            map: if let Value::Map(map) = sent.map { self.map_name(map) } else { None },
            helper: sent.helper,
            function: sent.function,
            at: sent.at,
            size: sent.size,
            source: self.source(sent.data).unwrap_or(Source::Unknown),
        };
        self.sent.iter().filter(is_final).map(output).collect()
    }

    fn map_name(&self, map: Address) -> Option<String> {
        self.image.maps.get(&map).cloned()
    }

    fn source(&self, data: Value) -> Option<Source> {
        let Value::Pointer(region, Some(offset)) = data else { return None };
        Some(match region {
            Region::Stack(function) => {
                let frame_size = self.deepest.get(&function)?.unsigned_abs().next_multiple_of(8);
                Source::Stack { function, offset, frame_size }
            }
            Region::MapValue(map) => {
                Source::MapValue { map: self.map_name(map)?, offset: offset.try_into().ok()? }
            }
            Region::Global(section) => Source::Global {
                section: self.image.section_name(section).into(),
                offset: offset.try_into().ok()?,
            },
            Region::Reservation(call) => {
                let holders = self.holders.get(&call).into_iter().flatten();
                Source::Reservation { holders: holders.take(MAX_HOLDERS).copied().collect() }
            }
        })
    }
}
