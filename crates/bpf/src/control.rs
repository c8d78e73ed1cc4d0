//! The layout of the memory that the recorder shares with the code it generates.
//!
//! It is the only value of a mappable array, one for each object. Offsets are in bytes.

/// A `u32`: the object's programs run only while it is not zero.
pub const ENABLED: u32 = 0;
/// A `u32`: the process that joins the target when it calls exec, by its id in our pid namespace.
pub const AWAITED_PID: u32 = 4;

/// The kernel's highest `pid_max`, so that no setting can outgrow the table.
pub const TID_LIMIT: u32 = 1 << 22;

const HOOKS: u32 = 8;
const HOOK_SIZE: u32 = 16;

/// Where the parts of variable size are.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// How many places the object's programs are attached to.
    pub hooks: u32,
    /// Whether the programs run only for some tasks.
    pub has_target: bool,
}

impl Layout {
    /// A `u64`: how many hits were selected. It is kept only when the period is above 1.
    pub fn selected(self, hook: u32) -> u32 {
        HOOKS + hook * HOOK_SIZE
    }

    /// A `u64`: how many selected hits never reached the ring's own count of losses.
    pub fn unsent(self, hook: u32) -> u32 {
        self.selected(hook) + 8
    }

    /// `u32`s with one bit for each thread id, which is set if the thread is in the target.
    pub fn target(self) -> u32 {
        self.selected(self.hooks)
    }

    /// The offset of the word that holds a thread's bit, and that bit.
    pub fn target_bit(self, tid: u32) -> (u32, u32) {
        (self.target() + tid % TID_LIMIT / 32 * 4, 1 << (tid % 32))
    }

    /// The size of it all.
    pub fn size(self) -> u32 {
        self.target() + if self.has_target { TID_LIMIT / 8 } else { 0 }
    }
}

/// The shared memory, as generated code refers to it.
#[derive(Clone, Copy, Debug)]
pub struct Control {
    /// The map's descriptor.
    pub map: std::os::fd::RawFd,
    /// Its layout.
    pub layout: Layout,
}
