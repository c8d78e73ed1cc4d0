//! Strings, numbers and typed values.

use probeline_ctypes::payload::Value;

use crate::text::Text;

/// A buffer that JSON is appended to.
pub trait Json: Text {
    /// Valid UTF-8 keeps its meaning. Each other byte becomes the text `\xNN`.
    fn string(&mut self, text: impl AsRef<[u8]>);

    /// Writes an address as a string, since most readers of JSON would round so large a number.
    fn address(&mut self, address: u64) {
        self.put("\"0x");
        self.hex(address, 0, b'0');
        self.put("\"");
    }

    /// Two digits for each byte, with `between` between them.
    fn hex_bytes(&mut self, bytes: &[u8], between: &str) {
        for (index, &byte) in bytes.iter().enumerate() {
            self.put(if index == 0 { "" } else { between });
            self.hex(byte.into(), 2, b'0');
        }
    }

    /// Writes a value. Returns `None`, and leaves the text unfinished, if the buffer grows beyond
    /// `limit`.
    fn value(&mut self, value: Value<'_>, limit: usize) -> Option<()>;

    /// The same for an object. A member with no value is null.
    fn object<'a>(
        &mut self,
        members: impl Iterator<Item = (&'a str, Option<Value<'a>>)>,
        limit: usize,
    ) -> Option<()> {
        self.put("{");
        for (index, (name, value)) in members.enumerate() {
            self.put(if index == 0 { "" } else { "," });
            self.string(name);
            self.put(":");
            match value {
                Some(value) => self.value(value, limit)?,
                None => self.put("null"),
            }
        }
        self.put("}");
        Some(())
    }
}

impl Json for Vec<u8> {
    #[inline]
    fn string(&mut self, text: impl AsRef<[u8]>) {
        let text = text.as_ref();
        let is_plain = |byte| matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\');
        self.push(b'"');
        if text.iter().fold(true, |plain, &byte| plain & is_plain(byte)) {
            self.put(text);
        } else {
            escape(self, text);
        }
        self.push(b'"');
    }

    fn value(&mut self, value: Value<'_>, limit: usize) -> Option<()> {
        let is_finite = match value {
            Value::Float(number) => number.is_finite(),
            Value::Double(number) => number.is_finite(),
            _ => true,
        };
        match value {
            Value::Text(text) => self.string(text),
            Value::Enum(_, Some(name)) => self.string(name),
            Value::Pointer(address) => self.address(address),
            Value::Struct(fields) => {
                self.object(fields.map(|(name, value)| (name, Some(value))), limit)?
            }
            Value::Array(elements) => {
                self.push(b'[');
                for (index, element) in elements.enumerate() {
                    self.put(if index == 0 { "" } else { "," });
                    self.value(element, limit)?;
                }
                self.push(b']');
            }
            _ if matches!(value, Value::Wide(_)) || !is_finite => {
                self.push(b'"');
                value.write(self);
                self.push(b'"');
            }
            _ => value.write(self),
        }
        (self.len() <= limit).then_some(())
    }
}

/// JSON would let DEL and the C1 controls through, and terminals act on those.
fn escape(out: &mut Vec<u8>, text: &[u8]) {
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => out.put([b'\\', character as u8]),
                '\n' => out.put("\\n"),
                // Some readers end a line at the last two.
                '\0'..'\x20' | '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' => {
                    out.put("\\u");
                    out.hex(character.into(), 4, b'0');
                }
                _ => out.put(character.encode_utf8(&mut [0; 4])),
            }
        }
        for &byte in chunk.invalid() {
            out.put("\\\\x");
            out.hex(byte.into(), 2, b'0');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_become_a_string_that_keeps_their_text() {
        let mut rng = fastrand::Rng::with_seed(6);
        let pieces = ["\"", "\\", "\n", "\0", "\x1b", "\x7f", "\u{9b}", "\u{2028}", "é", "a", "🔥"];
        for _ in 0..3000 {
            let (mut bytes, mut expected) = (Vec::new(), String::new());
            for _ in 0..rng.usize(..6) {
                let piece = pieces.get(rng.usize(..=pieces.len()));
                bytes.put(piece.map_or(&b"\xff"[..], |piece| piece.as_bytes()));
                expected += piece.unwrap_or(&"\\xff");
            }
            let mut json = Vec::new();
            json.string(&bytes);
            assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), expected);
            assert!(!str::from_utf8(&json).unwrap().contains(char::is_control));
        }
    }

    #[test]
    fn what_json_has_no_number_for_is_a_string() {
        let values = [
            (Value::Double(f64::NAN), "\"NaN\""),
            (Value::Float(f32::NEG_INFINITY), "\"-inf\""),
            (Value::Double(1e300), "1e300"),
            (Value::Wide(1 << 64), "\"0x10000000000000000\""),
            (Value::Unsigned(u64::MAX), "18446744073709551615"),
            (Value::Enum(-3, None), "-3"),
        ];
        for (value, expected) in values {
            let mut json = Vec::new();
            json.value(value, usize::MAX).unwrap();
            assert_eq!(str::from_utf8(&json).unwrap(), expected);
        }
    }
}
