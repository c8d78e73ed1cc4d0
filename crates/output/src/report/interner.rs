//! Small numbers for values, which all cores agree on.

use std::hash::Hash;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

pub(super) struct Interner<T>(Mutex<FxHashMap<T, u32>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Hash + Eq> Interner<T> {
    pub fn number(&self, value: T) -> u32 {
        let mut numbers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let next = numbers.len() as u32;
        *numbers.entry(value).or_insert(next)
    }

    /// Takes the values, in the order of their numbers.
    pub fn take(&self) -> Vec<T> {
        let mut numbers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pairs: Vec<_> = numbers.drain().collect();
        pairs.sort_unstable_by_key(|&(_, number)| number);
        pairs.into_iter().map(|(value, _)| value).collect()
    }
}
