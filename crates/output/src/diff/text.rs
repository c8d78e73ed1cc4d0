//! A comparison as a table, with the changes that are within the noise set apart.

use std::io::{self, Write};

use probeline_analysis::diff::{Change, Direction, Row, SharedEvent};
use probeline_analysis::escaped;
use probeline_analysis::profile::{FrameKey, Key};

use super::Comparison;
use crate::text::{amount, column_widths, counted, lined_up};

const FIGURES: [&str; 6] = ["Base", "New", "Percent", "Change", "At least", "At most"];

fn percent(change: &Change<'_>) -> String {
    match change.percent() {
        Some(percent) => format!("{percent:+.1}%"),
        None if change.now() > 0.0 => "new".into(),
        None => "-".into(),
    }
}

/// What the noise of an event's changes stands for.
pub(crate) fn noise_note(event: &SharedEvent<'_>) -> &'static str {
    match (event.recordings(), event.is_sampled()) {
        ([1, 1], true) => {
            "With one recording on each side, only the sampling noise is known, and not how runs differ."
        }
        ([1, 1], false) => {
            "The event is not sampled, so there is no sampling noise. How runs differ is not known from one on each side."
        }
        _ => "The noise includes how the runs differ.",
    }
}

impl Comparison<'_> {
    fn amount(&self, weight: f64) -> String {
        amount(weight, self.event.weight.unit)
    }

    /// A function is matched by its name alone, so the objects that have it are shown beside it.
    fn shows_objects(&self) -> bool {
        self.keys.contains(&Key::Frame(FrameKey::Symbol))
            && !self.keys.contains(&Key::Frame(FrameKey::Object))
    }

    fn line(&self, change: &Change<'_>, names: Vec<String>) -> Vec<String> {
        let signed =
            |it: f64| format!("{}{}", if it < 0.0 { '-' } else { '+' }, self.amount(it.abs()));
        let [low, high] = change.interval();
        let figures = [
            self.amount(change.base()),
            self.amount(change.now()),
            percent(change),
            signed(change.growth()),
            signed(low),
            signed(high),
        ];
        figures.into_iter().chain(names).collect()
    }

    fn names(&self, row: &Row) -> Vec<String> {
        let objects = Vec::from_iter(row.objects.iter().map(String::as_str)).join(", ");
        self.shows_objects().then_some(objects).into_iter().chain(row.cells.clone()).collect()
    }

    /// Writes the table. Rows that have less than `least` percent of both totals are only counted.
    pub fn write(&self, out: &mut dyn Write, least: f64, is_quiet: bool) -> io::Result<()> {
        let total = self.total();
        let is_shown = |change: &Change<'_>| {
            let reaches = |part: f64, whole: f64| part > 0.0 && 100.0 * part >= least * whole;
            least == 0.0
                || reaches(change.base(), total.base())
                || reaches(change.now(), total.now())
                || self.row_fails(change)
        };
        let (mut changed, mut unchanged, mut hidden) = (Vec::new(), Vec::new(), 0_u64);
        let mut add = |change: &Change<'_>, names| {
            let is_noise = change.direction() == Direction::WithinNoise;
            if is_noise { &mut unchanged } else { &mut changed }.push(self.line(change, names));
        };
        let blank = self.shows_objects().then(String::new);
        add(&total, blank.into_iter().chain(["[total]".into()]).collect());
        for (row, change) in self.rows() {
            if is_shown(&change) { add(&change, self.names(row)) } else { hidden += 1 }
        }

        let objects = self.shows_objects().then_some(Key::Frame(FrameKey::Object));
        let keys = objects.iter().chain(self.keys).map(|key| escaped(key.heading().trim()));
        let headings: Vec<_> = FIGURES.map(String::from).into_iter().chain(keys).collect();
        let widths = column_widths(changed.iter().chain(&unchanged).chain([&headings]));
        let lined_up = |line: &[String]| lined_up(line, &widths, FIGURES.len());

        let comment = |out: &mut dyn Write, text: &str| match is_quiet {
            true => Ok(()),
            false => writeln!(out, "{text}"),
        };
        comment(out, &self.introduction())?;
        comment(out, &format!("#\n# {}", lined_up(&headings)))?;
        for (title, lines) in [("Beyond the noise", changed), ("Within the noise", unchanged)] {
            let none = if lines.is_empty() { " nothing" } else { "" };
            comment(out, &format!("#\n# {title}:{none}"))?;
            lines.iter().try_for_each(|line| writeln!(out, "  {}", lined_up(line)))?;
        }
        if hidden > 0 {
            let rows = counted(hidden, "row");
            comment(out, &format!("#\n# Not shown: {rows} below --percent-limit {least}."))?;
        }
        writeln!(out)
    }

    fn introduction(&self) -> String {
        let (event, samples) = (self.event, self.total().samples());
        let [base, new] = [0, 1].map(|side| {
            let recordings = counted(event.recordings()[side], "recording");
            format!("{} in {recordings}", counted(samples[side], "sample"))
        });
        let means = if event.recordings() == [1, 1] { "" } else { " Weights are means." };
        format!(
            "# Event '{}', weighted by {}\n# The base has {base}, and the new side {new}.{means}\n# {}",
            event.name,
            event.weight.name(),
            noise_note(event)
        )
    }

    /// A sentence about the total and about each row that matters, if they seem to be over the limit.
    /// Each comes with whether that is beyond the noise.
    pub fn excesses(&self) -> Vec<(String, bool)> {
        let (Some(limit), total) = (self.limit, self.total()) else { return Vec::new() };
        let rows = self.rows().filter(|(_, change)| change.matters_to(&total));
        let rows = rows.map(|(row, change)| (row.cells.join(" "), change));
        let describe = |(name, change): (String, Change<'_>)| {
            let (base, new) = (self.amount(change.base()), self.amount(change.now()));
            let (event, percent) = (self.event.name, percent(&change));
            (
                format!("{name} grew from {base} to {new} of '{event}' ({percent})"),
                change.exceeds(limit),
            )
        };
        let all = [("the total".to_owned(), total)].into_iter().chain(rows);
        all.filter(|(_, it)| it.now() > (1.0 + limit / 100.0) * it.base()).map(describe).collect()
    }
}
