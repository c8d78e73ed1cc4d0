//! The kernel's constant strings, which payloads refer to by address.

use std::collections::HashMap;

/// The table in tracefs's `printk_formats`.
#[derive(Debug, Default)]
pub struct ConstantStrings(HashMap<u64, Box<[u8]>>);

impl ConstantStrings {
    /// Reads lines of `0xADDRESS : "text"`. An address on any other line prints as a number.
    pub fn parse(text: &[u8]) -> Self {
        Self(text.split(|&byte| byte == b'\n').filter_map(parse_line).collect())
    }

    /// The string at this address, with newlines, tabs and quotes as tracefs spells them.
    pub fn get(&self, address: u64) -> Option<&[u8]> {
        self.0.get(&address).map(|text| &**text)
    }
}

fn parse_line(line: &[u8]) -> Option<(u64, Box<[u8]>)> {
    let (address, text) = line.split_at(line.iter().position(|&byte| byte == b':')?);
    let address = str::from_utf8(address).ok()?.trim().strip_prefix("0x")?;
    let text = text.strip_prefix(b":")?.trim_ascii().strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    let text = text.strip_suffix(b"\\n").unwrap_or(text);
    Some((u64::from_str_radix(address, 16).ok()?, text.into()))
}
