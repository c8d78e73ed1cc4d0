//! `jit-PID.dump`: a log of generated functions, with their times, code, lines and unwind tables.

use std::mem;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::elf::{self, Function};
use crate::range_map::RangeMap;
use crate::{Binary, Spelling};

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER_SIZE: usize = 40;
const RECORD_HEADER_SIZE: usize = 16;
/// The flag of a dump whose times are the processor's own, such as the TSC.
const ARCH_TIMESTAMP: u64 = 1;

/// V8 and LLVM add the size of an ELF header to each line's address, to make up for an old fault in perf.
const SKEW: u64 = 0x40;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
const UNWINDING_INFO: u32 = 4;

/// Why a dump, or the rest of one, cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum DumpError {
    #[error("it is not a jitdump file in this machine's byte order")]
    NotADump,
    #[error("it is cut short or damaged at offset {0:#x}")]
    Damaged(usize),
}

/// A jitdump file.
pub struct JitDump {
    file: Vec<u8>,
    /// The offset of the first record that has not been read.
    next_record: usize,
    log: Log,
    by_address: RangeMap<usize>,
    pid: u32,
    /// Whether its times are on the clock that `record -k mono` uses, as far as it says.
    pub has_usual_clock: bool,
    /// What ended the reading early.
    pub fault: Option<DumpError>,
}

/// A function at one place. One that moves has several.
pub struct JitCode {
    /// When it was put there.
    pub time: u64,
    /// Where its code lies.
    pub addresses: Range<u64>,
    /// The number that the compiler gave it.
    pub index: u64,
    parts: Parts,
    binary: OnceLock<Option<Box<Binary>>>,
}

/// Where the file has each part of a function.
#[derive(Clone, Default)]
struct Parts {
    /// When it was first loaded.
    time: u64,
    load: Range<usize>,
    lines: Range<usize>,
    unwinding: Range<usize>,
}

impl JitDump {
    /// The offset of the code in each of the files from [`Self::image`].
    pub const CODE_OFFSET: u64 = elf::CODE_OFFSET;

    /// Reads the records, up to any that is damaged.
    pub fn parse(file: Vec<u8>) -> Result<Self, DumpError> {
        let mut header = Fields(&file);
        let mut read_header = || {
            let [magic, _version, size, _machine, _, pid] = header.words()?;
            let [_time, flags] = header.longs()?;
            let size = size as usize;
            (magic == MAGIC && size >= FILE_HEADER_SIZE).then_some((size, pid, flags))
        };
        let (next_record, pid, flags) = read_header().ok_or(DumpError::NotADump)?;
        let has_usual_clock = flags & ARCH_TIMESTAMP == 0;
        let (log, by_address, fault) = Default::default();
        let mut dump = Self { file, next_record, log, by_address, pid, has_usual_clock, fault };
        dump.extend(&[]);
        Ok(dump)
    }

    /// Adds what was appended to the file. That may complete a record that was cut short.
    pub fn extend(&mut self, more: &[u8]) {
        self.file.extend_from_slice(more);
        self.fault = None;
        while self.next_record < self.file.len() && self.fault.is_none() {
            match self.log.read_record(&self.file, self.next_record) {
                Some(next) => self.next_record = next,
                None => self.fault = Some(DumpError::Damaged(self.next_record)),
            }
        }
        let code = &mut self.log.code;
        code.retain(|code| !code.addresses.is_empty());
        code.sort_by_key(|code| code.time);
        self.by_address = code.iter().map(|code| code.addresses.clone()).zip(0..).collect();
    }

    /// Every function, in order of time.
    pub fn code(&self) -> &[JitCode] {
        &self.log.code
    }

    /// The functions that were ever at `address`, and the offset into each.
    pub fn history(&self, address: u64) -> impl Iterator<Item = (&JitCode, u64)> {
        self.by_address.find(address).map(|(&index, offset)| (&self.log.code[index], offset))
    }

