//! Refuses an object that would require far more time or memory than its size suggests.

use object::elf;
use object::read::elf::{SectionHeader, SectionTable, SymbolTable};

use super::{Header, LE, ObjectError};

const SECTIONS: usize = 16 << 10;
const SYMBOLS: usize = 1 << 20;
/// The verifier accepts a million instructions in one program.
const INSTRUCTIONS: u64 = 4 << 20;
/// The kernel's own limit.
const BTF: u64 = 16 << 20;
/// Variables that start as zeros occupy no space in the file, and any number of them can overlap.
const VARIABLES: u64 = 256 << 20;
const NAME: usize = 16 << 10;
/// Any number of symbols can share one name, which is copied for each.
const ALL_NAMES: usize = 64 << 20;

pub(crate) fn check<'a>(
    bytes: &[u8],
    sections: &SectionTable<'a, Header>,
    symbols: &SymbolTable<'a, Header>,
) -> Result<(), ObjectError> {
    let require = |holds: bool, most: &dyn Fn() -> String| {
        if holds { Ok(()) } else { Err(ObjectError::TooLarge(most())) }
    };
    require(sections.len() <= SECTIONS, &|| format!("{SECTIONS} sections"))?;
    require(symbols.len() <= SYMBOLS, &|| format!("{SYMBOLS} symbols"))?;

    let (mut stored, mut code, mut data, mut name_sizes) = (0_u64, 0_u64, 0_u64, Vec::new());
    let fits = |name: &[u8]| require(name.len() <= NAME, &|| format!("{NAME} bytes in a name"));
    for section in sections.iter() {
        let name = sections.section_name(LE, section)?;
        fits(name)?;
        name_sizes.push(name.len());
        let size = section.sh_size(LE);
        require(name != b".BTF" || size <= BTF, &|| format!("{} MiB of BTF", BTF >> 20))?;
        stored = stored.saturating_add(section.file_range(LE).map_or(0, |(_, size)| size));
        if section.sh_flags(LE).contains(elf::SHF_EXECINSTR) {
            code = code.saturating_add(size);
        } else if section.sh_flags(LE).contains(elf::SHF_ALLOC) {
            data = data.saturating_add(size);
        }
    }
    if stored > bytes.len() as u64 {
        return Err(ObjectError::Damaged("its sections overlap".into()));
    }
    require(code / 8 <= INSTRUCTIONS, &|| format!("{INSTRUCTIONS} instructions"))?;

    let mut names = name_sizes.iter().sum::<usize>();
    for (index, symbol) in symbols.enumerate() {
        let name = symbols.symbol_name(LE, symbol)?;
        fits(name)?;
        let home = symbols.symbol_section(LE, symbol, index)?;
        names += name.len() + home.and_then(|home| name_sizes.get(home.0)).unwrap_or(&0);
        require(names <= ALL_NAMES, &|| format!("{} MiB of names", ALL_NAMES >> 20))?;
    }
    let variables = symbols.iter().filter(|symbol| symbol.st_type() != elf::STT_FUNC);
    let variables = variables.fold(0_u64, |sum, symbol| sum.saturating_add(symbol.st_size.get(LE)));
    require(data.max(variables) <= VARIABLES, &|| format!("{} MiB of variables", VARIABLES >> 20))
}
