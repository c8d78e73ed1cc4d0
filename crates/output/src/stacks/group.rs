//! What samples can be grouped by.

use std::borrow::Cow;

use probeline_analysis::walk::ResolvedSample;
use probeline_analysis::{EventFields, escaped};
use probeline_format::attr::{Attr, SampleType};

use crate::fields;

pub(super) enum Group {
    Comm,
    Pid,
    Tid,
    Cpu,
    Field(String),
}

impl Group {
    /// A leading dot marks a field that has a keyword's name.
    pub fn named(key: &str) -> Self {
        match key {
            "comm" => Self::Comm,
            "pid" => Self::Pid,
            "tid" => Self::Tid,
            "cpu" => Self::Cpu,
            _ => Self::Field(key.strip_prefix('.').unwrap_or(key).into()),
        }
    }

    /// Whether an event's samples have it.
    pub fn is_in(&self, attr: &Attr, fields: &EventFields) -> bool {
        match self {
            Self::Comm => true,
            Self::Pid | Self::Tid => attr.sample_type.contains(SampleType::TID),
            Self::Cpu => attr.sample_type.contains(SampleType::CPU),
            Self::Field(path) => fields.type_at(path).is_some(),
        }
    }

    /// The name of the frame that a sample goes under, escaped.
    pub fn label<'a>(&self, sample: &ResolvedSample<'a>) -> Option<Cow<'a, str>> {
        let origin = sample.origin;
        let numbered = |key, number: i32| (number != -1).then(|| format!("{key}={number}").into());
        match self {
            Self::Comm => Some(sample.shown_thread_name()),
            Self::Pid => numbered("pid", origin.pid),
            Self::Tid => numbered("tid", origin.tid),
            Self::Cpu => numbered("cpu", origin.cpu),
            Self::Field(path) if fields::is_fault(sample, path) => {
                Some(format!("{}={}", escaped(path), fields::FAULT_TEXT).into())
            }
            Self::Field(path) => {
                let mut value = Vec::new();
                sample.field(path)?.write(&mut value);
                Some(format!("{}={}", escaped(path), String::from_utf8_lossy(&value)).into())
            }
        }
    }
}
