//! A report in the browser, and the annotations of its rows.

use std::cell::LazyCell;

use anyhow::{Context, Result};
use probeline_analysis::profile::{self, Profile};
use probeline_output::report::{Options, Row, Table};

use crate::browser::{self, Listing, Source, View};
use crate::input::Reading;
use crate::messages;

/// The options of the first reading. A file is read again for the first annotation, so that a report
/// without one costs no more. A pipe cannot be.
pub fn profile(options: &Options, reading: &Reading) -> profile::Options {
    if reading.recording.bytes().is_some() {
        options.profile()
    } else {
        options.profile_with_spots()
    }
}

/// Frees all that annotations do not need.
pub fn only_spots(
    Profile { keys, events, values, spots, counts_branches, .. }: Profile,
) -> Profile {
    Profile { keys, events, values, spots, counts_branches, ..Profile::default() }
}

/// `first` is what [`only_spots`] has left of the profile that gave the tables.
pub fn browse(
    tables: Vec<Table>,
    lost: u64,
    first: Profile,
    options: &Options,
    reading: &Reading,
) -> Result<()> {
    let spots = LazyCell::new(|| match reading.recording.bytes() {
        _ if first.counts_branches => {
            Err("Branches cannot be annotated; use --no-branch-stack".into())
        }
        Some(_) => read_again(options, reading).map_err(|error| error.to_string()),
        None => Ok(first),
    });
    let annotate = |table: &Table, row: &Row| {
        let profile = spots.as_ref().map_err(String::clone)?;
        Listing::new(&[profile], table, &table.cells(row), &reading.machine)
    };
    let view =
        View { tables, remarks: Vec::from_iter((lost > 0).then(|| format!("Lost: {lost}"))) };
    let browsed = messages::after(|| browser::browse(view, Source::Stored(&annotate)));
    if let Some(signal) = browsed.context("cannot use the terminal")? {
        signal_hook::low_level::emulate_default_handler(signal)?;
    }
    Ok(())
}

/// The first reading has met any loss and damage too, and reports them.
fn read_again(options: &Options, reading: &Reading) -> Result<Profile> {
    let (profile, _) =
        reading.profile(reading.recording.reader()?, options.profile_with_spots())?;
    Ok(only_spots(profile))
}
