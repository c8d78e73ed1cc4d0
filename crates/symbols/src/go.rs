//! The table of functions that every Go program has, even a stripped one, from Go 1.18 on.

use std::cell::LazyCell;
use std::ops::Range;

use elsa::sync::FrozenMap;

use crate::image::{Image, Slice, Target, string_at};
use crate::{SourceLine, Symbol};

/// The table starts with one of these, and two zeros. Go 1.20 added a word to each function.
const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
/// The words of the runtime's description of the program that come before the start of its code.
const WORDS_BEFORE_TEXT: u64 = 22;
/// A forged table of values could otherwise be as long as the file.
const MOST_STEPS: usize = 1 << 16;

pub(crate) struct GoTable {
    bytes: Slice,
    has_start_lines: bool,
    /// Distances in code are stored in units of this many bytes.
    quantum: u64,
    count: usize,
    text: u64,
    /// Where each part of the table starts.
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
    /// The names that are not UTF-8, by their offsets.
    repaired: FrozenMap<usize, Box<str>>,
}

/// One function in the table.
pub(crate) struct GoFunction<'a> {
    table: &'a GoTable,
    pub addresses: Range<u64>,
    /// Where its description starts.
    at: usize,
}

impl GoTable {
    /// `None` unless it is a 64-bit Go program.
    pub fn find(image: &Image) -> Option<Self> {
        let named =
            [".gopclntab", ".data.rel.ro.gopclntab"].iter().find_map(|it| image.section(it));
        let text = LazyCell::new(|| start_of_text(image));
        if let Some(section) = named {
            return Self::parse(section.data.clone(), || *text);
        }
        // The system's linker merges the table of a relocatable program into this section.
        let data = &image.section(".go.buildinfo").and(image.section(".data.rel.ro"))?.data;
        let starts =
            (0..data.len()).step_by(8).filter(|&at| data[at..].get(1..4) == Some(&[0xff; 3]));
        starts.into_iter().find_map(|at| Self::parse(data.skip(at), || *text))
    }

    fn parse(bytes: Slice, start_of_text: impl FnOnce() -> Option<u64>) -> Option<Self> {
        let header = bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        let [start, count, _, text, names, units, files, values, functions] = header;
        let [_, _, _, _, 0, 0, quantum, 8] = start.to_le_bytes() else { return None };
        let magic = Some(start as u32).filter(|it| [MAGIC_1_18, MAGIC_1_20].contains(it))?;
        let [count, names, units, files, values, functions] =
            [count, names, units, files, values, functions]
                .map(|it| it.min(u32::MAX.into()) as usize);
        bytes.get(functions..functions + 8 * count + 4)?;
        // From Go 1.26, and where it awaits a relocation, the header lacks the start of the code.
        let text = Some(text).filter(|&it| it != 0).or_else(start_of_text)?;
        Some(Self {
            has_start_lines: magic == MAGIC_1_20,
            quantum: quantum.into(),
            repaired: FrozenMap::new(),
            bytes,
            count,
            text,
            names,
            units,
            files,
            values,
            functions,
        })
    }

    fn word(&self, at: usize) -> u32 {
        self.bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |&it| u32::from_le_bytes(it))
    }

    fn text_at(&self, part: usize, offset: u32) -> &str {
        let bytes = string_at(self.bytes.get(part..).unwrap_or_default(), offset);
        str::from_utf8(bytes).unwrap_or_else(|_| {
            self.repaired.insert(part + offset as usize, String::from_utf8_lossy(bytes).into())
        })
    }

    fn function(&self, index: usize) -> GoFunction<'_> {
        let entry = self.functions + 8 * index;
        let [start, end] =
            [entry, entry + 8].map(|at| self.text.wrapping_add(self.word(at).into()));
        GoFunction {
            table: self,
            addresses: start..end,
            at: self.functions + self.word(entry + 4) as usize,
        }
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..self.count).map(|index| self.function(index))
    }

    pub fn function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let entries = &self.bytes.get(self.functions..)?.as_chunks::<8>().0.get(..self.count)?;
        let after = entries.partition_point(|&entry| u64::from_le_bytes(entry) as u32 <= offset);
        Some(self.function(after.checked_sub(1)?)).filter(|it| it.addresses.contains(&address))
    }

    pub fn lookup(&self, address: u64) -> Option<Symbol<'_>> {
        let function = self.function_at(address)?;
        Some(Symbol { name: function.name(), offset: address - function.addresses.start })
    }
}

