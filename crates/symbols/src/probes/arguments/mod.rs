//! Resolves the arguments that a user typed to fetches at one instruction.

pub(crate) mod convention;
mod expression;
pub(crate) mod types;

use expression::Object;
use probeline_syntax::probe::{
    self, Access, ArgumentSource, Base, Cast, Dereference, MAX_ARGUMENTS, Probe,
};
use types::{Location, Type, Types, Variable};

use crate::probes::error::Unreadable;
use crate::probes::fetch::{Argument, Fetch, Memory, Shape, Start};
use crate::probes::{Architecture, Declaration, Error};

/// Fields that every probe's sample has.
const RESERVED_NAMES: [&str; 7] = [
    "common_type",
    "common_flags",
    "common_preempt_count",
    "common_pid",
    "__probe_ip",
    "__probe_func",
    "__probe_ret_ip",
];

/// An argument that has no value at one place.
pub(crate) struct MissingArgument {
    pub name: String,
    pub error: Error,
}

/// What can be seen from one place in the code.
pub(crate) struct Scope<'a> {
    pub architecture: &'a Architecture,
    pub function: &'a str,
    /// Where the stack and the globals are.
    pub memory: Memory,
    pub is_entry: bool,
    pub types: &'a dyn Types,
    /// Parameters in order, then locals. A later one hides an earlier of the same name.
    pub variables: Result<Vec<Variable>, Unreadable>,
    pub global: &'a dyn Fn(&str) -> Option<Variable>,
    pub returns: Type,
    /// What argument registers stand for, where that is not their own value.
    pub old_registers: Vec<(u16, Fetch)>,
    /// Whether this is a system call, whose pointers lead to user memory.
    pub is_syscall: bool,
    /// Whether this is a USDT probe, whose arguments are its variables.
    pub is_static: bool,
    /// The offset of `comm` in `task_struct`.
    pub comm_offset: &'a dyn Fn() -> Option<u32>,
}

/// Whether any argument needs to know the variables.
pub(crate) fn names_variables(probe: &Probe) -> bool {
    probe
        .arguments
        .iter()
        .any(|argument| !matches!(argument.value, ArgumentSource::Raw(..) | ArgumentSource::Comm))
}

