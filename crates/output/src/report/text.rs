//! `report --stdio`.

use std::io::{self, Write};

use probeline_analysis::escaped;
use probeline_analysis::profile::Total;
use rayon::prelude::*;

use super::{Grid, Row, Table, graph_text};

/// How many rows' text is made at once, on all cores.
const ROWS_AT_ONCE: usize = 256;
/// Drawing a row's graph requires memory for each of its stacks, so this limits those too.
const STACKS_AT_ONCE: usize = 1 << 20;

/// Writes each table with its call graphs. With the number of samples that were `lost`, the text
/// starts as perf's does.
pub fn write_tables(out: &mut dyn Write, tables: &[Table], lost: Option<u64>) -> io::Result<()> {
    for (index, table) in tables.iter().enumerate() {
        let (grid, is_quiet) = (Grid::new(table), table.shared.options.quiet);
        if !is_quiet {
            if let (0, Some(lost)) = (index, lost) {
                write_opening(out, table, lost)?;
            }
            writeln!(out, "# {}\n# {}", table.samples_line(), table.weight_line())?;
            writeln!(out, "#\n# {}\n# {}\n#", grid.headings(), grid.rules())?;
        }
        let text = |row: &Row| {
            let mut text = grid.row(row).into_bytes();
            text.push(b'\n');
            graph_text::write(&mut text, table, row)?;
            io::Result::Ok(text)
        };
        let mut rest = table.shown_rows();
        while !rest.is_empty() {
            let rows;
            (rows, rest) = rest.split_at(batch_size(rest));
            for text in rows.par_iter().map(text).collect::<Vec<_>>() {
                out.write_all(&text?)?;
            }
        }
        out.write_all(b"\n\n")?;
    }
    Ok(())
}

fn batch_size(rows: &[Row]) -> usize {
    let (mut size, mut stacks) = (0, 0);
    while size < rows.len().min(ROWS_AT_ONCE) && stacks < STACKS_AT_ONCE {
        stacks += rows[size].paths.len();
        size += 1;
    }
    size
}

/// Names what has no column because every row would have the same.
fn write_opening(out: &mut dyn Write, table: &Table, lost: u64) -> io::Result<()> {
    let options = &table.shared.options;
    let choices = [
        ("comm", options.only_thread.as_slice()),
        ("dso", &options.objects[..]),
        ("symbol", &options.symbols[..]),
    ];
    for (key, names) in choices {
        if let [only] = names {
            writeln!(out, "# {key}: {}", escaped(only))?;
        }
    }
    writeln!(out, "#\n# Total Lost Samples: {lost}\n#")
}

impl Table {
    fn total(&self) -> Total {
        self.totals.iter().copied().sum()
    }

    /// `Samples: 4K of event 'cycles'`.
    pub fn samples_line(&self) -> String {
        let (mut samples, mut unit) = (self.total().samples, ' ');
        for larger in ['K', 'M', 'G'] {
            if samples > 1000 {
                (samples, unit) = (samples / 1000, larger);
            }
        }
        format!("Samples: {samples}{unit} of {}", self.title)
    }

    /// The sum of the periods, or of the field that weighs the samples.
    pub fn weight_line(&self) -> String {
        match &self.shared.options.weight {
            Some(field) => format!("Sum of {}: {}", escaped(field), self.total().weight),
            None => format!("Event count (approx.): {}", self.total().weight),
        }
    }
}
