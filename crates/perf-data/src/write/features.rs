//! The sections that describe a recording and its machine.

use std::collections::BTreeMap;
use std::ops::Range;

use zerocopy::{Immutable, IntoBytes};

use super::{BuildId, EventEntry, Put};
use crate::attr::Attr;
use crate::feature;

/// Feature sections by number, already encoded.
#[derive(Clone, Debug, Default)]
pub struct Features(pub(super) BTreeMap<u8, Vec<u8>>);

impl Features {
    fn body(&mut self, number: u8) -> &mut Vec<u8> {
        self.0.entry(number).or_default()
    }

    /// Appends numbers or bytes, as they are, to a feature.
    pub fn add<T: IntoBytes + Immutable + ?Sized>(&mut self, number: u8, value: &T) {
        self.body(number).put(value);
    }

    /// Makes `value` all of a feature.
    pub fn replace<T: IntoBytes + Immutable + ?Sized>(&mut self, number: u8, value: &T) {
        self.0.insert(number, value.as_bytes().to_vec());
    }

    /// Appends a string to a feature.
    pub fn add_string(&mut self, number: u8, text: &[u8]) {
        self.body(number).put_string(text);
    }

    /// Lists a file's build id.
    pub fn add_build_id(&mut self, build_id: &BuildId) {
        build_id.put(self.body(feature::BUILD_ID), 0);
    }

    /// Stores the events' names.
    pub fn describe_events(&mut self, events: &[EventEntry]) {
        let body = self.body(feature::EVENT_DESC);
        body.put(&[events.len() as u32, Attr::PORTABLE_SIZE as u32]);
        for event in events {
            body.put_attr(event.attr).put(&(event.ids.len() as u32));
            body.put_string(event.stored_name()).put(event.ids);
        }
    }

    /// Stores each group's name, if it has one, and the indices of its members.
    pub fn describe_groups(&mut self, groups: &[(Option<String>, Range<usize>)]) {
        if groups.is_empty() {
            return;
        }
        let body = self.body(feature::GROUP_DESC).put(&(groups.len() as u32));
        for (name, members) in groups {
            body.put_string(name.as_deref().unwrap_or("{anon_group}").as_bytes());
            body.put(&[members.start as u32, members.len() as u32]);
        }
    }
}
