//! CSV, with one line of headings for all events and intervals.

use std::io;

use probeline_analysis::escaped;
use probeline_analysis::totals::{Cell, Statistic, Table};

use super::{Line, figure_names, lines, lower_bound};

pub fn write(
    tables: &[Table],
    end: Option<&str>,
    separator: u8,
    needs_headings: bool,
) -> io::Result<Vec<u8>> {
    let mut out = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    let mut statistics: Vec<_> =
        tables.iter().flat_map(|table| &table.columns).map(|it| it.measure.statistic).collect();
    statistics.sort_by_key(|&statistic| statistic as u8);
    statistics.dedup();
    let names_events = tables.len() > 1;
    if let Some(first) = tables.first().filter(|_| needs_headings) {
        out.write_record(headings(first, &statistics, end.is_some(), names_events))?;
    }
    for table in tables {
        for line in lines(table) {
            let place = end.into_iter().chain(names_events.then_some(&*table.event));
            out.write_record(place.map(String::from).chain(cells(table, &line, &statistics)))?;
        }
    }
    out.into_inner().map_err(csv::IntoInnerError::into_error)
}

fn headings(
    table: &Table,
    statistics: &[Statistic],
    has_time: bool,
    has_event: bool,
) -> Vec<String> {
    let before = [("interval", has_time), ("event", has_event)];
    let before: Vec<_> = before.into_iter().filter_map(|(name, has)| has.then_some(name)).collect();
    let mut after = vec!["count"];
    after.extend(statistics.iter().flat_map(|&statistic| figure_names(statistic)));
    after.extend(statistics.contains(&Statistic::Hist).then_some("hist"));
    after.push("kind");
    // A field that has another column's name gets the dot that marks a field.
    let key = |name: &String| {
        let is_taken = before.iter().chain(&after).any(|other| other == name);
        format!("{}{}", if is_taken { "." } else { "" }, escaped(name))
    };
    let owned = |names: &[&str]| Vec::from_iter(names.iter().map(|&name| name.to_owned()));
    [owned(&before), table.keys.iter().map(key).collect(), owned(&after)].concat()
}

fn cells(table: &Table, line: &Line<'_>, statistics: &[Statistic]) -> Vec<String> {
    let mut cells: Vec<_> = line.row.iter().flat_map(|row| &row.key).map(cell).collect();
    cells.resize(table.keys.len(), String::new());
    cells.push(line.count.to_string());
    for &statistic in statistics {
        let column = table.column(statistic);
        let mut figures = column.map(|column| line.figures(column)).unwrap_or_default();
        figures.resize(figure_names(statistic).len(), None);
        cells.extend(figures.iter().map(|it| it.map(|it| it.to_string()).unwrap_or_default()));
    }
    if statistics.contains(&Statistic::Hist) {
        let bar = |(exponent, count): (Option<u32>, u64)| match exponent {
            Some(exponent) => format!("{}:{count}", lower_bound(exponent)),
            None => format!("negative:{count}"),
        };
        cells.push(Vec::from_iter(line.histogram(table).into_iter().flatten().map(bar)).join(" "));
    }
    cells.push(line.keyless.map(|why| why.name()).unwrap_or_default().into());
    cells
}

fn cell(cell: &Cell) -> String {
    match cell {
        Cell::Number(number) => number.to_string(),
        Cell::Text(text) => text.clone(),
        // As in a flame graph's folded stacks, the root comes first.
        Cell::Stack(frames) => Vec::from_iter(frames.iter().rev().map(String::as_str)).join(";"),
        Cell::Missing => String::new(),
    }
}
