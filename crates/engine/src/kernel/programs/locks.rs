//! Finds who holds the lock that a thread is stuck on, from the lock's own memory.

use probeline_host::tasks;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::threads::ThreadSnapshot;

/// `struct unfinished_lock_wait` of `sleeps.h`.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct LockWait {
    wait: [u64; 2],
    lock: u64,
    holder_tid: u32,
    padding: u32,
}

/// The start of glibc's `pthread_mutex_t`.
#[repr(C)]
#[derive(FromBytes)]
struct Mutex {
    word: u32,
    _recursions: u32,
    owner: u32,
    users: u32,
}

/// What an ordinary mutex has in its word while a thread waits for it.
const CONTENDED: u32 = 2;
/// A robust mutex, or one that passes priority on, has this bit and its owner there instead.
const FUTEX_WAITERS: u32 = 1 << 31;

/// Fills in the holder, if the payload is of a wait for a pthread mutex in the thread's own process.
pub fn name_holder(payload: &mut [u8], waiter: &ThreadSnapshot) {
    let Ok(mut wait) = LockWait::read_from_bytes(payload) else { return };
    let memory = waiter.read(wait.lock, size_of::<Mutex>());
    let Ok(Mutex { word, owner, users, .. }) = Mutex::read_from_bytes(&memory) else { return };
    if users > 0 && (word == CONTENDED || word == FUTEX_WAITERS | owner) {
        // The mutex has the id from the process's own pid namespace.
        let mut threads = tasks::threads(waiter.thread.pid).into_iter();
        let holder = threads.find(|it| tasks::own_pid(it.tid) == Some(owner));
        wait.holder_tid = holder.map_or(0, |it| it.tid);
        payload.copy_from_slice(wait.as_bytes());
    }
}
