//! Names for events that were recorded without one.

use probeline_perf_data::attr::{Attr, Flags, pmu};
use probeline_syntax::event::names;

/// The bits of a cache event's config that hold the cache, the operation and the result.
const CACHE_BITS: u64 = 0xff_ffff;

/// The usual name of a hardware, software or cache event, given its attr's type and config.
pub fn generic(pmu: u32, config: u64) -> Option<String> {
    let is_match = |name: &str, config| names::lookup(name) == Some((pmu, config));
    if pmu == pmu::HW_CACHE {
        return names::caches().into_iter().find(|name| is_match(name, config & CACHE_BITS));
    }
    names::synonyms().map(|names| names[0]).find(|name| is_match(name, config)).map(String::from)
}

/// The name that would open this event, as far as its attr tells.
pub(crate) fn from_attr(attr: &Attr) -> String {
    let name = match (generic(attr.pmu, attr.config), attr.pmu) {
        (Some(name), _) => name,
        (None, pmu::RAW) => format!("raw {:#x}", attr.config),
        (None, pmu::BREAKPOINT) => {
            let access = [(1, 'r'), (2, 'w'), (4, 'x')].into_iter();
            let access = access.filter(|(bit, _)| attr.bp_type & bit != 0).map(|(_, it)| it);
            format!("mem:{:#x}:{}", attr.config1, String::from_iter(access))
        }
        (None, pmu) => return format!("{pmu}:{:#x}", attr.config),
    };
    match modifiers(attr) {
        none if none.is_empty() => name,
        modifiers => format!("{name}:{modifiers}"),
    }
}

fn modifiers(attr: &Attr) -> String {
    let excludes = |flags| attr.flags.intersects(flags);
    let included = |choices: &[(Flags, char)]| -> String {
        choices.iter().filter(|(flag, _)| !excludes(*flag)).map(|(_, letter)| letter).collect()
    };
    let mut text = String::new();
    let by_level = excludes(Flags::EXCLUDE_KERNEL | Flags::EXCLUDE_USER | Flags::EXCLUDE_HV);
    if by_level {
        text += &included(&[
            (Flags::EXCLUDE_KERNEL, 'k'),
            (Flags::EXCLUDE_USER, 'u'),
            (Flags::EXCLUDE_HV, 'h'),
        ]);
    }
    text += &"p".repeat(attr.precise_ip().into());
    // perf shows these two only where they differ from what the other modifiers imply.
    let modified = by_level || attr.precise_ip() > 0;
    if excludes(Flags::EXCLUDE_HOST) || excludes(Flags::EXCLUDE_GUEST) == modified {
        text += &included(&[(Flags::EXCLUDE_HOST, 'H'), (Flags::EXCLUDE_GUEST, 'G')]);
    }
    text
}
