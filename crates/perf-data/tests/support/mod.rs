//! Builds small formats together with a payload for them.

use std::sync::Arc;

use probeline_perf_data::tracepoint::{ConstantStrings, Format, Machine, Printer};

pub const LITTLE_64: Machine = Machine { big_endian: false, long_size: 8 };

const STRINGS: &[u8] = b"0xc0de : \"Start\"\n0xc0df : \"End\\n\"\n";

pub struct Event {
    pub machine: Machine,
    pub payload: Vec<u8>,
    lines: String,
}

impl Event {
    pub fn new() -> Self {
        Self::on(LITTLE_64)
    }

    pub fn on(machine: Machine) -> Self {
        let empty = Self { machine, payload: Vec::new(), lines: String::new() };
        empty.field("unsigned short common_type", false, &[0; 2])
    }

    pub fn field(mut self, declaration: &str, signed: bool, bytes: &[u8]) -> Self {
        let (offset, size, signed) = (self.payload.len(), bytes.len(), u8::from(signed));
        self.lines +=
            &format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n");
        self.payload.extend_from_slice(bytes);
        self
    }

    /// Adds a `__data_loc` or `__rel_loc` field, with its data right behind it.
    pub fn dynamic(self, declaration: &str, data: &[u8]) -> Self {
        let offset = if declaration.starts_with("__rel_loc") { 0 } else { self.payload.len() + 4 };
        let location = (data.len() << 16 | offset) as u32;
        let bytes =
            if self.machine.big_endian { location.to_be_bytes() } else { location.to_le_bytes() };
        let mut event = self.field(declaration, false, &bytes);
        event.payload.extend_from_slice(data);
        event
    }

    pub fn printer(&self, print_fmt: &str) -> Printer {
        let text = format!("name: demo\nID: 1\nformat:\n{}\nprint fmt: {print_fmt}\n", self.lines);
        let strings = Arc::new(ConstantStrings::parse(STRINGS));
        Printer::new(&Format::parse(&text).unwrap(), self.machine, strings)
    }

    pub fn print(&self, print_fmt: &str) -> String {
        print(&self.printer(print_fmt), &self.payload)
    }
}

/// Prints with one symbol, `vfs_read`, from 0x1000 to 0x2000.
pub fn print(printer: &Printer, payload: &[u8]) -> String {
    let mut out = b"earlier text ".to_vec();
    printer.print(&mut out, payload, &mut |address, out| {
        (0x1000..0x2000).contains(&address).then(|| {
            out.extend_from_slice(b"vfs_read");
            address - 0x1000
        })
    });
    String::from_utf8(out).unwrap().strip_prefix("earlier text ").unwrap().to_owned()
}