    /// A dump with only the functions that were ever at addresses which `is_needed`.
    pub fn excerpt(&self, is_needed: impl Fn(&Range<u64>) -> bool) -> Vec<u8> {
        let mut out = self.file[..FILE_HEADER_SIZE].to_vec();
        out[8..12].copy_from_slice(&(FILE_HEADER_SIZE as u32).to_ne_bytes());
        let whole = |body: &Range<usize>| &self.file[body.start - RECORD_HEADER_SIZE..body.end];
        for code in self.code().iter().filter(|code| is_needed(&code.addresses)) {
            let Parts { lines, unwinding, load, .. } = &code.parts;
            for part in [lines, unwinding].into_iter().filter(|part| !part.is_empty()) {
                out.extend_from_slice(whole(part));
            }
            // A function that has moved is loaded anew at that time and place.
            let start = out.len();
            out.extend_from_slice(whole(load));
            out[start + 8..][..8].copy_from_slice(&code.time.to_ne_bytes());
            out[start + RECORD_HEADER_SIZE + 16..][..8]
                .copy_from_slice(&code.addresses.start.to_ne_bytes());
        }
        out
    }

    /// [`Self::image`], made and loaded on first use.
    pub fn binary<'a>(&self, code: &'a JitCode, spelling: Spelling) -> Option<&'a Binary> {
        let load = || Binary::from_bytes(Arc::new(self.image(code)?), None).ok();
        code.binary.get_or_init(|| Some(Box::new(load()?.spelled(spelling)))).as_deref()
    }

    /// The size of the code, and of any unwind table that the compiler left room for after it.
    pub fn mapped_size(&self, code: &JitCode) -> u64 {
        let size = code.addresses.end - code.addresses.start;
        match Fields(&self.file[code.parts.unwinding.clone()]).longs() {
            Some([_, _, table @ (1..)]) => (size.saturating_add(7) & !7).saturating_add(table),
            _ => size,
        }
    }

    /// The build id of [`Self::image`].
    pub fn build_id(&self, code: &JitCode) -> Vec<u8> {
        let (time, index) = (code.parts.time.to_le_bytes(), code.index.to_le_bytes());
        [&time[..], &index, &self.pid.to_le_bytes()].concat()
    }

    /// An ELF file that holds the function and all that is known of it.
    pub fn image(&self, code: &JitCode) -> Option<Vec<u8>> {
        let bytes = &self.file[..];
        let [_, _, _, machine] = Fields(bytes).words()?;
        let load = Load::read(&bytes[code.parts.load.clone()])?;
        let mut unwinding = Fields(&bytes[code.parts.unwinding.clone()]);
        // Whatever the specification says, compilers write the table and then its index.
        let unwinding = unwinding.longs().and_then(|[size, index_size, _mapped]| {
            unwinding.bytes(size)?.split_at_checked(size.checked_sub(index_size)? as usize)
        });
        let skew = if self.log.is_skewed() { SKEW } else { 0 };
        let mut lines = lines(Fields(&bytes[code.parts.lines.clone()])).unwrap_or_default();
        lines.retain_mut(|(offset, file, _)| {
            *offset = offset.wrapping_sub(skew);
            *offset < load.code.len() as u64 && !file.is_empty()
        });
        lines.sort_by_key(|&(offset, ..)| offset);
        elf::write(&Function {
            machine: machine as u16,
            build_id: &self.build_id(code),
            name: load.name,
            code: load.code,
            lines: &lines,
            unwinding: unwinding.unwrap_or_default(),
        })
    }
}

#[derive(Default)]
struct Log {
    code: Vec<JitCode>,
    by_index: FxHashMap<u64, Parts>,
    /// Lines come before their function and name its address. Unwind tables come just before it.
    lines: FxHashMap<u64, Range<usize>>,
    unwinding: Range<usize>,
    /// Whether any line begins within [`SKEW`] bytes of its function's start.
    has_early_line: bool,
    /// Whether any line begins within [`SKEW`] bytes after its function's end.
    has_late_line: bool,
}

