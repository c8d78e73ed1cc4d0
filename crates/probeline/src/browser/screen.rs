//! The browser's keys, and its screen while one view is shown.

use probeline_analysis::profile::{Key, KeyValue};
use probeline_output::report::{Row, Table};
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::outline::Outline;
use super::{Listing, SIDEWAYS, View, Zoom, style};
use crate::messages;

const HINT: &str =
    "Enter: expand   a: annotate   /: search   f: filter   Tab: event   ?: help   q: quit";
const HELP: &str = "\
Up, Down, j, k       Move by a line
PgUp, PgDn, Space    Move by a page
Home, End, g, G      Move to either end
Enter, +             Expand or collapse the call graph
Right, Left, l, h    Expand; collapse, or move to the line above in the graph
e                    Expand all that has 1% of this line or more
a                    Annotate this row's function with its source and instructions
<, >                 Scroll sideways
/                    Search the lines; n and N go to the next and the previous
f                    Show only the rows that contain some text; Esc shows all again
Tab, Shift-Tab       Go to the next or the previous event
q, Ctrl-C            Quit";
const LIVE_HINT: &str =
    "p: pause   t: thread   d: object   s: save   Enter: expand   a: annotate   ?: help   q: quit";
const LIVE_HELP: &str = "\
p                    Pause or go on. The display also stands still while a call graph is open
t                    Show only the thread that has most of this row, or all threads again
d                    Show only this row's object, or all objects again
s, P                 Save the report as text";

/// What a key asks for that the screen cannot do.
pub enum Request {
    Quit,
    Annotate,
    Zoom(Zoom),
    Save,
}

/// What stays when one view follows another.
#[derive(Default)]
pub struct Place {
    is_live: bool,
    is_paused: bool,
    mode: Mode,
    search: String,
    /// What takes the hint's place until the next key.
    message: Option<String>,
    /// The first line and the first column on the screen.
    top: usize,
    left: u16,
    page: usize,
    /// Between two views: the title of the table, its filter, and the cells of the cursor's row.
    table: String,
    filter: String,
    row: Option<Vec<(Key, KeyValue)>>,
}

impl Place {
    pub fn new(is_live: bool) -> Self {
        Self { is_live, ..Self::default() }
    }
}

pub struct Screen<'a> {
    view: &'a View,
    outlines: Vec<Outline<'a>>,
    current: usize,
    place: Place,
}

#[derive(Default)]
enum Mode {
    #[default]
    Moving,
    Help,
    Annotation(Listing),
    Typing(Prompt, String),
}

#[derive(Clone, Copy, Debug)]
enum Prompt {
    Search,
    Filter,
}

impl<'a> Screen<'a> {
    pub fn new(view: &'a View, place: Place) -> Self {
        let mut outlines: Vec<_> = view.tables.iter().map(Outline::new).collect();
        let current = view.tables.iter().position(|it| it.title == place.table).unwrap_or(0);
        if let Some(outline) = outlines.get_mut(current) {
            outline.set_filter(&place.filter);
            if let Some(cells) = &place.row {
                outline.move_to(|row| view.tables[current].cells(row) == *cells);
            }
        }
        Self { view, outlines, current, place }
    }

    /// The cursor follows its row, unless it is at the top.
    pub fn leave(self) -> Place {
        let Some(outline) = self.outlines.get(self.current) else { return self.place };
        let row = outline.row().filter(|_| outline.cursor > 0).map(|row| outline.table.cells(row));
        Place {
            table: outline.table.title.clone(),
            filter: outline.filter().into(),
            row,
            ..self.place
        }
    }

    /// The row that the cursor is on.
    pub fn row(&self) -> Option<(&'a Table, &'a Row)> {
        let outline = self.outlines.get(self.current)?;
        Some((outline.table, outline.row()?))
    }

    /// Whether the view must stay as it is.
    pub fn is_held(&self) -> bool {
        self.place.is_paused
            || matches!(self.place.mode, Mode::Annotation(_))
            || self.outlines.get(self.current).is_some_and(Outline::has_open_lines)
    }

    pub fn say(&mut self, message: String) {
        self.place.message = Some(message);
    }

