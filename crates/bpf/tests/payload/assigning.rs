use probeline_bpf::assign::{assign, assign_integer};
use probeline_bpf::catalog::Catalog;

use crate::{EVERYTHING, compile, text, type_in};

#[test]
fn values_are_checked_against_their_types() {
    let of = type_in(EVERYTHING, "everything");
    for (path, given, expected) in [
        (".delta", "-0x10", "-16"),
        (".large", "10ms", "10000000"),
        (".large", "1.5ms", "1500000"),
        (".large", "3s", "3000000000"),
        (".large", "4k", "4096"),
        (".large", "18446744073709551615", "18446744073709551615"),
        (".done", "true", "true"),
        (".mode", "READ", "READ"),
        (".mode", "2", "WRITE"),
        (".low", "-4", "-4"),
        (".tight.b", "1G", "1073741824"),
        (".comm", "1234567", "\"1234567\""),
        (".grid[1][0]", "-7", "-7"),
        (".ratio", "0.25", "0.25"),
        (".low", "4", "4 is out of range: it must be from -4 to 3"),
        (".half", "-1", "-1 is out of range: it must be from 0 to 65535"),
        (
            ".half",
            "99999999999999999999",
            "99999999999999999999 is out of range: it must be from 0 to 65535",
        ),
        (".delta", "1x", "'1x' is not an integer; write one such as 42, -1, 0x2a, 10ms or 4k"),
        (".done", "2", "'2' is not a bool; write true, false, 1 or 0"),
        (".comm", "12345678", "the text has 8 bytes, and 7 fit before the NUL"),
        (".peers", "1", "it is an array of 2; set one element, such as [0]"),
        (".peers[0]", "1", "it is a struct; set one of its fields: port, address"),
        (".peers[2]", "1", "index 2 is past the end of an array of 2"),
        (".tight.c", "1", "there is no field 'c'; the fields are: a, b"),
        (".low[0]", "1", "'[0]' follows something that is not an array"),
        (".grid[x]", "1", "expected .FIELD or [INDEX] at '[x]'"),
    ] {
        let mut bytes = vec![0xff; of.size() as usize];
        let outcome = match assign(&of, path, given, &mut bytes) {
            Ok(()) => text(|out| of.place(path).unwrap().read(&bytes).unwrap().write(out)),
            Err(error) => {
                assert!(bytes.iter().all(|&byte| byte == 0xff));
                error.to_string()
            }
        };
        assert_eq!(outcome, expected, "{path}={given}");
    }
}

#[test]
fn a_bit_field_leaves_its_neighbours_alone() {
    let of = type_in(EVERYTHING, "everything");
    let mut bytes = vec![0xff; of.size() as usize];
    assign(&of, "high", "0", &mut bytes).unwrap();
    assign(&of, "tight.b", "0", &mut bytes).unwrap();
    assert_eq!(bytes.iter().map(|byte| byte.count_zeros()).sum::<u32>(), 20 + 60);
}

#[test]
fn variables_are_found_with_and_without_btf() {
    let source = "const volatile u32 first = 1; const volatile short second = 2; u64 zero;
        int own SEC(\".data.own\") = 3; char terms[] SEC(\"license\") = \"GPL\";
        MAP(counts, u32 *key; u64 *value;)";
    for (options, too_large) in [(&["-g"][..], true), (&[], false)] {
        let object = compile(source, options);
        let catalog = Catalog::read(&object).unwrap();
        let found =
            catalog.variables().iter().map(|it| (&*it.name, &*it.section, it.offset, it.size));
        assert!(found.eq([
            ("zero", ".bss", 0, 8),
            ("own", ".data.own", 0, 4),
            ("first", ".rodata", 0, 4),
            ("second", ".rodata", 4, 2),
        ]));
        let (second, mut section) = (&catalog.variables()[3], [9; 6]);
        second.assign("", "-2", &mut section).unwrap();
        assert_eq!(section, [9, 9, 9, 9, 0xfe, 0xff]);
        assert_eq!(second.assign("", "65535", &mut section).is_err(), too_large);
        let value = catalog.map_types("counts").value;
        assert_eq!(value.map(|of| of.size()), too_large.then_some(8));
    }
    assert!(assign_integer("256", &mut [0]).is_err() && assign_integer("1", &mut [0; 3]).is_err());
}

#[test]
fn a_variable_that_is_named_for_nanoseconds_is_a_time() {
    let object = compile("u64 min_ns = 1, min_bytes = 1;", &["-g"]);
    let catalog = Catalog::read(&object).unwrap();
    let mut section = [0; 16];
    for variable in catalog.variables() {
        variable.assign("", "1m", &mut section).unwrap();
    }
    assert_eq!(section, [60_000_000_000, 1 << 20].map(u64::to_le_bytes).as_flattened());
    let error = catalog.variables()[0].assign("", "4k", &mut section).unwrap_err();
    assert!(error.to_string().contains("is not a time"), "{error}");
}
