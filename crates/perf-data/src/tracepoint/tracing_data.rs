//! The section of perf.data that carries the formats of the recorded tracepoints.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::put::Put;
use crate::tracepoint::{ConstantStrings, Format, FormatError, Machine, Printer};

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// Why bytes are not tracing data.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TracingDataError {
    /// The bytes end inside the part named.
    #[error("the tracing data ends inside its {0}")]
    Truncated(&'static str),
    /// The part named has a value that it cannot have.
    #[error("the tracing data has an invalid {0}")]
    Invalid(&'static str),
    /// The version is neither 0.5 nor 0.6.
    #[error("the tracing data has version {0:?}, and only 0.5 and 0.6 are known")]
    Version(String),
    /// One of the formats cannot be read.
    #[error("a tracepoint of the system {system:?} cannot be read: {cause}")]
    Format {
        /// The system that holds the format.
        system: String,
        /// What is wrong with it.
        cause: FormatError,
    },
}

/// A format, with the system that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracepoint {
    /// The first half of the event's name: `sched` in `sched:sched_switch`.
    pub system: Arc<str>,
    /// The second half, the id and the fields.
    pub format: Format,
}

/// Everything that is needed to decode a recording's tracepoint payloads.
#[derive(Clone, Debug)]
pub struct TracingData {
    /// The machine that wrote the payloads.
    pub machine: Machine,
    tracepoints: BTreeMap<u64, Tracepoint>,
    strings: Arc<ConstantStrings>,
}

impl TracingData {
    /// Reads version 0.5 or 0.6, in either byte order. Padding may follow.
    pub fn parse(bytes: &[u8]) -> Result<Self, TracingDataError> {
        let mut reader = Reader { rest: bytes, machine: Machine::NATIVE };
        reader.expect(MAGIC, "magic number")?;
        let version = reader.string("version")?;
        if version != "0.5" && version != "0.6" {
            return Err(TracingDataError::Version(version.chars().take(16).collect()));
        }
        reader.machine.big_endian = reader.number(1, "byte order")? != 0;
        reader.machine.long_size = match reader.number(1, "size of long")? {
            4 => 4,
            8 => 8,
            _ => return Err(TracingDataError::Invalid("size of long")),
        };
        reader.number(4, "page size")?;
        reader.expect(b"header_page\0", "page header")?;
        let page_header = reader.sized(8, "page header")?;
        reader.expect(b"header_event\0", "event header")?;
        reader.sized(8, "event header")?;

        let mut tracepoints = BTreeMap::new();
        reader.system("ftrace".into(), &mut tracepoints)?;
        for _ in 0..reader.number(4, "list of systems")? {
            let system = reader.string("list of systems")?;
            reader.system(system.into(), &mut tracepoints)?;
        }
        reader.sized(4, "kernel symbols")?;
        let strings = Arc::new(ConstantStrings::parse(reader.sized(4, "printk formats")?));
        // Version 0.6 goes on with command names, which a recording's own records supersede.

        let mut machine = reader.machine;
        machine.long_size = kernel_long_size(page_header).unwrap_or(machine.long_size);
        Ok(Self { machine, tracepoints, strings })
    }

    /// The tracepoint whose id is an attr's `config`.
    pub fn get(&self, id: u64) -> Option<&Tracepoint> {
        self.tracepoints.get(&id)
    }

    /// Every tracepoint, in order of id.
    pub fn tracepoints(&self) -> impl Iterator<Item = &Tracepoint> {
        self.tracepoints.values()
    }

    /// Compiles the printer for a tracepoint. Keep it for all of that tracepoint's samples.
    pub fn printer(&self, id: u64) -> Option<Printer> {
        Some(Printer::new(&self.get(id)?.format, self.machine, Arc::clone(&self.strings)))
    }
}

/// The stored size of long is the recorder's, which may be a 32-bit program on a 64-bit kernel.
/// The page header's `commit` field is one of the kernel's own longs.
fn kernel_long_size(page_header: &[u8]) -> Option<usize> {
    let (_, commit) = str::from_utf8(page_header).ok()?.split_once(" commit;")?;
    let (size, _) = commit.split_once("size:")?.1.split_once(';')?;
    size.parse().ok().filter(|size| matches!(size, 4 | 8))
}

