//! Splits a slice or a stream into records, with the payloads that follow some of them.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use crate::cursor::Cursor;
use crate::error::{Corruption, Error};
use crate::kind;
use crate::limit::{self, Limit};
use crate::record::{HEADER_SIZE, Record, parse_header};

/// The most text that may follow the records of a pipe without counting as damage.
const MAX_STRAY_TEXT: usize = 64 << 10;

/// What comes next in a recording.
pub(super) enum Step<'a> {
    /// A record. A tracing data record has the data as its body.
    Record(Record<'a>),
    /// A compressed record of this type. The records that it completes follow.
    Compressed(u32),
    /// The end of those records.
    EndOfCompressed,
    /// The end of the recording. Text follows it if perf's messages went to the same pipe.
    End { has_stray_text: bool },
}

pub(super) enum Input<'a> {
    Slice { file: &'a [u8], rest: Range<usize>, is_pipe: bool },
    Stream { input: BufReader<Box<dyn Read + 'a>>, offset: u64, buffer: Vec<u8> },
}

impl<'a> Input<'a> {
    /// The whole recording, if records can be borrowed from it.
    pub fn file(&self) -> Option<&'a [u8]> {
        match self {
            Self::Slice { file, .. } => Some(file),
            Self::Stream { .. } => None,
        }
    }

    /// The offset of the next record.
    pub fn offset(&self) -> u64 {
        match self {
            Self::Slice { rest, .. } => rest.start as u64,
            Self::Stream { offset, .. } => *offset,
        }
    }

    /// The next stored record, which may be a compressed one, or the end.
    #[inline]
    pub fn next(&mut self) -> Result<Step<'_>, Error> {
        match self {
            Self::Slice { file, rest, is_pipe } => next_in_slice(file, rest, *is_pipe),
            Self::Stream { input, offset, buffer } => next_in_stream(input, offset, buffer),
        }
    }
}

#[inline]
fn next_in_slice<'a>(
    file: &'a [u8],
    rest: &mut Range<usize>,
    is_pipe: bool,
) -> Result<Step<'a>, Error> {
    let offset = rest.start as u64;
    let bytes = &file[rest.clone()];
    let cut = || Error::Truncated { part: "a record", offset };
    let mut record = match Record::first(bytes) {
        Ok(Some(record)) => record,
        Ok(None) if bytes.is_empty() => return Ok(Step::End { has_stray_text: false }),
        Ok(None) => return Err(cut()),
        Err(_) if is_pipe && is_text(bytes) => return Ok(Step::End { has_stray_text: true }),
        Err(damage) => return Err(damage.at(offset)),
    };
    let payload_len = payload_len(record).map_err(|damage| damage.at(offset))?;
    let payload = Cursor(&bytes[record.size()..]).bytes(payload_len).ok_or_else(cut)?;
    rest.start += record.size() + payload.len();
    if record.kind == kind::HEADER_TRACING_DATA {
        record.body = payload;
    }
    Ok(Step::Record(record))
}

fn next_in_stream<'a>(
    input: &mut impl Read,
    next_offset: &mut u64,
    buffer: &'a mut Vec<u8>,
) -> Result<Step<'a>, Error> {
    let offset = *next_offset;
    let failed = |source| Error::Io { source, offset };
    let cut = || Error::Truncated { part: "a record", offset };
    let whole = |read: io::Result<bool>| if read.map_err(failed)? { Ok(()) } else { Err(cut()) };

    buffer.clear();
    append(input, HEADER_SIZE as u64, buffer).map_err(failed)?;
    let Some(&header) = buffer.first_chunk() else {
        return if buffer.is_empty() {
            Ok(Step::End { has_stray_text: false })
        } else {
            Err(cut())
        };
    };
    let (kind, misc, len) = match parse_header(header) {
        Ok(fields) => fields,
        Err(damage) => {
            if is_text(buffer) {
                append(input, MAX_STRAY_TEXT as u64, buffer).map_err(failed)?;
            }
            let end = Step::End { has_stray_text: true };
            return if is_text(buffer) { Ok(end) } else { Err(damage.at(offset)) };
        }
    };
    buffer.clear();
    whole(append(input, len as u64, buffer))?;

    let payload_len =
        payload_len(Record { kind, misc, body: buffer }).map_err(|damage| damage.at(offset))?;
    if kind == kind::HEADER_TRACING_DATA {
        buffer.clear();
        whole(append(input, payload_len, buffer))?;
    } else if payload_len != 0 {
        let skipped = io::copy(&mut input.take(payload_len), &mut io::sink());
        whole(skipped.map(|len| len == payload_len))?;
    }
    *next_offset += (HEADER_SIZE + len) as u64 + payload_len;
    Ok(Step::Record(Record { kind, misc, body: buffer }))
}

/// Appends up to `len` bytes, and says whether there were that many.
pub(super) fn append(input: &mut impl Read, len: u64, buffer: &mut Vec<u8>) -> io::Result<bool> {
    Ok(input.take(len).read_to_end(buffer)? as u64 == len)
}

/// How many bytes follow `record` without being counted in its size.
#[inline]
fn payload_len(record: Record<'_>) -> Result<u64, Corruption> {
    let (mut body, short) = (Cursor(record.body), Corruption::ShortRecord(record.kind));
    match record.kind {
        kind::HEADER_TRACING_DATA => match body.read::<u32>().ok_or(short)? {
            len if len as usize > limit::TRACING_DATA => Err(Limit::TracingData.into()),
            len => Ok(len.into()),
        },
        kind::AUXTRACE => body.read().ok_or(short),
        _ => Ok(0),
    }
}

fn is_text(bytes: &[u8]) -> bool {
    bytes.len() <= MAX_STRAY_TEXT
        && bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
}
