//! Filters on the fields of a tracepoint, with the meaning that the kernel's trace filter gives them.

use std::convert::Infallible;

use probeline_perf_data::Sample;
use probeline_perf_data::tracepoint::{FaultMark, Field, FieldKind, Format, Machine};

use crate::filter::parser::{Comparison, Operator};
use crate::filter::value::TextTest;
use crate::filter::{Expression, parser, swapped};
use crate::number::{Dimension, quantity};
use crate::{SyntaxError, suggestion};

/// The kernel adds these to every tracepoint's own fields.
const CPU_NAMES: [&str; 3] = ["cpu", "CPU", "common_cpu"];
const THREAD_NAMES: [&str; 2] = ["comm", "COMM"];
const LONGEST_STRING: usize = 255;

/// A comparison of one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Test {
    /// The comparison in the kernel's filter language.
    pub text: String,
    /// What is compared, and how.
    pub condition: Condition,
    /// A probe's argument that could not be read passes no comparison.
    fault_mark: Option<FaultMark>,
}

/// The meaning of a [`Test`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// On an integer field, with a value that the field can hold.
    Number(Field, Operator, i128),
    /// On the number of the CPU.
    Cpu(Operator, i128),
    /// On the id that the sample gives its thread.
    Thread(Operator, i128),
    /// On a string field.
    Text(Field, TextTest),
    /// On the name of the running thread.
    Name(TextTest),
    /// It follows a pointer, or names a kernel function or a set of CPUs.
    ForKernel,
}

/// Parses a filter for the tracepoint with this format.
pub fn parse(text: &str, format: &Format) -> Result<Expression<Test>, SyntaxError> {
    let expression = parser::parse(text, |typed| {
        // The kernel treats a leading `!` in a pattern as negating the rest.
        let mut typed = *typed;
        let negated = typed.operator == Operator::Matches && typed.value.text.starts_with('!');
        typed.value.text = &typed.value.text[usize::from(negated)..];
        Ok((bind(&typed, format)?, negated))
    })?;
    expression.substitute(&|(test, negated), wanted| {
        Ok(Expression::Test(test.clone(), wanted != *negated))
    })
}

fn bind(typed: &Comparison, format: &Format) -> Result<Test, SyntaxError> {
    let (name, suffix) = typed.name.text.split_once('.').unwrap_or((typed.name.text, ""));
    let field = format.field(name);
    if field.is_none() && !CPU_NAMES.contains(&name) && !THREAD_NAMES.contains(&name) {
        let own = format.fields.iter().map(|field| &*field.name);
        let names: Vec<_> = own.chain([CPU_NAMES[1], THREAD_NAMES[1]]).collect();
        let advice = (names.iter().any(|it| it.starts_with("__probe_")))
            .then(|| {
                format!("A probe has only the arguments that it names, as in 'FUNCTION {name}'.")
            })
            .into_iter()
            .chain(
                suggestion(name, &names)
                    .filter(|it| name.starts_with("common") || !it.contains("common_")),
            )
            .last()
            .unwrap_or_else(|| format!("Its fields are {}.", names.join(", ")));
        return Err(typed.name.fault(format!("{} has no field '{name}'\n{advice}", format.name)));
    }
    let is_text = field.map_or(THREAD_NAMES.contains(&name), |field| {
        (field.kind != FieldKind::Scalar && field.type_name.contains("char"))
            || matches!(&*field.type_name, "char *" | "const char *")
    });
    let (condition, value) = match (suffix, field) {
        ("" | "ustring", _) if is_text => {
            let test = TextTest::new(typed)?;
            let condition = match field {
                Some(field) if field.kind == FieldKind::Scalar => Condition::ForKernel,
                Some(field) => Condition::Text(field.clone(), test),
                None => Condition::Name(test),
            };
            (condition, quoted(typed)?)
        }
        // The kernel reads a function's name up to the next blank.
        ("function", _) => (Condition::ForKernel, format!("{} ", typed.value.text)),
        ("", _) if typed.value.text.starts_with("CPUS{") => {
            (Condition::ForKernel, typed.value.text.to_owned())
        }
        ("", None) => {
            let value = integer(typed, true)?;
            (Condition::Cpu(typed.operator, value), value.to_string())
        }
        ("", Some(field)) if matches!(field.size, 1 | 2 | 4 | 8) && !is_dynamic(field) => {
            let value = integer(typed, field.signed)?;
            let field = Field { kind: FieldKind::Scalar, ..field.clone() };
            let narrowed = narrow(value, &field);
            check_range(typed, value, &field)?;
            if field.is_swapped(Machine::NATIVE) {
                let text = swapped::comparison(&field, typed.operator, value as u64);
                let condition = Condition::Number(field, typed.operator, narrowed);
                return Ok(Test { text, condition, fault_mark: format.fault_mark(name) });
            }
            (Condition::Number(field, typed.operator, narrowed), value.to_string())
        }
        ("", Some(_)) => {
            return Err(typed.name.fault(format!("{name} is neither a number nor a string")));
        }
        _ => {
            let message =
                "the only suffixes are .ustring for a string and .function for an address";
            return Err(typed.name.fault(message));
        }
    };
    let text = format!("{} {} {value}", typed.name.text, typed.operator.symbol());
    Ok(Test { text, condition, fault_mark: format.fault_mark(name) })
}

fn is_dynamic(field: &Field) -> bool {
    matches!(field.kind, FieldKind::DataLoc | FieldKind::RelLoc)
}

