//! The types that an object describes, in BTF and in DWARF.

mod declarations;
mod dwarf;
mod dwarf_types;
mod enums;
mod evidence;
mod infer;
mod relocate;
mod roles;

use std::cell::{Cell, OnceCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use object::{Object, ObjectSection, ObjectSymbol};
use probeline_ctypes::btf::{Btf, Kind, TypeId};
use probeline_ctypes::payload::text::{escaped, listed};
use probeline_ctypes::payload::{Budget, Field, MAX_PARTS, Shape, Type, can_be_stored, from_btf};
use probeline_syntax::number::Dimension;

use self::declarations::{declarations, map_declarations};
use self::dwarf::Dwarf;
use self::enums::DwarfEnums;
pub use self::infer::Inference;
use crate::assign::{AssignError, assign_typed, assign_untyped};
use crate::object::ObjectError;

type Elf<'a> = object::read::elf::ElfFile64<'a, object::LittleEndian>;

/// The budget for reading all the types of one object.
const OBJECT_PARTS: usize = 64 * MAX_PARTS;

/// A global variable or constant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// Its name, not yet escaped. A function's static variable is `function.name`.
    pub name: String,
    /// `.rodata`, `.data` or `.bss`, perhaps with a suffix.
    pub section: String,
    /// Where in the section it starts.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
    /// Its type, if the object has BTF.
    pub of: Option<Type>,
}

/// The types that a map is declared with.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MapTypes {
    /// The type of its keys.
    pub key: Option<Type>,
    /// The type of its values.
    pub value: Option<Type>,
}

/// Why a name gives no type. Names are already escaped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message documents its variant")]
pub enum TypeError {
    #[error("the object describes no types; compile it with -g")]
    NoTypes,
    #[error("the object has no type '{name}'; its structs are: {known}")]
    Unknown { name: String, known: String },
    #[error("the object has several different types named '{0}'; rename one")]
    Several(String),
    #[error("type '{0}' has no layout, or is too large or too deeply nested")]
    Unusable(String),
}

/// The variables, maps and types of one object.
pub struct Catalog<'a> {
    btf: Option<Btf<'a>>,
    btf_extension: &'a [u8],
    dwarf: gimli::DwarfSections<Vec<u8>>,
    /// The functions that are programs, whose arguments are the kernel's.
    programs: HashSet<&'a str>,
    variables: Vec<Variable>,
    maps: BTreeMap<String, MapTypes>,
    enums: OnceCell<DwarfEnums>,
    parts_left: Cell<usize>,
}

impl Variable {
    /// Sets it, or the part of it that `path` names, in the contents of its section.
    pub fn assign(&self, path: &str, text: &str, section: &mut [u8]) -> Result<(), AssignError> {
        let bytes = section.get_mut(self.offset as usize..).unwrap_or_default();
        let wrong_size = AssignError::WrongSize { needs: self.size, has: bytes.len() };
        let bytes = bytes.get_mut(..self.size as usize).ok_or(wrong_size)?;
        let dimension = Dimension::of_name(if path.is_empty() { &self.name } else { path });
        match &self.of {
            Some(of) => assign_typed(of, path, text, dimension, bytes),
            None if path.is_empty() => assign_untyped(text, dimension, bytes),
            None => Err(AssignError::NoType(escaped(path))),
        }
    }
}

impl<'a> Catalog<'a> {
    /// Reads an ELF file, as the compiler wrote it.
    pub fn read(bytes: &'a [u8]) -> Result<Self, ObjectError> {
        let elf = Elf::parse(bytes)?;
        let data = |name| elf.section_by_name(name).map(|section| section.data()).transpose();
        let btf = data(".BTF")?.map(Btf::parse).transpose();
        let text = elf.section_by_name(".text").map(|section| section.index());
        let is_program = |symbol: &object::read::elf::ElfSymbol64<'a, '_, _>| {
            symbol.kind() != object::SymbolKind::Data
                && symbol.is_global()
                && symbol.section_index() != text
        };
        let mut catalog = Self {
            btf: btf.map_err(|error| ObjectError::Damaged(error.to_string()))?,
            btf_extension: data(".BTF.ext")?.unwrap_or_default(),
            dwarf: relocate::debug_sections(&elf)?,
            programs: elf.symbols().filter(is_program).filter_map(|it| it.name().ok()).collect(),
            variables: Vec::new(),
            maps: BTreeMap::new(),
            enums: OnceCell::new(),
            parts_left: Cell::new(OBJECT_PARTS),
        };
        catalog.variables = catalog.read_variables(&elf)?;
        catalog.maps = catalog.btf.as_ref().map(|btf| catalog.read_maps(btf)).unwrap_or_default();
        Ok(catalog)
    }

    /// Its global variables, by section and offset.
    pub fn variables(&self) -> &[Variable] {
        &self.variables
    }

    /// The types of a map's keys and values, as far as they are declared.
    pub fn map_types(&self, map: &str) -> MapTypes {
        self.maps.get(map).cloned().unwrap_or_default()
    }

    /// A section of variables as a struct, for saving it.
    pub fn section_type(&self, section: &str) -> Option<Type> {
        let (mut fields, mut size) = (Vec::new(), 0);
        for variable in self.variables.iter().filter(|variable| variable.section == section) {
            let of = variable.of.clone().or_else(|| Type::unsigned(variable.size));
            let of = of.or_else(|| Type::array(Type::unsigned(1)?, variable.size))?;
            size = variable.offset.checked_add(of.size())?.max(size);
            let bit_offset = variable.offset.checked_mul(8)?;
            fields.push(Field { name: variable.name.clone(), bit_offset, bits: 0, of });
        }
        Type::new("", size, Shape::Struct(fields)).filter(|of| size > 0 && can_be_stored(of))
    }

