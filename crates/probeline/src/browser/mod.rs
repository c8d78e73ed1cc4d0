//! The browser of `report` and `top`.

mod listing;
mod outline;
mod screen;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{mem, thread};

use probeline_output::report::{Row, Table};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use ratatui::style::{Color, Style};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGXCPU};

pub use self::listing::Listing;
use self::screen::{Place, Request, Screen};

/// How many columns a key scrolls by.
const SIDEWAYS: u16 = 16;
/// How often signals and new samples are looked for.
const TICK: Duration = Duration::from_millis(100);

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
    let outcome = ratatui::try_init().and_then(|mut terminal| {
        let shown = show(&mut terminal, view, source, &caught);
        // Dropping a terminal that has hung up would print to it, and panic.
        if terminal.show_cursor().is_err() {
            mem::forget(terminal);
        }
        shown
    });
    let restored = ratatui::try_restore();
    match caught.load(Ordering::Relaxed) {
        0 => outcome.and(restored).map(|()| None),
        signal => Ok(Some(signal as i32)),
    }
}

/// The terminal's events, with `None` after each tick that had none. They are read on another
/// thread, because crossterm never returns from reading a terminal that has hung up.
fn read_input() -> io::Result<Receiver<io::Result<Option<Event>>>> {
    let (sender, input) = mpsc::sync_channel(0);
    let next = || event::poll(TICK)?.then(event::read).transpose();
    thread::Builder::new().spawn(move || while sender.send(next()).is_ok() {})?;
    Ok(input)
}

fn show(
    terminal: &mut DefaultTerminal,
    mut view: View,
    mut source: Source<'_>,
    caught: &AtomicUsize,
) -> io::Result<()> {
    let input = read_input()?;
    let mut place = Place::new(matches!(source, Source::Live(_)));
    loop {
        let mut screen = Screen::new(&view, place);
        terminal.draw(|frame| screen.draw(frame))?;
        let live = loop {
            let event = input.recv_timeout(2 * TICK).unwrap_or(Ok(None))?;
            let has_input = event.is_some();
            let request = match event {
                Some(Event::Key(key)) => screen.press(key),
                _ => None,
            };
            // A terminal that has hung up no longer answers as one, and need not send a signal.
            if caught.load(Ordering::Relaxed) != 0 || !io::stdout().is_terminal() {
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
