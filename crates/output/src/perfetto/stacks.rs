//! Interns stacks, so that each is written once. Every event has a sequence of its own, which
//! makes it a separate profile in Perfetto.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::messages::{
    Callstack, Data, Frame, InternedData, InternedString, Mapping, Packet, PacketDefaults,
    SampleDefaults, Timebase,
};
use super::packets::{PLAIN_SEQUENCE, Packets};
use crate::stack_cache::ShownFrame;

/// All sequences start afresh when their stacks have this many frames in all.
const MAX_FRAMES: usize = 256 << 10;

/// The frames of a sample, leaf first.
#[derive(PartialEq, Eq)]
pub struct Stack {
    hash: u64,
    frames: Vec<ShownFrame>,
}

impl Stack {
    pub(super) fn new(frames: Vec<&ShownFrame>) -> Self {
        Self {
            hash: FxBuildHasher.hash_one(&frames),
            frames: frames.into_iter().cloned().collect(),
        }
    }
}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

/// What the sequences have interned.
#[derive(Default)]
pub struct Interner {
    by_event: FxHashMap<usize, Sequence>,
    size: usize,
}

#[derive(Default)]
struct Sequence {
    stacks: FxHashMap<Arc<Stack>, u64>,
    frames: FxHashMap<ShownFrame, u64>,
    objects: FxHashMap<Arc<str>, u64>,
}

/// How a stack is written.
#[derive(Clone, Copy)]
pub enum Form<'a> {
    /// Frame by frame, for a profile of the event that has this name.
    Frames(&'a str),
    /// As the text of an argument, which every version of Perfetto shows with a slice.
    Text,
}

impl Interner {
    /// Returns the stack's id, its sequence, and what the next packet there must define.
    pub fn intern(
        &mut self,
        event: usize,
        stack: Arc<Stack>,
        form: Form<'_>,
        packets: &mut Packets,
    ) -> (u64, (u32, Option<InternedData>)) {
        if self.size >= MAX_FRAMES {
            *self = Self::default();
        }
        let number = PLAIN_SEQUENCE + 1 + event as u32;
        let sequence = self.by_event.entry(event).or_insert_with(|| {
            packets.write(&opening(number, form));
            Sequence::default()
        });
        if let Some(&id) = sequence.stacks.get(&stack) {
            return (id, (number, None));
        }
        let (id, mut new) = (sequence.stacks.len() as u64 + 1, InternedData::default());
        match form {
            Form::Frames(_) => {
                let frames = stack.frames.iter().rev().map(|it| sequence.frame(it, &mut new));
                let frames = frames.collect();
                new.callstacks.push(Callstack { id, frames });
            }
            Form::Text => {
                let names: Vec<_> = stack.frames.iter().map(|frame| &*frame.function).collect();
                new.annotation_texts.push(InternedString { id, text: names.join("\n") });
            }
        }
        self.size += 1 + stack.frames.len();
        sequence.stacks.insert(stack, id);
        (id, (number, Some(new)))
    }
}

fn opening(sequence: u32, form: Form<'_>) -> Packet {
    let data = match form {
        Form::Frames(event) => Some(Data::Defaults(PacketDefaults {
            samples: SampleDefaults { timebase: Timebase { name: event.into() } },
        })),
        Form::Text => None,
    };
    Packet { sequence, sequence_flags: Some(Packet::CLEARS_STATE), data, ..Packet::default() }
}

impl Sequence {
    fn frame(&mut self, frame: &ShownFrame, new: &mut InternedData) -> u64 {
        if let Some(&id) = self.frames.get(frame) {
            return id;
        }
        let [id, next_object] = [self.frames.len(), self.objects.len()].map(|it| it as u64 + 1);
        let mapping = *self.objects.entry(Arc::clone(&frame.object)).or_insert_with(|| {
            let (id, text) = (next_object, frame.object.to_string());
            new.mapping_paths.push(InternedString { id, text });
            new.mappings.push(Mapping { id, path: id });
            id
        });
        new.function_names.push(InternedString { id, text: frame.function.to_string() });
        new.frames.push(Frame { id, function_name: id, mapping });
        self.frames.insert(frame.clone(), id);
        id
    }
}