    /// The type that `struct event`, `event` or a typedef's name stands for.
    pub fn type_named(&self, text: &str) -> Result<Type, TypeError> {
        let name = match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["struct" | "union" | "enum", name] => name,
            _ => text.trim(),
        };
        let dwarf = Dwarf::new(&self.dwarf);
        let (in_dwarf, structs) = dwarf.types_named(name);
        let in_btf = self.btf.iter().flat_map(|btf| btf.named(name)).filter(|found| {
            use Kind::{Composite, Enum, Float, Int, Typedef};
            matches!(
                found.kind,
                Composite { .. } | Typedef(_) | Enum { .. } | Int { .. } | Float { .. }
            )
        });
        let mut found: Vec<_> = in_btf.map(|found| self.btf_type(found.id)).collect();
        if found.iter().all(Option::is_none) {
            found.extend(in_dwarf.into_iter().map(|id| self.spend(|it| dwarf.read_type(id, it))));
        }
        if found.is_empty() || name.is_empty() {
            let known = self.struct_names(structs);
            if known.is_empty() && self.btf.is_none() {
                return Err(TypeError::NoTypes);
            }
            let known = listed(known.iter().map(String::as_str));
            return Err(TypeError::Unknown { name: escaped(text), known });
        }
        let mut usable = found.into_iter().flatten();
        let first = usable.next().ok_or_else(|| TypeError::Unusable(escaped(name)))?;
        if usable.all(|other| other == first) {
            Ok(first)
        } else {
            Err(TypeError::Several(escaped(name)))
        }
    }

    /// The program's own structs: those in DWARF and BTF, less the kernel's.
    fn struct_names(&self, mut names: BTreeSet<String>) -> BTreeSet<String> {
        let roles = self.roles();
        names.extend(self.btf_structs().map(|(_, name, _)| name.to_owned()));
        names.retain(|name| !name.is_empty() && !roles.foreign_names.contains(&**name));
        names
    }

    /// The id, name and size of each struct in BTF, and of each typedef of an unnamed one.
    fn btf_structs(&self) -> impl Iterator<Item = (TypeId, &'a str, u32)> {
        self.btf.iter().flat_map(|btf| {
            btf.ids().filter_map(|id| {
                let found = btf.get(id).filter(|found| !found.name.is_empty())?;
                let kind = match found.kind {
                    Kind::Typedef(next) => btf.get(next).filter(|it| it.name.is_empty())?.kind,
                    kind => kind,
                };
                let Kind::Composite { size, .. } = kind else { return None };
                Some((id, found.name, size))
            })
        })
    }

    fn spend(&self, read: impl FnOnce(&mut Budget) -> Option<Type>) -> Option<Type> {
        let mut budget = Budget::new(self.parts_left.get());
        let before = budget.parts;
        let found = read(&mut budget);
        self.parts_left.update(|left| left - (before - budget.parts));
        found
    }

    fn btf_type(&self, id: TypeId) -> Option<Type> {
        let mut found = self.spend(|budget| from_btf(self.btf.as_ref()?, id, budget))?;
        let enums = || self.enums.get_or_init(|| DwarfEnums::read(&Dwarf::new(&self.dwarf)));
        found.replace_enums(&|enumerator| enums().holding(enumerator));
        Some(found)
    }

    /// Offsets come from the symbols, since those in BTF are zero until the object is linked.
    fn read_variables(&self, elf: &Elf) -> Result<Vec<Variable>, ObjectError> {
        let mut types = HashMap::new();
        for (section, name, id) in self.btf.iter().flat_map(declarations) {
            // Linked files can have two static variables of one name.
            types.entry((section, name)).and_modify(|id| *id = None).or_insert(Some(id));
        }
        let mut variables = Vec::new();
        for symbol in elf.symbols().filter(|symbol| symbol.size() > 0) {
            let Some(index) = symbol.section_index() else { continue };
            let (section, name) = (elf.section_by_index(index)?.name()?, symbol.name()?);
            let is_data = matches!(section.split('.').nth(1), Some("data" | "rodata" | "bss"));
            let place = u32::try_from(symbol.address()).ok().zip(symbol.size().try_into().ok());
            if !is_data || name.starts_with(".L") {
                continue;
            }
            let Some((offset, size)) = place else { continue };
            let id = types.get(&(section, name)).copied().flatten();
            let of = id.and_then(|id| self.btf_type(id)).filter(|of| of.size() <= size);
            variables.push(Variable {
                name: name.into(),
                section: section.into(),
                offset,
                size,
                of,
            });
        }
        variables.sort_by(|a, b| (&a.section, a.offset).cmp(&(&b.section, b.offset)));
        Ok(variables)
    }

    fn read_maps(&self, btf: &Btf) -> BTreeMap<String, MapTypes> {
        let types = |(name, [key, value]): (&str, [Option<TypeId>; 2])| {
            let [key, value] = [key, value].map(|id| self.btf_type(id?));
            (name.to_owned(), MapTypes { key, value })
        };
        map_declarations(btf).map(types).collect()
    }
}