fn quoted(typed: &Comparison) -> Result<String, SyntaxError> {
    let text = match typed.operator {
        Operator::Matches => as_glob(typed.value.text),
        _ => typed.value.text.to_owned(),
    };
    if text.len() > LONGEST_STRING {
        return Err(typed.value.fault(format!("a string has at most {LONGEST_STRING} bytes")));
    }
    let quote = if text.contains('"') { '\'' } else { '"' };
    Ok(format!("{quote}{text}{quote}"))
}

/// Keeps the kernel from two wrong shortcuts. It compares a pattern that starts with a digit as plain
/// text, and older kernels look for `*SUFFIX` at the end of a whole array.
fn as_glob(pattern: &str) -> String {
    match pattern.as_bytes() {
        [b'*', .., last] if *last != b'*' => format!("*{pattern}"),
        [b'0'..=b'9', ..] => format!("[{}]{}", &pattern[..1], &pattern[1..]),
        _ => pattern.to_owned(),
    }
}

/// Here a leading zero means octal, as in `mode == 0644`.
pub(super) fn integer(typed: &Comparison, signed: bool) -> Result<i128, SyntaxError> {
    typed.require_numeric_operator()?;
    let (name, text) = (typed.name.text, typed.value.text);
    let dimension = Dimension::of_name(name);
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let magnitude = if digits.starts_with('0') && digits.bytes().all(|b| b.is_ascii_digit()) {
        u64::from_str_radix(digits, 8).ok()
    } else {
        quantity(digits, dimension)
    };
    let Some(value) = magnitude.map(|magnitude| sign * i128::from(magnitude)) else {
        return Err(typed.value.fault(format!("{name} is a number\n{}", dimension.examples())));
    };
    match signed {
        true if i64::try_from(value).is_err() => {
            Err(typed.value.fault(format!("this is too large for {name}, which has a sign")))
        }
        false if value < 0 => Err(typed.value.fault(format!("{name} has no sign"))),
        _ => Ok(value),
    }
}

/// Refuses a number that the field cannot hold, of which the kernel would compare only the low bits.
/// Where order plays no part, a signed field may be given as its bits: `error == 0xffffffff`.
fn check_range(typed: &Comparison, value: i128, field: &Field) -> Result<(), SyntaxError> {
    let count = 1_i128 << (8 * field.size);
    let least = if field.signed { -count / 2 } else { 0 };
    let most = least + count - 1;
    let is_ordered = !typed.operator.is_equality() && typed.operator != Operator::SharesBit;
    if (least..=most).contains(&value) || (!is_ordered && (0..count).contains(&value)) {
        return Ok(());
    }
    Err(typed.value.fault(format!("{} holds numbers from {least} to {most}", field.name)))
}

/// What `value` becomes in a variable of the field's type.
fn narrow(value: i128, field: &Field) -> i128 {
    let unused = i128::BITS as usize - 8 * field.size;
    if field.signed {
        value << unused >> unused
    } else {
        ((value as u128) << unused >> unused) as i128
    }
}

/// Makes `common_pid` mean a thread's id in the recorder's pid namespace. The field holds the host's.
pub fn in_pid_namespace(filter: &Expression<Test>) -> Expression<Test> {
    let Ok(changed) = filter.substitute(&|test, wanted| {
        let mut test = test.clone();
        if let Condition::Number(field, operator, value) = &test.condition
            && field.name == "common_pid"
        {
            test.condition = Condition::Thread(*operator, *value);
        }
        Ok::<_, Infallible>(Expression::Test(test, wanted))
    });
    changed
}

/// The filter in the kernel's own language.
pub fn kernel_text(expression: &Expression<Test>) -> String {
    let join = |members: &[Expression<Test>], operator| {
        format!("({})", members.iter().map(kernel_text).collect::<Vec<_>>().join(operator))
    };
    match expression {
        Expression::Test(test, true) => test.text.clone(),
        Expression::Test(test, false) => format!("!({})", test.text),
        Expression::All(members) => join(members, " && "),
        Expression::Any(members) => join(members, " || "),
    }
}

impl Test {
    /// Whether only the kernel can evaluate it.
    pub fn needs_kernel(&self) -> bool {
        self.condition == Condition::ForKernel
    }

    /// Whether the kernel cannot evaluate it.
    pub fn needs_user_space(&self) -> bool {
        matches!(self.condition, Condition::Thread(..))
    }

    /// The name of the field that it tests, if that holds the id of a task.
    pub fn task_id_field(&self) -> Option<&str> {
        match &self.condition {
            Condition::Number(field, ..) if field.type_name == "pid_t" => Some(&field.name),
            _ => None,
        }
    }

    /// Whether it tests the name of the running thread.
    pub fn needs_name(&self) -> bool {
        matches!(self.condition, Condition::Name(_))
    }

    /// Tests a sample of the thread with this name. It must not [need the kernel](Self::needs_kernel).
    pub fn passes(&self, sample: &Sample, name: &[u8]) -> bool {
        if self.fault_mark.is_some_and(|mark| mark.is_set(sample.raw, Machine::NATIVE)) {
            return false;
        }
        match &self.condition {
            Condition::Number(field, operator, value) => (field
                .integer(sample.raw, Machine::NATIVE))
            .is_some_and(|own| operator.compare(narrow(own.into(), field), *value)),
            Condition::Cpu(operator, value) => operator.compare(sample.origin.cpu.into(), *value),
            Condition::Thread(operator, id) => operator.compare(sample.origin.tid.into(), *id),
            Condition::Text(field, test) => {
                test.passes(field.bytes(sample.raw, Machine::NATIVE).unwrap_or_default())
            }
            Condition::Name(test) => test.passes(name),
            Condition::ForKernel => false,
        }
    }
}
