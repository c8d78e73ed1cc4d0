//! The terms that speak of an object's programs: which load, where they attach, and for whom.

use anyhow::{Context, Result, ensure};
use glob::Pattern;
use probeline_host::kernel;
use probeline_syntax::event::object_terms::ObjectTerm;
use probeline_sys::bpf::ProgramInfo;

use crate::event::{EventError, Span};

/// What the terms say of one program.
#[derive(Clone, Default)]
pub struct ProgramChoice {
    pub is_loaded: bool,
    /// A target that replaces its section's.
    pub target: Option<String>,
    /// A target for the case that its section names none.
    pub default_target: Option<String>,
    pub all_tasks: bool,
}

/// A built-in program puts `?` before a kernel function that some kernels are built without.
pub fn take_optional_hooks(programs: &mut [ProgramInfo]) {
    for program in programs.iter_mut().filter(|program| !program.is_default) {
        if let Some(("fentry" | "fexit", function)) = program.section.split_once('/') {
            program.is_default = kernel::function_id(function, None).is_some();
        }
    }
}

/// Returns a choice for each of `programs`. Later terms override earlier ones.
pub fn choose(
    programs: &[ProgramInfo],
    terms: &[(Span, ObjectTerm)],
) -> Result<Vec<ProgramChoice>, EventError> {
    let has_only = terms.iter().any(|(_, term)| matches!(term, ObjectTerm::Only(_)));
    let first = |program: &ProgramInfo| ProgramChoice {
        is_loaded: program.is_default && !has_only,
        ..ProgramChoice::default()
    };
    let mut choices: Vec<_> = programs.iter().map(first).collect();
    for (span, term) in terms {
        let mut change = |glob: &str, change: &dyn Fn(&mut ProgramChoice)| {
            let matching = matching(programs, glob).map_err(|error| span.error(error))?;
            matching.into_iter().for_each(|index| change(&mut choices[index]));
            Ok::<_, EventError>(())
        };
        match term {
            ObjectTerm::Only(glob) => change(glob, &|choice| choice.is_loaded = true)?,
            ObjectTerm::Skip(glob) => change(glob, &|choice| choice.is_loaded = false)?,
            ObjectTerm::AllTasks(glob) => change(glob, &|choice| choice.all_tasks = true)?,
            ObjectTerm::Attach(Some(glob), to) => {
                change(glob, &|choice| choice.target = Some(to.clone()))?
            }
            ObjectTerm::Attach(None, to) => {
                change("*", &|choice| choice.default_target = Some(to.clone()))?
            }
            _ => {}
        }
    }
    Ok(choices)
}

fn matching(programs: &[ProgramInfo], glob: &str) -> Result<Vec<usize>> {
    let pattern = Pattern::new(glob).with_context(|| format!("bad pattern '{glob}'"))?;
    let found: Vec<_> =
        (0..programs.len()).filter(|&index| pattern.matches(&programs[index].name)).collect();
    let names: Vec<_> = programs.iter().map(|program| program.name.as_str()).collect();
    ensure!(
        !found.is_empty(),
        "the object has no program '{glob}'\nIt has {}.",
        super::listed(&names)
    );
    Ok(found)
}
