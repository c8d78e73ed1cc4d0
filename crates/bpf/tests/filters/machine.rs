//! Runs generated code against a made-up kernel, with samples that no guest's CPU can produce.

use std::collections::BTreeMap;

use probeline_bpf::code::filter::pinned::ENTRY_SIZE;
use probeline_sys::bpf::instruction::Instruction;
use zerocopy::IntoBytes;

// Where things are in its memory. An array's descriptor is its value's address.
pub const CONTEXT: u64 = 0x1000;
pub const SAMPLE: u64 = 0x2000;
pub const EVENT: u64 = 0x3000;
pub const PARENT_EVENT: u64 = 0x4000;
pub const NAMESPACE: u64 = 0x5000;
pub const TASKS: [u64; 2] = [0x6000, 0x7000];
pub const ARRAY: u64 = 0x8000;
pub const REQUEST: u64 = 0x9000;
const STACK_TOP: u64 = 0xb000;
const FIRST_ENTRY: u64 = 0xc000;

const MEMBERS: &str = "data event sample_flags addr weight data_src txn tid_entry time id cgroup \
    phys_addr data_page_size code_page_size attr sample_type hw target parent ns level bpf_cookie \
    owner start_time exit_state";

/// No member overlaps another, or the sum of two that are nested.
pub fn offset_of(_structure: &str, member: &str) -> Option<u32> {
    let position = MEMBERS.split_whitespace().position(|known| known == member)? as u32;
    Some(8 + 8 * position + if ["attr", "hw"].contains(&member) { 0x200 } else { 0 })
}

#[derive(Default)]
pub struct Machine {
    memory: Vec<u8>,
    entries: BTreeMap<u64, u64>,
    pub task: u64,
    pub cpu: u64,
    pub pid_and_tid: u64,
    pub gid_and_uid: u64,
    pub cgroup: u64,
    pub name: [u8; 16],
}

impl Machine {
    pub fn new() -> Self {
        Self { memory: vec![0; 0x20000], task: TASKS[0], ..Self::default() }
    }

    pub fn bytes(&mut self, address: u64, size: usize) -> &mut [u8] {
        &mut self.memory[address as usize..][..size]
    }

    pub fn load(&mut self, address: u64, size: usize) -> u64 {
        let mut value = 0_u64;
        value.as_mut_bytes()[..size].copy_from_slice(self.bytes(address, size));
        value
    }

    pub fn store(&mut self, address: u64, size: usize, value: u64) {
        self.bytes(address, size).copy_from_slice(&value.as_bytes()[..size]);
    }

    /// Sets a member, such as `attr.sample_type`, of the struct at `base`.
    pub fn set(&mut self, base: u64, path: &str, value: u64) {
        let offset: u32 = path.split('.').map(|member| offset_of("", member).expect(member)).sum();
        self.store(base + u64::from(offset), 8, value);
    }

    pub fn run(&mut self, code: &[Instruction], context: u64) -> u64 {
        let mut r = [0xbad_u64; 11];
        (r[1], r[10]) = (context, STACK_TOP);
        self.bytes(STACK_TOP - 512, 512).fill(0xa5);
        let immediate =
            |at: usize| i32::from_ne_bytes(code[at].as_bytes()[4..].try_into().unwrap());
        let mut next = 0;
        loop {
            let [opcode, registers, low, high, ..] = *code[next].as_bytes() else { unreachable!() };
            let (to, from) = (usize::from(registers & 0xf), usize::from(registers >> 4));
            let (offset, constant) = (i16::from_ne_bytes([low, high]), immediate(next) as u64);
            let operand = if opcode & 8 == 0 { constant } else { r[from] };
            let size = [4, 2, 1, 8][usize::from(opcode >> 3 & 3)];
            let at = |base: u64| base.wrapping_add(offset as u64);
            next += 1;
            match (opcode & 7, opcode >> 4) {
                (0, _) => {
                    r[to] = u64::from(constant as u32) | (immediate(next) as u64) << 32;
                    next += 1;
                }
                (1, _) => r[to] = self.load(at(r[from]), size),
                (2, _) => self.store(at(r[to]), size, constant),
                (3, 0xd) => {
                    let old = self.load(r[to], 8);
                    self.store(r[to], 8, compute(constant as u8 >> 4, old, r[from]));
                    r[from] = old;
                }
                (3, _) => self.store(at(r[to]), size, r[from]),
                (4, operation) => r[to] = u64::from(compute(operation, r[to], operand) as u32),
                (7, operation) => r[to] = compute(operation, r[to], operand),
                (5, 8) => {
                    r[0] = self.call(constant, [r[1], r[2], r[3]]);
                    r[1..6].fill(0xbad);
                }
                (5, 9) => return r[0],
                (5, condition) if holds(condition, r[to], operand) => {
                    next = at(next as u64) as usize
                }
                (5, _) => {}
                _ => panic!("opcode {opcode:#x}"),
            }
        }
    }

    fn call(&mut self, helper: u64, [first, second, third]: [u64; 3]) -> u64 {
        match helper {
            1 => {
                let key = self.load(second, 8);
                return self.entries.get(&key).copied().unwrap_or(0);
            }
            2 => {
                let key = self.load(second, 8);
                let free = FIRST_ENTRY + u64::from(ENTRY_SIZE) * self.entries.len() as u64;
                self.entries.entry(key).or_insert(free);
            }
            8 => return self.cpu,
            14 => return self.pid_and_tid,
            15 => return self.gid_and_uid,
            16 => self.memory[first as usize..][..16].copy_from_slice(&self.name),
            35 => return self.task,
            80 => return self.cgroup,
            113 => {
                self.memory.copy_within(third as usize..(third + second) as usize, first as usize)
            }
            _ => panic!("helper {helper}"),
        }
        0
    }
}

fn compute(operation: u8, left: u64, right: u64) -> u64 {
    match operation {
        0 => left.wrapping_add(right),
        1 => left.wrapping_sub(right),
        4 => left | right,
        5 => left & right,
        6 => left << right,
        7 => left >> right,
        0xa => left ^ right,
        0xb => right,
        _ => panic!("operation {operation}"),
    }
}

fn holds(condition: u8, left: u64, right: u64) -> bool {
    match condition {
        0 => true,
        1 => left == right,
        2 => left > right,
        5 => left != right,
        0xb => left <= right,
        _ => panic!("condition {condition}"),
    }
}
