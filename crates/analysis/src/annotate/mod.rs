//! Shares out a function's samples among its instructions and its source lines.
//!
//! [`functions`] gathers a profile's spots. [`Annotation::new`] reads the code of one function from
//! the build that ran, and its source files if they are no newer than that.

mod code;
mod source;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

pub use self::code::Instruction;
pub use self::source::SourceText;
use crate::profile::{Function, Spot, StackFrame, Total};
use crate::{Host, Position};

/// The samples of one function in one build.
pub struct SampledFunction<'a> {
    function: &'a Function,
    /// By offset in the function, the samples and the lines that the recording carries.
    offsets: BTreeMap<u64, (Total, &'a [Position])>,
    /// The sum of those.
    pub total: Total,
    /// The part of it that was sampled in what the function calls.
    pub in_calls: Total,
}

impl SampledFunction<'_> {
    /// The function's name and object.
    pub fn frame(&self) -> &StackFrame {
        &self.function.frame
    }
}

/// The functions that these spots lie in, heaviest first. The spots must be of one event.
pub fn functions<'a>(spots: impl Iterator<Item = &'a Spot>) -> Vec<SampledFunction<'a>> {
    let mut functions = FxHashMap::default();
    for spot in spots {
        let (function, (offsets, total, in_calls)) = (&*spot.function, Default::default());
        let key = (&function.frame, function.code.as_ref().map(|(file, at)| (file.identity(), at)));
        let sampled =
            functions.entry(key).or_insert(SampledFunction { function, offsets, total, in_calls });
        sampled.offsets.entry(spot.offset).or_insert((Total::default(), &spot.carried)).0 +=
            spot.total;
        sampled.total += spot.total;
        if !spot.is_sampled {
            sampled.in_calls += spot.total;
        }
    }
    let mut functions: Vec<_> = functions.into_values().collect();
    functions.sort_by(|a, b| b.total.weight.cmp(&a.total.weight).then(a.frame().cmp(b.frame())));
    functions
}

/// A function's code, with its samples.
pub struct Annotation {
    /// In order. Without the code, there is one for each sampled offset.
    pub instructions: Vec<Instruction>,
    /// The text of the lines that they come from.
    pub source: SourceText,
    /// What could not be shown, and what to do about it.
    pub missing: Vec<String>,
}

impl Annotation {
    /// Reads the function's code and source from `host`.
    pub fn new(sampled: &SampledFunction<'_>, host: &dyn Host) -> Self {
        let object = sampled.frame().object.as_deref().unwrap_or("its file");
        let (instructions, program) = match code::instructions(sampled, host) {
            Ok(found) => found,
            Err(reason) => {
                let missing =
                    vec![format!("instructions and source text are not shown, because {reason}")];
                let (instructions, source) = (code::offsets(sampled), SourceText::default());
                return Self { instructions, source, missing };
            }
        };
        let ran = sampled.function.code.as_ref().and_then(|(file, _)| file.first_mapped());
        let (source, mut missing) = SourceText::read(&instructions, &program, ran, host);
        if instructions.iter().all(|it| it.positions.is_empty()) {
            missing.push(format!(
                "no source lines are known for this part of {object}; build it with -g, or install its debug package"
            ));
        }
        Self { instructions, source, missing }
    }
}
