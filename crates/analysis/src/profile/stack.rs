//! The frames and stacks that a profile stores, each only once.

use std::borrow::Borrow;
use std::iter::Sum;
use std::ops::AddAssign;
use std::sync::Arc;

use probeline_perf_data::kind::misc;

use crate::text::module_label;
use crate::{CodeAddress, Frame, Resolver, escaped, file_name};

/// The number of some samples, and the sum of their weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the type's own comment describes both")]
pub struct Total {
    pub samples: u64,
    pub weight: u128,
}

impl AddAssign for Total {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.samples += more.samples;
        self.weight += more.weight;
    }
}

impl Sum for Total {
    fn sum<I: Iterator<Item = Self>>(totals: I) -> Self {
        let mut sum = Self::default();
        for total in totals {
            sum += total;
        }
        sum
    }
}

/// What a group of samples has in common: the event, the keys' values and the frames.
///
/// It holds indices into the tables of a [`Profile`](super::Profile), and is cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Stack(Arc<[u32]>);

impl Stack {
    pub(super) const EVENT: usize = 0;
    pub(super) const VALUES: usize = 1;
    pub(super) const SAMPLED_FRAME: usize = 2;
    pub(super) const HAS_CHAIN: usize = 3;
    /// The frames follow the four words above.
    pub(super) const FRAMES: usize = 4;
    /// The index of [`StackFrame::unknown`] in every profile.
    pub(super) const UNKNOWN_FRAME: u32 = 0;

    pub(super) fn new(words: &[u32]) -> Self {
        Self(words.into())
    }

    /// The same stack in a profile that has these indices for its values and its frames.
    pub(super) fn renumbered(&self, values: &[u32], frames: &[u32]) -> Self {
        let words = self.0.iter().enumerate().map(|(at, &word)| match at {
            Self::EVENT | Self::HAS_CHAIN => word,
            Self::VALUES => values[word as usize],
            _ => frames[word as usize],
        });
        Self(words.collect())
    }

    /// The index of the event.
    pub fn event(&self) -> usize {
        self.0[Self::EVENT] as usize
    }

    /// The index of the keys' values.
    pub fn values(&self) -> u32 {
        self.0[Self::VALUES]
    }

    /// The frame of the function that holds the sampled address.
    pub fn sampled_frame(&self) -> u32 {
        self.0[Self::SAMPLED_FRAME]
    }

    /// The frames of the call chain, leaf first. It is empty if none was recorded.
    pub fn chain(&self) -> &[u32] {
        if self.0[Self::HAS_CHAIN] == 0 { &[] } else { &self.0[Self::FRAMES..] }
    }

    /// The frames of the call chain or, without one, of the sampled address. The leaf comes first,
    /// and there is always at least one.
    pub fn frames(&self) -> &[u32] {
        match &self.0[Self::FRAMES..] {
            [] => &[Self::UNKNOWN_FRAME],
            frames => frames,
        }
    }
}

impl Borrow<[u32]> for Stack {
    fn borrow(&self) -> &[u32] {
        &self.0
    }
}

/// How finely frames are told apart. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FrameDetail {
    /// All addresses of a function share one frame.
    #[default]
    Function,
    /// Each address has its own frame.
    Address,
    /// Frames have their source lines.
    Line,
    /// Frames have their offsets in files and their functions' first lines, and the profile has
    /// the mappings, as other tools' formats require.
    Mapping,
}

/// A frame in a profile. Its names are escaped, and what its [`FrameDetail`] leaves out is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackFrame {
    /// The name of the function.
    pub symbol: Option<String>,
    /// The path of the file or other mapping.
    pub object: Option<String>,
    /// [`misc::KERNEL`], [`misc::USER`] and so on.
    pub cpumode: u16,
    /// Whether the function was inlined into its caller.
    pub inlined: bool,
    /// The virtual address.
    pub address: u64,
    /// The same as [`Frame::object_address`].
    pub object_address: u64,
    /// The offset of the address in its file, its module or the kernel's image.
    pub object_offset: Option<u64>,
    /// The offset of the address in the function that has a symbol or bounds.
    pub symbol_offset: u64,
    /// Whether its function has no name, but an unwind table says where that starts.
    pub has_bounds: bool,
    /// The path of a source file, and a line in it.
    pub line: Option<(String, u32)>,
    /// The line of the function's first instruction, or 0.
    pub start_line: u32,
}

