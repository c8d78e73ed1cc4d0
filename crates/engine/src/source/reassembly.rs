//! Reads whole records from the pieces in which a ring gives them.

use probeline_perf_data::{Record, Records};

/// Holds the start of a record that the end of a ring has cut in two.
#[derive(Default)]
pub struct Reassembler {
    partial: Vec<u8>,
}

impl Reassembler {
    /// Gives `take` each record that ends in this piece. Only a record that was cut is copied.
    #[inline]
    pub fn read(&mut self, mut piece: &[u8], mut take: impl FnMut(Record<'_>)) {
        while !self.partial.is_empty() && !piece.is_empty() {
            let mut joined = std::mem::take(&mut self.partial);
            let size = match joined.first_chunk::<8>() {
                Some(&[.., low, high]) => usize::from(u16::from_ne_bytes([low, high])),
                None => 8,
            };
            let (rest, later) = piece.split_at(size.saturating_sub(joined.len()).min(piece.len()));
            joined.extend_from_slice(rest);
            self.read_from_start(&joined, &mut take);
            piece = later;
        }
        self.read_from_start(piece, &mut take);
    }

    #[inline]
    fn read_from_start(&mut self, bytes: &[u8], take: &mut impl FnMut(Record<'_>)) {
        let mut records = Records::new(bytes);
        while let Some(Ok(record)) = records.next() {
            take(record);
        }
        self.partial.extend_from_slice(records.rest());
    }
}
