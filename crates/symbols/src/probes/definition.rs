//! Named probes, as `kprobe_events` and `uprobe_events` in tracefs spell them.

use std::fmt;

use crate::probes::fetch::{Argument, Memory, Shape, Start, Step};
use crate::probes::{Architecture, ProbeAddress};

/// One line of those files. An event has one for each of its places.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    /// Whether it fires when the function returns.
    pub is_return: bool,
    /// Its event's group.
    pub group: String,
    /// Its event's name.
    pub name: String,
    /// `[MODULE:]SYMBOL[+OFFSET]`, an address, or `PATH:OFFSET[(SEMAPHORE)]`.
    pub place: String,
    /// Each as `NAME=VALUE[:TYPE]`.
    pub arguments: Vec<String>,
}

impl Definition {
    /// Reads a line that the kernel has listed.
    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let (kind, event) = words.next()?.split_once(':')?;
        let (group, name) = event.split_once('/')?;
        Some(Self {
            is_return: kind.starts_with('r'),
            group: group.into(),
            name: name.into(),
            place: words.next()?.into(),
            arguments: words.map(Into::into).collect(),
        })
    }

    /// `GROUP:NAME`.
    pub fn event(&self) -> String {
        format!("{}:{}", self.group, self.name)
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, name, place, .. } = self;
        write!(f, "{}:{group}/{name} {place}", if self.is_return { 'r' } else { 'p' })?;
        self.arguments.iter().try_for_each(|argument| write!(f, " {argument}"))
    }
}

/// A place, less the path in front of a file offset.
pub fn place(place: &ProbeAddress) -> String {
    match place {
        ProbeAddress::KernelSymbol { module, name, offset } => {
            let module = module.as_ref().map(|module| format!("{module}:")).unwrap_or_default();
            format!("{module}{name}+{offset}")
        }
        ProbeAddress::KernelAddress(number) | ProbeAddress::FileOffset(number) => {
            format!("{number:#x}")
        }
    }
}

