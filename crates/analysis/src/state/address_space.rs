//! Ranges of addresses, where a new range replaces whatever it overlaps.

use std::collections::BTreeMap;

/// What is mapped where.
#[derive(Clone)]
pub struct AddressSpace<T> {
    by_start: BTreeMap<u64, Mapping<T>>,
}

#[derive(Clone)]
struct Mapping<T> {
    end: u64,
    /// Adding this to an address gives its offset in `target`. It stays valid when the mapping is
    /// split.
    bias: u64,
    target: T,
}

impl<T> Default for AddressSpace<T> {
    fn default() -> Self {
        Self { by_start: BTreeMap::new() }
    }
}

impl<T: Clone> AddressSpace<T> {
    /// Maps `len` bytes of `target`, from `offset` on, at `start`.
    pub fn map(&mut self, start: u64, len: u64, offset: u64, target: T) {
        let end = start.saturating_add(len);
        if start < end {
            self.unmap(start, len);
            self.by_start.insert(start, Mapping { end, bias: offset.wrapping_sub(start), target });
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_start.len()
    }

    /// What is mapped in any of `len` bytes from `start` on.
    pub fn within(&self, start: u64, len: u64) -> impl Iterator<Item = &T> {
        let before_end = self.by_start.range(..start.saturating_add(len)).rev();
        before_end.take_while(move |(_, it)| it.end > start).map(|(_, it)| &it.target)
    }

    /// Removes whatever is mapped there.
    pub fn unmap(&mut self, start: u64, len: u64) {
        let end = start.saturating_add(len);
        self.split_at(start);
        self.split_at(end);
        self.by_start.extract_if(start..end, |_, _| true).for_each(drop);
    }

    fn split_at(&mut self, address: u64) {
        if let Some((_, head)) = self.by_start.range_mut(..address).next_back()
            && head.end > address
        {
            let tail = head.clone();
            head.end = address;
            self.by_start.insert(address, tail);
        }
    }

    /// What is mapped at `address`, and the offset into it.
    #[inline]
    pub fn find(&self, address: u64) -> Option<(&T, u64)> {
        let (_, mapping) = self.by_start.range(..=address).next_back()?;
        (address < mapping.end).then(|| (&mapping.target, address.wrapping_add(mapping.bias)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_table_of_every_address() {
        let mut rng = fastrand::Rng::with_seed(3);
        let (mut space, mut table) = (AddressSpace::default(), [None; 96]);
        for target in 0..3000 {
            let (start, len, offset) = (rng.u64(..64), rng.u64(..32), rng.u64(..100));
            let mapped = rng.u8(..4) != 0;
            if mapped {
                space.map(start, len, offset, target);
            } else {
                space.unmap(start, len);
            }
            for at in 0..len {
                table[(start + at) as usize] = mapped.then_some((target, offset + at));
            }
            for (address, expected) in (0..).zip(table) {
                assert_eq!(space.find(address).map(|(&found, at)| (found, at)), expected);
            }
        }
    }
}
