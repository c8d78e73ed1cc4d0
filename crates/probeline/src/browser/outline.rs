//! The lines of one table in the browser: rows, and the parts of call graphs that are open.

use probeline_output::report::{CallSegment, CallTree, Grid, Row, Table};

/// Opening a whole graph leaves out the branches below this percentage of the line it starts from.
const LEAST_OPENED: u128 = 1;

pub struct Outline<'a> {
    pub table: &'a Table,
    pub grid: Grid<'a>,
    lines: Vec<Line<'a>>,
    pub cursor: usize,
    filter: String,
}

struct Line<'a> {
    /// 0 for a row. What a line opens follows it and is deeper.
    depth: usize,
    is_open: bool,
    item: Item<'a>,
}

enum Item<'a> {
    Row(usize),
    /// The first function of a stretch of a graph.
    CallSegment(CallSegment<'a>),
    /// A later one.
    Name(&'a str),
}

impl<'a> Outline<'a> {
    pub fn new(table: &'a Table) -> Self {
        let mut outline = Self {
            table,
            grid: Grid::new(table),
            lines: Vec::new(),
            cursor: 0,
            filter: String::new(),
        };
        outline.set_filter("");
        outline
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn filter(&self) -> &str {
        &self.filter
    }

    /// Keeps the rows that contain `text`, closed.
    pub fn set_filter(&mut self, text: &str) {
        let rows = self.table.shown_rows().iter().enumerate();
        let rows = rows.filter(|(_, row)| text.is_empty() || contains(&self.grid.row(row), text));
        self.lines =
            rows.map(|(at, _)| Line { depth: 0, is_open: false, item: Item::Row(at) }).collect();
        (self.cursor, self.filter) = (0, text.into());
    }

    pub fn text(&self, index: usize) -> String {
        let line = &self.lines[index];
        let mark = match (line.is_open, self.can_open(line)) {
            (true, _) => '-',
            (_, true) => '+',
            _ => ' ',
        };
        let indent = "   ".repeat(line.depth);
        match &line.item {
            Item::Row(row) => format!("{mark}{}", &self.grid.row(&self.table.rows[*row])[1..]),
            Item::CallSegment(call) => {
                format!(
                    "{indent}{mark} {:.2}% {}",
                    self.table.percent(call.total.weight),
                    call.names[0]
                )
            }
            Item::Name(name) => format!("{indent}  {name}"),
        }
    }

    /// The percentage that a line stands for, if it shows one.
    pub fn percent(&self, index: usize) -> Option<f64> {
        self.weight(&self.lines[index]).map(|weight| self.table.percent(weight))
    }

    fn weight(&self, line: &Line<'_>) -> Option<u128> {
        match &line.item {
            Item::Row(row) => Some(self.table.rows[*row].with_children[0].weight),
            Item::CallSegment(call) => Some(call.total.weight),
            Item::Name(_) => None,
        }
    }

    fn can_open(&self, line: &Line<'_>) -> bool {
        match &line.item {
            Item::Row(row) => self.table.rows[*row].has_calls(),
            Item::CallSegment(call) => call.names.len() > 1 || !call.further.is_empty(),
            Item::Name(_) => false,
        }
    }

    /// The row that the cursor is on, or in the graph of.
    pub fn row(&self) -> Option<&'a Row> {
        self.lines.get(..=self.cursor)?.iter().rev().find_map(|line| self.row_of(line))
    }

    fn row_of(&self, line: &Line<'_>) -> Option<&'a Row> {
        if let Item::Row(row) = line.item { Some(&self.table.rows[row]) } else { None }
    }

    /// Moves to the first row that `is_wanted`, if there is one.
    pub fn move_to(&mut self, is_wanted: impl Fn(&Row) -> bool) {
        let found = self.lines.iter().position(|line| self.row_of(line).is_some_and(&is_wanted));
        self.cursor = found.unwrap_or(self.cursor);
    }

    /// Whether any call graph is open.
    pub fn has_open_lines(&self) -> bool {
        self.lines.iter().any(|line| line.is_open)
    }

    pub fn move_by(&mut self, lines: isize) {
        self.cursor = self.cursor.saturating_add_signed(lines).min(self.len().saturating_sub(1));
    }

    pub fn is_open(&self) -> bool {
        self.lines.get(self.cursor).is_some_and(|line| line.is_open)
    }

    /// Opens the line at the cursor and, if `deeply`, all that is not slight below it.
    pub fn open(&mut self, deeply: bool) {
        self.close_here();
        if self.lines.is_empty() {
            return;
        }
        let mut after = self.lines.split_off(self.cursor + 1);
        let Some(first) = self.lines.pop() else { return };
        let least = self.weight(&first).unwrap_or(0) / 100 * LEAST_OPENED;
        let (depth, mut waiting) = (first.depth, vec![first]);
        while let Some(mut line) = waiting.pop() {
            let is_due = line.depth == depth || deeply && self.weight(&line) >= Some(least);
            if is_due && self.can_open(&line) {
                line.is_open = true;
                waiting.extend(self.inside(&line).into_iter().rev());
            }
            self.lines.push(line);
        }
        self.lines.append(&mut after);
    }

    fn inside(&self, line: &Line<'a>) -> Vec<Line<'a>> {
        let (names, calls): (&[&str], CallTree<'a>) = match &line.item {
            Item::Row(row) => (&[], self.table.calls(&self.table.rows[*row])),
            Item::CallSegment(call) => (&call.names[1..], call.further.clone()),
            Item::Name(_) => return Vec::new(),
        };
        let items = names
            .iter()
            .copied()
            .map(Item::Name)
            .chain(calls.split(0).into_iter().map(Item::CallSegment));
        items.map(|item| Line { depth: line.depth + 1, is_open: false, item }).collect()
    }

    /// Closes the line at the cursor or, if that is closed, moves to the line that holds it.
    pub fn close(&mut self) {
        if self.is_open() {
            self.close_here();
        } else if let Some(line) = self.lines.get(self.cursor) {
            let outer = self.lines[..self.cursor].iter().rposition(|it| it.depth < line.depth);
            self.cursor = outer.unwrap_or(self.cursor);
        }
    }

    /// How many lines the one at the cursor has opened.
    pub fn opened(&self) -> usize {
        let Some((line, after)) = self.lines[self.cursor..].split_first() else { return 0 };
        after.iter().take_while(|it| it.depth > line.depth).count()
    }

    fn close_here(&mut self) {
        let inside = self.cursor + 1..self.cursor + 1 + self.opened();
        let Some(line) = self.lines.get_mut(self.cursor) else { return };
        line.is_open = false;
        self.lines.drain(inside);
    }

    /// Moves to the next or previous line that contains `text`, around the ends. Says if there is one.
    pub fn find(&mut self, text: &str, forwards: bool) -> bool {
        let len = self.len();
        let mut others =
            (1..=len).map(|step| (self.cursor + if forwards { step } else { len - step }) % len);
        let found = others.find(|&index| contains(&self.text(index), text));
        self.cursor = found.unwrap_or(self.cursor);
        found.is_some()
    }
}

/// Capitals count only if `wanted` has some.
fn contains(text: &str, wanted: &str) -> bool {
    if wanted.contains(char::is_uppercase) {
        text.contains(wanted)
    } else {
        text.to_lowercase().contains(wanted)
    }
}
