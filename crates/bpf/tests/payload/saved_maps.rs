use probeline_bpf::catalog::Catalog;
use probeline_ctypes::payload::{MapKind, NotAHistogram, SavedMap, Style};

use crate::{compile, damage, text, type_in};

/// A map of 32-bit words.
fn map(kind: MapKind, [key, value, copies]: [u32; 3], words: &[u32]) -> SavedMap {
    SavedMap {
        name: "m\x1b".into(),
        kind,
        key_type: None,
        value_type: None,
        key_size: 4 * key,
        value_size: 4 * value,
        copies,
        style: Style::Plain,
        entries: words.iter().flat_map(|word| word.to_le_bytes()).collect(),
    }
}

fn lines(map: &SavedMap) -> Vec<String> {
    assert_eq!(SavedMap::decode(&map.encode()).as_ref(), Ok(map));
    let text = text(|out| map.write(out));
    text.strip_prefix("m\\x1b:\n").unwrap().lines().map(|line| line[2..].into()).collect()
}

const TYPES: &str = "struct pair { u32 calls; int sum[2]; } a; struct named { char comm[4]; } b;
    struct hist { char comm[4]; u32 slots[3]; } c;";
const DD: u32 = u32::from_le_bytes(*b"dd\0\0");

#[test]
fn plain_maps_are_sorted_and_summed() {
    let words = [256, 1, 0, 1, 0, 0, 2, u32::MAX, 1];
    assert_eq!(lines(&map(MapKind::Array, [1, 1, 2], &words)), ["[2] = 4294967296", "[256] = 1"]);
    let sorted = ["[2] = 4294967296", "[256] = 1", "[1] = 0"];
    assert_eq!(lines(&map(MapKind::Hash, [1, 1, 2], &words)), sorted);
    assert_eq!(
        lines(&map(MapKind::Hash, [1, 3, 1], &[1, 2, 0, 255])),
        ["[1] = 0200000000000000ff000000"]
    );
    assert_eq!(lines(&map(MapKind::Hash, [1, 1, 1], &[])), ["(empty)"]);

    let [pair, named] = ["pair", "named"].map(|name| Some(type_in(TYPES, name)));
    let pairs = map(MapKind::Hash, [1, 3, 2], &[DD, 1, 2, 3, 10, 20, -30_i32 as u32]);
    let pairs = SavedMap { key_type: named.clone(), value_type: pair, ..pairs };
    assert_eq!(lines(&pairs), ["[comm=\"dd\"] = {calls=11 sum=[22,-27]}"]);
    let names = SavedMap { value_type: named, ..map(MapKind::Array, [1, 1, 2], &[0, 0, DD]) };
    assert_eq!(lines(&names), ["[0] on CPU 1 = {comm=\"dd\"}"]);
}

#[test]
fn a_section_prints_as_its_variables() {
    let object = compile("int total; char last[4];", &["-g"]);
    let value_type = Catalog::read(&object).unwrap().section_type(".bss");
    let section = SavedMap { value_type, ..map(MapKind::Globals, [1, 2, 1], &[0, 0, DD]) };
    assert_eq!(lines(&section), ["total = 0", "last = \"dd\""]);
}

fn histograms() -> [SavedMap; 2] {
    let style = |unit: &str| Style::Log2 { unit: unit.into() };
    let slots = map(MapKind::Array, [1, 1, 2], &[8, 0, 0, 9, 4, 6, 10, 0, 0, 11, 0, 1]);
    let keyed = map(MapKind::Hash, [1, 4, 1], &[7, DD, 2, 1, 0]);
    let value_type = Some(type_in(TYPES, "hist"));
    [
        SavedMap { style: style("ns"), ..slots },
        SavedMap { style: style("bytes"), value_type, ..keyed },
    ]
}

#[test]
fn histograms_have_ranges_counts_and_bars() {
    let [slots, keyed] = histograms();
    assert_eq!(
        lines(&slots),
        [
            "time            count",
            "[512ns, 1.0us)     10  ########################################",
            "[1.0us, 2.0us)      0",
            "[2.0us, 4.1us)      1  ####",
        ]
    );
    assert_eq!(
        lines(&keyed),
        [
            "[7] comm=\"dd\"",
            "bytes   count",
            "[0, 2)      2  ########################################",
            "[2, 4)      1  ####################",
        ]
    );
    assert_eq!(keyed.check(), Ok(()));
    assert_eq!(SavedMap { value_type: None, ..keyed }.check(), Err(NotAHistogram));
}

#[test]
fn forged_maps_are_refused_or_print_as_clean_lines() {
    let (mut random, mut printed) = (fastrand::Rng::with_seed(8), 0);
    for whole in histograms().map(|map| map.encode()) {
        for _ in 0..10_000 {
            let Ok(map) = SavedMap::decode(&damage(&mut random, &whole)) else { continue };
            let text = text(|out| map.write(out));
            assert!(text.ends_with('\n') && !text.replace('\n', "").contains(char::is_control));
            printed += 1;
        }
    }
    assert!(printed > 1_000, "{printed}");
}
