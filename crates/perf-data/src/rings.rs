//! Reorders and edits a ring's records before they are stored.

use crate::kind;
use crate::record::{HEADER_SIZE, Records};

/// Appends the whole records of an overwritten ring, oldest first, to `ordered`.
///
/// The kernel writes such a ring backwards, so `newest_first` may end in a part of a record.
pub fn put_in_order(newest_first: &[u8], ordered: &mut Vec<u8>) {
    let sizes = || Records::new(newest_first).map_while(Result::ok).map(|record| record.size());
    let mut end = ordered.len() + sizes().sum::<usize>();
    ordered.resize(end, 0);
    let mut rest = newest_first;
    for size in sizes() {
        let record;
        (record, rest) = rest.split_at(size);
        end -= size;
        ordered[end..][..size].copy_from_slice(record);
    }
}

/// Changes the ids in whole records of events that sample `IDENTIFIER`.
pub fn replace_ids(mut records: &mut [u8], replacement: impl Fn(u64) -> u64) {
    let replace = |id: Option<&mut [u8; 8]>| {
        if let Some(id) = id {
            *id = replacement(u64::from_ne_bytes(*id)).to_ne_bytes();
        }
    };
    while let Some(Ok(record)) = Records::new(records).next() {
        let (kind, size, record) = (record.kind, record.size(), records);
        let (record, rest) = record.split_at_mut(size);
        let body = &mut record[HEADER_SIZE..];
        if matches!(kind, kind::SAMPLE | kind::LOST) {
            replace(body.first_chunk_mut());
        }
        if kind != kind::SAMPLE {
            replace(body.last_chunk_mut());
        }
        records = rest;
    }
}

/// Appends whole `records` to `kept`, except for the `LOST` records.
pub fn without_losses(records: &[u8], kept: &mut Vec<u8>) {
    let records = Records::new(records).map_while(Result::ok);
    records.filter(|record| record.kind != kind::LOST).for_each(|record| record.put(kept));
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    fn record(kind: u32, words: &[u64]) -> Vec<u8> {
        let size = (HEADER_SIZE + size_of_val(words)) as u16;
        [kind.as_bytes(), [0, size].as_bytes(), words.as_bytes()].concat()
    }

    #[test]
    fn a_cut_anywhere_leaves_the_newest_whole_records() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..300 {
            let made = |number| record(kind::SAMPLE, &vec![number; random.usize(..30)]);
            let records: Vec<_> = (0..40).map(made).collect();
            let ring: Vec<u8> = records.iter().rev().flatten().copied().collect();
            let cut = random.usize(..=ring.len());
            let mut ordered = b"earlier".to_vec();
            put_in_order(&ring[..cut], &mut ordered);
            let fits = |first: &usize| records[*first..].concat().len() <= cut;
            let first = (0..=records.len()).find(fits).unwrap();
            assert_eq!(ordered, [b"earlier".to_vec(), records[first..].concat()].concat());
        }
    }

    #[test]
    fn only_ids_are_replaced_and_only_losses_left_out() {
        let records = |id| {
            let kinds = [kind::SAMPLE, kind::LOST, kind::COMM];
            [[id, 7, 7], [id, 7, id], [7, 7, id]]
                .iter()
                .zip(kinds)
                .map(|(w, k)| record(k, w))
                .collect::<Vec<_>>()
        };
        let mut bytes = records(7).concat();
        replace_ids(&mut bytes, |id| id + 1);
        assert_eq!(bytes, records(8).concat());
        let mut kept = Vec::new();
        without_losses(&bytes, &mut kept);
        assert_eq!(kept, [&*records(8)[0], &records(8)[2]].concat());
    }
}
