//! Names the addresses in a sample.

use probeline_ctypes::arch::Architecture;
use probeline_perf_data::kind::misc;
use probeline_perf_data::stacks::ScriptFrame;
use probeline_perf_data::{Metadata, Origin, Sample};
use probeline_symbols::unwind::{self, Registers};
use probeline_symbols::{Detail, Excerpt, SourceFrame, SourceLine};

use crate::state::{
    Code, CodeFile, Object, ProcessMemory, RecordedFile, State, SymbolSources, TaskView,
};
use crate::{CodeAddress, Frame, Host, Location};

/// One process's view of the machine at the moment of a sample.
#[derive(Clone, Copy)]
pub struct Resolver<'a> {
    state: &'a State,
    space: Option<&'a ProcessMemory>,
    sources: SymbolSources<'a>,
    /// The time at which generated code is looked up.
    time: u64,
    /// This number changes whenever the process's generated code may have changed.
    pub(crate) generation: u64,
}

impl<'a> Resolver<'a> {
    #[inline]
    pub(crate) fn new(
        state: &'a State,
        task: &'a TaskView,
        origin: &Origin,
        metadata: &'a Metadata,
        host: &'a dyn Host,
    ) -> Self {
        let sources = SymbolSources { kernel: &state.kernel, metadata, host };
        let (space, time) = (task.space.as_deref(), origin.time);
        let generation = space.map_or(0, |space| state.generation(space, time, sources));
        Self { state, space, sources, time, generation }
    }

