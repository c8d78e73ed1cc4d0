//! `probeline diff`: compares recordings.

mod args;
mod sides;

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use probeline_output::diff::{self, Comparison};

pub use self::args::Args;
pub use self::sides::Sides;
use super::Ending;
use crate::{input, messages};

const OVER_THE_LIMIT: u8 = 1;

pub fn run(args: &Args) -> Result<Ending> {
    let ((base, new), grouping) = (args.paths()?, args.grouping()?);
    let shares = args.shares(base.len() + new.len())?;
    let options = grouping.profile(args.weight.clone());
    let mut sides = Sides::of_base(&base, |path| args.open(path), &options)?;
    new.iter().try_for_each(|path| sides.add(&args.open(path)?, &options))?;
    if let Some(shares) = shares {
        let (events, _) = sides.events()?;
        print(|out| shares.write(out, &sides.recordings, &events, &grouping))?;
        return Ok(Ending::Status(0));
    }

    sides.forget_builds();
    let (events, warnings) = sides.events()?;
    let comparisons = events.iter().map(|event| Comparison::new(event, &grouping, args.fail_above));
    let comparisons: Vec<_> = comparisons.filter(|it| !it.is_empty()).collect();
    ensure!(
        !comparisons.is_empty(),
        "no sample is in the objects and functions that -d and -S name"
    );
    if args.fail_above.is_some() {
        check_for_verdict(&sides, &comparisons)?;
    }
    print(|out| match args.json {
        true => diff::write_json(out, &comparisons, sides.both(), args.fail_above, &warnings),
        false => {
            comparisons.iter().try_for_each(|it| it.write(out, args.percent_limit, args.quiet))
        }
    })?;
    let Some(limit) = args.fail_above else { return Ok(Ending::Status(0)) };
    let fails = comparisons.iter().any(Comparison::fails);
    for (excess, is_beyond_noise) in comparisons.iter().flat_map(Comparison::excesses) {
        if is_beyond_noise {
            messages::always(format_args!("Over the limit of {limit}%: {excess}"));
        } else if !fails {
            messages::note(format_args!(
                "{excess}, which only more or longer runs can tell from noise"
            ));
        }
    }
    Ok(Ending::Status(if fails { OVER_THE_LIMIT } else { 0 }))
}

/// A reader that has seen enough does not change the verdict.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    input::unless_pipe_closed(messages::print_with(write))
}

/// Missing samples look like a quicker run, which must not pass.
fn check_for_verdict(sides: &Sides, comparisons: &[Comparison<'_>]) -> Result<()> {
    if let Some(shortfall) = &sides.shortfall {
        bail!(
            "there is no verdict, because {shortfall}\n\
             Record it again to its end, with larger buffers (-m) or fewer samples."
        );
    }
    if let Some(event) = comparisons.iter().find_map(Comparison::vanished_event) {
        bail!(
            "there is no verdict, because only the base has selected samples of '{event}'\n\
             Check that the new program ran, and that -C, -d and -S name it too."
        );
    }
    Ok(())
}
