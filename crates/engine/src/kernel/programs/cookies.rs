//! Attaches a program so that it gets its hook's cookie, on kernels with cookies and without.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use probeline_bpf::code::Context;
use probeline_bpf::code::fallback::{self, Source, StubSlots, Substitutes};
use probeline_sys::bpf::{Link, Map, Program, ProgramType, map_type};
use probeline_sys::perf_event::PerfEvent;

/// How a program gets its cookie.
pub enum CookieSource {
    /// From the kernel.
    Link,
    /// From a constant in its code.
    Constant,
    /// From a stub, which reaches it through this program array.
    Stub(Map, StubSlots),
}

impl CookieSource {
    /// The one for a program that was loaded with these substitutes.
    pub fn of(program: &Program, substitutes: Substitutes) -> io::Result<Self> {
        Ok(match substitutes.cookie {
            None => Self::Link,
            Some(Source::FromStub(slots)) => {
                let array = Map::array("probeline_stub", map_type::PROG_ARRAY, 4, 1)?;
                array.set_descriptor(0, program.as_fd())?;
                Self::Stub(array, slots)
            }
            Some(_) => Self::Constant,
        })
    }

    /// Attaches the program to a hook that has this cookie, and these values for missing helpers.
    pub fn attach(
        &self,
        program: &Program,
        hook: &PerfEvent,
        cookie: u64,
        place: Substitutes,
        context: &Context,
    ) -> io::Result<Link> {
        match self {
            Self::Link => program.attach(hook, cookie),
            Self::Constant => program.attach(hook, 0),
            Self::Stub(array, slots) => {
                let code = fallback::stub(place, *slots, array.as_raw_fd(), context);
                let is_tracepoint = *context == Context::Tracepoint;
                let kind = if is_tracepoint { ProgramType::Tracepoint } else { ProgramType::Probe };
                Program::load("probeline_stub", kind, &code)?.attach(hook, 0)
            }
        }
    }
}
