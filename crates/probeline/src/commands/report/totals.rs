//! `report --by`: the totals of `stat --by`, from a recording.

use anyhow::Result;
use probeline_analysis::totals::{self, GroupKey, Query, Table};
use probeline_output::totals::TotalsWriter;
use probeline_perf_data::Reader;

use super::Args;
use crate::input::{self, Reading};
use crate::messages::{UsageError, print_with};
use crate::options;

/// `None` if the report is not to be totals.
pub fn query(args: &Args) -> Result<Option<Query>> {
    let is_for_programs = args.json || args.field_separator.is_some();
    Ok(args.totals.query()?.or(is_for_programs.then(Query::default)))
}

pub fn write<'a>(
    args: &Args,
    mut query: Query,
    reading: &'a Reading,
    reader: Reader<'a>,
) -> Result<()> {
    let layout = options::layout(args.field_separator.as_deref(), args.json);
    let mut writer = TotalsWriter::new(layout).map_err(|why| UsageError(why.into()))?;
    let mut options = query.profile().map_err(|why| UsageError(why.into()))?;
    let has_usual_keys = args.sort.is_some() || query.keys.len() + query.measures.len() == 0;
    if has_usual_keys {
        let usual = args.options(&[]).profile();
        (options.keys, options.default_keys) = (usual.keys, usual.default_keys);
        options.ignores_addresses = false;
    }
    let (profile, walked) = reading.profile(reader, options)?;
    if has_usual_keys {
        query.keys = profile.keys.iter().cloned().map(GroupKey::from).collect();
    }
    let with_losses =
        |(event, table)| Table { lost: walked.walk.losses().of_event(event).lost, ..table };
    let tables: Vec<_> = totals::tables(&profile, &query).into_iter().map(with_losses).collect();
    print_with(|out| out.write_all(&writer.write(&tables, None)?))?;
    profile.warnings.into_iter().for_each(input::warn);
    walked.finish()
}
