//! What can be probed at a place in the source: its variables, and a function's lines.

use std::io::{self, Read};

use anyhow::{Result, ensure};
use probeline_host::files::LocalFiles;
use probeline_host::probing::RunningKernel;
use probeline_symbols::probes::{Architecture, Declaration, Listing, kernel_lines, user_lines};
use probeline_syntax::probe::{Point, Position};
use probeline_sys::mapped_file::open_regular;

use super::{Args, existing, file_of, resolve};
use crate::commands::list;
use crate::messages::{UsageError, print, warn};

const LONGEST_SOURCE: u64 = 64 << 20;

pub fn show_variables(args: &Args, point: &str, kernel: &RunningKernel) -> Result<()> {
    ensure!(
        args.parse(point)?.arguments.is_empty(),
        UsageError("-V requires a point, with no arguments".into())
    );
    let probe = args.parse(&format!("{point} $vars"))?;
    let file = file_of(&probe)?;
    let mut text = format!("Available variables at {}\n", probe.point);
    for site in resolve(&probe, file.as_deref(), kernel)?.sites {
        text += &format!(
            "        @<{}>\n",
            existing::describe_place(&site.place, file.as_deref(), kernel)
        );
        for Declaration { name, c_type } in &site.variables {
            text += &format!("{:16}{}\n", "", list::declare(c_type, name));
        }
    }
    Ok(print(text)?)
}

pub fn show_lines(args: &Args, function: &str, kernel: &RunningKernel) -> Result<()> {
    let probe = args.parse(function)?;
    ensure!(
        probe.arguments.is_empty()
            && !probe.is_return
            && matches!(probe.point, Point::Function { position: Position::ENTRY, .. }),
        UsageError("-L requires a function, as NAME or NAME@FILE".into())
    );
    let listings = match file_of(&probe)? {
        Some(file) => user_lines(&probe, &file, &LocalFiles, kernel, Architecture::NATIVE)?,
        None => kernel_lines(&probe, kernel, Architecture::NATIVE)?,
    };
    for Listing { function, file, first, lines } in listings {
        let mut source = Vec::new();
        let read = |it: std::fs::File| it.take(LONGEST_SOURCE).read_to_end(&mut source);
        let unread = |error: &io::Error| {
            warn(format_args!("cannot read '{}', so lines have no text: {error}", file.display()))
        };
        let _ = open_regular(&file).and_then(read).inspect_err(unread);
        if source.len() as u64 == LONGEST_SOURCE {
            let (file, mib) = (file.display(), LONGEST_SOURCE >> 20);
            warn(format_args!("lines past the first {mib} MiB of '{file}' have no text"));
        }
        let source = String::from_utf8_lossy(&source);
        let source: Vec<_> = source.lines().skip(first.saturating_sub(1) as usize).collect();
        let last = lines.last().map_or(0, |&last| last + 1).min(source.len() as u64);
        let mut text = format!("<{function}@{}:0>\n", file.display());
        for number in std::collections::BTreeSet::from_iter((0..last).chain(lines.clone())) {
            let label = if lines.contains(&number) { number.to_string() } else { String::new() };
            text += &format!("{label:>7}  {}\n", source.get(number as usize).unwrap_or(&""));
        }
        print(text)?;
    }
    Ok(())
}
