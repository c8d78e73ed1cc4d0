//! The strings and buffers that a system call's tracepoint records, from Linux 6.19.
//!
//! The kernel adds them only to its own record. A program's context has just the arguments, and is
//! followed by the kernel's stack, so the emitter copies them from the task as the kernel would.

use probeline_perf_data::tracepoint::{Field, FieldKind, Format};
use probeline_symbols::probes::fetch::Memory;
use probeline_sys::bpf::instruction::{
    FRAME, Instruction, R0, R1, R2, R3, R4, R5, R6 as CONTEXT, R7 as PAYLOAD, R8 as LENGTH,
    R9 as SIZE,
};

use super::assembler::Assembler;
use super::assembler::Condition::*;
use super::assembler::Operation::*;
use super::assembler::Width::*;
use crate::helper::Helper;

/// The strings that need no NUL, each with the argument that counts it. The formats do not tell.
const COUNTED_STRINGS: [(&str, &str); 3] = [
    ("sys_enter_kexec_file_load", "cmdline_len"),
    ("sys_enter_setdomainname", "len"),
    ("sys_enter_sethostname", "len"),
];
/// What follows a string that was cut.
const ELLIPSIS: [u8; 4] = *b"...\0";

/// Whether this is the format of a tracepoint in `syscalls`.
pub(super) fn is_of_call(format: &Format) -> bool {
    format.field("__syscall_nr").is_some()
}

/// One string or buffer. Each member is the offset of a field.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct CallData {
    /// The `__data_loc` word that says where it is in the record.
    location: i16,
    /// The argument that points to it.
    pointer: i16,
    /// The argument that counts its bytes, unless it ends at a NUL.
    count: Option<i16>,
}

impl CallData {
    /// Those that a format has. The one that `buf` points to is called `__buf_val`.
    pub fn all_of(format: &Format) -> Vec<Self> {
        let counted = COUNTED_STRINGS.iter().find(|(call, _)| *call == format.name);
        let describe = |field: &Field| {
            let pointer = format.field(field.name.strip_prefix("__")?.strip_suffix("_val")?)?;
            let is_buffer =
                format.print_fmt.contains(&format!("__print_dynamic_array({},", field.name));
            let count = match counted {
                Some((_, name)) => Some(format.field(name)?),
                None if is_buffer => {
                    let mut arguments =
                        format.fields.iter().filter(|it| it.kind == FieldKind::Scalar);
                    Some(arguments.find(|it| it.offset > pointer.offset)?)
                }
                None => None,
            };
            Some(Self {
                location: field.offset as i16,
                pointer: pointer.offset as i16,
                count: count.map(|count| count.offset as i16),
            })
        };
        let is_data = |field: &&Field| field.kind == FieldKind::DataLoc && is_of_call(format);
        format.fields.iter().filter(is_data).filter_map(describe).collect()
    }

    /// Appends at most `limit` of its bytes to the payload. It is empty if it cannot be read.
    pub fn append(&self, code: &mut Assembler, limit: u8) {
        let (known, limit) = (code.label(), i32::from(limit));
        code.set(SIZE, 0);
        code.set_sum(R1, PAYLOAD, LENGTH);
        code.load(U64, R3, PAYLOAD, self.pointer);
        if let Some(count) = self.count {
            code.load(U64, SIZE, PAYLOAD, count);
            code.limit(SIZE, limit);
            code.set(R2, SIZE);
            code.call(Helper::bpf_probe_read_user);
            code.jump_if(R0, Equal, 0, known);
            code.set(SIZE, 0);
        } else if limit > 0 {
            let is_whole = code.label();
            // One character more tells whether the string has to be cut.
            code.set(R2, limit + 2);
            code.read_string(Memory::User);
            code.jump_if(R0, BelowSigned, 1, known);
            code.set(SIZE, R0);
            code.set_sum(R1, PAYLOAD, LENGTH);
            (0..limit).step_by(4).for_each(|offset| replace_unprintable(code, offset as i16));
            code.jump_if(SIZE, AtMost, limit + 1, is_whole);
            code.store(U32, R1, limit as i16, i32::from_ne_bytes(ELLIPSIS));
            code.set(SIZE, limit + ELLIPSIS.len() as i32);
            code.place(is_whole);
            code.apply(Add, R1, SIZE);
            code.store(U8, R1, -1, 0);
        }
        code.place(known);
        code.store(U16, PAYLOAD, self.location, LENGTH);
        code.store(U16, PAYLOAD, self.location + 2, SIZE);
        code.apply(Add, LENGTH, SIZE);
    }
}

