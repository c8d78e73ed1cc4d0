//! Functions with random parameters, whose every value is read at the function's entry.

use std::fmt::Write;
use std::fs;

use crate::user::Program;

const TYPES: &str = r#"
#include <string>
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")
struct Small { int value; };
struct Pair { long other; long value; };
struct Mixed { double other; int value; };
struct Large { long others[4]; long value; };
struct Empty {};
struct Owner { long value; ~Owner() { KEEP(this); } };
struct Copier { long value; Copier(long v) : value(v) {} Copier(const Copier &c) : value(c.value) { KEEP(this); } };
struct Plain { long value; Plain(long v) : value(v) {} Plain(const Plain &) = default; ~Plain() = default; };
struct Holder { Owner inner[1]; };
struct Virtual { long value; Virtual(long v) : value(v) {} virtual void method() {} };
void (*volatile elsewhere)() = [] {};
"#;

/// A type, an argument in which `#` is a number, and the path to that number.
const PARAMETERS: [(&str, &str, Option<&str>); 16] = [
    ("int", "#", Some("")),
    ("long", "#", Some("")),
    ("short", "#", Some("")),
    ("const Small &", "Small{#}", Some(".value")),
    ("double", "#", None),
    ("Small", "Small{#}", Some(".value")),
    ("Pair", "Pair{0, #}", Some(".value")),
    ("Mixed", "Mixed{0, #}", Some(".value")),
    ("Large", "Large{{}, #}", Some(".value")),
    ("Empty", "Empty{}", None),
    ("Owner", "Owner{#}", Some(".value")),
    ("Copier", "Copier(#)", Some(".value")),
    ("Plain", "Plain(#)", Some(".value")),
    ("Holder", "Holder{{{#}}}", Some(".inner[0].value")),
    ("Virtual", "Virtual(#)", Some(".value")),
    ("std::string", "std::string(\"text\")", None),
];

const RESULTS: [(&str, &str); 4] =
    [("void", ""), ("Pair", "Pair{}"), ("Large", "Large{}"), ("Owner", "Owner{}")];

struct Function {
    definition: String,
    call: String,
    probe: String,
    expected: String,
}

fn random_function(name: &str, random: &mut fastrand::Rng) -> Function {
    let (mut declarations, mut arguments, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    let (mut probe, mut body) = (name.to_owned(), String::new());
    for index in 0..random.usize(1..10) {
        let (ty, argument, path) = *random.choice(&PARAMETERS).unwrap();
        let value = random.i32(-999..999);
        declarations.push(format!("{ty} p{index}"));
        arguments.push(argument.replace('#', &value.to_string()));
        // A parameter's address is taken, or its value used, or it is not used at all.
        let Some(path) = path else { continue };
        match random.u8(..4) {
            0 => continue,
            1 => write!(body, "KEEP(&p{index}); ").unwrap(),
            _ => write!(body, "KEEP(p{index}{path}); ").unwrap(),
        }
        write!(probe, " v{index}=p{index}{path}").unwrap();
        expected.push(format!("v{index}={value}"));
    }
    let (result, value) = *random.choice(&RESULTS).unwrap();
    let (declarations, arguments) = (declarations.join(", "), arguments.join(", "));
    Function {
        definition: format!(
            "{result} {name}({declarations})\n{{\nelsewhere();\n{body}\nreturn {value};\n}}\n"
        ),
        // The call goes through a pointer, so that it is neither inlined nor specialised.
        call: format!("{{ auto *volatile pointer = {name}; pointer({arguments}); }}\n"),
        probe,
        expected: expected.join(" "),
    }
}

#[test]
fn every_parameter_is_readable_at_entry_whatever_its_neighbours() {
    let mut random = fastrand::Rng::with_seed(13);
    let functions: Vec<_> =
        (0..40).map(|number| random_function(&format!("f{number}"), &mut random)).collect();
    let definitions: String = functions.iter().map(|it| it.definition.as_str()).collect();
    let calls: String = functions.iter().map(|it| it.call.as_str()).collect();
    let source = tempfile::Builder::new().suffix(".cc").tempfile().unwrap();
    fs::write(&source, format!("{TYPES}{definitions}int main()\n{{\n{calls}}}\n")).unwrap();

    for compiler in ["g++ -O2 -g", "clang++ -O2 -g", "g++ -O0 -g", "clang++ -O0 -g"] {
        let program = Program::new(compiler, source.path().to_str().unwrap());
        for Function { definition, probe, expected, .. } in &functions {
            let (resolved, hits) = program.hits(probe);
            assert_eq!(hits, *expected, "{compiler}: {probe}\n{definition}");
            if compiler.contains("-O2") {
                assert!(resolved.sites[0].is_entry, "{compiler}: {probe}\n{definition}");
            }
        }
    }
}
