//! Writing of packed, unaligned fields.

use zerocopy::{Immutable, IntoBytes};

use crate::attr::{Attr, SampleType};

/// Appends values in native byte order.
pub(crate) trait Put {
    fn put<T: IntoBytes + Immutable + ?Sized>(&mut self, value: &T) -> &mut Self;

    /// A 32-bit length, then `bytes` without padding.
    fn put_counted(&mut self, bytes: &[u8]) -> &mut Self {
        self.put(&(bytes.len() as u32)).put(bytes)
    }

    /// The values of those one-word `fields` that `attr` samples.
    fn put_sampled(&mut self, attr: &Attr, fields: &[(SampleType, u64)]) -> &mut Self {
        for (_, value) in fields.iter().filter(|(field, _)| attr.sample_type.intersects(*field)) {
            self.put(value);
        }
        self
    }

    /// Text and a NUL, padded to whole words.
    fn put_text(&mut self, text: &[u8]) -> &mut Self {
        self.put(text).put(&[0_u8; 8][text.len() % 8..])
    }

    /// [`Put::put_text`] after its length.
    fn put_string(&mut self, text: &[u8]) -> &mut Self {
        self.put(&((text.len() + 1).next_multiple_of(8) as u32)).put_text(text)
    }

    fn put_attr(&mut self, attr: &Attr) -> &mut Self {
        let portable = Attr { size: Attr::PORTABLE_SIZE as u32, ..*attr };
        self.put(&portable.as_bytes()[..Attr::PORTABLE_SIZE])
    }

    /// A header and `body`, padded to whole words. Does nothing if no record can be so long.
    fn put_record(&mut self, kind: u32, misc: u16, body: &[u8]) -> Option<&mut Self> {
        let padding = &[0_u8; 8][..body.len().wrapping_neg() % 8];
        let size = u16::try_from(8 + body.len() + padding.len()).ok()?;
        Some(self.put(&kind).put(&[misc, size]).put(body).put(padding))
    }
}

impl Put for Vec<u8> {
    fn put<T: IntoBytes + Immutable + ?Sized>(&mut self, value: &T) -> &mut Self {
        self.extend_from_slice(value.as_bytes());
        self
    }
}