impl Log {
    /// A compiler adds [`SKEW`] to all its lines or to none, and does not say which.
    fn is_skewed(&self) -> bool {
        self.has_late_line && !self.has_early_line
    }

    /// Returns the offset of the next record.
    fn read_record(&mut self, file: &[u8], offset: usize) -> Option<usize> {
        let mut header = Fields(&file[offset..]);
        let ([kind, size], [time]) = (header.words()?, header.longs()?);
        let place = offset + RECORD_HEADER_SIZE..offset + size as usize;
        let mut body = Fields(file.get(place.clone())?);
        let mut add = |address: u64, size, index, parts| {
            let (addresses, binary) = (address..address.checked_add(size)?, OnceLock::new());
            self.code.push(JitCode { time, addresses, index, parts, binary });
            Some(())
        };
        match kind {
            CODE_LOAD => {
                let Load { address, index, code, .. } = Load::read(body.0)?;
                let lines = self.lines.remove(&address).unwrap_or_default();
                if !self.has_early_line {
                    let size = code.len() as u64;
                    for (offset, ..) in
                        self::lines(Fields(&file[lines.clone()])).unwrap_or_default()
                    {
                        self.has_early_line |= offset < SKEW;
                        self.has_late_line |= (size + 1..=size + SKEW).contains(&offset);
                    }
                }
                let unwinding = mem::take(&mut self.unwinding);
                let parts = Parts { time, load: place.clone(), lines, unwinding };
                self.by_index.insert(index, parts.clone());
                add(address, code.len() as u64, index, parts)?;
            }
            CODE_MOVE => {
                let [_task, _, _old, address, size, index] = body.longs()?;
                add(address, size, index, self.by_index.get(&index)?.clone())?;
            }
            DEBUG_INFO => drop(self.lines.insert(body.longs::<1>()?[0], place.clone())),
            UNWINDING_INFO => self.unwinding = place.clone(),
            _ => {}
        }
        Some(place.end)
    }
}

struct Load<'a> {
    address: u64,
    index: u64,
    name: &'a [u8],
    code: &'a [u8],
}

impl<'a> Load<'a> {
    fn read(body: &'a [u8]) -> Option<Self> {
        let mut body = Fields(body);
        let [_task, _, address, size, index] = body.longs()?;
        Some(Self { address, index, name: body.text()?, code: body.bytes(size)? })
    }
}

/// Each offset in the function's code at which a line begins, with its file and number.
fn lines(mut body: Fields<'_>) -> Option<Vec<(u64, &[u8], u32)>> {
    const SAME_FILE: &[u8] = &[0xff];
    /// One name can serve any number of lines, and is looked up for each.
    const LONGEST_PATH: usize = 4096;

    let [start, count] = body.longs()?;
    let (mut lines, mut file) = (Vec::new(), &[][..]);
    for _ in 0..count {
        let ([address], [line, _column], name) = (body.longs()?, body.words()?, body.text()?);
        file = if name == SAME_FILE { file } else { name.get(..LONGEST_PATH).unwrap_or(name) };
        lines.push((address.wrapping_sub(start), file, line));
    }
    Some(lines)
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, size: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(size).ok()?)
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let size = self.0.iter().position(|&byte| byte == 0)?;
        Some(&self.bytes(size as u64 + 1)?[..size])
    }

    fn words<const N: usize>(&mut self) -> Option<[u32; N]> {
        Some(self.bytes(4 * N as u64)?.as_chunks().0.first_chunk()?.map(u32::from_ne_bytes))
    }

    fn longs<const N: usize>(&mut self) -> Option<[u64; N]> {
        Some(self.bytes(8 * N as u64)?.as_chunks().0.first_chunk()?.map(u64::from_ne_bytes))
    }
}
