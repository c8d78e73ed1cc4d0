//! Sorts events into a stream for each CPU, and cuts those into packets.

use std::collections::BTreeMap;
use std::io;

use super::{Events, METADATA_FILE, Mark, MarkKind};

const MAGIC: u32 = 0xc1fc_1fc1;
const FILE_PREFIX: &str = "perf_stream_";
const HEADER_SIZE: usize = 52;
const PACKET_SIZE: usize = 256 << 10;
/// The most CPUs that Linux can be built for.
const MAX_STREAMS: usize = 8192;

/// Appends bytes to the trace's file of that name.
pub type Sink<'a> = dyn FnMut(&str, &[u8]) -> io::Result<()> + 'a;

/// Whether a trace of ours, or of perf's, could have a file of this name.
pub fn is_trace_file(name: &str) -> bool {
    name == METADATA_FILE || name.starts_with(FILE_PREFIX)
}

/// The open packets of a trace.
#[derive(Default)]
pub struct Streams {
    /// Time cannot go back in a stream, so a CPU gets another for events that come late.
    by_cpu: BTreeMap<u32, Vec<Stream>>,
    count: usize,
    /// The sum of [`MarkKind::LostInAll`].
    lost_in_all: u64,
    first_sample_time: Option<u64>,
    /// How many samples were added.
    pub samples: u64,
    /// How many of those lacked some of their fields, and have only their raw data.
    pub unfit_samples: u64,
    /// How many other events were added.
    pub others: u64,
}

struct Stream {
    file: String,
    cpu: u32,
    events: Vec<u8>,
    begin: u64,
    end: u64,
    discarded: u64,
}

impl Streams {
    /// Takes the events, and leaves them empty. Each packet that fills goes to `sink`.
    pub fn add(&mut self, events: &mut Events, sink: &mut Sink<'_>) -> io::Result<()> {
        let mut start = 0;
        for mark in events.marks.drain(..) {
            if let MarkKind::LostInAll(count) = mark.what {
                self.lost_in_all = self.lost_in_all.saturating_add(count);
                continue;
            }
            if matches!(mark.what, MarkKind::Sample | MarkKind::UnfitSample) {
                self.samples += 1;
                self.first_sample_time.get_or_insert(mark.time);
            }
            self.unfit_samples += u64::from(matches!(mark.what, MarkKind::UnfitSample));
            self.others += u64::from(matches!(mark.what, MarkKind::SideBand));
            let stream = self.stream_for(&mark)?;
            // Readers place a loss between the ends of two packets.
            if matches!(mark.what, MarkKind::Lost(_)) || stream.events.len() >= PACKET_SIZE {
                stream.end_packet(sink)?;
            }
            if let MarkKind::Lost(count) = mark.what {
                stream.discarded = stream.discarded.saturating_add(count);
                stream.end = mark.time;
                stream.end_packet(sink)?;
            }
            stream.end = mark.time;
            stream.events.extend_from_slice(&events.bytes[start..mark.end]);
            start = mark.end;
        }
        events.bytes.clear();
        Ok(())
    }

    /// Gives `sink` the last packets.
    pub fn finish(&mut self, sink: &mut Sink<'_>) -> io::Result<()> {
        let (mut unplaced, mut end) = (self.lost_in_all, 0);
        for stream in self.by_cpu.values_mut().flatten() {
            stream.end_packet(sink)?;
            unplaced = unplaced.saturating_sub(stream.discarded);
            end = end.max(stream.end);
        }
        if unplaced == 0 {
            return Ok(());
        }
        // The losses that no ring reported get a stream of their own, which spans the trace.
        let begin = self.first_sample_time.unwrap_or(end);
        let file = format!("{FILE_PREFIX}lost");
        let mut stream = Stream::new(file, 0, begin);
        stream.end_packet(sink)?;
        (stream.end, stream.discarded) = (end, unplaced);
        stream.end_packet(sink)
    }

    fn stream_for(&mut self, &Mark { cpu, time, .. }: &Mark) -> io::Result<&mut Stream> {
        let streams = self.by_cpu.entry(cpu).or_default();
        let index = streams.iter().position(|stream| stream.end <= time).unwrap_or(streams.len());
        if index == streams.len() {
            self.count += 1;
            if self.count > MAX_STREAMS {
                return Err(io::Error::other(format!(
                    "the recording's CPUs and late events require over {MAX_STREAMS} streams; \
                     convert a part with --cpu or --time"
                )));
            }
            let late = if index == 0 { String::new() } else { format!("_{index}") };
            let file = format!("{FILE_PREFIX}{cpu}{late}");
            streams.push(Stream::new(file, cpu, time));
        }
        Ok(&mut streams[index])
    }
}

impl Stream {
    fn new(file: String, cpu: u32, time: u64) -> Self {
        Self { file, cpu, events: Vec::new(), begin: time, end: time, discarded: 0 }
    }

    fn end_packet(&mut self, sink: &mut Sink<'_>) -> io::Result<()> {
        let bits = 8 * (HEADER_SIZE + self.events.len()) as u64;
        let mut packet = [MAGIC, 0].map(u32::to_le_bytes).concat();
        packet.extend(
            [self.begin, self.end, bits, bits, self.discarded].map(u64::to_le_bytes).concat(),
        );
        packet.extend(self.cpu.to_le_bytes());
        packet.append(&mut self.events);
        self.begin = self.end;
        sink(&self.file, &packet)
    }
}
