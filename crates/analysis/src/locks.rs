//! Tells a wait for a lock from an idle one, by the waiter's stack.
//!
//! The kernel sees a futex either way. The locks of Python and the JVM are even condition variables
//! or semaphores underneath, so what counts is who called those.

use crate::file_name;
use crate::text::COPY_SUFFIXES;

/// How many frames outside the system's libraries can say what a wait is for.
const NEAR_FRAMES: usize = 6;

/// Why a thread waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Another thread holds what it needs.
    Lock,
    /// Another thread is running Python.
    InterpreterLock,
    /// It has nothing to do until another thread says so.
    Idle,
    /// Its stack has too few names to tell.
    Unknown,
}

/// A frame in user space. What is not known of it is empty.
#[derive(Clone, Copy)]
pub struct NamedFrame<'a> {
    /// Its function.
    pub symbol: &'a str,
    /// The path of its program, library or script.
    pub object: &'a str,
}

impl<'a> NamedFrame<'a> {
    fn is_in(self, prefixes: &[&str]) -> bool {
        prefixes.iter().any(|prefix| file_name(self.object).starts_with(prefix))
    }

    /// Whether it is in a library that nearly every program has.
    pub fn is_in_system(self) -> bool {
        self.is_in(&["libc.so", "libc-", "libpthread", "libstdc++", "libc++", "ld-", "[vdso]"])
    }

    /// Whether it is in an interpreter or a virtual machine, and not in the code that that runs.
    pub fn is_in_runtime(self) -> bool {
        let is_jvm_stub = self.symbol == "Interpreter" || self.symbol.starts_with("StubRoutines");
        is_jvm_stub || (!self.is_in_script() && self.is_in(&["python", "libpython", "libjvm"]))
    }

    fn is_in_script(self) -> bool {
        self.object.ends_with(".py") || self.object.starts_with('<')
    }

    /// The words of its function's own name, in lower case, without its class or its parameters.
    pub fn words(self) -> Vec<String> {
        let name = self.symbol.split_once('(').map_or(self.symbol, |(before, _)| before);
        let mut depth = 0_i32;
        let name = String::from_iter(name.chars().filter(|&letter| {
            depth += i32::from(letter == '<') - i32::from(letter == '>');
            depth == 0 && letter != '>'
        }));
        let name = name.split('@').next().unwrap_or_default();
        let own = name.rsplit([':', '.']).find(|it| !it.is_empty() && !is_clone_suffix(it));
        let (mut spaced, mut follows_lower) = (String::new(), false);
        for letter in own.unwrap_or_default().chars() {
            spaced.extend((follows_lower && letter.is_ascii_uppercase()).then_some(' '));
            spaced.push(if letter.is_ascii_alphabetic() {
                letter.to_ascii_lowercase()
            } else {
                ' '
            });
            follows_lower = letter.is_ascii_lowercase();
        }
        spaced.split_whitespace().map(Into::into).collect()
    }

    /// Whether its name says that it takes a lock.
    pub fn locks(self) -> bool {
        let endings = ["rdlock", "wrlock", "rwlock", "timedlock", "clocklock"];
        let says_so = |word: &String| {
            word == "lock" || word == "contended" || endings.iter().any(|it| word.ends_with(it))
        };
        self.words().iter().any(says_so)
    }

    fn mentions(self, parts: &[&str]) -> bool {
        parts.iter().any(|part| self.symbol.contains(part))
    }
}

/// Compilers name their copies of a function `f.part.0`, `f.cold` and so on.
fn is_clone_suffix(part: &str) -> bool {
    COPY_SUFFIXES.contains(&part) || part.parse::<u128>().is_ok()
}

