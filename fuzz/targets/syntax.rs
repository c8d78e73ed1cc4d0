//! What users type: events with their terms, filters, choices of samples, and config files.
#![no_main]

use std::sync::LazyLock;

use probeline_analysis::walk::TimeRanges;
use probeline_bpf::code::filter::{KernelFacts, compiled, pinned};
use probeline_fuzz::recordings::builder::{at, attr};
use probeline_fuzz::{FORMAT, PAYLOAD};
use probeline_output::report::{GraphStyle, SortKeys};
use probeline_output::script::FieldChoice;
use probeline_perf_data::attr::{SampleType, pmu};
use probeline_perf_data::tracepoint::Format;
use probeline_syntax::event::object_terms::ObjectTerm;
use probeline_syntax::event::terms::Settings;
use probeline_syntax::event::{self, Item};
use probeline_syntax::filter::{Rule, UserSpaceFilter, fields, sample, steps};
use probeline_syntax::{SyntaxError, config, number};

static TRACEPOINT: LazyLock<Format> = LazyLock::new(|| Format::parse(FORMAT).unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = &*String::from_utf8_lossy(input);
    for outcome in [events(text), sample_filter(text), field_filter(text)] {
        // A message points into the text.
        if let Err(error) = outcome {
            assert!(text.is_char_boundary(error.offset), "{error:?}");
        }
    }
    configure(input);
    _ = (number::size(text), number::time(text), number::ranges(text), number::signed(text));
    _ = (text.parse::<TimeRanges>(), text.parse::<FieldChoice>());
    _ = (text.parse::<SortKeys>(), text.parse::<GraphStyle>());
});

fn events(text: &str) -> Result<(), SyntaxError> {
    for item in event::parse(text, |path| path.len() % 2 == 1)? {
        let events = match item {
            Item::Single(event) => vec![event],
            Item::Group { members, .. } => members,
        };
        for event in events {
            assert!(text.get(event.span).is_some());
            for term in Settings::take(&event.terms)?.1 {
                ObjectTerm::parse(term)?;
            }
        }
    }
    Ok(())
}

fn sample_filter(text: &str) -> Result<(), SyntaxError> {
    let filter = sample::parse(text, &|path| Ok(path.len() as u64))?;
    for is_new in [false, true] {
        let kernel = KernelFacts {
            prepares_samples: is_new,
            has_unified_cgroups: is_new,
            has_first_pids: is_new,
            offset_of: &|_, member| Some(8 * member.len() as u32),
        };
        let steps = steps::divide(&filter, &|word| kernel.knows(word)).steps;
        if !steps.is_empty() {
            assert!(compiled::assemble(&steps, &kernel, 3, None).is_ok());
            pinned::Table::new(&steps);
        }
    }
    sift(Rule::Terms(filter));
    Ok(())
}

fn field_filter(text: &str) -> Result<(), SyntaxError> {
    let filter = fields::parse(text, &TRACEPOINT)?;
    fields::kernel_text(&filter);
    sift(Rule::Fields(filter));
    Ok(())
}

fn sift(rule: Rule) {
    if rule.needs_kernel().is_some() {
        return;
    }
    let mut user_space = UserSpaceFilter::default();
    user_space.add_event(attr(pmu::TRACEPOINT, 7, SampleType::RAW), vec![1], Some(rule));
    let raw = [&(PAYLOAD.len() as u32).to_ne_bytes(), PAYLOAD].concat();
    let mut records = [at(42, 1).comm(b"aaaaaaaaaaaaaab"), at(42, 2).sample(0x1000, &raw)].concat();
    user_space.learn_names(&records).unwrap();
    user_space.apply(&mut records).unwrap();
}

/// Whatever a file holds, a value that is set in it is read back.
fn configure(file: &[u8]) {
    const VALUE: &str = " a\\b \"#\n";
    let Ok(changed) = config::with_value(file, "llvm", "opts", VALUE) else { return };
    let entries = config::parse(&String::from_utf8_lossy(&changed)).unwrap();
    let set = entries.iter().rfind(|entry| entry.section == "llvm" && entry.key == "opts");
    assert_eq!(set.unwrap().text().unwrap(), VALUE);
    entries.iter().for_each(|entry| _ = entry.boolean());
}
