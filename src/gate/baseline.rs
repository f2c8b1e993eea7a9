//! A stored run to compare with: its leaks, named without line numbers, and its peaks.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use memcreep_format::Memory;
use memcreep_format::secrets::mask_key;
use serde::{Deserialize, Serialize};

use super::peak::Peaks;
use crate::report::answer::Finding;
use crate::settings;
use crate::symbols::file_name;

/// Every release reads the formats of all earlier ones.
const FORMAT: u32 = 1;
const SECOND: &str = "second";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    memcreep_baseline: u32,
    #[serde(flatten)]
    pub peaks: Peaks,
    pub leaks: Vec<Leak>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leak {
    memory: Memory,
    bytes_per_iteration: u64,
    unit: String,
    held_by: Option<String>,
    /// The name of the file that allocates most, without its folder, which differs between checkouts.
    file: Option<String>,
    function: Option<String>,
    source: Option<String>,
}

impl Baseline {
    pub fn new<'a>(findings: impl Iterator<Item = &'a Finding>, peaks: Peaks) -> Self {
        Self { memcreep_baseline: FORMAT, peaks, leaks: findings.map(Leak::of).collect() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            memcreep_baseline: u32,
        }
        let (name, advice) = (path.display(), "Make one with `memcreep check RUN --save-baseline FILE`");
        let bytes = std::fs::read(path).with_context(|| format!("cannot read the baseline {name}. {advice}"))?;
        let text = settings::decode(&bytes);
        let Header { memcreep_baseline: format } =
            serde_json::from_str(&text).with_context(|| format!("{name} is not a memcreep baseline. {advice}"))?;
        ensure!(
            format <= FORMAT,
            "{name} has format {format}, and this memcreep reads up to {FORMAT}. Upgrade memcreep"
        );
        serde_json::from_str(&text).with_context(|| format!("the baseline {name} is damaged"))
    }

    pub fn to_text(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}

impl Leak {
    fn of(finding: &Finding) -> Self {
        let line = finding.allocated_at.first();
        Self {
            memory: finding.memory,
            bytes_per_iteration: finding.bytes_per_iteration,
            unit: finding.unit.clone(),
            held_by: finding.held_by.clone(),
            file: line.map(|line| file_name(&line.file).to_owned()),
            function: line.and_then(|line| line.function.clone()),
            source: line.and_then(|line| line.code().map(str::to_owned)),
        }
    }

    /// Its rate by a finding's iterations. A job that was judged by the timer may since have had its loop found.
    pub fn rate_for(&self, finding: &Finding) -> u64 {
        let scale = if self.unit == finding.unit { 1.0 } else { finding.seconds_per_iteration };
        (self.bytes_per_iteration as f64 * scale) as u64
    }

    /// By holder where both have one, and otherwise by the text of the allocating line.
    pub fn is(&self, finding: &Finding) -> bool {
        let other = Self::of(finding);
        let on_device = |leak: &Self| matches!(leak.memory, Memory::Cuda(_));
        let source = finding.allocated_at.first().and_then(|line| line.source.as_ref());
        let same_source = self.source.as_ref().zip(source).is_none_or(|(ours, theirs)| theirs.is(ours));
        let same_place = match (self.held_by.as_deref().map(with_masked_keys), &other.held_by) {
            (Some(ours), Some(theirs)) => ours == *theirs || Some(ours) == finding.holder_path,
            _ => self.file == other.file && self.function == other.function && same_source,
        };
        let comparable = self.unit == other.unit || self.unit == SECOND;
        same_place && comparable && (self.memory == other.memory || on_device(self) && on_device(&other))
    }
}

/// A holder's path as it is shown today. The baselines of version 0.1 have each key in full.
fn with_masked_keys(path: &str) -> String {
    let parts = path.split('"').enumerate().map(|(index, part)| if index % 2 == 1 { mask_key(part) } else { part });
    Vec::from_iter(parts).join("\"")
}