/// Turns each control character of Latin-1 among the four bytes at `r1 + offset` into a dot.
///
/// The bytes are tested together, in their top bits, since a branch for each is slow to verify.
fn replace_unprintable(code: &mut Assembler, offset: i16) {
    let each = |byte| i32::from_ne_bytes([byte; 4]);
    code.load(U32, R2, R1, offset);
    code.set(R3, R2);
    code.apply(And, R3, each(0x7f));
    // Of the bytes below 0x80, only DEL carries.
    code.set_sum(R4, R3, each(1));
    code.apply(Or, R4, R2);
    code.apply(Xor, R4, R2);
    // Those whose low bits are below a space do not.
    code.apply(Add, R3, each(0x80 - b' '));
    code.apply(Xor, R3, -1);
    code.apply(Or, R3, R4);
    code.apply(ShiftRight, R3, 7);
    code.apply(And, R3, each(1));
    code.apply(Multiply, R3, 0xff);
    code.set(R5, R2);
    code.apply(Xor, R5, each(b'.'));
    code.apply(And, R5, R3);
    code.apply(Xor, R2, R5);
    code.store(U32, R1, offset, R2);
}

/// A sleepable program that pages in what the emitter of this tracepoint copies, if that is anything.
///
/// The kernel's own copy may take a page fault, and the emitter's may not.
pub fn pager(format: &Format, limit: u8) -> Option<Vec<Instruction>> {
    let all = CallData::all_of(format);
    if all.is_empty() || limit == 0 {
        return None;
    }
    let (mut code, limit) = (Assembler::default(), i32::from(limit));
    code.set(CONTEXT, R1);
    for data in all {
        let read = |code: &mut Assembler, helper| {
            code.set_sum(R1, FRAME, -((limit + 2 + 7) & !7));
            code.load(U64, R3, CONTEXT, data.pointer);
            code.call(helper);
        };
        let done = code.label();
        if let Some(count) = data.count {
            code.load(U64, R2, CONTEXT, count);
            code.limit(R2, limit);
        } else {
            // The next page is touched only if the string goes on there.
            code.set(R2, 1);
            read(&mut code, Helper::bpf_copy_from_user);
            code.set(R2, limit + 2);
            read(&mut code, Helper::bpf_probe_read_user_str);
            code.jump_if(R0, AtMost, limit + 2, done);
            code.set(R2, limit + 2);
        }
        read(&mut code, Helper::bpf_copy_from_user);
        code.place(done);
    }
    code.return_with(0);
    Some(code.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The data of a call with these arguments, of which the one called `data` has a field.
    fn data_of(call: &str, arguments: &[&str], print_fmt: &str) -> Vec<CallData> {
        let mut text = format!("name: sys_enter_{call}\nID: 1\n");
        text += "field:int __syscall_nr; offset:8; size:4;\n";
        for (offset, name) in (16..).step_by(8).zip(arguments) {
            text += &format!("field:long {name}; offset:{offset}; size:8;\n");
        }
        let end = 16 + 8 * arguments.len();
        text += &format!("field:__data_loc char[] __data_val; offset:{end}; size:4;\n");
        CallData::all_of(&Format::parse(&format!("{text}\nprint fmt: {print_fmt}")).unwrap())
    }

    #[test]
    fn each_field_is_traced_back_to_its_arguments() {
        let (string, buffer) = ("__get_str(__data_val)", "__print_dynamic_array(__data_val, 1)");
        assert_eq!(
            data_of("openat", &["dfd", "data", "flags"], string),
            [CallData { location: 40, pointer: 24, count: None }]
        );
        assert_eq!(
            data_of("pwrite64", &["fd", "data", "count", "pos"], buffer),
            [CallData { location: 48, pointer: 24, count: Some(32) }]
        );
        assert_eq!(
            data_of("kexec_file_load", &["cmdline_len", "data", "flags"], string),
            [CallData { location: 40, pointer: 24, count: Some(16) }]
        );
        // What cannot be traced back stays empty in the sample.
        assert_eq!(data_of("future", &["fd", "other"], string), []);
        assert_eq!(data_of("future", &["fd", "data"], buffer), []);
    }
}
