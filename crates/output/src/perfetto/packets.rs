//! Encodes packets, and numbers tracks and flows.

use prost::encoding::message;

use super::messages::{Annotation, Data, InternedData, Packet, TrackDescriptor, TrackEvent};

/// The sequence of everything that interns nothing. Each event has one of its own after it.
pub const PLAIN_SEQUENCE: u32 = 1;
/// A trace is a message in which this field is repeated, so it can be written as a stream.
const PACKET_FIELD: u32 = 1;

/// The bytes that are not yet written.
#[derive(Default)]
pub struct Packets {
    pub bytes: Vec<u8>,
    last_id: u64,
}

/// A slice or an instant, but for its track and its time.
#[derive(Default)]
pub struct Mark {
    pub name: String,
    pub annotations: Vec<Annotation>,
    pub starts_flow: Option<u64>,
    pub ends_flow: Option<u64>,
    /// The sequence in which its stack is interned, and what is new there.
    pub interning: Option<(u32, Option<InternedData>)>,
}

impl Mark {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

impl Packets {
    /// A new id for a track or a flow.
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn write(&mut self, packet: &Packet) {
        message::encode(PACKET_FIELD, packet, &mut self.bytes);
    }

    pub fn write_plain(&mut self, timestamp: Option<u64>, data: Data) {
        let (sequence, data) = (PLAIN_SEQUENCE, Some(data));
        self.write(&Packet { timestamp, sequence, data, ..Packet::default() });
    }

    pub fn write_interning(
        &mut self,
        time: u64,
        (sequence, interned): (u32, Option<InternedData>),
        data: Data,
    ) {
        let (timestamp, sequence_flags) = (Some(time), Some(Packet::NEEDS_STATE));
        self.write(&Packet { timestamp, sequence, sequence_flags, interned, data: Some(data) });
    }

    /// Perfetto shows the tracks that have the same name and parent as one.
    pub fn new_track(&mut self, time: u64, name: &str, parent: Option<u64>) -> u64 {
        let (uuid, name) = (self.new_id(), name.into());
        let track = TrackDescriptor { uuid, name, parent, ..TrackDescriptor::default() };
        self.write_plain(Some(time), Data::Track(track));
        uuid
    }

    pub fn instant(&mut self, track: u64, time: u64, mark: Mark) {
        self.mark(TrackEvent::INSTANT, track, time, mark);
    }

    pub fn slice(&mut self, track: u64, [start, end]: [u64; 2], mark: Mark) {
        self.mark(TrackEvent::BEGIN, track, start, mark);
        self.mark(TrackEvent::END, track, end, Mark::default());
    }

    fn mark(&mut self, kind: i32, track: u64, time: u64, mark: Mark) {
        let Mark { name, annotations, starts_flow, ends_flow, interning } = mark;
        let event = TrackEvent { annotations, kind, track, name, starts_flow, ends_flow };
        match interning {
            Some(interning) => self.write_interning(time, interning, Data::TrackEvent(event)),
            None => self.write_plain(Some(time), Data::TrackEvent(event)),
        }
    }
}
