//! Arguments that the compiler has optimised out at some of a probe's places.
//!
//! Those places are probed all the same, so that no hit is lost, and the read fails there.

use crate::probes::arguments::MissingArgument;
use crate::probes::fetch::{Argument, Fetch};
use crate::probes::{Error, Site};

/// Gives each missing argument the shape that it has elsewhere. It is an error if there is no such place.
pub(crate) fn fill(
    attempts: &mut [Result<Site, Error>],
    mut unavailable: Vec<MissingArgument>,
    notes: &mut Vec<String>,
) -> Result<(), Error> {
    let total = attempts.iter().flatten().count();
    unavailable.sort_by(|a, b| a.name.cmp(&b.name));
    unavailable.dedup_by(|a, b| a.name == b.name);
    for MissingArgument { name, error } in unavailable {
        let arguments = attempts.iter_mut().flatten().flat_map(|site| &mut site.arguments);
        let (missing, readable): (Vec<&mut Argument>, Vec<_>) = arguments
            .filter(|argument| argument.name == name)
            .partition(|argument| argument.fetch == Fetch::failing());
        if missing.is_empty() {
            continue; // Its place was left out for another reason.
        }
        let Some(shape) = readable.first().map(|argument| argument.shape) else {
            return Err(error);
        };
        notes.push(format!(
            "'{name}' has no value at {} of {total} places; at the first, {}",
            missing.len(),
            error.to_string().lines().next().unwrap_or_default()
        ));
        for argument in missing {
            argument.shape = shape;
        }
    }
    Ok(())
}