    /// Shows what `annotate` makes of the row that the cursor is on.
    pub fn annotate(&mut self, annotate: impl FnOnce(&Table, &Row) -> Result<Listing, String>) {
        self.place.message = None;
        match self.row().map(|(table, row)| annotate(table, row)) {
            Some(Ok(listing)) => self.place.mode = Mode::Annotation(listing),
            Some(Err(message)) => self.say(message),
            None => {}
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Request> {
        self.place.message = None;
        match (std::mem::take(&mut self.place.mode), key.code) {
            (_, KeyCode::Char('c')) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Some(Request::Quit);
            }
            (Mode::Moving, code) => return self.act(code),
            (Mode::Annotation(mut listing), code) => {
                if listing.press(code) {
                    self.place.mode = Mode::Annotation(listing);
                }
            }
            (Mode::Help, _) | (_, KeyCode::Esc) => {}
            (Mode::Typing(Prompt::Filter, text), KeyCode::Enter) => {
                self.outlines.get_mut(self.current)?.set_filter(&text);
            }
            (Mode::Typing(Prompt::Search, text), KeyCode::Enter) => {
                self.place.search = text;
                self.find(true);
            }
            (Mode::Typing(prompt, mut text), code) => {
                match code {
                    KeyCode::Char(letter) if !letter.is_control() => text.push(letter),
                    KeyCode::Backspace => _ = text.pop(),
                    _ => {}
                }
                self.place.mode = Mode::Typing(prompt, text);
            }
        }
        None
    }

    fn act(&mut self, code: KeyCode) -> Option<Request> {
        use KeyCode::Char;
        let place = &mut self.place;
        match code {
            Char('q') => return Some(Request::Quit),
            Char('a') => return Some(Request::Annotate),
            Char('t') if place.is_live => return Some(Request::Zoom(Zoom::Thread)),
            Char('d') if place.is_live => return Some(Request::Zoom(Zoom::Object)),
            Char('s' | 'P') if place.is_live => return Some(Request::Save),
            Char('p') if place.is_live => place.is_paused ^= true,
            Char('?') => place.mode = Mode::Help,
            _ => {}
        }
        let (count, page) = (self.outlines.len(), place.page.max(1).cast_signed());
        let outline = self.outlines.get_mut(self.current)?;
        match code {
            KeyCode::Up | Char('k') => outline.move_by(-1),
            KeyCode::Down | Char('j') => outline.move_by(1),
            KeyCode::PageUp => outline.move_by(-page),
            KeyCode::PageDown | Char(' ') => outline.move_by(page),
            KeyCode::Home | Char('g') => outline.move_by(isize::MIN),
            KeyCode::End | Char('G') => outline.move_by(isize::MAX),
            KeyCode::Enter | Char('+') if outline.is_open() => outline.close(),
            KeyCode::Right | Char('l') if outline.is_open() => outline.move_by(1),
            KeyCode::Enter | KeyCode::Right | Char('+' | 'l') => outline.open(false),
            KeyCode::Left | Char('h' | '-') => outline.close(),
            Char('e') => outline.open(true),
            Char('<') => place.left = place.left.saturating_sub(SIDEWAYS),
            Char('>') => place.left = place.left.saturating_add(SIDEWAYS),
            Char('/') => place.mode = Mode::Typing(Prompt::Search, String::new()),
            Char('n' | 'N') => self.find(code == Char('n')),
            Char('f') => place.mode = Mode::Typing(Prompt::Filter, outline.filter().into()),
            KeyCode::Esc if !outline.filter().is_empty() => outline.set_filter(""),
            KeyCode::Tab => self.current = (self.current + 1) % count,
            KeyCode::BackTab => self.current = (self.current + count - 1) % count,
            _ => {}
        }
        None
    }

    fn find(&mut self, forwards: bool) {
        let (outline, wanted) = (self.outlines.get_mut(self.current), &self.place.search);
        if !outline.is_some_and(|outline| outline.find(wanted, forwards)) {
            self.say(format!("No line contains '{wanted}'"));
        }
    }

    fn title(&self) -> String {
        let (outline, count) = (self.outlines.get(self.current), self.outlines.len());
        let before = [
            (self.place.is_live && self.is_held()).then(|| "Paused".into()),
            (count > 1).then(|| format!("[{}/{count}]", self.current + 1)),
            Some(outline.map_or("No samples yet".into(), |it| it.table.samples_line())),
        ];
        let filter = outline.map(Outline::filter).filter(|filter| !filter.is_empty());
        let after =
            [filter.map(|it| format!("Filter: {it}")), outline.map(|it| it.table.weight_line())];
        let remarks = self.view.remarks.iter().cloned().map(Some);
        before.into_iter().chain(remarks).chain(after).flatten().collect::<Vec<_>>().join("  ")
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let [one, rest] = [Constraint::Length(1), Constraint::Fill(1)];
        let [title, headings, body, status] =
            Layout::vertical([one, one, rest, one]).areas(frame.area());
        if !matches!(self.place.mode, Mode::Annotation(_)) {
            frame.render_widget(Line::from(self.title()).reversed(), title);
        }
        let status_text = match &mut self.place.mode {
            Mode::Annotation(listing) => return listing.draw(frame),
            Mode::Typing(prompt, text) => format!("{prompt:?}: {text}_"),
            Mode::Help => {
                let help = if self.place.is_live { &[LIVE_HELP, HELP][..] } else { &[HELP] };
                return frame.render_widget(Paragraph::new(help.join("\n")), body);
            }
            Mode::Moving => (self.place.message.clone().or_else(messages::newest_waiting))
                .unwrap_or(if self.place.is_live { LIVE_HINT } else { HINT }.into()),
        };
        frame.render_widget(Line::from(status_text).reversed(), status);

        let Some(outline) = self.outlines.get(self.current) else { return };
        self.place.page = usize::from(body.height).max(1);
        // What the line at the cursor has opened is brought into view too, as far as it fits.
        let end = outline.cursor + 1 + outline.opened();
        self.place.top =
            self.place.top.max(end.saturating_sub(self.place.page)).min(outline.cursor);
        let line = |index: usize| {
            Line::styled(
                outline.text(index),
                style(outline.percent(index), index == outline.cursor),
            )
        };
        let lines: Vec<_> =
            (self.place.top..outline.len()).take(self.place.page).map(line).collect();
        frame.render_widget(Paragraph::new(lines).scroll((0, self.place.left)), body);
        let text = format!("  {}", outline.grid.headings());
        frame.render_widget(Paragraph::new(text).bold().scroll((0, self.place.left)), headings);
    }
}
