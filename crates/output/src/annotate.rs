//! `annotate`: a function's source lines and instructions, each with its share of the samples.

use std::collections::BTreeMap;

use probeline_analysis::annotate::{Annotation, Instruction, SampledFunction};
use probeline_analysis::profile::{ProfileEvent, Total, Unit};
use probeline_analysis::{Position, escaped, file_name};

use crate::text::{amount, counted, padded, percent};

/// One long name must not push all source text off the screen.
const WIDEST_LABEL: usize = 40;

/// What an annotation shows.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Whether there is a column with the number of samples.
    pub show_samples: bool,
    /// Whether there is a column with the sum of the weights.
    pub show_period: bool,
    /// Whether source files are named by their whole paths.
    pub full_paths: bool,
    /// Whether there are only instructions.
    pub hides_source: bool,
    /// Whether there are only source lines, where they are known.
    pub hides_instructions: bool,
}

/// One line of text.
pub struct Line {
    /// It is safe to show.
    pub text: String,
    /// Its share of the function, if it has samples.
    pub percent: Option<f64>,
}

/// A function, and the event that its samples are of.
pub struct Subject<'a> {
    /// The function's samples.
    pub function: &'a SampledFunction<'a>,
    /// Its code.
    pub annotation: &'a Annotation,
    /// The event.
    pub event: &'a ProfileEvent,
    /// The weight of all the event's samples.
    pub event_weight: u128,
}

/// The lines of an annotation: a summary, the source, and the instructions.
pub fn lines(subject: &Subject<'_>, options: Options) -> Vec<Line> {
    let mut page = Page { subject, options, lines: Vec::new() };
    let instructions = &subject.annotation.instructions;
    let has_source =
        !options.hides_source && instructions.iter().any(|it| !it.positions.is_empty());
    page.add_summary();
    if has_source {
        page.add_source(instructions);
    }
    if !(has_source && options.hides_instructions) {
        page.add_instructions(instructions);
    }
    page.lines
}

struct Page<'a> {
    subject: &'a Subject<'a>,
    options: Options,
    lines: Vec<Line>,
}

impl Page<'_> {
    fn share(&self, total: Total) -> f64 {
        percent(total.weight, self.subject.function.total.weight)
    }

    fn add_text(&mut self, text: String) {
        self.lines.push(Line { text, percent: None });
    }

    fn columns(&self, [percent, samples, weight]: [String; 3], text: &str) -> String {
        let samples = self.options.show_samples.then(|| format!(" {samples:>9}"));
        let weight = self.options.show_period.then(|| format!(" {weight:>14}"));
        let more: String = samples.into_iter().chain(weight).collect();
        format!("{percent:>8}{more}  {text}").trim_end().into()
    }

    fn add_heading(&mut self, heading: &str) {
        self.add_text(String::new());
        self.add_text(self.columns(["Percent", "Samples", "Weight"].map(String::from), heading));
    }

    fn add(&mut self, total: Total, text: &str) {
        let percent = (total.samples > 0).then(|| self.share(total));
        let figures =
            |it| [format!("{it:.2}%"), total.samples.to_string(), total.weight.to_string()];
        let text = self.columns(percent.map(figures).unwrap_or_default(), text);
        self.lines.push(Line { text, percent });
    }

    fn place(&self, Position { path, line, .. }: &Position) -> String {
        let path = escaped(if self.options.full_paths { path } else { file_name(path) });
        if *line == 0 { format!("{path}:?") } else { format!("{path}:{line}") }
    }

    fn add_summary(&mut self) {
        let Subject { function, annotation, event, event_weight } = *self.subject;
        let (frame, total) = (function.frame(), function.total);
        let object = frame.object.as_deref().unwrap_or("[unknown]");
        self.add_text(format!("# {} in {object}", frame.label()));
        let (name, unit) =
            event.weight.as_ref().map_or((String::new(), Unit::Count), |it| (it.name(), it.unit));
        self.add_text(format!(
            "# {} of event '{}', weighted by {name}: {}, or {:.2}% of all",
            counted(total.samples, "sample"),
            event.name,
            amount(total.weight as f64, unit),
            percent(total.weight, event_weight),
        ));
        if function.in_calls.samples > 0 {
            let share = self.share(function.in_calls);
            self.add_text(format!(
                "# {share:.2}% of that is in other functions, and counts at their calls."
            ));
        }
        let mut own = BTreeMap::<&[Position], Total>::new();
        for instruction in annotation.instructions.iter().filter(|it| it.total.samples > 0) {
            *own.entry(&instruction.positions).or_default() += instruction.total;
        }
        own.remove(&[][..]);
        if let Some((positions, total)) = own.into_iter().max_by_key(|(_, total)| total.weight) {
            let places =
                positions.iter().rev().map(|it| format!("{} in {}", self.place(it), it.function));
            let places = places.collect::<Vec<_>>().join(", inlined at ");
            self.add_text(format!("# The hottest line has {:.2}%: {places}", self.share(total)));
        }
    }

    /// Each inlined function's lines are below the line that calls it, whose share includes theirs.
    fn add_source<'i>(&mut self, instructions: &'i [Instruction]) {
        let (mut totals, mut unplaced) = (BTreeMap::<&[Position], Total>::new(), Total::default());
        for Instruction { positions, total, .. } in instructions {
            for depth in 1..=positions.len() {
                *totals.entry(&positions[..depth]).or_default() += *total;
            }
            if positions.is_empty() {
                unplaced += *total;
            }
        }
        // The inside of a call that has no samples says nothing.
        let is_shown =
            |path: &[Position]| path.len() == 1 || totals[&path[..path.len() - 1]].samples > 0;
        let shown = totals.iter().filter(|(path, _)| is_shown(path));
        let shown = shown.filter_map(|(path, total)| Some((path.split_last()?, *total)));
        let label = |((position, callers), total): ((&'i Position, &[Position]), Total)| {
            let Position { function, .. } = position;
            let label = match callers.len() {
                0 => self.place(position),
                depth => format!("{}{} ({function})", "  ".repeat(depth), self.place(position)),
            };
            (label, position, total)
        };
        let labelled: Vec<_> = shown.map(label).collect();
        let width = labelled.iter().map(|(label, ..)| label.chars().count()).max().unwrap_or(0);
        self.add_heading("Source");
        for (label, position, total) in labelled {
            let text = self.subject.annotation.source.at(position).unwrap_or_default();
            self.add(total, &format!("{}  {text}", padded(&label, width.min(WIDEST_LABEL), false)));
        }
        if unplaced.samples > 0 {
            self.add(unplaced, "[no line]");
        }
    }

    fn add_instructions(&mut self, instructions: &[Instruction]) {
        let has_code = instructions.iter().any(|it| !it.text.is_empty());
        self.add_heading(if has_code { "Instructions" } else { "Offset" });
        let mut previous: &[Position] = &[];
        for Instruction { address, text, total, positions } in instructions {
            if positions != previous && !self.options.hides_source {
                self.add(Total::default(), &self.origin(positions));
            }
            previous = positions;
            let text = if has_code {
                format!("  {address:6x}:  {text}")
            } else {
                format!("+{address:#x}")
            };
            self.add(*total, &text);
        }
    }

    /// The line that the following instructions come from.
    fn origin(&self, positions: &[Position]) -> String {
        let Some((position, callers)) = positions.split_last() else { return "[no line]".into() };
        let inlined =
            if callers.is_empty() { String::new() } else { format!(" ({})", position.function) };
        let text = self.subject.annotation.source.at(position).unwrap_or_default();
        format!("{}{inlined}  {}", self.place(position), text.trim_start())
    }
}
