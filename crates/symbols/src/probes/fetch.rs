//! How a value is found when a probe is hit.

/// One of a probe's arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Argument {
    /// The name of its field in a sample: a C identifier.
    pub name: String,
    /// How to fetch its value or, for a string, the address of its first byte.
    pub fetch: Fetch,
    /// What the value is.
    pub shape: Shape,
    /// How to fetch the length of a string that has no NUL, as in Go and Rust.
    pub length: Option<Fetch>,
}

impl Argument {
    /// One that is a number, or a string with a NUL.
    pub fn new(name: impl Into<String>, fetch: Fetch, shape: Shape) -> Self {
        Self { name: name.into(), fetch, shape, length: None }
    }
}

/// A 64-bit value, and what is done to it in turn.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fetch {
    /// The first value.
    pub start: Start,
    /// The steps from there.
    pub steps: Vec<Step>,
}

impl Fetch {
    /// A fetch that always fails, for an argument that has no value at some site.
    pub fn failing() -> Self {
        Self { start: Start::Constant(u64::MAX), steps: vec![Step::Load(Memory::User, 1)] }
    }

    /// The registers that it reads.
    pub fn registers(&self) -> impl Iterator<Item = u16> {
        let first = if let Start::Register(register) = self.start { Some(register) } else { None };
        let added = self.steps.iter().filter_map(|step| match *step {
            Step::AddRegister { register, .. } => Some(register),
            _ => None,
        });
        first.into_iter().chain(added)
    }

    /// Whether it reads memory, and so can fail.
    pub fn can_fail(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Load(..)))
    }
}

/// Where a [`Fetch`] begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Start {
    /// The register at this offset in the kernel's `pt_regs`.
    Register(u16),
    /// A number.
    Constant(u64),
    /// The address at which the probed instruction is running. Globals lie at a fixed distance.
    ProbedAddress,
    /// The address of the running `task_struct`.
    CurrentTask,
}

/// One step of a [`Fetch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Adds a number.
    Add(i64),
    /// Adds the low `width` bits of the register at this offset in `pt_regs`, after extending them
    /// with zeros or with their sign, and shifting them left.
    #[expect(missing_docs, reason = "described above")]
    AddRegister { register: u16, width: u8, signed: bool, shift: u8 },
    /// Reads 1, 2, 4 or 8 bytes at the address, and extends them with zeros. This can fail.
    Load(Memory, u8),
    /// Keeps `width` bits from bit `shift` up, and extends them with zeros or with their sign.
    #[expect(missing_docs, reason = "described above")]
    Bits { shift: u8, width: u8, signed: bool },
    /// Reverses the low 2, 4 or 8 bytes, and clears the others. A program is given its arguments
    /// without this step, because C keeps a big-endian value as it is in memory.
    SwapBytes(u8),
}

/// The address space that an address belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// Kernel memory, unless the address turns out to be in user space. Types seldom say which.
    Kernel,
    /// The memory of the running process.
    User,
}

/// What an [`Argument`] is. A sample holds an integer's low bytes, and a program gets all 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    /// An integer of this many bytes, shown with its sign.
    Signed(u8),
    /// An unsigned integer of this many bytes, shown in decimal.
    Unsigned(u8),
    /// An unsigned integer of this many bytes, shown in hexadecimal.
    Hex(u8),
    /// Text that ends with a NUL, or after [`Argument::length`] bytes.
    String(Memory),
}
