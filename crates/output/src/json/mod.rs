//! Samples as JSON: [`Lines`] with typed fields, or the one [`Document`] that perf writes.

mod document;
mod lines;
mod stream;
mod value;

pub use self::document::Document;
pub use self::lines::Lines;
pub(crate) use self::lines::{frame, key, origin};
pub(crate) use self::stream::{open_object, write_array};
pub(crate) use self::value::Json;

/// The JSON of consecutive records.
#[derive(Default)]
pub struct Text {
    /// UTF-8, with no control character but the newlines and tabs of its layout.
    pub bytes: Vec<u8>,
    samples: u64,
}

impl Text {
    /// Empties it, and returns how many samples it had.
    pub fn take_samples(&mut self) -> u64 {
        self.bytes.clear();
        std::mem::take(&mut self.samples)
    }
}