/// The runtime's own note of it, or else the start of `.text`, which is the same unless the system's
/// linker has put C code first.
fn start_of_text(image: &Image) -> Option<u64> {
    let Some(module) = image.section(".go.module") else {
        return image.section(".init").is_none().then_some(image.section(".text")?.address);
    };
    let stored = module.data.as_chunks().0.get(WORDS_BEFORE_TEXT as usize).copied();
    stored.map(u64::from_le_bytes).filter(|&it| it != 0).or_else(|| {
        let slot = module.address.wrapping_add(8 * WORDS_BEFORE_TEXT);
        let mut all =
            [".rela", ".rela.dyn"].into_iter().flat_map(|it| image.relocations(it)).flatten();
        match all.find(|it| it.slot == slot)?.target {
            Target::Local(address) => Some(address),
            Target::Import(_) => None,
        }
    })
}

/// The words of a function's description.
#[derive(Clone, Copy)]
enum Part {
    Name = 1,
    StackDepths = 4,
    Files = 5,
    Lines = 6,
    Unit = 8,
}

impl<'a> GoFunction<'a> {
    fn part(&self, part: Part) -> u32 {
        self.table.word(self.at + 4 * part as usize)
    }

    fn flags(&self) -> u32 {
        self.table.word(self.at + 4 * (9 + usize::from(self.table.has_start_lines))) >> 8
    }

    pub fn name(&self) -> &'a str {
        self.table.text_at(self.table.names, self.part(Part::Name))
    }

    /// Whether no function on its stack has called it. The last two leave the goroutine's for good.
    pub fn is_outermost(&self) -> bool {
        self.flags() & 1 != 0 || matches!(self.name(), "runtime.mcall" | "runtime.morestack")
    }

    /// Whether it moves to another stack, so that its depths do not hold.
    pub fn switches_stacks(&self) -> bool {
        self.flags() & 2 != 0
    }

    /// Whether it is written in assembly, and so follows no rule of the compiler's.
    pub fn is_assembly(&self) -> bool {
        self.flags() & 4 != 0
    }

    /// The size of its code, without the padding behind it.
    pub fn size(&self) -> u64 {
        let end = self.values(Part::StackDepths).last().map_or(u64::MAX, |(end, _)| end);
        end.min(self.addresses.end).saturating_sub(self.addresses.start)
    }

    /// How far it has moved the stack pointer at an address.
    pub fn stack_depth(&self, address: u64) -> Option<u32> {
        self.value(Part::StackDepths, address)
    }

    /// The line at an address. In code that was inlined, it is that of the inlined function.
    pub fn line(&self, address: u64) -> Option<SourceLine<'a>> {
        let file = self.part(Part::Unit).checked_add(self.value(Part::Files, address)?)?;
        let path = self.table.word(self.table.units + 4 * file as usize);
        let path = Some(self.table.text_at(self.table.files, path)).filter(|it| !it.is_empty())?;
        Some(SourceLine { path, line: self.value(Part::Lines, address)? })
    }

    fn value(&self, part: Part, address: u64) -> Option<u32> {
        self.values(part).find(|(end, _)| address < *end)?.1.try_into().ok()
    }

    /// Each value in turn, with the address at which it ends. Both are stored as changes.
    fn values(&self, part: Part) -> impl Iterator<Item = (u64, i64)> {
        let start = Some(self.part(part)).filter(|&it| it != 0);
        let bytes =
            start.and_then(|start| self.table.bytes.get(self.table.values + start as usize..));
        let mut bytes = gimli::EndianSlice::new(bytes.unwrap_or_default(), gimli::LittleEndian);
        let (mut end, mut value) = (self.addresses.start, -1_i64);
        (0..MOST_STEPS).map_while(move |step| {
            let mut next = || gimli::leb128::read::unsigned(&mut bytes).ok();
            let change = next().filter(|&change| change != 0 || step == 0)? as u32;
            value += i64::from((change >> 1).cast_signed() ^ -(change.cast_signed() & 1));
            end = end.saturating_add(next()?.saturating_mul(self.table.quantum));
            Some((end, value))
        })
    }
}