    /// What lies at an address of the kernel or of the process, as `cpumode` says.
    #[inline]
    pub fn locate(&self, cpumode: u16, address: u64) -> Location<'a> {
        match cpumode {
            misc::KERNEL => self.state.kernel.locate(address, self.sources),
            misc::USER => self.locate_in_process(address).unwrap_or_default(),
            _ => Location::default(),
        }
    }

    /// The function that holds an address of the kernel or of the process, not yet escaped.
    pub(crate) fn function_at(&self, address: u64) -> Option<&'a str> {
        Some(self.locate(self.cpumode_of(address), address).symbol?.0)
    }

    /// The recording's own names come first. A file at hand may know more, from a better debug file.
    fn locate_in_process(&self, address: u64) -> Option<Location<'a>> {
        if let Some(frame) = self.script_frame(address) {
            return Some(Location {
                object: Some(&frame.file),
                symbol: Some((&frame.function, 0)),
            });
        }
        let carried = self.carried(address).and_then(|(object, excerpt, offset)| {
            Some((&*object.name, Some(excerpt.lookup(offset)?)))
        });
        let (object, symbol) =
            carried.or_else(|| self.code_at(address).map(|it| (it.object(), it.symbol())))?;
        Some(Location { object: Some(object), symbol: symbol.map(|it| (it.name, it.offset)) })
    }

    /// How far an address lies into a function of a file, even if that function has no name.
    pub(crate) fn offset_in_function(&self, address: u64) -> Option<u64> {
        match self.carried(address) {
            Some((_, excerpt, offset)) => excerpt.offset_in_function(offset),
            None => match self.code_at(address)? {
                Code::InFile { binary, offset, .. } => binary.offset_in_function(offset),
                _ => None,
            },
        }
    }

    fn script_frame(&self, address: u64) -> Option<&'a ScriptFrame> {
        self.sources.metadata.attachments.script_frames.get(ScriptFrame::number(address)?)
    }

    /// The object at an address and the offset in it, if the recording carries its names there.
    fn carried(&self, address: u64) -> Option<(&'a Object, &'a Excerpt, u64)> {
        let (object, offset) = self.mapped_at(address)?;
        Some((object, object.excerpt(offset, self.sources)?, offset))
    }

    /// The lines of an address in the process, as far as the recording carries them.
    pub(crate) fn carried_lines(&self, address: u64) -> Vec<SourceFrame<'a>> {
        let carried = self.carried(address);
        carried.map(|(_, excerpt, at)| excerpt.source_frames(at, Detail::Lines)).unwrap_or_default()
    }

    /// Decides whether an address belongs to the kernel or to the process.
    pub fn cpumode_of(&self, address: u64) -> u16 {
        let in_kernel =
            address.cast_signed() < 0 || self.offset_in_object(misc::KERNEL, address).is_some();
        if in_kernel && self.mapped_at(address).is_none() { misc::KERNEL } else { misc::USER }
    }

    /// How far into its file, module or the kernel's image an address lies.
    pub fn offset_in_object(&self, cpumode: u16, address: u64) -> Option<u64> {
        let kernel = &self.state.kernel;
        match cpumode {
            misc::KERNEL => kernel.offset_in_extension(address).or(kernel.offset_in_image(address)),
            misc::USER => self.mapped_at(address).map(|(_, offset)| offset),
            _ => None,
        }
    }

    /// The recorded path and build id of the file that is mapped at an address.
    pub(crate) fn file_at(&self, cpumode: u16, address: u64) -> Option<RecordedFile<'a>> {
        let metadata = self.sources.metadata;
        match cpumode {
            misc::KERNEL => self.state.kernel.file_at(address, metadata),
            misc::USER => Some(self.space?.mappings.find(address)?.0.file(metadata)),
            _ => None,
        }
    }

    /// The file that has the code at an address, and the offset in it.
    pub(crate) fn code_file(&self, cpumode: u16, address: u64) -> Option<(CodeFile, u64)> {
        match cpumode {
            misc::KERNEL => self.state.kernel.code_file(address, self.sources),
            misc::USER => self.state.code_file(self.space?, address, self.sources),
            _ => None,
        }
    }

    /// The frame of the function that holds an address, without a source line.
    pub fn frame(&self, cpumode: u16, address: u64) -> Frame<'a> {
        let offset = match cpumode {
            misc::KERNEL => self.state.kernel.offset_in_extension(address),
            misc::USER => {
                let in_file = |(object, _): &(&Object, u64)| object.has_offsets();
                let first_line = || Some(self.script_frame(address)?.first_line.into());
                self.mapped_at(address)
                    .filter(in_file)
                    .map(|(_, offset)| offset)
                    .or_else(first_line)
            }
            _ => None,
        };
        let (location, object_address) = (self.locate(cpumode, address), offset.unwrap_or(address));
        Frame { address, cpumode, location, object_address, inlined: false, line: None }
    }

    /// Calls `each` with the frames at an address. If `site.inline` is set, the functions that were
    /// inlined there come first, innermost first. The function that holds the address comes last.
    pub fn frames_at(&self, site: CodeAddress, with_lines: bool, mut each: impl FnMut(&Frame<'a>)) {
        let mut frame = self.frame(site.cpumode, site.address);
        let sources = match (with_lines, site.inline) {
            (false, false) => Vec::new(),
            (false, true) => self.source_frames(site, Detail::Functions),
            (true, _) => self.source_frames(site, Detail::Lines),
        };
        frame.line = sources.first().and_then(|source| source.line);
        if site.inline
            && let Some((outermost, inlined)) = sources.split_last()
        {
            let offset = frame.location.symbol.map_or(0, |(_, offset)| offset);
            for source in inlined {
                let symbol = source.function.map(|name| (name, offset));
                let location = Location { symbol, ..frame.location };
                each(&Frame { location, inlined: true, line: source.line, ..frame });
            }
            frame.line = outermost.line;
        }
        each(&frame);
    }

    fn source_frames(&self, site: CodeAddress, detail: Detail) -> Vec<SourceFrame<'a>> {
        let address = site.address.wrapping_sub(u64::from(site.inline && site.follows_call));
        match site.cpumode {
            misc::KERNEL => self.state.kernel.source_frames(address, detail, self.sources),
            misc::USER if let Some(frame) = self.script_frame(site.address) => {
                let line = SourceLine { path: &frame.file, line: frame.line };
                vec![SourceFrame {
                    function: None,
                    line: (detail == Detail::Lines).then_some(line),
                }]
            }
            misc::USER => {
                let carried = self.carried(address).map(|(_, it, at)| it.source_frames(at, detail));
                let own = || Some(self.code_at(address)?.source_frames(self.sources.host, detail));
                carried.filter(|frames| !frames.is_empty()).or_else(own).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    /// The registers that the sample's copy of the stack is unwound from, if it can be.
    pub(crate) fn user_registers(&self, sample: &Sample<'_>) -> Option<Registers> {
        const ABI_64: u64 = 2;
        let name = self.sources.metadata.arch.as_deref();
        let arch = name.map_or(Some(Architecture::NATIVE), Architecture::named)?;
        if sample.user_regs.abi != ABI_64 {
            return None;
        }
        let values = sample.user_regs.values.iter().map(|word| word.get());
        Registers::from_sample(arch, sample.user_regs.mask, values)
    }

    /// What the unwinder needs to know of an address in the process.
    #[inline]
    pub(crate) fn code_to_unwind(&self, address: u64) -> Option<unwind::Code<'a>> {
        match self.code_at(address)? {
            Code::InFile { binary, offset, .. } => Some(unwind::Code::InFile(binary, offset)),
            Code::Generated { .. } => Some(unwind::Code::Generated),
            Code::Unnamed { .. } => {
                self.mapped_at(address)?.0.note_missed();
                None
            }
        }
    }

    #[inline]
    fn mapped_at(&self, address: u64) -> Option<(&'a Object, u64)> {
        let (object, offset) = self.state.mapped_at(self.space?, address, self.sources)?;
        Some((object, offset))
    }

    #[inline]
    fn code_at(&self, address: u64) -> Option<Code<'a>> {
        self.state.code(self.space?, address, self.time, self.sources)
    }
}
