//! The code of source lines.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use gimli::{ColumnType, DwAt, LineRow};

use super::{DebugInfo, Die, Instance, covers};
use crate::dwarf::file_path;
use crate::probes::pattern::is_same_source;

/// Where the code of one line is.
#[derive(Default)]
pub(crate) struct LineCode<'a> {
    /// Its first instruction in each function and inlined copy.
    pub starts: Vec<(u64, &'a Instance)>,
    /// Whether the same statement also starts elsewhere in one of them.
    pub is_scattered: bool,
    /// The lines with code that are next above and below.
    pub nearest: [Option<u64>; 2],
}

impl Die<'_> {
    /// The path of the file that an attribute names.
    pub(super) fn file(&self, name: DwAt) -> Option<PathBuf> {
        let origin = self.origin_with(name)?;
        origin.path(origin.attr_number(name)?)
    }

    fn path(&self, index: u64) -> Option<PathBuf> {
        file_path(self.unit, self.unit.line_program.as_ref()?.header(), index)
    }

    /// The rows of the unit's line table that start a statement.
    fn statements(&self) -> Vec<LineRow> {
        let mut found = Vec::new();
        let Some(program) = self.unit.line_program.clone() else { return found };
        let mut rows = program.rows();
        while let Ok(Some((_, row))) = rows.next_row() {
            if row.is_stmt() && !row.end_sequence() {
                found.push(*row);
            }
        }
        found
    }
}

impl<'a> DebugInfo<'a> {
    /// Finds the code of a line in every function, or only `within` one.
    pub fn line(&'a self, file: &str, line: u64, within: Option<&'a Instance>) -> LineCode<'a> {
        let mut code = LineCode::default();
        let mut columns: Vec<ColumnType> = Vec::new();
        let units = within
            .map_or(0..self.units.list.len(), |instance| instance.id.unit..instance.id.unit + 1);
        for root in units.filter_map(|unit| self.root(unit)) {
            let Some(program) = &root.unit.line_program else { continue };
            let count = program.header().file_names().len();
            let is_wanted =
                |index: &u64| root.path(*index).is_some_and(|path| is_same_source(&path, file));
            let files: HashSet<_> = (0..=count as u64).filter(is_wanted).collect();
            if files.is_empty() {
                continue;
            }
            let mut previous = None;
            for row in root.statements() {
                let Some(number) = row.line().map(u64::from) else { continue };
                let continues = previous.replace(number) == Some(number);
                let is_outside = within.is_some_and(|function| !function.holds(row.address()));
                if is_outside || !files.contains(&row.file_index()) {
                    continue;
                }
                let [above, below] = &mut code.nearest;
                if number < line {
                    *above = Some(number).max(*above);
                } else if number > line {
                    *below = Some(below.unwrap_or(number).min(number));
                } else if let Some(owner) =
                    within.or_else(|| self.owner(root.unit_index, row.address(), file, line))
                {
                    match code.starts.iter().position(|(_, known)| known.id == owner.id) {
                        Some(at) => code.is_scattered |= !continues && columns[at] == row.column(),
                        None => {
                            code.starts.push((row.address(), owner));
                            columns.push(row.column());
                        }
                    }
                }
            }
        }
        code
    }

    /// The lines at which a function's own statements start, if it is declared at `first` in `file`.
    pub fn lines_of(&'a self, instance: &'a Instance, file: &Path, first: u64) -> Vec<u64> {
        let Some(root) = self.root(instance.id.unit) else { return Vec::new() };
        let name = file.to_string_lossy();
        let own_line = |row: LineRow| {
            let line = row.line()?.get();
            let is_own = line >= first
                && instance.holds(row.address())
                && root.path(row.file_index()).is_some_and(|path| path == file)
                && self.owner(root.unit_index, row.address(), &name, line)?.id == instance.id;
            is_own.then_some(line)
        };
        root.statements().into_iter().filter_map(own_line).collect()
    }

    /// Of the functions inlined in one another at an address, the one that the line belongs to.
    fn owner(&'a self, unit: usize, address: u64, file: &str, line: u64) -> Option<&'a Instance> {
        let holding = self.index(unit).instances.iter().filter(|instance| instance.holds(address));
        holding.max_by_key(|instance| {
            let (path, start) = self.declaration(instance)?;
            (start <= line && is_same_source(&path, file)).then_some(start)
        })
    }

    /// The first address at which a function's frame is complete.
    pub fn prologue_end(&'a self, instance: &Instance) -> Option<u64> {
        let mut rows = self.die(instance.id)?.statements();
        rows.retain(|row| row.address() > instance.entry && instance.holds(row.address()));
        // gcc does not mark the prologue's end, but starts a new row there.
        rows.iter().find(|row| row.prologue_end()).or(rows.first()).map(LineRow::address)
    }
}

impl Instance {
    /// An inlined copy can be entered at an instruction that is counted as its caller's.
    fn holds(&self, address: u64) -> bool {
        address == self.entry || covers(&self.ranges, address)
    }
}
