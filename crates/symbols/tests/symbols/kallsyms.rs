use probeline_symbols::Kallsyms;
use probeline_symbols::kallsyms::{Line, lines};

const LIST: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _text
ffffffff81000000 T startup_64
ffffffff81000100 t helper
ffffffff81000180 r table
ffffffff81000200 B _end
ffffffffc0002000 t second\t[ext4]
ffffffffc0001000 t first\t[ext4]
";

#[test]
fn names_addresses_in_a_clean_or_resaved_list() {
    for text in [LIST.to_owned(), format!("\u{feff}{}", LIST.replace('\n', "\r\n"))] {
        let table = Kallsyms::parse(&text);
        let at = |address| {
            table.lookup(address).map(|symbol| (symbol.name, symbol.offset, symbol.module))
        };
        assert_eq!(at(0x10), None);
        assert_eq!(at(0xffffffff81000010), Some(("startup_64", 0x10, None)));
        assert_eq!(at(0xffffffff81000190), Some(("helper", 0x90, None)));
        assert_eq!(at(0xffffffff90000000), None);
        assert_eq!(at(0xffffffffc0001fff), Some(("first", 0xfff, Some("ext4"))));
        assert_eq!(at(0xffffffffc0003000), None);
        assert_eq!(table.address_of("_text"), Some(0xffffffff81000000));
        assert_eq!(table.address_of("table"), Some(0xffffffff81000180));
        assert_eq!(table.address_of("absent"), None);
        assert!(!table.is_restricted());
        assert_eq!(lines(&text).count(), 8);
    }
}

#[test]
fn a_restricted_list_has_names_but_no_addresses() {
    let text = "0000000000000000 T _text\n0000000000000000 t f\t[m]\n";
    let table = Kallsyms::parse(text);
    assert!(table.is_restricted());
    assert_eq!((table.lookup(1), table.address_of("_text")), (None, None));
    assert_eq!(
        lines(text).last(),
        Some(Line { address: 0, kind: 't', name: "f", module: Some("m") })
    );
    assert!(!Kallsyms::parse("").is_restricted());
}

#[test]
fn every_function_in_a_garbled_list_is_found_at_its_address() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut text: Vec<char> = LIST.chars().collect();
        for _ in 0..6 {
            let position = random.usize(..text.len());
            text[position] = random.choice([' ', '\t', '\n', '[', ']', 'é', 'f', '0']).unwrap();
        }
        let text = String::from_iter(text);
        let table = Kallsyms::parse(&text);
        for line in lines(&text).filter(Line::is_function) {
            assert_eq!(table.lookup(line.address).map(|symbol| symbol.offset), Some(0), "{text}");
        }
    }
}
