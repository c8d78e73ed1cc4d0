//! `python.bpf.c` in the kernel, and the records that it sends.

use anyhow::{Context, Result, ensure};
use probeline_bpf::builtins::PYTHON;
use probeline_host::{kernel, tasks};
use probeline_symbols::python::Layout;
use probeline_sys::bpf::{Link, Map, OpenObject, Program, RingBuffer};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The values of `enum kind`.
pub const SAMPLED: u32 = 0;
pub const SWITCHED: u32 = 1;
pub const CODE: u32 = 2;

/// `struct process`, which describes each field, as the structs below do theirs.
#[repr(C)]
#[derive(Clone, Copy, IntoBytes, Immutable)]
pub struct Process {
    pub main: u64,
    pub device: u64,
    pub inode: u64,
    pub serial: u64,
    pub layout: Layout,
}

/// `struct frame`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
pub struct Frame {
    pub address: u64,
    pub stamp: u32,
    pub offset: u32,
}

impl Frame {
    pub const ENTRY_FROM_C: u32 = u32::MAX;
    /// A stack with this many may have had more.
    pub const MOST: usize = 255;
}

/// `struct stack`, which its frames follow.
#[repr(C)]
#[derive(FromBytes)]
pub struct StackHeader {
    pub kind: u32,
    pub tid: i32,
    pub serial: u64,
    pub begin: u64,
    pub end: u64,
}

/// `struct text`.
#[repr(C)]
#[derive(FromBytes)]
pub struct Text {
    size: u32,
    width: u32,
    bytes: [u8; 512],
}

impl Text {
    pub fn decode(&self) -> String {
        probeline_symbols::python::text(
            self.bytes.get(..self.size as usize).unwrap_or_default(),
            self.width as usize,
        )
    }
}

/// `struct code`, which its table of lines follows.
#[repr(C)]
#[derive(FromBytes)]
pub struct CodeHeader {
    pub kind: u32,
    pub first_line: u32,
    pub serial: u64,
    pub frame: Frame,
    pub name: Text,
    pub file: Text,
}

pub struct Walker {
    _on_switches: Option<Link>,
    processes: Map,
    losses: Map,
    pub records: RingBuffer,
}

impl Walker {
    /// Loads it, and attaches it to context switches if asked to. Returns the program for samples too.
    pub fn load(sees_switches: bool) -> Result<(Self, Program)> {
        ensure!(kernel::may_load_bpf(), "reading them requires root, or CAP_BPF and CAP_PERFMON");
        let mut object = OpenObject::open("python", PYTHON, None)?;
        if let Some(tasks::PidNamespace { device, inode }) = tasks::nested_pid_namespace()? {
            let variables = object.globals(".rodata").context("the program has no variables")?;
            variables.copy_from_slice([device, inode].as_bytes());
        }
        let object = object.prepare()?;
        let mut maps = object.maps()?;
        let object = (object.load())
            .inspect_err(|error| probeline_host::diagnostics::verbose(&error.log))
            .context("the kernel refuses the program that reads them, and -v shows why")?;
        let mut map = |name| {
            let position = maps.iter().position(|map| map.definition().name == name);
            position
                .map(|at| maps.swap_remove(at))
                .with_context(|| format!("the program has no map {name}"))
        };
        let on_switches =
            sees_switches.then(|| object.program(1)?.attach_raw(Some(c"sched_switch")));
        let walker = Self {
            _on_switches: on_switches.transpose()?,
            processes: map("processes")?,
            losses: map("losses")?,
            records: RingBuffer::map(&map("records")?)?,
        };
        Ok((walker, object.program(0)?))
    }

    pub fn add(&self, pid: i32, process: &Process) -> Result<()> {
        self.processes
            .set(pid.as_bytes(), process.as_bytes())
            .context("there are too many Python processes")
    }

    pub fn remove(&self, pid: i32) {
        // It fails only if the process was never added.
        let _ = self.processes.take(pid.as_bytes());
    }

    /// How many stacks of a kind it has been unable to send.
    pub fn lost(&self, kind: u32) -> u64 {
        let count = self.losses.get(kind.as_bytes()).ok().flatten();
        count.and_then(|count| u64::read_from_bytes(&count).ok()).unwrap_or(0)
    }
}
