//! The result of resolving a probe.

use probeline_syntax::probe::Probe;

use crate::probes::arguments::types::Type;
use crate::probes::fetch::{Argument, Fetch, Shape};
use crate::probes::{Architecture, Breakpoint, Declaration, Error, MAX_PLACES};

/// The address of an instruction, in a form that the kernel accepts for a probe.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ProbeAddress {
    /// In a kernel function.
    KernelSymbol {
        /// The module that holds it. The kprobe PMU takes `module:name`.
        module: Option<String>,
        /// The function's symbol.
        name: String,
        /// Bytes from its entry.
        offset: u64,
    },
    /// An address in the running kernel.
    KernelAddress(u64),
    /// An offset in the program or library.
    FileOffset(u64),
}

/// One place of a probe, and how to read the arguments there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Where it is.
    pub place: ProbeAddress,
    /// Its address in the running kernel, if it was found in the symbol list and that shows it.
    pub address: Option<u64>,
    /// The function that it is in, for messages.
    pub function: String,
    /// Whether it is a function's first instruction, where the return address is not yet saved.
    pub is_entry: bool,
    /// The arguments. Their names and shapes are the same at every site of a probe.
    pub arguments: Vec<Argument>,
    /// At the entry of a function that was asked for by an old name: each argument register, and
    /// what the old function would have had in it.
    pub old_registers: Vec<(u16, Fetch)>,
    /// The parameters and locals that can be read there, if an argument names any variable.
    pub variables: Vec<Declaration>,
    /// The breakpoints that replace a probe at the entry of a user function that jumps back to it.
    /// Empty for other functions.
    pub entries: Vec<Breakpoint>,
    /// For `%return` in a user function, the breakpoints that replace the return probe.
    pub returns: Vec<Breakpoint>,
    /// For `%return` in a user function, whether tail calls can enter it again, so that several
    /// entries share one return.
    pub is_reentered: bool,
    /// For `%return`, what the function leaves in the register for results.
    pub result: ResultType,
    /// What made its function.
    pub language: Language,
}

/// What made a function, as far as that decides how its calls are told apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    /// Its frame stays where it is.
    #[default]
    Other,
    /// Go's compiler. The frame can move, and a register holds the goroutine.
    Go,
    /// Go's assembler, or a Go older than 1.18. The frame can move, and nothing says where to.
    UnknownInGo,
}

/// The type of a function's result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ResultType {
    /// Nothing describes the function.
    #[default]
    Unknown,
    /// The function returns nothing, or does not return its result in that register.
    None,
    /// A signed integer, and how to fetch it.
    Signed(Fetch),
    /// An unsigned integer, and how to fetch it.
    Unsigned(Fetch),
    /// A pointer.
    Pointer,
}

impl ResultType {
    pub(crate) fn of(ty: &Type, architecture: &Architecture) -> Self {
        match *ty {
            Type::Int { size: size @ 1..=8, signed } | Type::BigEndian { size, signed } => {
                let mut fetch = Fetch::register(architecture.return_value);
                if let Type::BigEndian { .. } = ty {
                    fetch.steps.push(crate::probes::fetch::Step::SwapBytes(size as u8));
                }
                let fetch = fetch.bits(0, 8 * size as u8, signed);
                if signed { Self::Signed(fetch) } else { Self::Unsigned(fetch) }
            }
            Type::Pointer { .. } => Self::Pointer,
            _ => Self::None,
        }
    }
}

impl Site {
    /// A place in the middle of a function, with nothing to read there.
    pub fn bare(place: ProbeAddress, function: String) -> Self {
        Self {
            place,
            address: None,
            function,
            is_entry: false,
            arguments: Vec::new(),
            old_registers: Vec::new(),
            variables: Vec::new(),
            entries: Vec::new(),
            returns: Vec::new(),
            is_reentered: false,
            result: ResultType::Unknown,
            language: Language::Other,
        }
    }
}

/// A function that can be probed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// The name to probe it by.
    pub name: String,
    /// The kernel module that has it.
    pub module: Option<String>,
    /// The type of its result, and its parameters, if BTF or DWARF describes it.
    pub prototype: Option<(String, Vec<Declaration>)>,
}

