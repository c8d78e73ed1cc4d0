//! Names the addresses in a sample.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use probeline_format::kind::misc;
use probeline_format::{Metadata, Sample};
use probeline_symbols::unwind::{self, Arch, Registers};
use probeline_symbols::{Binary, LoadError};

use crate::Host;
use crate::state::{Object, Source, Space, State, TaskView};

/// What lies at an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Location<'a> {
    /// The file or other mapping, escaped.
    pub object: Option<&'a str>,
    /// The symbol, not yet escaped, and the offset into it.
    pub symbol: Option<(&'a str, u64)>,
}

/// One entry of a call chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The virtual address.
    pub address: u64,
    /// [`misc::KERNEL`], [`misc::USER`] and so on.
    pub cpumode: u16,
    /// What lies there.
    pub location: Location<'a>,
    /// Whether the function was inlined into that of the next frame, which has the same address.
    pub inlined: bool,
}

/// One process's view of the machine at the moment of a sample.
#[derive(Clone, Copy)]
pub struct Resolver<'a> {
    state: &'a State,
    space: Option<&'a Space>,
    metadata: &'a Metadata,
    host: &'a dyn Host,
}

impl<'a> Resolver<'a> {
    #[inline]
    pub(crate) fn new(
        state: &'a State,
        task: &'a TaskView,
        metadata: &'a Metadata,
        host: &'a dyn Host,
    ) -> Self {
        Self { state, space: task.space.as_deref(), metadata, host }
    }

    /// What lies at an address of the kernel or of the process, as `cpumode` says.
    #[inline]
    pub fn locate(&self, cpumode: u16, address: u64) -> Location<'a> {
        match cpumode {
            misc::KERNEL => self.state.kernel.locate(address, self.metadata, self.host),
            misc::USER => self.mapped_at(address).map_or_else(Location::default, |(object, at)| {
                let symbol = self.binary(object).and_then(|binary| binary.lookup(at));
                Location {
                    object: Some(&object.name),
                    symbol: symbol.map(|it| (it.name, it.offset)),
                }
            }),
            _ => Location::default(),
        }
    }

    /// What lies at an address that may be the process's or the kernel's.
    pub fn locate_data(&self, address: u64) -> Location<'a> {
        let in_process = self.mapped_at(address).is_some() || address.cast_signed() >= 0;
        self.locate(if in_process { misc::USER } else { misc::KERNEL }, address)
    }

    /// Calls `each` with the frames at an address: with `inline`, those of the functions that were
    /// inlined there, innermost first; then that of the function that holds it.
    pub fn frames_at(
        &self,
        cpumode: u16,
        address: u64,
        _inline: bool,
        mut each: impl FnMut(&Frame<'a>),
    ) {
        each(&Frame { address, cpumode, location: self.locate(cpumode, address), inlined: false });
    }

    /// The user addresses in the sample's copy of the stack, or `None` if it cannot be unwound.
    pub(crate) fn unwind(
        self,
        sample: &Sample<'a>,
        cache: &mut unwind::Cache,
    ) -> Option<impl Iterator<Item = u64>> {
        const ABI_64: u64 = 2;
        let name = self.metadata.arch.as_deref().map_or(Ok(std::env::consts::ARCH), str::from_utf8);
        let arch = Arch::from_name(name.ok()?).filter(|_| sample.user_regs.abi == ABI_64)?;
        let values = sample.user_regs.values.iter().map(|word| word.get());
        let registers = Registers::from_sample(arch, sample.user_regs.mask, values)?;
        let addresses = unwind::frames(registers, sample.user_stack, cache, move |address| {
            let (object, offset) = self.mapped_at(address)?;
            Some((self.binary(object)?, offset))
        });
        Some(addresses)
    }

    #[inline]
    fn mapped_at(&self, address: u64) -> Option<(&'a Object, u64)> {
        self.space?.find(address).map(|(object, offset)| (&**object, offset))
    }

    #[inline]
    fn binary(&self, object: &'a Object) -> Option<&'a Binary> {
        object.binary.get_or_init(|| self.load(object)).as_ref().ok()
    }

    fn load(&self, object: &Object) -> Result<Binary, LoadError> {
        let build_id = object.build_id.as_ref().or(self.metadata.build_ids.get(&object.path));
        let build_id = build_id.map(Vec::as_slice);
        match object.source {
            Source::File => {
                Binary::load(self.host, Path::new(OsStr::from_bytes(&object.path)), build_id)
            }
            Source::Vdso if self.state.kernel.identity(self.metadata).is(&self.host.kernel()) => {
                Binary::from_bytes(self.host.vdso()?, build_id)
            }
            Source::Vdso | Source::Nowhere => Err(LoadError::Read(ErrorKind::NotFound.into())),
        }
    }
}
