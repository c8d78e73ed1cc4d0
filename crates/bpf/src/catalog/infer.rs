//! Works out what a map carries from the calls that write to it. A wrong type is worse than none.

use std::collections::BTreeSet;

use probeline_ctypes::payload::text::escaped;
use probeline_ctypes::payload::{MAX_VARIANTS, Payload, Type, Variant, can_be_stored, padded};

use super::evidence::{Finding, Inferrer};
use super::{Catalog, TypeError};
use crate::survey::{Output, OutputHelper, Survey};

/// perf prints the payloads of the map with this name as text.
const STANDARD_OUTPUT: &str = "__bpf_stdout__";
/// The most calls that are looked into for one map.
const MAX_OUTPUTS: usize = 4096;

/// What a map was found to carry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inference {
    /// These types. Payloads of other sizes are untyped.
    Typed(Payload),
    /// Text or plain bytes, or something that the object does not describe.
    Untyped,
    /// It may carry any of the types with these names, which are already escaped.
    Ambiguous(Vec<String>),
}

impl Catalog<'_> {
    /// The types of the payloads that are sent to a map.
    pub fn infer(&self, survey: &Survey, map: &str) -> Inference {
        let outputs = outputs_to(survey, map);
        if map == STANDARD_OUTPUT || outputs.len() > MAX_OUTPUTS {
            return Inference::Untyped;
        }
        // A value that is not a struct is only the descriptor that every perf event array holds.
        if let Some(declared) = self.map_types(map).value.filter(|of| !of.fields().is_empty()) {
            return Inference::Typed(single(declared, &outputs));
        }
        let inferrer = Inferrer::new(self);
        let examine = |output: &&Output| {
            let finding = inferrer.examine(output);
            let parts = finding.types().iter().map(Type::parts).sum();
            self.parts_left.update(|left| left.saturating_sub(parts));
            // If the budget ran out, another candidate type may not have been read.
            (self.parts_left.get() > 0).then_some((output.size, finding))
        };
        outputs.iter().map(examine).collect::<Option<_>>().map_or(Inference::Untyped, combine)
    }

    /// The payloads of a map that gets each of these types, whole. Their sizes must differ.
    pub fn payloads_named(&self, names: &[&str]) -> Result<Payload, TypeError> {
        let variant = |name: &&str| {
            let of = self.type_named(name)?.into_struct("value").filter(can_be_stored);
            let of = of.ok_or_else(|| TypeError::Unusable(escaped(name)))?;
            Ok(Variant { size: Some(of.size()), of })
        };
        Ok(Payload::new(names.iter().map(variant).collect::<Result<_, _>>()?))
    }

    /// The payloads of a map whose type the user has named.
    pub fn payload_named(
        &self,
        survey: &Survey,
        map: &str,
        name: &str,
    ) -> Result<Payload, TypeError> {
        let of = self.type_named(name)?.into_struct("value").filter(can_be_stored);
        Ok(single(of.ok_or_else(|| TypeError::Unusable(escaped(name)))?, &outputs_to(survey, map)))
    }
}

/// The calls that write to a map, with those of the same kind whose map is not known.
fn outputs_to<'a>(survey: &'a Survey, map: &str) -> BTreeSet<&'a Output> {
    let is_perf = |output: &Output| output.helper == OutputHelper::PerfEventOutput;
    let mut own: BTreeSet<_> =
        survey.outputs().filter(|it| it.map.as_deref() == Some(map)).collect();
    if let Some(kind) = own.first().map(|output| is_perf(output)) {
        own.extend(survey.outputs().filter(|it| it.map.is_none() && is_perf(it) == kind));
    }
    own
}

/// Gives every payload one type. If they all have one size, it is kept so that padding is not shown
/// as data.
fn single(of: Type, outputs: &BTreeSet<&Output>) -> Payload {
    let sizes: BTreeSet<_> = outputs.iter().map(|output| output.size).collect();
    let size = sizes.first().copied().flatten().filter(|_| sizes.len() == 1);
    Payload::new(vec![Variant { of, size }])
}

fn combine(mut findings: Vec<(Option<u32>, Finding)>) -> Inference {
    // Certain findings come first, since they can confirm uncertain ones.
    findings.sort_by_key(|(_, finding)| matches!(finding, Finding::Perhaps(_)));
    let (mut variants, mut untyped) = (Vec::<Variant>::new(), Vec::new());
    let (mut names, mut is_clear) = (BTreeSet::new(), true);
    let may_coincide =
        |a: Option<u32>, b: Option<u32>| a.zip(b).is_none_or(|(a, b)| padded(a) == padded(b));
    for (size, finding) in findings {
        match finding {
            Finding::Typed(of) if can_be_stored(&of) => {
                names.insert(escaped(of.name()));
                let mut new = Variant { of, size };
                // If one type is sent at lengths that padding makes equal, its length is treated as
                // variable.
                let is_same = |old: &Variant| old.of == new.of && may_coincide(old.size, size);
                if let Some(old) = variants.iter().find(|old| is_same(old)) {
                    new.size = size.filter(|_| old.size == size);
                }
                variants.retain(|old| old.of != new.of || !may_coincide(old.size, new.size));
                variants.push(new);
            }
            Finding::Typed(_) | Finding::Untyped => untyped.push(size),
            Finding::Perhaps(types)
                if variants.iter().any(|it| it.size == size && types.iter().eq([&it.of])) => {}
            Finding::Perhaps(types) => {
                names.extend(types.iter().map(|of| escaped(of.name())));
                is_clear = false;
            }
        }
    }
    for (index, variant) in variants.iter().enumerate() {
        let mut others = variants[..index].iter().map(|other| &other.size).chain(&untyped);
        is_clear &= !others.any(|&other| may_coincide(variant.size, other));
    }
    names.remove("");
    match variants.len() {
        1..=MAX_VARIANTS if is_clear => Inference::Typed(Payload::new(variants)),
        _ if names.is_empty() => Inference::Untyped,
        _ => Inference::Ambiguous(names.into_iter().collect()),
    }
}
