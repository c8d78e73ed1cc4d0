//! `probeline top`: the report of a live profile.

mod args;
mod window;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{panic, thread};

use anyhow::{Context, Result};
use probeline_engine::{Config, Interrupts, IntervalOptions, Plan};
use probeline_host::capabilities::Capabilities;
use probeline_output::report::{Row, Table};

pub use self::args::Args;
use self::window::{Reporter, Window};
use super::Ending;
use super::live::LiveProfile;
use crate::browser::{self, Listing, Live, Source, View, Zoom};
use crate::input::ThisMachine;
use crate::messages::{self, warn};
use crate::signals::{Signals, write_patiently};

/// How many intervals are shown together, so that rare samples stay in view for a while.
const WINDOW: usize = 5;
const USUAL_ENTRIES: usize = 20;

pub fn run(args: &Args) -> Result<Ending> {
    messages::set_verbosity(false, args.verbose);
    let (config, reporter) = (args.config(), Reporter::new(args.report_options()));
    let mut signals = Signals::catch()?;
    let plan = Plan::new(&config, Capabilities::detect());
    // A Ctrl-C also ends clang, whose failure must then not be reported.
    if let Some(signal) = signals.take().stop {
        return Ok(Ending::Signal(signal));
    }
    // A command would write across the screen, and take its keys.
    let browses = !args.stdio && args.command.is_empty() && browser::is_usable();
    let live = LiveProfile {
        options: reporter.profile(browses),
        symbols: &args.symbols,
        intervals: IntervalOptions { most: None, splits_waits: true },
        has_enough: Arc::default(),
    };
    let top = Top {
        config,
        plan: plan?,
        live,
        reporter,
        most_intervals: if args.zero { 1 } else { WINDOW },
    };
    if !browses {
        return top.print(args.entries.unwrap_or(USUAL_ENTRIES), &mut signals);
    }
    if args.entries.is_some() {
        warn("-E has no effect without --stdio");
    }
    top.browse(&mut signals)
}

struct Top<'a> {
    config: Config,
    plan: Plan,
    live: LiveProfile<'a>,
    reporter: Reporter,
    most_intervals: usize,
}

impl Top<'_> {
    fn print(self, entries: usize, signals: &mut Signals) -> Result<Ending> {
        let mut window = Window::default();
        self.live.run(
            &self.config,
            self.plan,
            signals,
            || Ok(()),
            |interval| {
                window.push(interval, self.most_intervals);
                let (mut view, mut text) = (self.reporter.view(&window), Vec::new());
                view.tables.iter_mut().for_each(|table| table.rows.truncate(entries));
                window::write(&mut text, &view)?;
                Ok(write_patiently(&mut io::stdout(), &text)?)
            },
        )
    }

    /// The recorder keeps this thread, and the browser gets another once the events are open.
    fn browse(self, signals: &mut Signals) -> Result<Ending> {
        let (newest, has_enough) = (Mutex::default(), self.live.has_enough.clone());
        let mut display = Display {
            newest: &newest,
            shown: Window::default(),
            reporter: self.reporter,
            machine: self.live.symbols.open()?,
            has_enough: &has_enough,
        };
        thread::scope(|scope| {
            let mut screen = None;
            let start = || {
                screen = Some(scope.spawn(move || {
                    let browsed = messages::after(|| {
                        browser::browse(View::default(), Source::Live(&mut display))
                    });
                    display.has_enough.store(true, Relaxed);
                    browsed
                }));
                Ok(())
            };
            let ending = self.live.run(&self.config, self.plan, signals, start, |interval| {
                lock(&newest).push(interval, self.most_intervals);
                Ok(())
            });
            let browsed =
                screen.map(|it| it.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
            let (ending, browsed) =
                (ending?, browsed.transpose().context("cannot use the terminal")?);
            Ok(browsed.flatten().map_or(ending, Ending::Signal))
        })
    }
}

fn lock(window: &Mutex<Window>) -> MutexGuard<'_, Window> {
    window.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Display<'a> {
    newest: &'a Mutex<Window>,
    shown: Window,
    reporter: Reporter,
    machine: ThisMachine,
    has_enough: &'a AtomicBool,
}

impl Live for Display<'_> {
    fn has_ended(&self) -> bool {
        self.has_enough.load(Relaxed)
    }

    fn advance(&mut self) -> bool {
        let newest = lock(self.newest).clone();
        let age = newest.age;
        std::mem::replace(&mut self.shown, newest).age != age
    }

    fn zoom(&mut self, zoom: Zoom, row: Option<(&Table, &Row)>) {
        self.reporter.zoom(&self.shown, zoom, row);
    }

    fn view(&self) -> View {
        self.reporter.view(&self.shown)
    }

    fn annotate(&self, table: &Table, row: &Row) -> Result<Listing, String> {
        self.reporter.annotate(&self.shown, table, row, &self.machine)
    }

    /// As in perf, the file is the first `perf.hist.N` that does not exist.
    fn save(&self, view: &View) -> String {
        for name in (0_u32..).map(|number| format!("perf.hist.{number}")) {
            let file = File::options().write(true).create_new(true).mode(0o600).open(&name);
            let written = file.map(BufWriter::new).and_then(|mut file| {
                window::write(&mut file, view)?;
                file.flush()
            });
            match written {
                Ok(()) => return format!("Saved as {name}"),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return format!("Cannot write {name}: {error}"),
            }
        }
        "Every perf.hist.N exists already".into()
    }
}
