use crate::support::*;

fn shown(name: &str) -> String {
    load(&image(62, &[(name, GLOBAL, TEXT, 8)], &[], &[])).lookup(TEXT).unwrap().name.to_owned()
}

#[test]
fn shows_cpp_as_perf_does_and_rust_as_rustc_does() {
    for (mangled, expected) in [
        ("f", "f"),
        ("_Z", "_Z"),
        ("_Z1fv.cold", "f() [clone .cold]"),
        ("_ZNKSs4sizeEv", "std::string::size() const"),
        ("_ZNSi4peekEv", "std::istream::peek()"),
        ("_ZNSiD1Ev", "std::basic_istream<char, std::char_traits<char> >::~basic_istream()"),
        (
            "_ZNSsC1Ev",
            "std::basic_string<char, std::char_traits<char>, std::allocator<char> >::basic_string()",
        ),
        ("_ZN1aILm4ELln1EE1fEl", "a<4ul, -1l>::f(long)"),
        ("_ZN1m6a$LT$b17h0123456789aaaaaaE", "m::a<b"),
        ("_ZN1m7a$u7b$b17h0123456789aaaaaaE", "m::a{b"),
        ("_ZN1m1b17h0123456789aaaaaaE.llvm.123", "m::b"),
        ("_ZN1m7a$u5b$b17h0123456789aaaaaaE", "m::a[b"),
        ("_ZN4shopli4_eurEe", "shop::operator\"\" _eur(long double)"),
        ("_Zli3_kmy", "operator\"\" _km(unsigned long long)"),
        ("_ZN1ali2_xIiEEiv", "int a::operator\"\" _x<int>()"),
        ("_ZN1aIiJEE1fEv", "a<int>::f()"),
        ("_RNvNtCsjrHSEGnQ3l9_3std5alloc8rust_oom", "std::alloc::rust_oom"),
        ("_Reset", "_Reset"),
    ] {
        assert_eq!(shown(mangled), expected);
    }
}

#[test]
fn explosive_names_stay_mangled() {
    let deep = format!("_Z1f{}i", "P".repeat(1000));
    // Each type holds the one before it twice.
    let doubling: String =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|n| format!("S_IS{n}_S{n}_E")).collect();
    for name in [deep, format!("_Z1f1aIiiE{doubling}")] {
        assert_eq!(shown(&name), name);
    }
}

#[test]
fn names_past_1024_bytes_stay_mangled() {
    let mangled = |length| format!("_Z{length}{}v", "a".repeat(length));
    assert_eq!(shown(&mangled(1017)), "a".repeat(1017) + "()");
    assert_eq!(shown(&mangled(1018)), mangled(1018));
}
