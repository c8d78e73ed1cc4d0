//! Objects from clang: whole, aged to look like early LLVM's, and damaged.

use std::io::Write;
use std::process::{Command, Stdio};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object as _, ObjectSection, ObjectSymbol, SymbolKind};
use probeline_bpf::object::{Object, ObjectError};

const SOURCE: &str = r#"
#define SEC(name) __attribute__((section(name), used))
struct { int type, key, value, entries; } first SEC("maps") = {2, 4, 8, 16};
static struct { int type, key, value, entries, flags; } second SEC("maps") = {1, 4, 4, 64, 1};
static void *(*lookup)(void *, void *) = (void *)1;
int counter;
SEC("a=f") int one(void *ctx) { return lookup(&first, &counter) && lookup(&second, &counter); }
SEC("a=f") int two(void *ctx) { return 2; }
"#;

fn compile(options: &[&str]) -> Vec<u8> {
    let mut clang = Command::new("clang");
    clang.args(["-O2", "-c", "-x", "c", "-", "-o", "-"]).args(options);
    let mut clang = clang.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("clang");
    clang.stdin.take().unwrap().write_all(SOURCE.as_bytes()).unwrap();
    let output = clang.wait_with_output().unwrap();
    assert!(output.status.success());
    output.stdout
}

/// Clears the machine, and the type and size of every function and variable.
fn aged(mut bytes: Vec<u8>) -> Vec<u8> {
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).unwrap();
    let (start, size) = file.section_by_name(".symtab").unwrap().file_range().unwrap();
    for symbol in bytes[start as usize..][..size as usize].chunks_mut(24) {
        if matches!(symbol[4] & 0xf, 1 | 2) {
            symbol[4] &= 0xf0;
            symbol[16..].fill(0);
        }
    }
    bytes[18..20].fill(0);
    bytes
}

/// What libbpf will see: the functions, and how many relocations the code has.
fn visible(object: &Object) -> (Vec<(String, u64, u64)>, usize) {
    let file = ElfFile64::<LittleEndian>::parse(&*object.image).unwrap();
    assert!(file.section_by_name("maps").is_none());
    let functions = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    let functions = functions.map(|f| (f.name().unwrap().to_owned(), f.address(), f.size()));
    (functions.collect(), file.section_by_name("a=f").unwrap().relocations().count())
}

#[test]
fn legacy_maps_are_read_and_hidden_whatever_the_objects_age() {
    let plain = compile(&["-target", "bpf"]);
    let expected = visible(&Object::parse(&plain).unwrap());
    assert_eq!(expected.0.len(), 2);
    assert!(expected.1 > 0, "the relocations of `counter` are libbpf's to make");

    for bytes in [aged(plain.clone()), plain, compile(&["-target", "bpf", "-g"])] {
        let object = Object::parse(&bytes).unwrap();
        let maps: Vec<_> = (object.legacy_maps.iter())
            .map(|m| {
                (m.name.as_str(), [m.map_type, m.key_size, m.value_size, m.max_entries, m.flags])
            })
            .collect();
        assert_eq!(maps, [("first", [2, 4, 8, 16, 0]), ("second", [1, 4, 4, 64, 1])]);
        assert_eq!(visible(&object), expected);
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let error = |bytes: &[u8]| Object::parse(bytes).err().unwrap();
    assert_eq!(error(b""), ObjectError::Empty);
    assert_eq!(error(SOURCE.as_bytes()), ObjectError::NotElf);
    assert_eq!(error(&compile(&["-target", "x86_64-linux"])), ObjectError::Native("x86-64".into()));
    assert_eq!(error(&compile(&["-target", "bpfeb"])), ObjectError::BigEndian);
    let whole = compile(&["-target", "bpf"]);
    for length in 1..whole.len() {
        assert!(matches!(error(&whole[..length]), ObjectError::Truncated { .. }), "{length}");
    }
}

#[test]
fn damage_never_panics_or_changes_the_size() {
    let whole = compile(&["-target", "bpf", "-g"]);
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..10_000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..6) {
            bytes[random.usize(..whole.len())] = random.choice([0, 1, 2, 8, 0x7f, 0xff]).unwrap();
        }
        if let Ok(object) = Object::parse(&bytes) {
            assert_eq!(object.image.len(), bytes.len());
        }
    }
}