/// Where a probe goes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolved {
    /// At least one site.
    pub sites: Vec<Site>,
    /// What the user should be told.
    pub notes: Vec<String>,
    /// Whether the function was taken from BTF unchecked. If the kernel then answers `ENOENT` or
    /// `EADDRNOTAVAIL`, resolve it again with [`crate::probes::Lookup::Thorough`].
    pub is_unchecked: bool,
}

pub(crate) fn check_count(places: usize) -> Result<(), Error> {
    if places > MAX_PLACES { Err(Error::TooManyPlaces(places)) } else { Ok(()) }
}

impl Resolved {
    /// Keeps the sites that work, and makes their arguments alike. `attempts` is not empty.
    pub(crate) fn new(
        attempts: Vec<Result<Site, Error>>,
        mut notes: Vec<String>,
    ) -> Result<Self, Error> {
        let total = attempts.len();
        let failure = attempts.iter().find_map(|attempt| attempt.as_ref().err()).cloned();
        let mut sites: Vec<_> = attempts.into_iter().flatten().collect();
        match failure {
            Some(error) if sites.is_empty() => return Err(error),
            Some(error) => notes.push(format!(
                "leaving out {} of {total} places; at the first, {}",
                total - sites.len(),
                error.to_string().lines().next().unwrap_or_default()
            )),
            None => {}
        }
        keep_common_arguments(&mut sites, &mut notes);
        let mut seen = std::collections::HashSet::new();
        notes.retain(|note| seen.insert(note.clone()));
        Ok(Self { sites, notes, ..Self::default() })
    }
}

fn keep_common_arguments(sites: &mut [Site], notes: &mut Vec<String>) {
    let Some(first) = sites.first() else { return };
    let shape_everywhere = |wanted: &Argument| {
        let shape = sites.iter().try_fold(wanted.shape, |shape, site| {
            widen(shape, site.arguments.iter().find(|a| a.name == wanted.name)?.shape)
        });
        Some((wanted.name.clone(), shape?))
    };
    let common: Vec<_> = first.arguments.iter().filter_map(shape_everywhere).collect();
    let mut dropped = std::collections::BTreeSet::new();
    for site in sites {
        let mut rest = std::mem::take(&mut site.arguments);
        for (name, shape) in &common {
            let found = rest.extract_if(.., |argument| argument.name == *name);
            site.arguments.extend(found.map(|argument| Argument { shape: *shape, ..argument }));
        }
        dropped.extend(rest.into_iter().map(|argument| argument.name));
    }
    if !dropped.is_empty() {
        const MOST_SHOWN: usize = 12;
        let more = (dropped.len() > MOST_SHOWN).then(|| "…".into());
        let names = Vec::from_iter(dropped.into_iter().take(MOST_SHOWN).chain(more)).join(", ");
        notes.push(format!("leaving out what cannot be read alike at every place: {names}"));
    }
}

/// A shape that holds both. Every fetch extends its integer to 64 bits.
fn widen(one: Shape, other: Shape) -> Option<Shape> {
    match (one, other) {
        _ if one == other => Some(one),
        (Shape::String(_), _) | (_, Shape::String(_)) => None,
        (Shape::Signed(a), Shape::Signed(b)) => Some(Shape::Signed(a.max(b))),
        (Shape::Unsigned(a), Shape::Unsigned(b)) => Some(Shape::Unsigned(a.max(b))),
        (Shape::Hex(a), Shape::Hex(b)) => Some(Shape::Hex(a.max(b))),
        _ => Some(Shape::Hex(8)),
    }
}

pub(crate) fn outside(function: &str, offset: u64, size: u64) -> Error {
    Error::place(
        format!("{function}+{offset} is outside the function, which is {size} bytes long"),
        "Use a smaller offset.",
    )
}

pub(crate) fn not_a_function(probe: &Probe) -> Error {
    Error::place(
        format!("{} is a USDT probe, and here a function is required", probe.point),
        format!("Give it to -e by itself, as in 'exec=FILE;{}'.", probe.point),
    )
}

pub(crate) fn not_an_entry(function: &str) -> Error {
    Error::place(
        format!("%return requires a function's entry, and this place in {function} is not one"),
        "Name the function itself.",
    )
}
