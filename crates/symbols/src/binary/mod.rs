//! Programs and libraries: loading one, and naming offsets in it.

mod plt;
mod table;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use table::Table;

use crate::cfi::FrameInfo;
use crate::disassembly::{Instruction, InstructionSet};
use crate::go::GoTable;
use crate::image::{Image, Segment};
use crate::source::DebugInfo;
use crate::{Bytes, Detail, Files, LoadError, SourceFrame, Spelling, Stored, build_id, debug_file};

const BEGINNING_SIZE: usize = 1024;

/// The symbol that holds an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// The demangled name.
    pub name: &'a str,
    /// How far into the symbol the offset lies.
    pub offset: u64,
}

/// A loaded ELF file. It does not depend on where it is mapped, so load it once and share it
/// among all processes and threads.
pub struct Binary {
    /// Where it was recorded, which is where its debug files are looked for.
    path: PathBuf,
    file: Bytes,
    debug_file: Option<Bytes>,
    /// How the file began when it was loaded: its headers and, most often, its build id.
    beginning: Vec<u8>,
    has_withheld_names: AtomicBool,
    segments: Vec<Segment>,
    is_program: bool,
    instruction_set: Option<InstructionSet>,
    symbols: Table,
    go: Option<GoTable>,
    frame_info: OnceLock<FrameInfo>,
    debug_info: OnceLock<Option<DebugInfo>>,
    missing_supplement: OnceLock<PathBuf>,
}

impl Binary {
    /// Loads the file at `path`, with the symbols of its separate debug file if it has one.
    pub fn load(
        files: &dyn Files,
        path: &Path,
        expected_build_id: Option<&[u8]>,
    ) -> Result<Self, LoadError> {
        Self::new(files.read(path)?, expected_build_id, Some((files, path)))
    }

    /// The same for a file that has been opened in another way.
    pub fn with_contents(
        files: &dyn Files,
        path: &Path,
        contents: Bytes,
    ) -> Result<Self, LoadError> {
        Self::new(contents, None, Some((files, path)))
    }

    /// Loads a stored copy of the file that was at `path`.
    pub fn load_stored(files: &dyn Files, path: &Path, build_id: &[u8]) -> Option<Self> {
        let mut copies = files.stored(build_id, Stored::Program);
        copies.find_map(|copy| Self::new(copy, Some(build_id), Some((files, path))).ok())
    }

    /// Loads an image that is in no file, such as the vDSO.
    pub fn from_bytes(bytes: Bytes, expected_build_id: Option<&[u8]>) -> Result<Self, LoadError> {
        Self::new(bytes, expected_build_id, None)
    }

    fn new(
        file: Bytes,
        expected_build_id: Option<&[u8]>,
        place: Option<(&dyn Files, &Path)>,
    ) -> Result<Self, LoadError> {
        let contents = (*file).as_ref();
        let size = if place.is_some() { contents.len().min(BEGINNING_SIZE) } else { 0 };
        let beginning = contents[..size].to_vec();
        let image = Image::parse(&file)?;
        expected_build_id.map_or(Ok(()), |id| build_id::check(image.bytes(), id))?;
        let mut debug_file = place.and_then(|(files, path)| debug_file::find(files, path, &image));
        if debug_file.is_none() && image.section(".symtab").is_none() {
            let stored = place.and_then(|(files, _)| debug_file::stored(files, &file).next());
            debug_file = stored.or_else(|| debug_file::mini_debug_info(&file));
        }
        let debug_image = debug_file.as_ref().map(Image::parse).transpose()?;
        let symtab = debug_image.as_ref().unwrap_or(&image).symtab()?;
        let symbols = Table::new(symtab, image.dynsym()?, plt::stubs(&image)?);
        let go = GoTable::find(&image);
        let instruction_set = InstructionSet::of(image.machine);
        let (segments, is_program) = (image.segments, image.is_program);
        let (frame_info, debug_info, missing_supplement, has_withheld_names) = Default::default();
        let path = place.map_or("/".as_ref(), |(_, path)| path).to_owned();
        Ok(Self {
            path,
            beginning,
            has_withheld_names,
            is_program,
            instruction_set,
            file,
            debug_file,
            segments,
            symbols,
            go,
            frame_info,
            debug_info,
            missing_supplement,
        })
    }

    /// Chooses how names are shown, before any is looked up.
    pub fn spelled(mut self, spelling: Spelling) -> Self {
        self.symbols.spelling = spelling;
        self
    }

    /// The path that it was recorded with.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file's build id.
    pub fn build_id(&self) -> Option<&[u8]> {
        build_id::of_elf((*self.file).as_ref())
    }

