//! Whether a return probe is safe on a tail call: whether nothing can unwind through it, switch
//! stacks under it or look at its caller. Where that is not known, the answer is no.

use super::Code;
use super::flow::TailJump;
use super::imports::{is_among, never_unwinds};
use crate::probes::elf::Symbol;
use crate::probes::error::Unreadable;
use crate::probes::names;

/// The functions of glibc that call back, unwind, switch stacks, return twice or look at their caller.
const UNSAFE_IN_GLIBC: &str = "dl* _dl* *jmp* *context vfork clone* backtrace* *mcount* \
    qsort* bsearch lfind lsearch tsearch tfind tdelete twalk* tdestroy *ftw* fts* scandir* glob* \
    argp_* *obstack* pthread_once call_once pthread_exit thrd_exit pthread_cancel pthread_testcancel \
    *exit __cxa_* __pthread_unwind* raise kill pthread_kill pause sigsuspend";

/// Functions of glibc in which no thread can be cancelled, besides the mathematical ones.
const NEVER_CANCELLED: &str = "strto* ato* *snprintf* *sprintf_chk sprintf vsprintf wcs* wmem* \
    tolower toupper getenv __errno_location __tls_get_addr clock_gettime gettimeofday time \
    mmap* munmap mprotect madvise getpid get*id sched_yield sem_post pthread_self \
    pthread_?etspecific pthread_cond_signal pthread_cond_broadcast pthread_cond_init \
    pthread_cond_destroy pthread_*attr_* malloc_usable_size memalign reallocarray";

/// With these functions, a program can run code that it was not linked to, or switch stacks.
const OPENS_THE_PROGRAM: &str = "dlopen dlmopen *context";

const GLIBC: &str = "libc.so.* libm.so.* libpthread.so.* libdl.so.* librt.so.* ld-linux*";

/// `function` is the probed one, from which `jump` is reached.
pub fn check(code: &Code, function: &Symbol, jump: &TailJump) -> Result<(), Unreadable> {
    let (holder, imports) = (code.name_at(jump.address), code.elf.imports());
    let callee = jump.callee.map(names::readable);
    let call = match &callee {
        Some(callee) => format!("{holder} ends by jumping to {callee}, in another file"),
        None if jump.is_direct => format!("{holder} ends by jumping to another function"),
        None => format!("{holder} ends by jumping through a pointer"),
    };
    let refuse = |why: &str| {
        let callee = callee.as_deref().unwrap_or("the function that it jumps to");
        Err(Unreadable::new(
            format!("{call}. That requires a return probe, which is not safe, since {why}"),
            format!("Probe {callee} or a caller, or build with -fno-optimize-sibling-calls."),
        ))
    };
    if !jump.always_leaves {
        return refuse("the jump may stay in the function");
    }
    let is_alias = |it: &&Symbol| it.address == function.address;
    if code.elf.functions.iter().filter(is_alias).any(|it| never_unwinds(it.name)) {
        return Ok(());
    }
    let has_handlers = code.elf.section(".gcc_except_table").is_some();
    let uses = |patterns| imports.iter().any(|(name, _)| is_among(patterns, name));
    // This file and glibc are then all the code in the process.
    let is_alone = code.elf.is_dynamic_program()
        && code.elf.needed_libraries().iter().all(|library| is_among(GLIBC, library))
        && !uses(OPENS_THE_PROGRAM);
    if let Some(name) = jump.callee {
        let is_in = |libraries| {
            let mut imports = imports.iter();
            imports.any(|&(own, library)| own == name.as_bytes() && is_among(libraries, library))
        };
        return match is_in(GLIBC) {
            _ if never_unwinds(name) => Ok(()),
            true if is_among(UNSAFE_IN_GLIBC, name.as_bytes()) => {
                refuse("that function calls back, unwinds or looks at its caller")
            }
            true if is_in("libm.so.*") || is_among(NEVER_CANCELLED, name.as_bytes()) => Ok(()),
            true if !is_alone || (has_handlers && uses("pthread_cancel")) => {
                refuse("cancelling a thread in that function unwinds its stack")
            }
            true => Ok(()),
            false => refuse("that function may throw an exception"),
        };
    }
    if has_handlers {
        refuse("an exception or a panic may pass through it")
    } else if !is_alone {
        refuse("other code in the process may throw an exception or switch stacks")
    } else if uses("backtrace") {
        refuse("the program looks at its own stack")
    } else {
        Ok(())
    }
}
