//! Early LLVM gave symbols no type or size, and libbpf finds programs only by those.

use object::elf;
use object::read::elf::SectionHeader;

use super::{Editor, LE, ObjectError};

/// Makes each global, untyped symbol in code a function that reaches to the next one.
pub(super) fn mark_functions(editor: &mut Editor) -> Result<(), ObjectError> {
    for (index, section) in editor.sections.enumerate() {
        if !section.sh_flags(LE).contains(elf::SHF_EXECINSTR) {
            continue;
        }
        let mut end = section.sh_size(LE);
        for symbol in editor.symbols_in(index).into_iter().rev() {
            let untyped = symbol.st_type() == elf::STT_NOTYPE;
            if untyped && symbol.st_bind() == elf::STB_LOCAL {
                continue; // The label of a basic block.
            }
            let start = symbol.st_value.get(LE);
            if untyped || symbol.st_size.get(LE) == 0 {
                let size = end.checked_sub(start);
                let outside = || ObjectError::Damaged("a symbol lies outside its section".into());
                let mut function = *symbol;
                function.set_st_info(symbol.st_bind(), elf::STT_FUNC);
                function.st_size.set(LE, size.ok_or_else(outside)?);
                editor.replace(symbol, function);
            }
            end = start;
        }
    }
    Ok(())
}
