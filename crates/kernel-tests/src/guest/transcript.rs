//! Shows what a case did: each command with its output, then why the case failed.

use std::fs;
use std::path::{Path, PathBuf};

use crate::layout::state;

/// A serial port is slow, so a long output shows only this many lines from each end.
const LINES_AT_EACH_END: usize = 100;
const CHARACTERS_IN_A_LINE: usize = 4000;

pub fn print(problems: &[String]) {
    let commands = (0..).map(|number| PathBuf::from(format!("{}/{number}", state::COMMANDS)));
    for command in commands.take_while(|command| command.exists()) {
        print_lines("    ", &read(&command.join("line")));
        print_lines("      out| ", &read(&command.join("stdout")));
        print_lines("      err| ", &read(&command.join("stderr")));
        let status = read(&command.join("status"));
        print_lines(
            "      ",
            if status.is_empty() { "not waited for to its end" } else { &status },
        );
    }
    print_lines("    ", read(Path::new(state::LOG)).trim());
    for problem in problems {
        print_lines("    ", problem);
    }
}

/// A case can be killed before it has made a file.
fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn print_lines(prefix: &str, text: &str) {
    let hidden = LINES_AT_EACH_END..text.lines().count().saturating_sub(LINES_AT_EACH_END);
    for (number, line) in text.lines().enumerate() {
        if !hidden.contains(&number) {
            println!("{prefix}{}", printable(line));
        } else if number == hidden.start {
            println!("{prefix}[{} lines not shown]", hidden.len());
        }
    }
}

fn printable(line: &str) -> String {
    let mut shown = String::new();
    let mut characters = line.chars();
    for character in characters.by_ref().take(CHARACTERS_IN_A_LINE) {
        if character.is_control() && character != '\t' {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    if !characters.as_str().is_empty() {
        shown += &format!("[{} bytes not shown]", characters.as_str().len());
    }
    shown
}
