//! What a signal does to an export.

use std::path::Path;
use std::{fs, io, mem, thread};

use probeline_sys::signal::is_ignored;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::input::Reading;
use crate::messages;

/// Removes the unfinished output before a signal ends the process.
///
/// Ctrl-C reaches a recorder at the other end of a pipe as well, and is how such a recording ends.
/// So the first one leaves us reading.
pub fn watch(temporary: Option<&Path>, reading: &Reading) -> io::Result<()> {
    let mut signals =
        Signals::new([SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&it| !is_ignored(it)))?;
    let (temporary, mut is_patient) =
        (temporary.map(Path::to_owned), reading.recording.size().is_none());
    let watch = move || {
        for signal in &mut signals {
            if signal == SIGINT && mem::take(&mut is_patient) {
                messages::note("reading on until the recording ends; interrupt again to give up");
                continue;
            }
            if let Some(path) = &temporary {
                let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
            }
            let _ = emulate_default_handler(signal);
        }
    };
    thread::Builder::new().spawn(watch).map(drop)
}
