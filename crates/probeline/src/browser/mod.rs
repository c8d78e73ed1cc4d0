//! The browser of `report` and `top`.

mod listing;
mod outline;
mod screen;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use probeline_output::report::{Row, Table};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use ratatui::style::{Color, Style};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGXCPU};

pub use self::listing::Listing;
use self::screen::{Place, Request, Screen};

/// How many columns a key scrolls by.
const SIDEWAYS: u16 = 16;

/// What is shown at one moment.
#[derive(Default)]
pub struct View {
    pub tables: Vec<Table>,
    /// What the title says beside the totals, such as how many samples were lost.
    pub remarks: Vec<String>,
}

/// What a live display can be narrowed to.
#[derive(Clone, Copy)]
pub enum Zoom {
    Thread,
    Object,
}

/// Where a view comes from.
pub enum Source<'a> {
    /// A recording, with what annotates its rows.
    Stored(&'a dyn Fn(&Table, &Row) -> Result<Listing, String>),
    Live(&'a mut dyn Live),
}

/// The source of a display that changes.
pub trait Live {
    /// Whether the run is over.
    fn has_ended(&self) -> bool;
    /// Moves on to the newest samples. False if there are no newer ones.
    fn advance(&mut self) -> bool;
    /// Narrows the display to what a row is about, or widens it again if it is narrowed.
    fn zoom(&mut self, zoom: Zoom, row: Option<(&Table, &Row)>);
    fn view(&self) -> View;
    /// The annotation of a row that is shown, or what to tell the user instead.
    fn annotate(&self, table: &Table, row: &Row) -> Result<Listing, String>;
    /// Writes a view to a file. Returns what to tell the user.
    fn save(&self, view: &View) -> String;
}

/// How a line looks that has this percentage.
fn style(percent: Option<f64>, has_cursor: bool) -> Style {
    match percent {
        _ if has_cursor => Style::new().reversed(),
        Some(5.0..) => Style::new().fg(Color::Red),
        Some(0.5..) => Style::new().fg(Color::Green),
        _ => Style::new(),
    }
}

/// Whether stdout is a terminal that it can use.
pub fn is_usable() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|it| it != "dumb")
}

/// Shows a view, and the later ones of a live source, until the user quits. Returns the signal that
/// has ended it, if one has, since the terminal must be put back before that ends the process.
pub fn browse(view: View, source: Source<'_>) -> io::Result<Option<i32>> {
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGALRM, SIGXCPU] {
        signal_hook::flag::register_usize(signal, Arc::clone(&caught), signal as usize)?;
    }
    let outcome = ratatui::try_init().and_then(|terminal| show(terminal, view, source, &caught));
    let restored = ratatui::try_restore();
    match caught.load(Ordering::Relaxed) {
        0 => outcome.and(restored).map(|()| None),
        signal => Ok(Some(signal as i32)),
    }
}

fn show(
    mut terminal: DefaultTerminal,
    mut view: View,
    mut source: Source<'_>,
    caught: &AtomicUsize,
) -> io::Result<()> {
    let mut place = Place::new(matches!(source, Source::Live(_)));
    loop {
        let mut screen = Screen::new(&view, place);
        terminal.draw(|frame| screen.draw(frame))?;
        let live = loop {
            let has_input = event::poll(Duration::from_millis(100))?;
            let request = match has_input.then(event::read).transpose()? {
                Some(Event::Key(key)) => screen.press(key),
                _ => None,
            };
            if caught.load(Ordering::Relaxed) != 0 {
                return Ok(());
            }
            match (request, &mut source) {
                (Some(Request::Quit), _) => return Ok(()),
                (Some(Request::Annotate), source) => {
                    screen.say("Reading the code...".into());
                    terminal.draw(|frame| screen.draw(frame))?;
                    screen.annotate(|table, row| match source {
                        Source::Stored(annotate) => annotate(table, row),
                        Source::Live(live) => live.annotate(table, row),
                    });
                }
                (_, Source::Stored(_)) => {}
                (_, Source::Live(live)) if live.has_ended() => return Ok(()),
                (Some(Request::Save), Source::Live(live)) => screen.say(live.save(&view)),
                (Some(Request::Zoom(zoom)), Source::Live(live)) => {
                    live.zoom(zoom, screen.row());
                    break live;
                }
                (None, Source::Live(live)) => {
                    if !screen.is_held() && live.advance() {
                        break live;
                    }
                }
            }
            if has_input {
                terminal.draw(|frame| screen.draw(frame))?;
            }
        };
        place = screen.leave();
        view = live.view();
    }
}
