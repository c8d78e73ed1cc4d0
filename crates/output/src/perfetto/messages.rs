//! The parts of Perfetto's `perfetto_trace.proto` that are written.
//!
//! That schema tells a zero from an absent number, so each number is `required` or `optional` here.

use prost::{Message, Oneof};

#[derive(Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, required, tag = "10")]
    pub sequence: u32,
    #[prost(uint32, optional, tag = "13")]
    pub sequence_flags: Option<u32>,
    #[prost(message, optional, tag = "12")]
    pub interned: Option<InternedData>,
    #[prost(oneof = "Data", tags = "1, 11, 45, 59, 60, 66")]
    pub data: Option<Data>,
}

impl Packet {
    /// The flag of a packet with which a sequence forgets what it has interned.
    pub const CLEARS_STATE: u32 = 1;
    /// The flag of a packet that refers to what is interned.
    pub const NEEDS_STATE: u32 = 2;
}

#[derive(Oneof)]
pub enum Data {
    #[prost(message, tag = "1")]
    Ftrace(FtraceBundle),
    #[prost(message, tag = "11")]
    TrackEvent(TrackEvent),
    #[prost(message, tag = "45")]
    System(SystemInfo),
    #[prost(message, tag = "59")]
    Defaults(PacketDefaults),
    #[prost(message, tag = "60")]
    Track(TrackDescriptor),
    #[prost(message, tag = "66")]
    Sample(PerfSample),
}

#[derive(Message)]
pub struct SystemInfo {
    #[prost(message, required, tag = "1")]
    pub utsname: Utsname,
}

#[derive(Message)]
pub struct Utsname {
    #[prost(string, tag = "1")]
    pub sysname: String,
    #[prost(string, tag = "3")]
    pub release: String,
    #[prost(string, tag = "4")]
    pub machine: String,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, required, tag = "1")]
    pub uuid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, optional, tag = "5")]
    pub parent: Option<u64>,
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(int32, required, tag = "1")]
    pub pid: i32,
    #[prost(string, tag = "6")]
    pub name: String,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(int32, required, tag = "1")]
    pub pid: i32,
    #[prost(int32, required, tag = "2")]
    pub tid: i32,
    #[prost(string, tag = "5")]
    pub name: String,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    pub annotations: Vec<Annotation>,
    #[prost(int32, required, tag = "9")]
    pub kind: i32,
    #[prost(uint64, required, tag = "11")]
    pub track: u64,
    #[prost(string, tag = "23")]
    pub name: String,
    #[prost(fixed64, optional, tag = "47")]
    pub starts_flow: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub ends_flow: Option<u64>,
}

impl TrackEvent {
    pub const BEGIN: i32 = 1;
    pub const END: i32 = 2;
    pub const INSTANT: i32 = 3;
}

#[derive(Message)]
pub struct Annotation {
    #[prost(string, tag = "10")]
    pub name: String,
    #[prost(oneof = "Scalar", tags = "2, 3, 4, 5, 6, 7, 17")]
    pub value: Option<Scalar>,
    #[prost(message, repeated, tag = "11")]
    pub members: Vec<Annotation>,
    #[prost(message, repeated, tag = "12")]
    pub elements: Vec<Annotation>,
}

#[derive(Oneof)]
pub enum Scalar {
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(uint64, tag = "3")]
    Unsigned(u64),
    #[prost(int64, tag = "4")]
    Signed(i64),
    #[prost(double, tag = "5")]
    Double(f64),
    #[prost(string, tag = "6")]
    Text(String),
    #[prost(uint64, tag = "7")]
    Pointer(u64),
    #[prost(uint64, tag = "17")]
    InternedText(u64),
}

#[derive(Message)]
pub struct FtraceBundle {
    #[prost(uint32, required, tag = "1")]
    pub cpu: u32,
    #[prost(message, required, tag = "2")]
    pub event: FtraceEvent,
}

#[derive(Message)]
pub struct FtraceEvent {
    #[prost(uint64, required, tag = "1")]
    pub timestamp: u64,
    #[prost(uint32, required, tag = "2")]
    pub tid: u32,
    #[prost(oneof = "Sched", tags = "4, 20")]
    pub sched: Option<Sched>,
}

#[derive(Oneof)]
pub enum Sched {
    #[prost(message, tag = "4")]
    Switch(SchedSwitch),
    #[prost(message, tag = "20")]
    Waking(SchedWaking),
}

#[derive(Message)]
pub struct SchedSwitch {
    #[prost(string, tag = "1")]
    pub prev_comm: String,
    #[prost(int32, required, tag = "2")]
    pub prev_tid: i32,
    #[prost(int32, required, tag = "3")]
    pub prev_prio: i32,
    #[prost(int64, required, tag = "4")]
    pub prev_state: i64,
    #[prost(string, tag = "5")]
    pub next_comm: String,
    #[prost(int32, required, tag = "6")]
    pub next_tid: i32,
    #[prost(int32, required, tag = "7")]
    pub next_prio: i32,
}

#[derive(Message)]
pub struct SchedWaking {
    #[prost(string, tag = "1")]
    pub comm: String,
    #[prost(int32, required, tag = "2")]
    pub tid: i32,
    #[prost(int32, required, tag = "3")]
    pub prio: i32,
    #[prost(int32, required, tag = "5")]
    pub target_cpu: i32,
}

#[derive(Message)]
pub struct PacketDefaults {
    #[prost(message, required, tag = "12")]
    pub samples: SampleDefaults,
}

#[derive(Message)]
pub struct SampleDefaults {
    #[prost(message, required, tag = "1")]
    pub timebase: Timebase,
}

#[derive(Message)]
pub struct Timebase {
    #[prost(string, tag = "10")]
    pub name: String,
}

#[derive(Message)]
pub struct PerfSample {
    #[prost(uint32, optional, tag = "1")]
    pub cpu: Option<u32>,
    #[prost(uint32, optional, tag = "2")]
    pub pid: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    pub tid: Option<u32>,
    #[prost(uint64, required, tag = "4")]
    pub callstack: u64,
    /// The modes have the kernel's numbers.
    #[prost(int32, required, tag = "5")]
    pub cpu_mode: i32,
    #[prost(uint64, required, tag = "6")]
    pub timebase_count: u64,
}

#[derive(Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = "5")]
    pub function_names: Vec<InternedString>,
    #[prost(message, repeated, tag = "6")]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = "17")]
    pub mapping_paths: Vec<InternedString>,
    #[prost(message, repeated, tag = "19")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "29")]
    pub annotation_texts: Vec<InternedString>,
}

#[derive(Message)]
pub struct InternedString {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, required, tag = "2")]
    pub text: String,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "7")]
    pub path: u64,
}

#[derive(Message)]
pub struct Frame {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub function_name: u64,
    #[prost(uint64, tag = "3")]
    pub mapping: u64,
}

#[derive(Message)]
pub struct Callstack {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// The root comes first.
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    pub frames: Vec<u64>,
}
