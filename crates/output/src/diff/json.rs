//! Comparisons as one JSON document.

use std::io::{self, Write};

use probeline_analysis::diff::{Change, Direction, Recorded};
use probeline_analysis::escaped;
use serde_json::{Map, Value, json};

use super::Comparison;

/// Writes every row of the comparisons of these sides.
pub fn write_json(
    out: &mut dyn Write,
    comparisons: &[Comparison<'_>],
    sides: [&[Recorded]; 2],
    limit: Option<f64>,
    warnings: &[String],
) -> io::Result<()> {
    let [base, new] = sides.map(|side| Value::from_iter(side.iter().map(|it| &*it.name)));
    let document = json!({
        "base": base,
        "new": new,
        "fail_above": limit,
        "fails": comparisons.iter().any(Comparison::fails),
        "warnings": warnings,
        "events": Value::from_iter(comparisons.iter().map(of_event)),
    });
    writeln!(out, "{document}")
}

fn of_event(comparison: &Comparison<'_>) -> Value {
    let rows = comparison.rows().map(|(row, change)| {
        let names = comparison.keys.iter().map(|key| escaped(key.name()));
        let cells = row.cells.iter().map(|cell| cell.trim().into());
        let mut object = of_change(&change, comparison.row_fails(&change));
        object["keys"] = names.zip(cells).collect::<Map<_, _>>().into();
        object["objects"] = row.objects.iter().map(String::as_str).collect();
        object
    });
    let event = comparison.event;
    json!({
        "event": event.name,
        "weight": event.weight.name(),
        "unit": event.weight.unit.name(),
        "knows_noise_between_runs": event.recordings() != [1, 1],
        "total": of_change(&comparison.total(), comparison.total_fails()),
        "rows": Value::from_iter(rows),
    })
}

fn of_change(change: &Change<'_>, fails: bool) -> Value {
    let rounded = |number: f64| (100.0 * number).round() / 100.0;
    let [base, new] = change.samples();
    json!({
        "base": rounded(change.base()),
        "new": rounded(change.now()),
        "base_samples": base,
        "new_samples": new,
        "change": rounded(change.growth()),
        "interval": change.interval().map(rounded),
        "percent": change.percent().map(rounded),
        "verdict": match change.direction() {
            Direction::More => "more",
            Direction::Less => "less",
            Direction::WithinNoise => "within_noise",
        },
        "fails": fails,
    })
}