struct Reader<'a> {
    rest: &'a [u8],
    machine: Machine,
}

impl<'a> Reader<'a> {
    fn take(&mut self, size: usize, part: &'static str) -> Result<&'a [u8], TracingDataError> {
        self.rest.split_off(..size).ok_or(TracingDataError::Truncated(part))
    }

    fn expect(&mut self, bytes: &[u8], part: &'static str) -> Result<(), TracingDataError> {
        let matches = self.take(bytes.len(), part)? == bytes;
        if matches { Ok(()) } else { Err(TracingDataError::Invalid(part)) }
    }

    fn number(&mut self, size: usize, part: &'static str) -> Result<u64, TracingDataError> {
        let bytes = self.take(size, part)?;
        self.machine.unsigned(bytes).ok_or(TracingDataError::Invalid(part))
    }

    /// A size of `prefix` bytes, then that many bytes.
    fn sized(&mut self, prefix: usize, part: &'static str) -> Result<&'a [u8], TracingDataError> {
        let size = self.number(prefix, part)?;
        self.take(size.try_into().unwrap_or(usize::MAX), part)
    }

    fn string(&mut self, part: &'static str) -> Result<String, TracingDataError> {
        let length = self.rest.iter().position(|&byte| byte == 0);
        let text = self.take(length.ok_or(TracingDataError::Truncated(part))?, part)?;
        self.take(1, part)?;
        Ok(String::from_utf8_lossy(text).into_owned())
    }

    fn system(
        &mut self,
        system: Arc<str>,
        tracepoints: &mut BTreeMap<u64, Tracepoint>,
    ) -> Result<(), TracingDataError> {
        for _ in 0..self.number(4, "formats")? {
            let format = Format::parse(&String::from_utf8_lossy(self.sized(8, "formats")?))
                .map_err(|cause| TracingDataError::Format { system: system.to_string(), cause })?;
            tracepoints.insert(format.id, Tracepoint { system: Arc::clone(&system), format });
        }
        Ok(())
    }
}

/// Writes version 0.6 for this machine, without padding.
///
/// `formats` pairs each system's name with the text of a `format` file, in any order; repeats are
/// stored once. `printk_formats` is that file of tracefs, and may be empty.
pub fn encode(page_size: u32, formats: &[(&str, &str)], printk_formats: &[u8]) -> Vec<u8> {
    let Machine { big_endian, long_size } = Machine::NATIVE;
    let mut out = MAGIC.to_vec();
    out.put(b"0.6\0").put(&[big_endian.into(), long_size as u8]).put(&page_size);
    push_text(out.put(b"header_page\0"), &page_header(page_size, long_size));
    // The event header describes ftrace's ring buffer, which perf events do not pass through.
    push_text(out.put(b"header_event\0"), "");

    let mut formats = formats.to_vec();
    formats.sort_unstable();
    formats.dedup();
    let (ftrace, others): (Vec<_>, Vec<_>) =
        formats.into_iter().partition(|&(system, _)| system == "ftrace");
    push_formats(&mut out, &ftrace);
    let systems = others.chunk_by(|a, b| a.0 == b.0);
    out.put(&(systems.clone().count() as u32));
    for formats in systems {
        push_formats(out.put(formats[0].0).put(&0_u8), formats);
    }

    out.put_counted(b""); // Kernel symbols.
    out.put_counted(printk_formats);
    push_text(&mut out, ""); // Command names.
    out
}

/// The layout of a page of ftrace's ring buffer, from which readers take the kernel's word size.
fn page_header(page_size: u32, long_size: usize) -> String {
    let data = 8 + long_size;
    [
        ("u64 timestamp", 0, 8, 0),
        ("local_t commit", 8, long_size, 1),
        ("int overwrite", 8, 1, 1),
        ("char data", data, (page_size as usize).saturating_sub(data), 0),
    ]
    .map(|(field, offset, size, signed)| {
        format!("\tfield: {field};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n")
    })
    .concat()
}

fn push_formats(out: &mut Vec<u8>, formats: &[(&str, &str)]) {
    out.put(&(formats.len() as u32));
    for (_, text) in formats {
        push_text(out, text);
    }
}

fn push_text(out: &mut Vec<u8>, text: &str) {
    out.put(&(text.len() as u64)).put(text);
}
