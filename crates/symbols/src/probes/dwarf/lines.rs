//! The code of source lines.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use gimli::{ColumnType, DwAt, LineRow};

use super::{Debug, Die, Instance, covers};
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
        let holder = self.holder(name)?;
        holder.path(holder.own_number(name)?)
    }

    fn path(&self, index: u64) -> Option<PathBuf> {
        let header = self.unit.line_program.as_ref()?.header();
        let file = header.file(index)?;
        let own = file.directory(header).into_iter().chain([file.path_name()]);
        let parts = self
            .unit
            .comp_dir
            .into_iter()
            .chain(own.filter_map(|part| self.unit.attr_string(part).ok()));
        Some(parts.map(|part| part.to_string_lossy().into_owned()).collect())
    }

    /// The rows of the unit's line table that start a statement.
    fn statements(&self) -> Vec<LineRow> {
        let mut found = Vec::new();
        let Some(mut rows) = self.unit.line_program.clone().map(|program| program.rows()) else {
            return found;
        };
        while let Ok(Some((_, row))) = rows.next_row() {
            if row.is_stmt() && !row.end_sequence() {
                found.push(*row);
            }
        }
        found
    }
}

impl<'a> Debug<'a> {
    /// Looks everywhere, or only `within` one function.
    pub fn line(&'a self, file: &str, line: u64, within: Option<&'a Instance>) -> LineCode<'a> {
        let mut code = LineCode::default();
        let mut columns: Vec<ColumnType> = Vec::new();
        let units = within.map_or(0..self.units.len(), |instance| instance.id.0..instance.id.0 + 1);
        for root in units.filter_map(|unit| self.root(unit)) {
            let count = root
                .unit
                .line_program
                .as_ref()
                .map_or(0, |program| program.header().file_names().len());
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
                if !files.contains(&row.file_index())
                    || within.is_some_and(|own| !own.holds(row.address()))
                {
                    continue;
                }
                let [above, below] = &mut code.nearest;
                if number < line {
                    *above = Some(number).max(*above);
                } else if number > line {
                    *below = Some(below.unwrap_or(number).min(number));
                } else if let Some(owner) =
                    within.or_else(|| self.owner(root.number, row.address(), file, line))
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
    pub fn lines_of(
        &'a self,
        instance: &'a Instance,
        file: &Path,
        first: u64,
    ) -> impl Iterator<Item = u64> + use<> {
        let name = file.to_string_lossy();
        let of_unit = |root: Die<'a>| {
            let own = |row: LineRow| {
                let line = row.line()?.get();
                let is_own = line >= first
                    && instance.holds(row.address())
                    && root.path(row.file_index()).is_some_and(|path| path == file)
                    && self.owner(root.number, row.address(), &name, line)?.id == instance.id;
                is_own.then_some(line)
            };
            root.statements().into_iter().filter_map(own).collect::<Vec<_>>()
        };
        self.root(instance.id.0).map(of_unit).unwrap_or_default().into_iter()
    }

    /// Of the functions inlined in one another at an address, the one that the line belongs to.
    fn owner(&'a self, unit: usize, address: u64, file: &str, line: u64) -> Option<&'a Instance> {
        let holding = self.index(unit).instances.iter().filter(|instance| instance.holds(address));
        holding.max_by_key(|instance| {
            let declared = self.declaration(instance);
            declared
                .filter(|(path, start)| *start <= line && is_same_source(path, file))
                .map(|(_, start)| start)
        })
    }

    /// The first address at which a function's frame is complete.
    pub fn prologue_end(&'a self, instance: &Instance) -> Option<u64> {
        let mut rows = self.die(instance.id)?.statements();
        rows.retain(|row| row.address() > instance.entry && instance.holds(row.address()));
        // gcc marks none, but starts a new row there.
        rows.iter().find(|row| row.prologue_end()).or(rows.first()).map(LineRow::address)
    }
}

impl Instance {
    /// An inlined copy can be entered at an instruction that is counted as its caller's.
    fn holds(&self, address: u64) -> bool {
        address == self.entry || covers(&self.ranges, address)
    }
}
