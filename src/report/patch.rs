//! Edits for people and for `patch`.

use std::collections::BTreeSet;
use std::path::Path;

use memcreep_format::secrets::{Language, mask_source};
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use super::{Page, label, short_path};
use crate::edits::{self, Changed, Edit};
use crate::symbols::Names;

/// `git apply` needs one. More would only show more of the source, which a patch cannot mask.
const CONTEXT_LINES: usize = 1;

/// The edits that end one leak, or that free one holder.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Cure {
    pub edits: Vec<Edit>,
    #[serde(skip)]
    pub files: Vec<EditedFile>,
    /// Why there can be none.
    #[serde(skip)]
    pub refusal: Option<Changed>,
}

/// It has the source as it was written. Only [`Self::patch`] gives that out.
#[derive(Clone)]
pub struct EditedFile {
    pub path: String,
    before: Vec<u8>,
    pub after: Vec<u8>,
}

/// A line that goes or comes, as it may be shown.
pub struct Row {
    pub number: usize,
    pub is_new: bool,
    pub text: String,
}

impl Cure {
    /// `began` is when the process started whose source they are for.
    pub fn new(edits: Result<Vec<Edit>, Changed>, names: &Names, began: f64) -> Self {
        let (edits, refusal) = edits.map_or_else(|changed| (Vec::new(), Some(changed)), |edits| (edits, None));
        let edited = |path: &str| Some(EditedFile::new(path, names.content(path, began)?, &edits));
        let files =
            BTreeSet::from_iter(edits.iter().map(|edit| edit.file.as_str())).into_iter().filter_map(edited).collect();
        Self { edits, files, refusal }
    }

    /// Several as one.
    pub fn join<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        let mut joined = Self::default();
        for cure in all {
            joined.edits.extend(cure.edits.iter().cloned());
            joined.files.extend(cure.files.iter().cloned());
            joined.refusal = joined.refusal.or(cure.refusal.clone());
        }
        joined.files.sort_by(|a, b| a.path.cmp(&b.path));
        joined.files.dedup_by(|a, b| a.path == b.path);
        joined.files.iter_mut().for_each(|file| file.after = edits::apply(&file.path, &file.before, &joined.edits));
        joined
    }

    /// Under a report's `fix`.
    pub fn show(&self, page: &mut Page) {
        for file in &self.files {
            page.line(label("edit") + short_path(&file.path));
            let rows = file.rows();
            let width = rows.iter().map(|row| row.number.to_string().len()).max().unwrap_or(0);
            for Row { number, is_new, text } in rows {
                page.line(format!("{}{number:width$} {} {text}", label(""), if is_new { '+' } else { '-' }));
            }
        }
    }
}

impl std::fmt::Debug for EditedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

impl EditedFile {
    fn new(path: &str, before: Vec<u8>, edits: &[Edit]) -> Self {
        Self { path: path.to_owned(), after: edits::apply(path, &before, edits), before }
    }

    /// The lines that differ, without the indent that they share.
    pub fn rows(&self) -> Vec<Row> {
        let shown = |content: &[u8]| {
            let masked = mask_source(&String::from_utf8_lossy(content), Language::Python);
            Vec::from_iter(masked.split('\n').map(|line| line.trim_end().replace('\t', "    ")))
        };
        let (sides, lines) = ([&self.before, &self.after].map(|it| shown(it)), self.lines());
        let diff = TextDiff::from_slices(&lines[0], &lines[1]);
        let changed = diff.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
        let row = |change: similar::Change<_>| {
            let (index, is_new) = (change.new_index().or(change.old_index())?, change.tag() == ChangeTag::Insert);
            Some(Row { number: index + 1, is_new, text: sides[usize::from(is_new)].get(index)?.clone() })
        };
        let mut rows = Vec::from_iter(changed.filter_map(row));
        let indent = rows.iter().map(|row| row.text.len() - row.text.trim_start_matches(' ').len()).min().unwrap_or(0);
        rows.iter_mut().for_each(|row| _ = row.text.drain(..indent));
        rows
    }

    /// Its part of a unified diff, in the file's own encoding and line endings. `name` is its path in the patch.
    pub fn patch(&self, name: &Path) -> Vec<u8> {
        let name = name.to_string_lossy();
        let quoted = |side: &str| match name.contains(|it: char| it.is_ascii_control() || "\"\\".contains(it)) {
            true => format!("{:?}", format!("{side}/{name}")),
            // The tab ends a name that has spaces.
            false => format!("{side}/{name}{}", if name.contains(' ') { "\t" } else { "" }),
        };
        let (mut patch, lines) = (format!("--- {}\n+++ {}\n", quoted("a"), quoted("b")).into_bytes(), self.lines());
        let diff = TextDiff::from_slices(&lines[0], &lines[1]);
        for hunk in diff.unified_diff().context_radius(CONTEXT_LINES).iter_hunks() {
            patch.extend(format!("{}\n", hunk.header()).bytes());
            for change in hunk.iter_changes() {
                let ending = if change.value().ends_with(b"\n") { "" } else { "\n\\ No newline at end of file\n" };
                patch.extend([change.tag().to_string().as_bytes(), change.value(), ending.as_bytes()].concat());
            }
        }
        patch
    }

    /// Before and after. Only a line feed ends one, as for `patch`.
    fn lines(&self) -> [Vec<&[u8]>; 2] {
        [&self.before, &self.after].map(|content| content.split_inclusive(|byte| *byte == b'\n').collect())
    }
}
