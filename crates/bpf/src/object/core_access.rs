//! What a CO-RE access asks of the kernel's types, and why a kernel cannot give it.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};
use probeline_ctypes::btf::{Btf, CoreTarget, Kind, Type};
use probeline_sys::bpf::instruction::Instruction;

/// One use of a kernel type that the loader fits to the running kernel.
#[derive(Debug)]
pub struct CoreAccess<'a> {
    /// The type as C spells it, such as `struct task_struct`.
    spelling: String,
    name: &'a str,
    target: CoreTarget<'a>,
}

/// The ways in which libbpf and the verifier identify one CO-RE access in a function.
#[derive(Clone, Copy)]
pub enum Position {
    /// By the index of its instruction in the function.
    Instruction(usize),
    /// By its index among the relocations of the function's section.
    Relocation(usize),
}

impl<'a> CoreAccess<'a> {
    /// Finds the access at a position in a function of an ELF file.
    pub fn find(image: &'a [u8], function: &str, position: Position) -> Option<Self> {
        let elf = ElfFile64::<LittleEndian>::parse(image).ok()?;
        let data = |name| elf.section_by_name(name)?.data().ok();
        let btf = Btf::parse(data(".BTF")?).ok()?;
        let symbol = elf.symbol_by_name(function)?;
        let section = elf.section_by_index(symbol.section_index()?).ok()?.name().ok()?;

        let mut relocations = btf.core_relocations(data(".BTF.ext")?);
        relocations.retain(|relocation| relocation.section == section);
        let relocation = match position {
            Position::Relocation(index) => relocations.get(index)?,
            Position::Instruction(index) => {
                let offset = symbol.address() + (index * size_of::<Instruction>()) as u64;
                relocations.iter().find(|relocation| u64::from(relocation.offset) == offset)?
            }
        };
        Some(Self {
            spelling: btf.spell(relocation.type_id),
            name: btf.get(relocation.type_id)?.name,
            target: btf.core_target(relocation)?,
        })
    }

    /// What the program uses, such as `field 'se.vruntime' of struct task_struct`.
    pub fn subject(&self) -> String {
        match &self.target {
            CoreTarget::Type => self.spelling.clone(),
            CoreTarget::Field(names) => format!("field '{}' of {}", names.join("."), self.spelling),
            CoreTarget::Enumerator(name) => format!("'{name}' of {}", self.spelling),
        }
    }

    /// Why it does not fit the kernel with these types.
    pub fn mismatch(&self, kernel: &Btf) -> String {
        let is_type = |found: &Type| {
            matches!(found.kind, Kind::Composite { .. } | Kind::Enum { .. } | Kind::Typedef(_))
        };
        let Some(mut found) = kernel.named(without_flavor(self.name)).find(is_type) else {
            return "this kernel has no such type".into();
        };
        let lacks = |owner: &Type, name: &str, known: Vec<&str>| {
            let advice = probeline_syntax::suggestion(name, known);
            let advice = advice.map(|advice| format!(". {advice}")).unwrap_or_default();
            format!("this kernel's {} has no '{name}'{advice}", kernel.spell(owner.id))
        };
        match &self.target {
            CoreTarget::Type => "this kernel defines it otherwise".into(),
            CoreTarget::Enumerator(name) => {
                let known = match kernel.resolve(found.id).map(|found| found.kind) {
                    Some(Kind::Enum { values, .. }) => values.iter().map(|value| value.0).collect(),
                    _ => Vec::new(),
                };
                lacks(&found, without_flavor(name), known)
            }
            CoreTarget::Field(names) => {
                let mut declared = found.id;
                for name in names {
                    let members = kernel.members(found.id);
                    let Some(member) = members.iter().find(|member| member.name == *name) else {
                        return lacks(&found, name, members.iter().map(|it| it.name).collect());
                    };
                    declared = member.type_id;
                    found = element_type(kernel, member.type_id).unwrap_or(found);
                }
                format!("in this kernel its type is {}", kernel.spell(declared))
            }
        }
    }
}

/// A program tells its variants of one type apart by a suffix, as in `task_struct___old`.
fn without_flavor(name: &str) -> &str {
    name.rsplit_once("___").map_or(name, |(essential, _)| essential)
}

/// The type itself, or that of its elements if it is an array.
fn element_type<'a>(btf: &Btf<'a>, id: probeline_ctypes::btf::TypeId) -> Option<Type<'a>> {
    let nested = std::iter::successors(btf.resolve(id), |outer| match outer.kind {
        Kind::Array { element, .. } => btf.resolve(element),
        _ => None,
    });
    nested.take(probeline_ctypes::btf::MAX_DEPTH).last()
}
