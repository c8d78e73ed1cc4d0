//! One thing that is listed, and its text and JSON.

use probeline_ctypes::payload::{Shape, Type};
use serde_json::{Value, json};

use super::declare;

#[derive(Default)]
pub struct ListItem {
    pub name: String,
    pub alias: Option<String>,
    /// Such as `Software event`.
    pub kind: &'static str,
    pub description: Option<String>,
    /// Its fields, arguments or terms, each with a type and a name. `None` if they are not known or not asked for.
    pub members: Option<Vec<(String, String)>>,
}

impl ListItem {
    pub fn new(name: impl Into<String>, kind: &'static str) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }

    pub fn described(self, description: impl Into<Option<String>>) -> Self {
        Self { description: description.into(), ..self }
    }

    pub fn text(&self) -> String {
        let names =
            self.alias.iter().fold(self.name.clone(), |name, alias| format!("{name} OR {alias}"));
        let description = self.description.iter().map(|text| format!("[{text}]"));
        let members = self.members.iter().flatten().map(|(c_type, name)| declare(c_type, name));
        let lines = [format!("  {names:50} [{}]", self.kind)].into_iter();
        let lines = lines.chain(description.chain(members).map(|line| format!("       {line}")));
        lines.map(|line| probeline_analysis::escaped(line) + "\n").collect()
    }

    /// The first keys are perf's.
    pub fn json(&self) -> Value {
        let member = |(c_type, name): &(String, String)| json!({ "Name": name, "Type": c_type });
        let values = [
            ("EventName", json!(self.name)),
            ("EventAlias", json!(self.alias)),
            ("EventType", json!(self.kind)),
            ("BriefDescription", json!(self.description)),
            (
                "Fields",
                json!(self.members.as_ref().map(|all| Vec::from_iter(all.iter().map(member)))),
            ),
        ];
        values.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }
}

/// A type of a BPF object, whose integers are shown by their size.
pub fn spell(of: &Type) -> String {
    let tagged = |word| format!("{word} {}", of.name()).trim_end().to_owned();
    match of.shape() {
        Shape::Integer { .. } if of.is_big_endian() => format!("be{}", 8 * of.size()),
        Shape::Integer { signed } => {
            format!("{}{}", if *signed { 's' } else { 'u' }, 8 * of.size())
        }
        Shape::Char { .. } => "char".into(),
        Shape::Bool => "bool".into(),
        Shape::Float => format!("f{}", 8 * of.size()),
        Shape::Pointer => "void *".into(),
        Shape::Enum { .. } => tagged("enum"),
        Shape::Array { element, length } => format!("{}[{length}]", spell(element)),
        Shape::Struct(_) => tagged("struct"),
    }
}