/// Writes `VALUE:TYPE`, or returns `None` if the kernel's syntax cannot express the fetch. That
/// syntax can add only to an address that it then reads, and has no signed bit-fields. It cannot
/// swap bytes either, so a big-endian integer in memory becomes an array of bytes.
pub fn argument(
    argument: &Argument,
    at: &ProbeAddress,
    architecture: &Architecture,
) -> Option<String> {
    let Argument { fetch, shape, length: None, .. } = argument else { return None };
    let mut value = match fetch.start {
        Start::Register(offset) => {
            Some(format!("%{}", architecture.register_names().nth(usize::from(offset) / 8)?))
        }
        Start::Constant(number) => Some(format!("\\{number:#x}")),
        Start::ProbedAddress => None,
        Start::CurrentTask if matches!(shape, Shape::String(_)) => {
            return Some("$comm:string".into());
        }
        Start::CurrentTask => return None,
    };
    let instruction_pointer =
        architecture.register_names().nth(usize::from(architecture.ip) / 8)?;
    let read = |value: Option<String>, offset: i64, memory| match (value, at) {
        (Some(value), ProbeAddress::FileOffset(_)) => format!("{offset:+}({value})"),
        (Some(value), _) => {
            let (sign, user) =
                (if offset < 0 { '-' } else { '+' }, if memory == Memory::User { "u" } else { "" });
            format!("{sign}{user}{}({value})", offset.unsigned_abs())
        }
        // The syntax has `@+OFFSET` for this, but many kernels add that offset twice.
        (None, ProbeAddress::FileOffset(_)) => format!("{offset:+}(%{instruction_pointer})"),
        (None, ProbeAddress::KernelAddress(own)) => {
            format!("@{:#x}", own.wrapping_add_signed(offset))
        }
        (None, ProbeAddress::KernelSymbol { name, offset: own, .. }) => {
            format!("@{name}{:+}", offset.wrapping_add_unsigned(*own))
        }
    };

    let (mut offset, mut size, mut bits) = (0_i64, 8, None);
    let mut is_loaded = false;
    for step in &fetch.steps {
        match *step {
            Step::Bits { shift, width, signed } => {
                // If two such steps are consecutive, the second selects from the bits that the
                // first kept.
                let (below, left, _) = bits.unwrap_or((0, 8 * size, false));
                if shift < left && shift + width <= left {
                    bits = Some((below + shift, width, signed));
                } else if shift != 0 {
                    return None;
                }
            }
            Step::SwapBytes(swapped) if swapped == size && bits.is_none() && is_loaded => {
                return Some(format!("{}:u8[{size}]", value?));
            }
            _ if size != 8 || bits.is_some() => return None,
            Step::AddRegister { .. } | Step::SwapBytes(_) => return None,
            Step::Add(number) => offset = offset.wrapping_add(number),
            Step::Load(memory, loaded) => {
                (value, offset, size) = (Some(read(value, offset, memory)), 0, loaded);
                is_loaded = true;
            }
        }
    }
    let (style, shown) = match *shape {
        Shape::String(_) if size != 8 || bits.is_some() => return None,
        Shape::String(memory) => {
            let is_foreign = memory == Memory::User && !matches!(at, ProbeAddress::FileOffset(_));
            let kind = if is_foreign { "ustring" } else { "string" };
            return Some(format!("{}:{kind}", read(value, offset, Memory::Kernel)));
        }
        Shape::Signed(size) => ('s', size),
        Shape::Unsigned(size) => ('u', size),
        Shape::Hex(size) => ('x', size),
    };
    let value = value.filter(|_| offset == 0)?;
    match bits.unwrap_or((0, 8 * size, false)) {
        (0, width, _) if width >= 8 * shown => Some(format!("{value}:{style}{}", 8 * shown)),
        (0, width @ (8 | 16 | 32), signed) => {
            Some(format!("{value}:{}{width}", if style == 's' && !signed { 'u' } else { style }))
        }
        (shift, width, false) => Some(format!("{value}:b{width}@{shift}/{}", 8 * size)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use Memory::{Kernel, User};

    use super::*;
    use crate::probes::fetch::Fetch;

    #[test]
    fn fetches_are_spelled_or_refused() {
        let symbol = ProbeAddress::KernelSymbol { module: None, name: "f".into(), offset: 4 };
        let (di, here) = (|| Fetch::register(112), || Fetch::new(Start::ProbedAddress));
        let member = || di().plus(16).load(Kernel, 8).plus(-4);
        let swapped = |mut fetch: Fetch| {
            fetch.steps.push(Step::SwapBytes(2));
            fetch
        };
        for (fetch, shape, expected) in [
            (di().bits(0, 32, true), Shape::Signed(4), Some("%di:s32")),
            (member().load(User, 2), Shape::Signed(8), Some("-u4(+16(%di)):u16")),
            (member(), Shape::String(User), Some("-4(+16(%di)):ustring")),
            (di().load(Kernel, 1).bits(1, 3, false), Shape::Hex(4), Some("+0(%di):b3@1/8")),
            (here().plus(-9).load(Kernel, 8), Shape::Hex(8), Some("@f-5:x64")),
            (di().load(Kernel, 1).bits(1, 3, true), Shape::Signed(4), None),
            (member(), Shape::Hex(8), None),
            (swapped(di().load(Kernel, 2)), Shape::Unsigned(2), Some("+0(%di):u8[2]")),
            (swapped(di().bits(0, 16, false)), Shape::Unsigned(2), None),
        ] {
            let wanted = Argument::new("", fetch, shape);
            assert_eq!(argument(&wanted, &symbol, &Architecture::X86_64).as_deref(), expected);
        }
    }

    #[test]
    fn a_programs_global_is_read_from_the_instruction_pointer() {
        let fetch = Fetch::new(Start::ProbedAddress).plus(0x2e00).load(User, 4);
        let global = Argument::new("", fetch, Shape::Signed(4));
        let spelled = argument(&global, &ProbeAddress::FileOffset(0x1230), &Architecture::X86_64);
        assert_eq!(spelled.as_deref(), Some("+11776(%ip):s32"));
    }

    #[test]
    fn listed_lines_are_read() {
        let listed = Definition::parse("r10:probe/f__return _text+16 arg1=$retval").unwrap();
        assert_eq!(listed.to_string(), "r:probe/f__return _text+16 arg1=$retval");
        assert_eq!(listed.event(), "probe:f__return");
    }
}
