//! Samples whose call chains the recorder unwinds, and the frames of interpreted code in those.

use probeline_ctypes::payload::text::escape_into;

use crate::attr::Attr;
use crate::cursor::Cursor;
use crate::kind::CutMark;
use crate::put::Put;
use crate::record::{HEADER_SIZE, MAX_RECORD};
use crate::{Record, Sample};

/// An event whose chains the recorder unwinds has this limit on their frames, unless the user set one.
pub const NO_FRAME_LIMIT: u16 = u16::MAX;

/// The addresses from here on lie above user space, and each stands for a [`ScriptFrame`].
const FIRST_SCRIPT_ADDRESS: u64 = 1 << 56;

/// A line of a function in an interpreted language. In one that was read, the names are escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it")]
pub struct ScriptFrame {
    pub function: String,
    pub file: String,
    pub first_line: u32,
    pub line: u32,
}

impl ScriptFrame {
    /// The address that stands for the frame with this number.
    pub fn address(number: usize) -> u64 {
        FIRST_SCRIPT_ADDRESS + number as u64
    }

    /// The number of the frame that an address would stand for.
    #[inline]
    pub fn number(address: u64) -> Option<usize> {
        u32::try_from(address.checked_sub(FIRST_SCRIPT_ADDRESS)?).ok().map(|it| it as usize)
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put(&[self.first_line, self.line]);
        out.put_counted(self.function.as_bytes()).put_counted(self.file.as_bytes());
    }

    pub(crate) fn decode(body: &mut Cursor<'_>) -> Option<Self> {
        let [first_line, line] = body.read()?;
        let mut text = || {
            let mut text = Vec::new();
            escape_into(&mut text, body.counted_bytes()?);
            String::from_utf8(text).ok()
        };
        Some(Self { function: text()?, file: text()?, first_line, line })
    }
}

/// A sample that has a call chain, user registers and a copy of the stack.
pub struct StackSample<'a> {
    /// Its fields.
    pub fields: Sample<'a>,
    misc: u16,
    /// Its bytes before the call chain, between that and the registers, and behind the stack.
    others: [&'a [u8]; 3],
    /// Its bytes before the stack.
    before_stack: &'a [u8],
}

impl<'a> StackSample<'a> {
    /// `attr` must sample all three.
    pub fn parse(record: Record<'a>, attr: &Attr) -> Option<Self> {
        let (fields, body) = (Sample::parse(record, attr).ok()?, record.body);
        let offset = |part: *const u8| part.addr().checked_sub(body.as_ptr().addr());
        let chain = offset(fields.callchain.as_ptr().cast())?;
        let registers = offset(fields.user_regs.values.as_ptr().cast())?;
        let (before_stack, rest) =
            body.split_at_checked(registers + size_of_val(fields.user_regs.values))?;
        let mut rest = Cursor(rest);
        let size: u64 = rest.read()?;
        rest.bytes(if size == 0 { 0 } else { size + 8 })?;
        let between = body.get(chain + size_of_val(fields.callchain)..registers.checked_sub(8)?)?;
        let others = [body.get(..chain.checked_sub(8)?)?, between, rest.0];
        Some(Self { fields, misc: record.misc, others, before_stack })
    }

    /// Appends it without the part of the stack that the kernel has left unfilled.
    pub fn put_compact(&self, out: &mut Vec<u8>) {
        let stack = &self.fields.user_stack[..self.fields.user_stack.len() & !7];
        let size = (stack.len() as u64).to_ne_bytes();
        let filled = if stack.is_empty() { &[][..] } else { &size };
        put_sample(out, self.misc, &[self.before_stack, &size, stack, filled, self.others[2]]);
    }

    /// How many entries a call chain in its place can have.
    pub fn room_for_chain(&self) -> usize {
        let others: usize = self.others.iter().map(|part| part.len()).sum();
        (MAX_RECORD - HEADER_SIZE).saturating_sub(others + 8) / 8
    }

    /// Appends it with a `chain` that fits, and with neither registers nor stack.
    pub fn put_unwound(&self, chain: &[u64], mark: Option<CutMark>, out: &mut Vec<u8>) {
        let misc = self.misc | mark.map_or(0, CutMark::bits);
        let ([first, between, last], length) = (self.others, (chain.len() as u64).to_ne_bytes());
        put_sample(
            out,
            misc,
            &[first, &length, zerocopy::IntoBytes::as_bytes(chain), between, last],
        );
    }
}

fn put_sample(out: &mut Vec<u8>, misc: u16, parts: &[&[u8]]) {
    let size = HEADER_SIZE + parts.iter().map(|part| part.len()).sum::<usize>();
    out.put(&crate::kind::SAMPLE).put(&[misc, size as u16]);
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;
    use crate::attr::SampleType as S;
    use crate::{Records, Registers, Word};

    fn only(bytes: &[u8]) -> Record<'_> {
        let record = Records::new(bytes).next().unwrap().unwrap();
        assert_eq!(record.size(), bytes.len());
        record
    }

    #[test]
    fn unwinding_changes_only_the_chain_and_leaves_no_stack() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..2000 {
            let optional =
                S::from_bits_truncate(random.u64(..)) & (S::TIME | S::CPU | S::WEIGHT | S::CGROUP);
            let stored =
                Attr { sample_type: S::IP | S::CALLCHAIN | S::RAW | optional, ..Attr::default() };
            let sample_type = stored.sample_type | S::REGS_USER | S::STACK_USER;
            let attr = Attr { sample_type, sample_regs_user: 7, ..stored };
            let mut words =
                |most| Vec::from_iter((0..random.usize(..most)).map(|_| Word::new(random.u64(..))));
            let (chain, new_chain, stack, values) =
                (words(4), words(9), words(3), [Word::new(1); 3]);
            let user_regs = Registers { abi: 2, mask: 7, values: &values };
            let user_regs = if stack.is_empty() { Registers::default() } else { user_regs };
            let plain = Sample { ip: 5, raw: b"four", weight: 8, cgroup: 9, ..Sample::default() };
            let [mut taken, mut compact, mut unwound, mut expected] = [const { Vec::new() }; 4];
            let sample =
                Sample { callchain: &chain, user_regs, user_stack: stack.as_bytes(), ..plain };
            sample.write(&attr, &mut taken).unwrap();
            StackSample::parse(only(&taken), &attr).unwrap().put_compact(&mut compact);
            assert_eq!(compact, taken);

            let sample = StackSample::parse(only(&compact), &attr).unwrap();
            let addresses = Vec::from_iter(new_chain.iter().map(|word| word.get()));
            sample.put_unwound(&addresses, Some(CutMark::Unreadable), &mut unwound);
            Sample { callchain: &new_chain, ..plain }.write(&stored, &mut expected).unwrap();
            assert_eq!(only(&unwound).body, only(&expected).body);
            assert_eq!(CutMark::of(only(&unwound).misc), Some(CutMark::Unreadable));
        }
    }
}