/// Judges a stack, whose leaf comes first.
pub fn purpose(frames: &[NamedFrame<'_>]) -> Purpose {
    let (system, own) = frames.split_at(frames.iter().take_while(|it| it.is_in_system()).count());
    let is_on_condition =
        system.iter().any(|it| it.mentions(&["pthread_cond_", "pthread_barrier"]));
    match own.first() {
        _ if system.iter().any(|it| it.locks()) => Purpose::Lock,
        // The interpreter's own lock is the only condition variable that it waits on.
        Some(first) if first.is_in(&["python", "libpython"]) && is_on_condition => {
            Purpose::InterpreterLock
        }
        Some(first) if first.is_in(&["python", "libpython"]) => in_python(own),
        Some(first) if first.is_in(&["libjvm"]) => in_java(own),
        _ => in_native_code(own, is_on_condition),
    }
}

/// Events, queues and conditions are built from locks, in a few functions of the standard library.
fn in_python(frames: &[NamedFrame<'_>]) -> Purpose {
    let Some(frame) = frames.iter().find(|it| it.is_in_script()) else { return Purpose::Unknown };
    let modules =
        ["threading.py", "queue.py", "thread.py", "synchronize.py", "pool.py", "handlers.py"];
    let functions = [
        "wait",
        "join",
        "get",
        "_wait_for_tstate_lock",
        "_shutdown",
        "_worker",
        "worker",
        "dequeue",
    ];
    let function = frame.symbol.rsplit('.').next().unwrap_or_default();
    let is_idle = modules.contains(&file_name(frame.object)) && functions.contains(&function);
    if is_idle { Purpose::Idle } else { Purpose::Lock }
}

fn in_java(frames: &[NamedFrame<'_>]) -> Purpose {
    let (jvm, java) = frames.split_at(frames.iter().take_while(|it| it.is_in(&["libjvm"])).count());
    let jvm_mentions = |parts| jvm.iter().any(|it| it.mentions(parts));
    if jvm_mentions(&["ObjectMonitor::enter", "ObjectMonitor::Enter", "ObjectMonitor::Reenter"]) {
        return Purpose::Lock;
    }
    if !jvm_mentions(&["Parker::park", "Unsafe_Park"]) {
        let has_names = jvm.iter().any(|it| !it.symbol.is_empty());
        return if has_names { Purpose::Idle } else { Purpose::Unknown };
    }
    // The classes of java.util.concurrent all park, and the interpreter's frames have no names.
    let idle = [
        "await",
        "Latch",
        "ForkJoin",
        "FutureTask",
        "Queue.take",
        "Queue.poll",
        "getTask",
        "Transfer",
    ];
    let java = || java.iter().take(NEAR_FRAMES + 2);
    match java().any(|it| it.mentions(&idle)) {
        true => Purpose::Idle,
        false if java().any(|it| it.locks() || it.mentions(&["Synchronizer.acquire"])) => {
            Purpose::Lock
        }
        false => Purpose::Unknown,
    }
}

fn in_native_code(frames: &[NamedFrame<'_>], is_on_condition: bool) -> Purpose {
    for frame in frames.iter().take(NEAR_FRAMES) {
        // A lock can be built on a condition variable, but `with_lock` may only be holding one.
        let is_lock_itself =
            || frame.words().first().is_some_and(|it| it == "lock" || it == "acquire");
        if frame.locks() && (!is_on_condition || is_lock_itself()) {
            return Purpose::Lock;
        } else if frame.mentions(&["Condvar", "condvar", "mpmc", "mpsc", "JoinHandle", "JoinInner"])
        {
            return Purpose::Idle;
        }
    }
    let has_name =
        frames.first().is_some_and(|it| !it.symbol.is_empty() && !it.symbol.starts_with('['));
    if is_on_condition || has_name { Purpose::Idle } else { Purpose::Unknown }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each frame is `FILE:FUNCTION`, and a semicolon parts them.
    fn purpose_of(stack: &str) -> Purpose {
        let frames = stack.split(';').map(|frame| frame.split_once(':').unwrap());
        purpose(&Vec::from_iter(frames.map(|(object, symbol)| NamedFrame { symbol, object })))
    }

    #[test]
    fn locks_are_known_in_every_language() {
        for stack in [
            "libc.so.6:;libc.so.6:pthread_mutex_lock@@GLIBC_2.2.5;app:",
            "libc.so.6:;libc.so.6:pthread_rwlock_wrlock;app:main",
            "libc.so.6:syscall;app:<std::sys::sync::mutex::futex::Mutex>::lock_contended",
            "libc.so.6:syscall;app:std::sys::sync::rwlock::futex::RwLock::read_contended",
            "libc.so.6:pthread_cond_wait;app:boost::shared_mutex::lock_shared()",
            "libc.so.6:;postgres:PGSemaphoreLock.part.0;postgres:LWLockAcquire",
            "libc.so.6:syscall;app:take_lock.lto_priv.0",
            "libc.so.6:;python3.11:PyThread_acquire_lock_timed;app.py:wait",
            "libc.so.6:pthread_cond_wait;libjvm.so:os::PlatformEvent::park;libjvm.so:ObjectMonitor::EnterI",
            "libc.so.6:pthread_cond_wait;libjvm.so:Parker::park;map:void j.u.c.locks.ReentrantLock.lock()",
        ] {
            assert_eq!(purpose_of(stack), Purpose::Lock, "{stack}");
        }
        let global = "libc.so.6:pthread_cond_timedwait;python3.11:;app.py:work";
        assert_eq!(purpose_of(global), Purpose::InterpreterLock);
    }

    #[test]
    fn idle_waits_are_too() {
        for stack in [
            "libc.so.6:;libc.so.6:pthread_cond_wait;app:next_job;app:run_with_lock",
            "libc.so.6:pthread_cond_wait;app:pop<std::unique_lock<std::mutex> >(std::mutex&)",
            "libc.so.6:__pthread_clockjoin_ex;app:block_until_done",
            "libc.so.6:syscall;app:std::sys::sync::condvar::futex::Condvar::wait;app:lock_and_wait",
            "libc.so.6:;python3.11:PyThread_acquire_lock_timed;/lib/threading.py:Condition.wait",
            "libc.so.6:pthread_cond_wait;libjvm.so:os::PlatformEvent::park;libjvm.so:ObjectMonitor::wait",
            "libc.so.6:pthread_cond_wait;libjvm.so:Parker::park;map:void ConditionObject.await()",
        ] {
            assert_eq!(purpose_of(stack), Purpose::Idle, "{stack}");
        }
    }

    #[test]
    fn a_stack_without_names_is_not_judged() {
        for stack in [
            "libc.so.6:syscall;app:",
            "libc.so.6:;python3.11:PyThread_acquire_lock_timed;python3.11:",
            "libc.so.6:pthread_cond_wait;libjvm.so:Parker::park;map:Interpreter",
        ] {
            assert_eq!(purpose_of(stack), Purpose::Unknown, "{stack}");
        }
    }
}
