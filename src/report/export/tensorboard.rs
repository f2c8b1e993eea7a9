//! An event file for TensorBoard: each memory's curve by iteration, and the finding as text.
//!
//! The file is a series of records, each one `Event` of TensorFlow's `event.proto`. Only the fields in use are declared.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use prost::Message;

use super::markdown;
use super::prometheus::MOST_RANKS;
use crate::report::answer::Report;
use crate::report::place;
use crate::store::launch::now;
use crate::units::MIB;

const STRING_TYPE: i32 = 7;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, tag = "1")]
    value: Option<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
    #[prost(message, tag = "8")]
    tensor: Option<Tensor>,
    #[prost(message, tag = "9")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(string, repeated, tag = "8")]
    string_val: Vec<String>,
}

#[derive(Message)]
struct Metadata {
    #[prost(message, tag = "1")]
    plugin_data: Option<Plugin>,
}

#[derive(Message)]
struct Plugin {
    #[prost(string, tag = "1")]
    plugin_name: String,
}

pub struct EventFile {
    file: File,
    /// The last step of each curve. TensorBoard only reads on, so nothing is written twice.
    steps: HashMap<String, i64>,
    /// What the last text said, without its numbers.
    gist: Option<String>,
}

impl EventFile {
    pub fn create(folder: &Path) -> std::io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        // Pods that start together have the same time and the same process id, so the name ends at random.
        let name = format!("events.out.tfevents.{:.0}.memcreep.", now());
        let file =
            tempfile::Builder::new().prefix(&name).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        let mut events = Self { file: file.keep()?.0, steps: HashMap::new(), gist: None };
        events.write(Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        Ok(events)
    }

    /// Adds what is new. The text is added when it changes, and at the end.
    pub fn add(&mut self, report: &Report, is_last: bool) -> std::io::Result<()> {
        for rank in report.ranks.iter().take(MOST_RANKS) {
            // Each loop counts its own iterations, and so has a curve of its own.
            let at = rank.at.as_ref().map_or("by the second".into(), place).replace('/', ".");
            let whose = rank.rank.map(|rank| format!("/rank {rank}")).unwrap_or_default();
            let twins = report.ranks.iter().filter(|other| other.rank == rank.rank).count();
            let whose = if twins > 1 { format!("{whose}/process {}", rank.pid) } else { whose };
            for course in &rank.memories {
                let tag = format!("memcreep/{} MiB{whose}/{at}", course.memory);
                for (step, bytes) in course.iterations.iter().map(|step| *step as i64).zip(&course.bytes) {
                    if self.steps.get(&tag).is_none_or(|last| step > *last) {
                        self.steps.insert(tag.clone(), step);
                        self.summarise(
                            step,
                            Value {
                                tag: tag.clone(),
                                simple_value: Some((*bytes as f64 / MIB) as f32),
                                ..Value::default()
                            },
                        )?;
                    }
                }
            }
        }
        let holders = Vec::from_iter(report.findings.iter().map(|finding| (finding.memory, &finding.held_by)));
        let gist = Some(format!("{holders:?}")).filter(|_| !holders.is_empty());
        if is_last || gist.is_some() && gist != std::mem::replace(&mut self.gist, gist.clone()) {
            let tensor = Some(Tensor { dtype: STRING_TYPE, string_val: vec![markdown::render(report)] });
            let metadata = Some(Metadata { plugin_data: Some(Plugin { plugin_name: "text".into() }) });
            let step = report.markers.as_ref().map_or(0, |markers| markers.iterations.saturating_sub(1) as i64);
            self.summarise(step, Value { tag: "memcreep/finding".into(), tensor, metadata, simple_value: None })?;
        }
        Ok(())
    }

    fn summarise(&mut self, step: i64, value: Value) -> std::io::Result<()> {
        self.write(Event { step, summary: Some(Summary { value: Some(value) }), ..Event::default() })
    }

    /// A record is its length and its bytes, each followed by a checksum.
    fn write(&mut self, event: Event) -> std::io::Result<()> {
        let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
        let content = Event { wall_time: now(), ..event }.encode_to_vec();
        let length = (content.len() as u64).to_le_bytes();
        self.file.write_all(&[&length[..], &checksum(&length), &content, &checksum(&content)].concat())
    }
}
