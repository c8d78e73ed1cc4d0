//! An object on each line.

use probeline_analysis::totals::{Cell, Table};
use serde_json::Value;

use super::{Line, figure_names, lines, lower_bound};

pub fn write(tables: &[Table], end: Option<&str>) -> String {
    let mut text = String::new();
    for table in tables {
        let event = (tables.len() > 1).then(|| string(&table.event));
        for line in lines(table) {
            let place = [("interval", end.map(String::from)), ("event", event.clone())];
            text += &object(place.into_iter().chain(members(table, &line)));
            text.push('\n');
        }
    }
    text
}

fn members(table: &Table, line: &Line<'_>) -> Vec<(&'static str, Option<String>)> {
    let key = match line.row.filter(|_| line.keyless.is_none()) {
        Some(row) => {
            object(table.keys.iter().zip(&row.key).map(|(name, it)| (&**name, Some(cell(it)))))
        }
        None => "null".into(),
    };
    let mut members = vec![
        ("key", Some(key)),
        ("kind", line.keyless.map(|why| string(why.name()))),
        ("count", Some(line.count.to_string())),
    ];
    for column in &table.columns {
        let figures = line.figures(column).into_iter().map(|it| Some(it?.to_string()));
        members.extend(figure_names(column.measure.statistic).into_iter().zip(figures));
    }
    let bar = |(exponent, count): (Option<u32>, u64)| {
        let from = exponent.map_or("null".into(), |it| lower_bound(it).to_string());
        let to = exponent.map_or(0, |it| lower_bound(it + 1));
        format!(r#"{{"from":{from},"to":{to},"count":{count}}}"#)
    };
    let bars =
        line.histogram(table).map(|bars| Vec::from_iter(bars.into_iter().map(bar)).join(","));
    members.push(("hist", bars.map(|bars| format!("[{bars}]"))));
    members
}

/// The members that have no value are left out.
fn object<'a>(members: impl Iterator<Item = (&'a str, Option<String>)>) -> String {
    let members = members.filter_map(|(name, value)| Some(format!("{}:{}", string(name), value?)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

fn string(text: &str) -> String {
    Value::from(text).to_string()
}

fn cell(cell: &Cell) -> String {
    match cell {
        Cell::Number(number) => number.to_string(),
        Cell::Text(text) => string(text),
        Cell::Stack(frames) => Value::from(&frames[..]).to_string(),
        Cell::Missing => "null".into(),
    }
}
