//! `probeline generate`: man pages and completions, from the definitions of the options.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Command, ValueEnum};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use probeline_host::text_file;

use crate::messages::UsageError;

/// Make the man pages, or a shell's completions
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  probeline generate man ~/.local/share/man/man1
  probeline generate bash > probeline.bash")]
pub struct Args {
    /// The man pages, or the shell whose completions are printed
    what: What,

    /// Where the man pages go
    folder: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum What {
    Man,
    Bash,
    Zsh,
    Fish,
}

/// `command` describes the whole command line.
pub fn run(args: &Args, command: Command) -> Result<()> {
    let mut command = command.disable_help_subcommand(true);
    let shell = match (args.what, &args.folder) {
        (What::Man, Some(folder)) => {
            let failure = || format!("cannot make '{}'", folder.display());
            fs::create_dir_all(folder).with_context(failure)?;
            command.build();
            return write_pages(&command, folder);
        }
        (What::Man, None) => bail!(UsageError("name the folder for the man pages".into())),
        (_, Some(_)) => bail!(UsageError("completions go to stdout, and accept no folder".into())),
        (What::Bash, _) => Shell::Bash,
        (What::Zsh, _) => Shell::Zsh,
        (What::Fish, _) => Shell::Fish,
    };
    // The library panics if it cannot write.
    let mut text = Vec::new();
    clap_complete::generate(shell, &mut command, "probeline", &mut text);
    Ok(io::stdout().write_all(&text)?)
}

fn write_pages(command: &Command, folder: &Path) -> Result<()> {
    let source = concat!("probeline ", env!("CARGO_PKG_VERSION"));
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let (notes, lines) = text.split_once("Examples:\n").unwrap_or(("", &text));
    let page = Man::new(command.clone().after_help(None::<&str>)).source(source);
    let mut file = text_file::open(&folder.join(page.get_filename()), false)?;
    page.render(&mut file)?;
    // The library would run these lines together.
    let mut rest = Roff::new();
    for (title, text) in [("NOTES", notes), ("EXAMPLES", lines)] {
        if !text.is_empty() {
            rest.control("SH", [title]).control("nf", []);
            for line in text.trim_end().lines() {
                rest.text([roman(line)]);
            }
            rest.control("fi", []);
        }
    }
    rest.to_writer(&mut file)?;
    command.get_subcommands().try_for_each(|inner| write_pages(inner, folder))
}
