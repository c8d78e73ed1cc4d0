//! Builds recordings byte by byte, independently of the crate's writer.
#![allow(dead_code, reason = "the tests of several crates each use a part")]

use probeline_perf_data::attr::{Attr, Flags, SampleType};
use probeline_perf_data::{feature, kind};
use zerocopy::IntoBytes;

/// An event whose samples start with id, ip, task, time and CPU, and go on with `more`.
pub fn attr(pmu: u32, config: u64, more: SampleType) -> Attr {
    use SampleType as S;
    let sample_type = S::IDENTIFIER | S::IP | S::TID | S::TIME | S::CPU | more;
    Attr { sample_type, sample_period: 1, flags: Flags::SAMPLE_ID_ALL, ..Attr::new(pmu, config) }
}

pub fn record(kind: u32, misc: u16, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [kind.as_bytes(), [misc, 8 + body.len() as u16].as_bytes(), &body].concat()
}

pub fn padded(text: &[u8]) -> Vec<u8> {
    let mut bytes = text.to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

pub fn string(text: &str) -> Vec<u8> {
    let text = padded(text.as_bytes());
    [(text.len() as u32).as_bytes(), &text].concat()
}

pub fn round() -> Vec<u8> {
    record(kind::FINISHED_ROUND, 0, &[])
}

/// Where a record of an [`attr`] event comes from. The event at index `n` has id `n + 1`.
#[derive(Clone, Copy)]
pub struct At {
    pub id: u64,
    pub task: [i32; 2],
    pub time: u64,
}

/// The first event, in the main thread of `pid`.
pub fn at(pid: i32, time: u64) -> At {
    At { id: 1, task: [pid, pid], time }
}

impl At {
    /// An address with its top bit set is the kernel's.
    pub fn sample(self, ip: u64, more: &[u8]) -> Vec<u8> {
        let cpumode = if ip >> 63 == 1 { kind::misc::KERNEL } else { kind::misc::USER };
        let (start, end) = ([self.id, ip], [self.time, 0]);
        record(
            kind::SAMPLE,
            cpumode,
            &[start.as_bytes(), self.task.as_bytes(), end.as_bytes(), more],
        )
    }

    pub fn side_band(self, kind: u32, misc: u16, parts: &[&[u8]]) -> Vec<u8> {
        let trailer = [self.time, 0, self.id];
        record(kind, misc, &[&parts.concat(), self.task.as_bytes(), trailer.as_bytes()])
    }

    pub fn comm(self, name: &[u8]) -> Vec<u8> {
        self.side_band(kind::COMM, 0, &[self.task.as_bytes(), &padded(name)])
    }

    /// `place` is start, length and offset.
    pub fn mmap(self, place: [u64; 3], path: &str) -> Vec<u8> {
        let cpumode = if self.task[0] == -1 { kind::misc::KERNEL } else { kind::misc::USER };
        let path = padded(path.as_bytes());
        self.side_band(kind::MMAP, cpumode, &[self.task.as_bytes(), place.as_bytes(), &path])
    }

    /// A `FORK` or an `EXIT` of this task.
    pub fn task_event(self, kind: u32, parent: i32) -> Vec<u8> {
        let ids = [self.task[0], parent, self.task[1], parent];
        self.side_band(kind, 0, &[ids.as_bytes(), self.time.as_bytes()])
    }
}

#[derive(Clone, Default)]
pub struct Recording {
    pub events: Vec<(Attr, &'static str)>,
    /// Beside the events' names.
    pub features: Vec<(u8, Vec<u8>)>,
    pub records: Vec<Vec<u8>>,
}

impl Recording {
    fn attrs(&self) -> impl Iterator<Item = (u64, &[u8])> {
        (1..).zip(self.events.iter().map(|(attr, _)| &attr.as_bytes()[..Attr::PORTABLE_SIZE]))
    }

    fn all_features(&self) -> Vec<(u8, Vec<u8>)> {
        let mut names = [self.events.len() as u32, Attr::PORTABLE_SIZE as u32].as_bytes().to_vec();
        for ((id, attr), (_, name)) in self.attrs().zip(&self.events) {
            names.extend([attr, 1_u32.as_bytes(), &string(name), id.as_bytes()].concat());
        }
        let mut features = self.features.clone();
        features.push((feature::EVENT_DESC, names));
        features.sort();
        features
    }

    pub fn pipe(&self) -> Vec<u8> {
        let mut bytes = [b"PERFILE2", 16_u64.as_bytes()].concat();
        for (id, attr) in self.attrs() {
            bytes.extend(record(kind::HEADER_ATTR, 0, &[attr, id.as_bytes()]));
        }
        for (number, body) in self.all_features() {
            bytes.extend(if number == feature::TRACING_DATA {
                let size = body.len() as u32;
                [record(kind::HEADER_TRACING_DATA, 0, &[size.as_bytes()]), body].concat()
            } else {
                record(kind::HEADER_FEATURE, 0, &[u64::from(number).as_bytes(), &body])
            });
        }
        [bytes, self.records.concat()].concat()
    }

    pub fn file(&self) -> Vec<u8> {
        const ENTRY: u64 = Attr::PORTABLE_SIZE as u64 + 16;
        let (count, data, features) =
            (self.events.len() as u64, self.records.concat(), self.all_features());
        let attrs_at = 104 + 8 * count;
        let bitmap = features.iter().fold(0, |bits, (number, _)| bits | 1 << number);
        let sections = [attrs_at, ENTRY * count, attrs_at + ENTRY * count, data.len() as u64, 0, 0];

        let mut bytes = b"PERFILE2".to_vec();
        bytes.extend([&[104, ENTRY][..], &sections, &[bitmap, 0, 0, 0]].concat().as_bytes());
        bytes.extend((1..=count).flat_map(u64::to_ne_bytes));
        for (id, attr) in self.attrs() {
            bytes.extend([attr, [96 + 8 * id, 8].as_bytes()].concat());
        }
        bytes.extend(data);
        let mut body_at = bytes.len() + 16 * features.len();
        for (_, body) in &features {
            bytes.extend([body_at as u64, body.len() as u64].as_bytes());
            body_at += body.len();
        }
        bytes.extend(features.into_iter().flat_map(|(_, body)| body));
        bytes
    }
}

/// Spoils a few bytes, favouring the values that break arithmetic.
pub fn mutate(bytes: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..bytes.len());
        let end = (start + [1, 1, 4, 8][rng.usize(..4)]).min(bytes.len());
        bytes[start..end].fill([0, 0xff, rng.u8(..), rng.u8(..24)][rng.usize(..4)]);
    }
    bytes
}
