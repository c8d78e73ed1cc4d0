//! The types in compiled programs, in each form that is stored.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use probeline_bpf::catalog::{Catalog, Inference, MapTypes};
use probeline_bpf::survey::Survey;
use probeline_ctypes::payload::{MapKind, SavedMap, Style, Type};

#[derive(Default)]
pub struct Types {
    pub btf: Vec<Vec<u8>>,
    pub payloads: Vec<Vec<u8>>,
    pub maps: Vec<Vec<u8>>,
}

impl Types {
    pub fn add(&mut self, object: &[u8]) {
        let elf = ElfFile64::<LittleEndian>::parse(object).unwrap();
        self.btf.extend(elf.section_by_name(".BTF").map(|btf| btf.data().unwrap().to_vec()));
        let (survey, catalog) = (Survey::of(object).unwrap(), Catalog::read(object).unwrap());
        for name in survey.maps.keys() {
            if let Inference::Typed(payload) = catalog.infer(&survey, name) {
                self.payloads.push(payload.encode());
            }
            self.save(catalog.map_types(name), MapKind::Hash, Style::Plain);
            self.save(catalog.map_types(name), MapKind::Array, Style::Log2 { unit: "ns".into() });
        }
        for value in [".rodata", ".data", ".bss"].map(|section| catalog.section_type(section)) {
            self.save(MapTypes { key: None, value }, MapKind::Globals, Style::Plain);
        }
    }

    fn save(&mut self, MapTypes { key, value }: MapTypes, kind: MapKind, style: Style) {
        let key_size = key.as_ref().map_or(4, Type::size);
        let Some(value_size) = value.as_ref().map(Type::size).filter(|&it| it < 512) else {
            return;
        };
        let map = SavedMap {
            name: "map".into(),
            kind,
            key_type: key,
            value_type: value,
            key_size,
            value_size,
            copies: 2,
            style,
            entries: (0..2 * (key_size + 2 * value_size)).map(|at| (at % 3) as u8).collect(),
        };
        self.maps.push(map.encode());
    }
}
