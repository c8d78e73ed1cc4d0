//! The bytes of a recording, in the forms that perf 6.1 and 6.12 both read.

mod compress;
mod copying;
mod features;
mod layout;
mod records;
mod sample;

pub use compress::Compressor;
pub use copying::{TimedMapping, put_stored};
pub use features::Features;
pub use layout::{FileLayout, TooManyDescriptors, pipe_start};
pub use records::{
    FINISHED_INIT, FINISHED_ROUND, Mapping, OutputSample, SyntheticRecords, TooLong,
};
pub use sample::longest_payload;
use zerocopy::{Immutable, IntoBytes};

use crate::attr::Attr;
use crate::kind::misc;

/// The largest record that is a whole number of words.
const MAX_RECORD: usize = u16::MAX as usize & !7;

/// An event as a recording describes it.
#[derive(Clone, Copy, Debug)]
pub struct EventEntry<'a> {
    /// Its attr, which must sample `IDENTIFIER`.
    pub attr: &'a Attr,
    /// Its name.
    pub name: &'a str,
    /// The id of each of its descriptors.
    pub ids: &'a [u64],
}

/// Appends values in native byte order.
trait Put {
    fn put<T: IntoBytes + Immutable + ?Sized>(&mut self, value: &T) -> &mut Self;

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

    /// The same entry serves as a record and as part of a feature.
    fn put_build_id(&mut self, kind: u32, build_id: &BuildId) -> Option<&mut Self> {
        const HOST: i32 = -1;
        let mut id = [0_u8; 24];
        let length = build_id.id.len().min(20);
        id[..length].copy_from_slice(&build_id.id[..length]);
        id[20] = length as u8;
        let cpumode = if build_id.is_kernel { misc::KERNEL } else { misc::USER };
        let mut body = Vec::new();
        body.put(&HOST).put(&id).put_text(&build_id.path);
        self.put_record(kind, cpumode | misc::BUILD_ID_SIZE, &body)
    }
}

impl Put for Vec<u8> {
    fn put<T: IntoBytes + Immutable + ?Sized>(&mut self, value: &T) -> &mut Self {
        self.extend_from_slice(value.as_bytes());
        self
    }
}

/// The identity of a file that samples may fall in.
#[derive(Clone, Debug)]
pub struct BuildId {
    /// The path that the file's mappings have.
    pub path: Vec<u8>,
    /// The GNU build id.
    pub id: Vec<u8>,
    /// Whether the file is the kernel or a module.
    pub is_kernel: bool,
}
