//! The browser of `report` and `top`.

mod outline;
mod screen;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use probeline_output::report::{Row, Table};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGXCPU};

use self::screen::{Place, Request, Screen};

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

/// The source of a display that changes.
pub trait Live {
    /// Whether the run is over.
    fn has_ended(&self) -> bool;
    /// Moves on to the newest samples. False if there are no newer ones.
    fn advance(&mut self) -> bool;
    /// Narrows the display to what a row is about, or widens it again if it is narrowed.
    fn zoom(&mut self, zoom: Zoom, row: Option<(&Table, &Row)>);
    fn view(&self) -> View;
    /// Writes a view to a file. Returns what to tell the user.
    fn save(&self, view: &View) -> String;
}

/// Whether stdout is a terminal that it can use.
pub fn is_usable() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|it| it != "dumb")
}

/// Shows a view, and the later ones of a `live` source, until the user quits. Returns the signal that
/// has ended it, if one has, since the terminal must be put back before that ends the process.
pub fn browse(view: View, live: Option<&mut dyn Live>) -> io::Result<Option<i32>> {
    let caught = Arc::new(AtomicUsize::new(0));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGALRM, SIGXCPU] {
        signal_hook::flag::register_usize(signal, Arc::clone(&caught), signal as usize)?;
    }
    let outcome = ratatui::try_init().and_then(|terminal| show(terminal, view, live, &caught));
    let restored = ratatui::try_restore();
    match caught.load(Ordering::Relaxed) {
        0 => outcome.and(restored).map(|()| None),
        signal => Ok(Some(signal as i32)),
    }
}

fn show(
    mut terminal: DefaultTerminal,
    mut view: View,
    mut live: Option<&mut dyn Live>,
    caught: &AtomicUsize,
) -> io::Result<()> {
    let mut place = Place::new(live.is_some());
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
            match (request, live.as_deref_mut()) {
                (Some(Request::Quit), _) => return Ok(()),
                (_, None) => {}
                (_, Some(live)) if live.has_ended() => return Ok(()),
                (Some(Request::Save), Some(live)) => screen.say(live.save(&view)),
                (Some(Request::Zoom(zoom)), Some(live)) => {
                    live.zoom(zoom, screen.row());
                    break live;
                }
                (None, Some(live)) => {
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
