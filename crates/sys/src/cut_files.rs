//! Survives the truncation of a mapped file, which `cp` does to a program that it overwrites.
//!
//! Reading past the file's new end raises SIGBUS. The handler here replaces the whole mapping with
//! zeros and lets the read continue. Every parser then reports a damaged file.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Mutex, Once, PoisonError};

/// Where one file is mapped. Slots are used again and never freed, so the handler needs no lock.
struct Slot {
    start: AtomicUsize,
    /// Zero while the slot is free.
    length: AtomicUsize,
    next: *const Slot,
}

// SAFETY: `next` is set before the slot is shared, and leads to a slot that is never freed.
unsafe impl Sync for Slot {}

static FIRST: AtomicPtr<Slot> = AtomicPtr::new(ptr::null_mut());
static FREE: Mutex<Vec<&'static Slot>> = Mutex::new(Vec::new());

/// Covers a mapping for as long as it lives.
pub(crate) struct Guard(&'static Slot);

impl Guard {
    /// The guard must be dropped before the mapping is.
    pub fn new(mapping: &memmap2::MmapRaw) -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| set_action(on_bus_error as *const () as libc::sighandler_t));
        let mut free = FREE.lock().unwrap_or_else(PoisonError::into_inner);
        let slot = free.pop().unwrap_or_else(|| {
            let slot = Slot { start: 0.into(), length: 0.into(), next: FIRST.load(SeqCst) };
            let slot: &'static Slot = Box::leak(Box::new(slot));
            FIRST.store(ptr::from_ref(slot).cast_mut(), SeqCst);
            slot
        });
        slot.start.store(mapping.as_ptr().expose_provenance(), SeqCst);
        slot.length.store(mapping.len(), SeqCst);
        Self(slot)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.length.store(0, SeqCst);
        self.0.start.store(0, SeqCst);
        FREE.lock().unwrap_or_else(PoisonError::into_inner).push(self.0);
    }
}

fn set_action(handler: libc::sighandler_t) {
    // SAFETY: all zeros is a valid `sigaction`, and the handler is `SIG_DFL` or takes a `siginfo_t`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGBUS, &raw const action, ptr::null_mut());
    }
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, which for this code holds an address.
    let address =
        unsafe { ((*info).si_code == libc::BUS_ADRERR).then(|| (*info).si_addr().addr()) };
    if !address.is_some_and(replace_with_zeros) {
        set_action(libc::SIG_DFL);
        // SAFETY: it takes no pointers, and may be called in a handler.
        unsafe { libc::raise(libc::SIGBUS) };
    }
}

/// Returns whether a guarded mapping holds the address and has been replaced.
fn replace_with_zeros(address: usize) -> bool {
    let mut next = FIRST.load(SeqCst).cast_const();
    // SAFETY: each pointer in the list is null, or leads to a slot that is never freed.
    while let Some(slot) = unsafe { next.as_ref() } {
        let (start, length) = (slot.start.load(SeqCst), slot.length.load(SeqCst));
        // Another thread can be giving the slot to another mapping between the two loads.
        if address.wrapping_sub(start) < length && slot.start.load(SeqCst) == start {
            let place = ptr::with_exposed_provenance_mut(start);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: the range is that of a mapping that the faulting thread has borrowed, so it
            // is still ours. It stays readable, and its owner unmaps it as before.
            return unsafe { libc::mmap(place, length, libc::PROT_READ, flags, -1, 0) } == place;
        }
        next = slot.next;
    }
    false
}