    /// The symbol at `file_offset`, which for a mapped address is `address - start + pgoff`.
    /// A name is demangled on first use.
    pub fn lookup(&self, file_offset: u64) -> Option<Symbol<'_>> {
        let address = self.link_address(file_offset)?;
        let symbol = self.symbols.lookup(address).or_else(|| self.go.as_ref()?.lookup(address));
        symbol.filter(|_| self.may_give_names())
    }

    /// How far `file_offset` lies into its function, by the unwind tables, which stripping leaves.
    pub fn offset_in_function(&self, file_offset: u64) -> Option<u64> {
        let address = self.link_address(file_offset).filter(|_| self.is_intact())?;
        self.frame_info().offset_in_function(address)
    }

    /// Makes it give the linker's name for the alias that is shown, so that either spelling can follow.
    pub fn for_excerpt(mut self) -> Self {
        self.symbols.ranking = Some(Spelling::Demangled);
        self.spelled(Spelling::Mangled)
    }

    /// The address of a symbol, and the file's contents from there on.
    pub(crate) fn variable(&self, name: &str) -> Option<(u64, &[u8])> {
        let address = self.symbols.address_of(name)?;
        let offset = self.file_offset(address);
        Some((address, offset.and_then(|offset| self.bytes_at(offset)).unwrap_or_default()))
    }

    pub(crate) fn go(&self) -> Option<&GoTable> {
        self.go.as_ref()
    }

    /// Whether the file is still as it was when it was loaded. It is mapped and read on demand, so
    /// one that is overwritten would give the new program's names.
    pub fn is_intact(&self) -> bool {
        (*self.file).as_ref().starts_with(&self.beginning)
    }

    /// Whether a lookup gave nothing because the file was not intact.
    pub fn has_withheld_names(&self) -> bool {
        self.has_withheld_names.load(Ordering::Relaxed)
    }

    fn may_give_names(&self) -> bool {
        let is_intact = self.is_intact();
        if !is_intact {
            self.has_withheld_names.store(true, Ordering::Relaxed);
        }
        is_intact
    }

    /// Whether it can be run, and is not only a library.
    pub fn is_program(&self) -> bool {
        self.is_program
    }

    /// Whether it is a program, which unlike a library is never unloaded, and has code at this offset.
    pub fn is_code_of_program(&self, file_offset: u64) -> bool {
        let holds =
            |segment: &Segment| segment.is_code && segment.address_of(file_offset).is_some();
        self.is_program && self.segments.iter().any(holds)
    }

    /// The functions that are active at `file_offset`, innermost first: each but the last was
    /// inlined into the next. Empty where there is no DWARF, which `files` may have to supply.
    ///
    /// The first call parses little more than what the offset needs, and a repeat takes a few
    /// binary searches.
    pub fn source_frames(
        &self,
        files: &dyn Files,
        file_offset: u64,
        detail: Detail,
    ) -> Vec<SourceFrame<'_>> {
        let address = self.link_address(file_offset);
        address.map(|address| self.source_frames_linked(files, address, detail)).unwrap_or_default()
    }

    /// The symbol at an address that the file itself gives.
    pub fn lookup_linked(&self, address: u64) -> Option<Symbol<'_>> {
        self.symbols.lookup(address)
    }

    pub(crate) fn source_frames_linked(
        &self,
        files: &dyn Files,
        address: u64,
        detail: Detail,
    ) -> Vec<SourceFrame<'_>> {
        let debug_info = self.debug_info.get_or_init(|| self.load_debug_info(files)).as_ref();
        let frames = debug_info.map(|debug_info| debug_info.frames(files, address, detail));
        let of_go = || {
            let function = self.go.as_ref()?.function_at(address)?;
            let line = function.line(address).filter(|_| detail == Detail::Lines);
            Some(vec![SourceFrame { function: Some(function.name()), line }])
        };
        let frames = frames.filter(|frames| !frames.is_empty()).or_else(of_go);
        frames.filter(|_| self.may_give_names()).unwrap_or_default()
    }

    fn load_debug_info(&self, files: &dyn Files) -> Option<DebugInfo> {
        let mut at_hand = self.debug_file.iter().chain([&self.file]).cloned();
        let file = (at_hand.find(debug_file::has_dwarf))
            .or_else(|| debug_file::stored(files, &self.file).find(debug_file::has_dwarf))?;
        let supplement = debug_file::supplement_of(files, &self.path, &file);
        if supplement.is_none()
            && let Some(link) = debug_file::SupplementLink::of(&file)
        {
            self.missing_supplement.get_or_init(|| link.path);
        }
        DebugInfo::load(&self.path, &file, supplement.as_ref(), self.symbols.spelling)
    }

    /// A file with a part of its DWARF that [`Self::source_frames`] has needed and not found.
    pub fn missing_debug_file(&self) -> Option<&Path> {
        let of_unit = || self.debug_info.get()?.as_ref()?.missing_dwo();
        self.missing_supplement.get().map(PathBuf::as_path).or_else(of_unit)
    }

    /// The address that the file's own symbols and debug information give to `file_offset`.
    pub fn link_address(&self, file_offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.address_of(file_offset))
    }

    /// The reverse of [`Self::link_address`].
    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.offset_of(address))
    }

    /// The address of `file_offset` and the instruction there, if it is code that can be decoded.
    pub fn instruction_at(&self, file_offset: u64) -> Option<(u64, Instruction)> {
        let (_, address) = self.first_code(file_offset..file_offset.checked_add(1)?)?;
        Some((address, self.instruction_set?.decode(self.bytes_at(file_offset)?, address)?))
    }

    /// The first of these offsets that holds code, and its address.
    pub fn first_code(&self, offsets: Range<u64>) -> Option<(u64, u64)> {
        self.segments.iter().filter(|it| it.is_code).find_map(|segment| {
            let offset =
                Some(segment.offset.max(offsets.start)).filter(|it| offsets.contains(it))?;
            Some((offset, segment.address_of(offset)?))
        })
    }

    /// The file's contents from `file_offset` on.
    pub(crate) fn bytes_at(&self, file_offset: u64) -> Option<&[u8]> {
        (*self.file).as_ref().get(usize::try_from(file_offset).ok()?..)
    }

    #[inline]
    pub(crate) fn frame_info(&self) -> &FrameInfo {
        self.frame_info.get_or_init(|| FrameInfo::new(&self.file, self.debug_file.as_ref()))
    }
}