impl Scope<'_> {
    pub fn arguments(
        &self,
        probe: &Probe,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Argument>, Error> {
        let mut unavailable = Vec::new();
        let arguments = self.arguments_allowing_missing(probe, notes, &mut unavailable)?;
        match unavailable.into_iter().next() {
            Some(missing) => Err(missing.error),
            None => Ok(arguments),
        }
    }

    /// A variable that has no value here gets a fetch that fails, and is added to `unavailable`.
    pub fn arguments_allowing_missing(
        &self,
        probe: &Probe,
        notes: &mut Vec<String>,
        unavailable: &mut Vec<MissingArgument>,
    ) -> Result<Vec<Argument>, Error> {
        let mut all: Vec<Argument> = Vec::new();
        for (index, typed) in probe.arguments.iter().enumerate() {
            let fail = |Unreadable { cause, advice, .. }| Error::Argument {
                argument: typed.text.clone(),
                function: self.function.into(),
                cause,
                advice,
            };
            let (fields, mut error) =
                match (self.expand(typed, index, probe.is_return, notes), &typed.value) {
                    (Err(why), ArgumentSource::Variable(name, path)) if why.is_elsewhere => {
                        let name = typed.alias.as_deref().unwrap_or(last_name(name, path));
                        (
                            vec![Argument::new(name, Fetch::failing(), Shape::Hex(8))],
                            Some(fail(why)),
                        )
                    }
                    (fields, _) => (fields.map_err(fail)?, None),
                };
            for field in fields {
                let name = &field.name;
                let is_free = |name: &String| {
                    let is_anothers = |other: &probe::Argument| {
                        other.alias.as_ref() == Some(name) && other != typed
                    };
                    !RESERVED_NAMES.contains(&name.as_str())
                        && all.iter().all(|earlier| earlier.name != *name)
                        && !probe.arguments.iter().any(is_anothers)
                };
                let numbered = (2..).map(|number| format!("{name}_{number}"));
                let name =
                    std::iter::once(name.clone()).chain(numbered).find(is_free).unwrap_or_default();
                if all.len() == MAX_ARGUMENTS {
                    let cause = format!("a probe may have at most {MAX_ARGUMENTS} arguments");
                    return Err(fail(Unreadable::new(cause, "Name only the ones that you want.")));
                }
                unavailable.extend(
                    error.take().map(|error| MissingArgument { name: name.clone(), error }),
                );
                all.push(Argument { name, ..field });
            }
        }
        Ok(all)
    }

    pub fn declarations(&self) -> Vec<Declaration> {
        let all = self.variables.iter().flatten();
        all.filter(|variable| !matches!(variable.location, Location::Missing(_)))
            .map(|it| Declaration { name: it.name.clone(), c_type: it.c_type.clone() })
            .collect()
    }

    /// The fields for what was typed, whose names may yet clash with others.
    fn expand(
        &self,
        typed: &probe::Argument,
        index: usize,
        is_return: bool,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Argument>, Unreadable> {
        let pointers = if typed.user || self.is_syscall { Memory::User } else { self.memory };
        let field = match &typed.value {
            ArgumentSource::Parameters | ArgumentSource::Variables if is_return => {
                return Err(gone_at_return());
            }
            ArgumentSource::Parameters | ArgumentSource::Variables => {
                return self.every_variable(
                    typed.value == ArgumentSource::Variables,
                    pointers,
                    notes,
                );
            }
            ArgumentSource::Comm => {
                let missing =
                    Unreadable::new("the kernel has no BTF", "Use the sample's own command name.");
                let address = Fetch::new(Start::CurrentTask)
                    .plus((self.comm_offset)().ok_or(missing)?.into());
                Argument::new("comm", address, Shape::String(Memory::Kernel))
            }
            ArgumentSource::Variable(name, path) => {
                let Variable { ty, location, .. } = self.variable(name, is_return)?;
                let mut object = Object::new(ty, location, pointers);
                for access in path {
                    object = object.access(access, self.types)?;
                }
                object.field(last_name(name, path), typed.cast, self.types)?
            }
            ArgumentSource::Raw(base, dereferences) => {
                let name = match base {
                    _ if !dereferences.is_empty() => format!("arg{}", index + 1),
                    Base::Register(name) => name.clone(),
                    Base::ReturnValue => "retval".into(),
                    Base::Argument(number) => format!("arg{number}"),
                    Base::StackPointer => "stack".into(),
                    Base::StackWord(word) => format!("stack{word}"),
                };
                let (fetch, shape) = self.raw(base, dereferences, typed, is_return)?;
                Argument::new(name, fetch, shape)
            }
        };
        Ok(vec![Argument { name: typed.alias.clone().unwrap_or(field.name), ..field }])
    }

    fn every_variable(
        &self,
        with_locals: bool,
        pointers: Memory,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Argument>, Unreadable> {
        let mut found = Vec::new();
        for Variable { name, ty, location, is_parameter, .. } in self.variables.clone()? {
            if !is_parameter && !with_locals {
                continue;
            }
            // Other languages allow more in a name than a field may hold.
            let field = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            match Object::new(ty, location, pointers).field(&field, None, self.types) {
                Ok(field) => found.push(field),
                Err(why) => {
                    notes.push(format!("leaving out '{name}' in {}: {}", self.function, why.cause))
                }
            }
        }
        Ok(found)
    }

    fn variable(&self, name: &str, is_return: bool) -> Result<Variable, Unreadable> {
        match self.variables.iter().flatten().rfind(|variable| variable.name == name) {
            Some(_) if is_return => Err(gone_at_return()),
            Some(variable) => Ok(variable.clone()),
            None => (self.global)(name).ok_or_else(|| match &self.variables {
                _ if is_return => gone_at_return(),
                Ok(known) => Unreadable::unknown("variable", name, known.iter().map(|v| &*v.name)),
                Err(why) => why.clone(),
            }),
        }
    }

    fn register(&self, offset: u16) -> Fetch {
        let old = self.old_registers.iter().find(|(register, _)| *register == offset);
        old.map_or_else(|| Fetch::register(offset), |(_, fetch)| fetch.clone())
    }

    fn raw(
        &self,
        base: &Base,
        dereferences: &[Dereference],
        typed: &probe::Argument,
        is_return: bool,
    ) -> Result<(Fetch, Shape), Unreadable> {
        let architecture = self.architecture;
        let stack = Fetch::register(architecture.sp);
        let mut ty = Type::WORD;
        let mut value = match base {
            Base::Register(name) => {
                self.register(architecture.register(name).ok_or_else(|| {
                    Unreadable::unknown("register", name, architecture.register_names())
                })?)
            }
            Base::ReturnValue if !is_return => {
                return Err(Unreadable::new(
                    "the function has not returned yet",
                    "Add %return to its name.",
                ));
            }
            Base::ReturnValue => {
                match self.returns {
                    Type::Float { .. } => return Err(Unreadable::float_register()),
                    Type::Int { size: ..=8, .. }
                    | Type::BigEndian { .. }
                    | Type::Pointer { .. } => ty = self.returns.clone(),
                    _ => {}
                }
                Fetch::register(architecture.return_value)
            }
            Base::Argument(number) if self.is_static => {
                let operand = self.variable(&format!("arg{number}"), false)?;
                ty = operand.ty;
                match operand.location {
                    Location::Value(value) => value,
                    Location::Missing(why) => return Err(why),
                    _ => return Err(Unreadable::new("it is no value", "Leave it out.")),
                }
            }
            Base::Argument(_) if is_return => return Err(gone_at_return()),
            Base::Argument(_) if !self.is_entry => {
                let advice = "Use the parameter's name, or a register.";
                return Err(Unreadable::new(
                    "$argN holds only at the entry of a function that is not inlined",
                    advice,
                ));
            }
            Base::Argument(number) => {
                let index = usize::from(number - 1);
                match architecture.arguments.get(index) {
                    Some(&register) => self.register(register),
                    None => {
                        let offset = 8 * (index - architecture.arguments.len()) as i64;
                        convention::stack_argument(architecture, offset).load(self.memory, 8)
                    }
                }
            }
            Base::StackPointer => stack,
            Base::StackWord(word) => stack.plus(8 * i64::from(*word)).load(self.memory, 8),
        };
        let is_old = self.old_registers.iter().any(|(_, fetch)| *fetch == value);
        let mut memory =
            if typed.user || (self.is_syscall && is_old) { Memory::User } else { self.memory };
        let mut location = Location::Value(value.clone());
        for dereference in dereferences {
            if dereference.user {
                memory = Memory::User;
            }
            let address = value.plus(dereference.offset.into());
            location = Location::Memory(address.clone(), memory);
            value = address.load(memory, 8);
            // `+0(%si):string` is the text at that address, not behind a pointer stored there.
            let is_text = matches!(typed.cast, Some(Cast::String | Cast::UserString));
            ty = if is_text { Type::Opaque } else { Type::WORD };
        }
        Object::new(ty, location, memory).read(typed.cast)
    }
}

/// The last member in an expression, or else its variable.
fn last_name<'a>(variable: &'a str, path: &'a [Access]) -> &'a str {
    let member = path.iter().rev().find_map(|access| match access {
        Access::Member(name) => Some(name.as_str()),
        Access::Index(_) => None,
    });
    member.unwrap_or(variable)
}

fn gone_at_return() -> Unreadable {
    Unreadable::new(
        "parameters and locals are gone when a function returns",
        "Use $retval, or save the value in a map from a probe at the entry.",
    )
}
