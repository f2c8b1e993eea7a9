//! The text of the job's source files, in a form that no output can print with its secrets.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::time::UNIX_EPOCH;

use crc32c::crc32c;
use memcreep_format::secrets::{Language, mask_source};
use serde::{Deserialize, Serialize, Serializer};

const LARGEST_FILE: u64 = 8 << 20;
/// Nobody has written a line with more characters, so one is cut there.
pub const LONGEST_LINE: usize = 4000;
/// Stored baselines know a line by at most this many.
const IDENTIFYING: usize = 200;

/// One line of source. It can be searched and compared as it was written, but it prints and is saved only masked.
#[derive(Clone)]
pub struct SourceLine {
    pub(super) masked: Masked,
    /// Nothing once its file has changed or gone.
    written: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Masked {
    shown: String,
    /// Of the line as it was written. It tells apart lines that differ only in what is hidden.
    checksum: u32,
}

pub(super) struct SourceFile {
    written: Vec<String>,
    /// The file is masked as a whole, since a line alone does not show that it is inside a string.
    pub shown: Vec<String>,
    /// In seconds since 1970.
    pub changed: f64,
}

impl SourceLine {
    fn new(written: String, shown: String) -> Self {
        let checksum = crc32c(start_of(&written).as_bytes());
        Self { masked: Masked { shown, checksum }, written: Some(written) }
    }

    /// For a line that was saved as it was written, without the rest of its file.
    pub(super) fn alone(written: &str, file: &str) -> Self {
        Self::new(written.to_owned(), mask_source(written, Language::of_file(file)))
    }

    pub(super) fn saved(masked: Masked) -> Self {
        Self { masked, written: None }
    }

    pub fn shown(&self) -> &str {
        &self.masked.shown
    }

    /// Without the written line, a literal in `part` stands for any.
    pub fn contains(&self, part: &str) -> bool {
        let has_masked = || {
            let masked = mask_source(part, Language::Python);
            !masked.is_empty() && self.shown().contains(&masked)
        };
        self.shown().contains(part) || self.written.as_ref().map_or_else(has_masked, |written| written.contains(part))
    }

    /// Whether `text` is this line, as it was written or as it is shown.
    pub fn is(&self, text: &str) -> bool {
        start_of(self.shown()) == start_of(text) || self.masked.checksum == crc32c(start_of(text).as_bytes())
    }
}

fn start_of(line: &str) -> String {
    line.chars().take(IDENTIFYING).collect()
}

impl PartialEq for SourceLine {
    fn eq(&self, other: &Self) -> bool {
        self.masked == other.masked
    }
}

impl Eq for SourceLine {}

impl Hash for SourceLine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.masked.hash(state);
    }
}

impl PartialOrd for SourceLine {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for SourceLine {
    fn cmp(&self, other: &Self) -> Ordering {
        self.masked.cmp(&other.masked)
    }
}

impl fmt::Debug for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown().fmt(f)
    }
}

impl Serialize for SourceLine {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.shown().serialize(serializer)
    }
}

/// A file's bytes, and when it was last changed, in seconds since 1970.
pub(super) fn read(path: &Path) -> Option<(Vec<u8>, f64)> {
    let metadata = path.metadata().ok().filter(|it| it.is_file() && it.len() <= LARGEST_FILE)?;
    let changed = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs_f64();
    Some((std::fs::read(path).ok()?, changed))
}

impl SourceFile {
    /// `path` is what the job calls the file at `location`.
    pub fn read(location: &Path, path: &str) -> Option<Self> {
        let (content, changed) = read(location)?;
        let text = String::from_utf8_lossy(&content);
        let text = text.trim_start_matches('\u{feff}');
        let lines = |text: &str| text.split('\n').map(|line| line.trim_end().to_owned()).collect();
        Some(Self { written: lines(text), shown: lines(&mask_source(text, Language::of_file(path))), changed })
    }

    /// Counted from one.
    pub fn line(&self, number: u32) -> Option<SourceLine> {
        let index = (number as usize).checked_sub(1)?;
        let cut = |lines: &[String]| Some(lines.get(index)?.trim().chars().take(LONGEST_LINE).collect());
        Some(SourceLine::new(cut(&self.written)?, cut(&self.shown)?))
    }
}
