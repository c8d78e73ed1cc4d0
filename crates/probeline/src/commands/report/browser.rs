//! The interactive report: its keys and its screen.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use probeline_output::report::Table;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::Paragraph;
use ratatui::{DefaultTerminal, Frame};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::outline::Outline;

const HINT: &str = "Enter: expand   /: search   f: filter   Tab: next event   ?: help   q: quit";
const HELP: &str = "\
Up, Down, j, k       Move by a line
PgUp, PgDn, Space    Move by a page
Home, End, g, G      Move to either end
Enter, +             Expand or collapse the call graph
Right, Left, l, h    Expand; collapse, or move to the line above in the graph
e                    Expand all that has 1% of this line or more
<, >                 Scroll sideways
/                    Search the lines; n and N go to the next and the previous
f                    Show only the rows that contain some text; Esc shows all again
Tab, Shift-Tab       Go to the next or the previous event
q, Ctrl-C            Quit";
const SIDEWAYS: u16 = 16;

/// Shows the tables until the user quits. `lost` is the number of samples that were lost.
pub fn browse(tables: &[Table], lost: u64) -> io::Result<()> {
    // The terminal must be put back before a signal ends the process.
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register_usize(signal, Arc::clone(&caught), signal as usize)?;
    }
    let mut browser = Browser::new(tables, lost);
    let outcome = ratatui::try_init().and_then(|terminal| browser.run(terminal, &caught));
    let restored = ratatui::try_restore();
    match caught.load(Ordering::Relaxed) {
        0 => outcome.and(restored),
        signal => signal_hook::low_level::emulate_default_handler(signal as i32),
    }
}

struct Browser<'a> {
    outlines: Vec<Outline<'a>>,
    current: usize,
    lost: u64,
    mode: Mode,
    search: String,
    /// What takes the hint's place until the next key.
    message: Option<String>,
    /// The first line and the first column on the screen.
    top: usize,
    left: u16,
    page: usize,
}

enum Mode {
    Moving,
    Help,
    Typing(Prompt, String),
    Done,
}

#[derive(Clone, Copy, Debug)]
enum Prompt {
    Search,
    Filter,
}

impl<'a> Browser<'a> {
    fn new(tables: &'a [Table], lost: u64) -> Self {
        let (outlines, mode) = (tables.iter().map(Outline::new).collect(), Mode::Moving);
        let (search, message) = Default::default();
        Self { outlines, current: 0, lost, mode, search, message, top: 0, left: 0, page: 1 }
    }

    fn run(&mut self, mut terminal: DefaultTerminal, caught: &AtomicUsize) -> io::Result<()> {
        while !matches!(self.mode, Mode::Done) {
            terminal.draw(|frame| self.draw(frame))?;
            while !event::poll(Duration::from_millis(200))? {
                if caught.load(Ordering::Relaxed) != 0 {
                    return Ok(());
                }
            }
            if let Event::Key(key) = event::read()? {
                self.press(key);
            }
        }
        Ok(())
    }

    fn press(&mut self, key: KeyEvent) {
        self.message = None;
        let mode = std::mem::replace(&mut self.mode, Mode::Moving);
        match (mode, key.code) {
            (_, KeyCode::Char('c')) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.mode = Mode::Done;
            }
            (Mode::Moving, code) => self.act(code),
            (Mode::Help | Mode::Done, _) | (_, KeyCode::Esc) => {}
            (Mode::Typing(Prompt::Filter, text), KeyCode::Enter) => {
                self.outlines[self.current].set_filter(&text);
            }
            (Mode::Typing(Prompt::Search, text), KeyCode::Enter) => {
                self.search = text;
                self.find(true);
            }
            (Mode::Typing(prompt, mut text), code) => {
                match code {
                    KeyCode::Char(letter) if !letter.is_control() => text.push(letter),
                    KeyCode::Backspace => _ = text.pop(),
                    _ => {}
                }
                self.mode = Mode::Typing(prompt, text);
            }
        }
    }

    fn act(&mut self, code: KeyCode) {
        use KeyCode::Char;
        let (count, page) = (self.outlines.len(), self.page.cast_signed());
        let outline = &mut self.outlines[self.current];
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
            Char('<') => self.left = self.left.saturating_sub(SIDEWAYS),
            Char('>') => self.left = self.left.saturating_add(SIDEWAYS),
            Char('/') => self.mode = Mode::Typing(Prompt::Search, String::new()),
            Char('n' | 'N') => self.find(code == Char('n')),
            Char('f') => self.mode = Mode::Typing(Prompt::Filter, outline.filter().into()),
            KeyCode::Esc if !outline.filter().is_empty() => outline.set_filter(""),
            KeyCode::Tab => self.current = (self.current + 1) % count,
            KeyCode::BackTab => self.current = (self.current + count - 1) % count,
            Char('?') => self.mode = Mode::Help,
            Char('q') => self.mode = Mode::Done,
            _ => {}
        }
    }

    fn find(&mut self, forwards: bool) {
        if !self.outlines[self.current].find(&self.search, forwards) {
            self.message = Some(format!("No line contains '{}'", self.search));
        }
    }

    fn title(&self) -> String {
        let outline = &self.outlines[self.current];
        let parts = [
            (self.outlines.len() > 1)
                .then(|| format!("[{}/{}]", self.current + 1, self.outlines.len())),
            Some(outline.table.samples_line()),
            (self.lost > 0).then(|| format!("Lost: {}", self.lost)),
            (!outline.filter().is_empty()).then(|| format!("Filter: {}", outline.filter())),
            Some(outline.table.weight_line()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
    }

    fn draw(&mut self, frame: &mut Frame<'_>) {
        let [one, rest] = [Constraint::Length(1), Constraint::Fill(1)];
        let [title, headings, body, status] =
            Layout::vertical([one, one, rest, one]).areas(frame.area());
        frame.render_widget(Line::from(self.title()).reversed(), title);
        let status_text = match &self.mode {
            Mode::Typing(prompt, text) => format!("{prompt:?}: {text}_"),
            Mode::Help => return frame.render_widget(Paragraph::new(HELP), body),
            _ => self.message.clone().unwrap_or(HINT.into()),
        };
        frame.render_widget(Line::from(status_text).reversed(), status);

        let outline = &self.outlines[self.current];
        self.page = usize::from(body.height).max(1);
        // What the line at the cursor has opened is brought into view too, as far as it fits.
        let end = outline.cursor + 1 + outline.opened();
        self.top = self.top.max(end.saturating_sub(self.page)).min(outline.cursor);
        let line = |index: usize| {
            let style = match outline.percent(index) {
                _ if index == outline.cursor => Style::new().reversed(),
                Some(5.0..) => Style::new().fg(Color::Red),
                Some(0.5..) => Style::new().fg(Color::Green),
                _ => Style::new(),
            };
            Line::styled(outline.text(index), style)
        };
        let lines: Vec<_> = (self.top..outline.len()).take(self.page).map(line).collect();
        frame.render_widget(Paragraph::new(lines).scroll((0, self.left)), body);
        let text = format!("  {}", outline.grid.headings());
        frame.render_widget(Paragraph::new(text).bold().scroll((0, self.left)), headings);
    }
}
