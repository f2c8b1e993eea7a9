//! A gzipped pprof profile. The messages are the part of pprof's `profile.proto` that a heap profile needs.

use std::collections::HashMap;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::report::printable;
use crate::report::tracks::StackGrowth;
use crate::symbols::frames::Frame;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    /// With no system name beside it, pprof shows `<module>` as it is and does not strip it as a template.
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    file: i64,
}

#[derive(Default)]
struct Builder<'a> {
    profile: Profile,
    strings: HashMap<String, i64>,
    functions: HashMap<(i64, i64), u64>,
    locations: HashMap<&'a Frame, u64>,
}

/// Each sample has two values, `growth` and `inuse_space`, and the labels `memory`, `pid` and `rank`.
pub fn render(stacks: &[StackGrowth]) -> std::io::Result<Vec<u8>> {
    let mut builder = Builder::default();
    builder.string("");
    for name in ["growth", "inuse_space"] {
        let value_type = ValueType { name: builder.string(name), unit: builder.string("bytes") };
        builder.profile.sample_types.push(value_type);
    }
    builder.profile.default_sample_type = builder.string("growth");
    stacks.iter().for_each(|stack| builder.sample(stack));
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&builder.profile.encode_to_vec())?;
    encoder.finish()
}

impl<'a> Builder<'a> {
    fn sample(&mut self, stack: &'a StackGrowth) {
        let process = &stack.track.process;
        let labels = [("memory", stack.memory.to_string()), ("pid", process.pid.to_string())];
        let labels = labels.into_iter().chain(process.rank.map(|rank| ("rank", rank.to_string())));
        let labels = labels.map(|(key, text)| Label { key: self.string(key), text: self.string(&text) }).collect();
        let frames = if stack.frames.is_empty() { std::slice::from_ref(&stack.origin) } else { &stack.frames };
        let locations = frames.iter().map(|frame| self.location(frame)).collect();
        self.profile.samples.push(Sample { locations, values: vec![stack.growth, stack.live], labels });
    }

    fn location(&mut self, frame: &'a Frame) -> u64 {
        if let Some(id) = self.locations.get(frame) {
            return *id;
        }
        let name = self.string(&frame.function);
        let file = self.string(frame.file.as_deref().or(frame.module.as_deref()).unwrap_or_default());
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = self.profile.functions.len() as u64 + 1;
            self.profile.functions.push(Function { id, name, file });
            id
        });
        let id = self.profile.locations.len() as u64 + 1;
        self.profile
            .locations
            .push(Location { id, lines: vec![Line { function, line: frame.line.unwrap_or(0).into() }] });
        self.locations.insert(frame, id);
        id
    }

    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.profile.strings.push(printable(text).into_owned());
            self.profile.strings.len() as i64 - 1
        })
    }
}
