use std::sync::Arc;

use probeline_symbols::KernelTable;
use probeline_symbols::kallsyms::{KallsymsLine, lines, parse};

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
    for text in [LIST.to_owned(), LIST.replace('\n', "\r\n")] {
        let stored = parse(&text).unwrap().as_bytes().to_vec();
        let table = KernelTable::decode(Arc::new(stored)).unwrap();
        let at = |address| {
            table
                .lookup(address)
                .map(|symbol| (symbol.name, address - symbol.addresses.start, symbol.module))
        };
        assert_eq!(at(0x10), None);
        assert_eq!(at(0xffffffff81000010), Some(("startup_64", 0x10, None)));
        assert_eq!(at(0xffffffff81000190), Some(("helper", 0x90, None)));
        assert_eq!(at(0xffffffff90000000), None);
        assert_eq!(at(0xffffffffc0001fff), Some(("first", 0xfff, Some("ext4"))));
        assert_eq!(at(0xffffffffc0003000), None);
        assert_eq!((table.mark("_text"), table.mark("_etext")), (Some(0xffffffff81000000), None));
        assert_eq!(lines(&text).count(), 8);
    }
}

#[test]
fn a_restricted_list_has_names_but_no_addresses() {
    let text = "0000000000000000 T _text\n0000000000000000 t f\t[m]\n";
    assert!(parse(text).is_none());
    assert_eq!(
        lines(text).last(),
        Some(KallsymsLine { address: 0, kind: 't', name: "f", module: Some("m") })
    );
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
        let table = parse(&text);
        for line in lines(&text).filter(|line| line.is_function() && line.address != 0) {
            let found = table.as_ref().and_then(|table| table.lookup(line.address));
            assert_eq!(found.map(|symbol| symbol.addresses.start), Some(line.address), "{text}");
        }
    }
}

#[test]
fn a_damaged_table_gives_only_symbols_that_hold_the_address() {
    let (stored, mut random) =
        (parse(LIST).unwrap().as_bytes().to_vec(), fastrand::Rng::with_seed(5));
    let mut found = 0;
    for _ in 0..3000 {
        let mut bytes = stored.clone();
        bytes[random.usize(..stored.len())] = random.u8(..);
        bytes.truncate(random.usize(..4 * stored.len()));
        let Some(table) = KernelTable::decode(Arc::new(bytes)) else { continue };
        for symbol in
            lines(LIST).filter_map(|line| Some((line.address, table.lookup(line.address)?)))
        {
            assert!(symbol.1.addresses.contains(&symbol.0));
            found += 1;
        }
    }
    assert!(found > 3000, "{found}");
}
