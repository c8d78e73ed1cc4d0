//! The annotation of a row's function, and the keys that move through it.

use probeline_analysis::Host;
use probeline_analysis::annotate::{self, Annotation};
use probeline_analysis::profile::{FrameKey, Key, KeyValue, Profile, SampleKey, Spot};
use probeline_output::annotate::{Line, Options, Subject, lines};
use probeline_output::report::Table;
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text;
use ratatui::widgets::Paragraph;

use super::{SIDEWAYS, style};

const HINT: &str =
    "Tab: next line with samples   Shift-Tab: previous   <, >: scroll   Esc, q: back";

pub struct Listing {
    lines: Vec<Line>,
    cursor: usize,
    /// The first line and the first column on the screen.
    top: usize,
    left: u16,
    page: usize,
}

/// Whether a spot's samples belong to the row that has these cells.
fn is_in_row(profile: &Profile, spot: &Spot, cells: &[(Key, KeyValue)]) -> bool {
    cells.iter().all(|(key, wanted)| {
        let values = &profile.values[spot.values as usize];
        let own = profile.keys.iter().position(|own| own == key).and_then(|at| values.get(at));
        match key {
            Key::Frame(key @ (FrameKey::Symbol | FrameKey::Object)) => {
                KeyValue::of_frame(*key, spot.frame()) == *wanted
            }
            // A row of one line or one address is shown with the rest of its function.
            Key::Frame(_) => true,
            // A thread can change its name.
            Key::Sample(SampleKey::Thread) => own.is_some_and(|it| it.number == wanted.number),
            _ => own.unwrap_or(KeyValue::BLANK) == wanted,
        }
    })
}

impl Listing {
    /// Annotates the function that `cells` name, from the spots of the profiles that gave `table`.
    /// The error is a message for the user.
    pub fn new(
        profiles: &[&Profile],
        table: &Table,
        cells: &[(Key, KeyValue)],
        host: &dyn Host,
    ) -> Result<Self, String> {
        if !cells.iter().any(|(key, _)| *key == Key::Frame(FrameKey::Symbol)) {
            return Err("Only a function can be annotated, so the column sym is needed".into());
        }
        let spots = profiles.iter().flat_map(|profile| {
            let counts = |it: &&Spot| it.event == table.event && (it.is_sampled || table.children);
            profile.spots.iter().filter(counts).filter(|spot| is_in_row(profile, spot, cells))
        });
        let (mut all, mut cursor) = (Vec::new(), None);
        let event = profiles.last().and_then(|profile| profile.events.get(table.event));
        let event = event.ok_or("There are no samples yet")?;
        for function in &annotate::functions(spots) {
            let annotation = &Annotation::new(function, host);
            let event_weight = table.totals[0].weight;
            let own =
                lines(&Subject { function, annotation, event, event_weight }, Options::default());
            let notes = annotation.missing.iter().flat_map(|it| it.split("; "));
            all.extend(notes.map(|note| Line { text: format!("! {note}"), percent: None }));
            cursor = cursor.or(hottest(&own).map(|index| all.len() + index));
            all.extend(own);
            all.push(Line { text: String::new(), percent: None });
        }
        all.pop()
            .ok_or("This row has no code of its own. If it was inlined, annotate its caller")?;
        Ok(Self { lines: all, cursor: cursor.unwrap_or(0), top: 0, left: 0, page: 1 })
    }

    /// Returns whether it stays open.
    pub fn press(&mut self, code: KeyCode) -> bool {
        use KeyCode::Char;
        let (cursor, count) = (self.cursor, self.lines.len());
        let mut sampled = (1..=count).map(|step| (cursor + step) % count);
        let has_samples = |&index: &usize| self.lines[index].percent.is_some();
        let moved = match code {
            KeyCode::Esc | KeyCode::Left | Char('q' | 'h') => return false,
            KeyCode::Up | Char('k') => cursor.saturating_sub(1),
            KeyCode::Down | Char('j') => cursor + 1,
            KeyCode::PageUp => cursor.saturating_sub(self.page),
            KeyCode::PageDown | Char(' ') => cursor + self.page,
            KeyCode::Home | Char('g') => 0,
            KeyCode::End | Char('G') => count,
            KeyCode::Tab => sampled.find(has_samples).unwrap_or(cursor),
            KeyCode::BackTab => sampled.rev().skip(1).find(has_samples).unwrap_or(cursor),
            _ => cursor,
        };
        self.cursor = moved.min(count - 1);
        match code {
            Char('<') => self.left = self.left.saturating_sub(SIDEWAYS),
            Char('>') => self.left = self.left.saturating_add(SIDEWAYS),
            _ => {}
        }
        true
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let [body, status] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
        self.page = usize::from(body.height).max(1);
        // A few lines below the cursor stay in view.
        let end = (self.cursor + 1 + self.page / 4).min(self.lines.len());
        self.top = self.top.max(end.saturating_sub(self.page)).min(self.cursor);
        let shown = self.lines.iter().enumerate().skip(self.top).take(self.page);
        let shown = shown.map(|(index, line)| {
            text::Line::styled(&*line.text, style(line.percent, index == self.cursor))
        });
        frame.render_widget(Paragraph::new(Vec::from_iter(shown)).scroll((0, self.left)), body);
        frame.render_widget(text::Line::from(HINT).reversed(), status);
    }
}

/// The first of the lines that have the largest share.
fn hottest(lines: &[Line]) -> Option<usize> {
    let shares = lines.iter().enumerate().filter_map(|(index, line)| Some((index, line.percent?)));
    shares.min_by(|a, b| b.1.total_cmp(&a.1)).map(|(index, _)| index)
}