impl StackFrame {
    /// The frame that stands in for an empty stack.
    pub(super) fn unknown() -> Self {
        Self { cpumode: misc::USER, ..Self::default() }
    }

    /// Keeps as much of a frame as `detail` tells apart.
    pub fn new(frame: &Frame<'_>, detail: FrameDetail, resolver: Resolver<'_>) -> Self {
        let mut new = Self {
            symbol: frame.location.symbol.map(|(name, _)| escaped(name)),
            object: frame.location.object.map(String::from),
            cpumode: frame.cpumode,
            inlined: frame.inlined,
            address: frame.address,
            object_address: frame.object_address,
            symbol_offset: frame.location.symbol.map_or(0, |(_, offset)| offset),
            line: frame.line.map(|source| (escaped(source.path), source.line)),
            ..Self::default()
        };
        if new.symbol.is_none()
            && frame.cpumode == misc::USER
            && let Some(offset) = resolver.offset_in_function(frame.address)
        {
            (new.symbol_offset, new.has_bounds) = (offset, true);
        }
        if detail == FrameDetail::Function && (new.symbol.is_some() || new.has_bounds) {
            new =
                Self { object_address: new.function_start(), address: 0, symbol_offset: 0, ..new };
        }
        if detail == FrameDetail::Mapping {
            new.object_offset = resolver.offset_in_object(frame.cpumode, frame.address);
            new.add_start_line(frame, resolver);
        }
        new
    }

    fn add_start_line(&mut self, frame: &Frame<'_>, resolver: Resolver<'_>) {
        let Some(line) = frame.line else { return };
        if frame.inlined || self.symbol.is_none() {
            return;
        }
        // The last frame at an address is that of the function that has the symbol.
        let own_line_at = |address| {
            let site =
                CodeAddress { address, cpumode: frame.cpumode, inline: true, follows_call: false };
            let mut last = None;
            resolver.frames_at(site, true, |frame| last = frame.line);
            last
        };
        let Some(start) = own_line_at(frame.address.wrapping_sub(self.symbol_offset)) else {
            return;
        };
        self.start_line = start.line;
        // A function has one file, so code that was inlined from another counts at its call.
        if line.path != start.path
            && let Some(call) = own_line_at(frame.address)
        {
            self.line = Some((escaped(call.path), call.line));
        }
    }

    /// Where the function starts in its object. An inlined function is one function wherever it
    /// was inlined, so it always starts at 0.
    pub(super) fn function_start(&self) -> u64 {
        if self.inlined { 0 } else { self.object_address.wrapping_sub(self.symbol_offset) }
    }

    /// The name of the function. Without one, it is that of the file in brackets, with the start of
    /// the function if that is known.
    pub fn label(&self) -> String {
        match (&self.symbol, self.object.as_deref().map(file_name)) {
            (Some(name), _) => name.clone(),
            (None, Some(file)) if file.starts_with('[') => file.into(),
            (None, Some(file)) if self.has_bounds => {
                format!("[{file}+{:#x}]", self.function_start())
            }
            (None, file) => format!("[{}]", file.unwrap_or("unknown")),
        }
    }

    /// Whether it is in one of these objects and one of these functions. An empty list allows any.
    pub fn is_among(&self, objects: &[String], symbols: &[String]) -> bool {
        (objects.is_empty() || objects.contains(&self.object_name()))
            && (symbols.is_empty() || self.symbol.as_ref().is_some_and(|it| symbols.contains(it)))
    }

    /// The name of the file, of the module in brackets, or of the process that generated the code.
    pub fn object_name(&self) -> String {
        let Some(path) = &self.object else { return "[unknown]".into() };
        match path.strip_prefix("/tmp/perf-").and_then(|rest| rest.strip_suffix(".map")) {
            Some(pid) => format!("[JIT] tid {pid}"),
            None if self.cpumode == misc::KERNEL && path.contains(".ko") => module_label(path),
            None => file_name(path).into(),
        }
    }
}
