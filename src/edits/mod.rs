//! Writes the cure of a leak as edits to the user's source, where the cure is mechanical and safe.
//!
//! The analysis says which kind of cure fits, and at which line. The source says whether the job would still do the same
//! after it. Whatever cannot be shown to be safe gets no edit. Edits only insert text, so they keep a file's formatting and
//! encoding, and contain none of its secrets.

mod no_grad;
mod project;
mod releases;
mod syntax;
mod uses;
mod values;

use memcreep_format::{Need, Place, package_of};
use project::Project;
use serde::Serialize;

use crate::analysis::causes::{Cause, Container};
use crate::analysis::leak::Leak;
use crate::symbols::Names;

/// Text that takes the place of a span of a file. Lines and columns count from one, and columns are in characters.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Edit {
    pub file: String,
    pub line: u32,
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
    pub replacement: String,
    /// Where it goes, in bytes.
    #[serde(skip)]
    offset: usize,
}

/// A file that edits would be for is no longer the one that ran.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0} has changed or gone since the run. Record the job again")]
pub struct Changed(pub String);

/// Empty where no edit is safe.
pub fn of_leak(leak: &Leak, names: &Names) -> Result<Vec<Edit>, Changed> {
    let cure: fn(&Project, &Leak) -> Option<Vec<Edit>> = match leak.cause {
        Cause::MissingNoGrad { is_certain: true } => {
            |project, leak| no_grad::wrap(project, leak).or_else(|| values::cut_the_graph(project, leak))
        }
        Cause::MissingNoGrad { .. } | Cause::RetainedGraph | Cause::AutogradGraph { .. } => values::cut_the_graph,
        Cause::Fragmentation => values::keep_numbers,
        Cause::ViewPinsBase => values::copy_the_view,
        Cause::ExceptionTraceback => values::keep_text,
        Cause::FiguresNotClosed => releases::close_the_figure,
        Cause::HookNotRemoved => releases::remove_the_hook,
        Cause::GrowingContainer(_, Container::Metric) => releases::reset_the_metric,
        _ => return Ok(Vec::new()),
    };
    let line = leak.lines.kept_at.iter().chain(&leak.lines.allocated_at).next();
    // One edit would leave the memory with the other holders.
    let Some(line) = line.filter(|line| is_editable(&line.file) && leak.also_held_by.is_empty()) else {
        return Ok(Vec::new());
    };
    let others = leak.lines.passed.iter().map(|(place, _)| place.file.as_str());
    let project = Project::around(&line.file, others, names, leak.began)?;
    Ok(project.and_then(|project| cure(&project, leak)).unwrap_or_default())
}

/// The `del` of variables that are no longer needed. `began` is when their process started.
pub fn of_need(need: &Need, names: &Names, began: f64) -> Result<Vec<Edit>, Changed> {
    let Need::Unused { names: variables, is_cyclic: false, after: Some(release), .. } = need else {
        return Ok(Vec::new());
    };
    let Place { file, .. } = &release.place;
    let file = if is_editable(file) { project::read(file, names, began)? } else { None };
    Ok(file.and_then(|file| releases::delete(&file, variables, release)).unwrap_or_default())
}

/// An installed file would lose the edit at its next upgrade, and a notebook's cell has no file.
fn is_editable(file: &str) -> bool {
    package_of(file).is_none() && !file.starts_with('<') && !file.contains("/ipykernel_")
}

/// A file's content with those edits that are for it. Two findings may have the same edit, which is made once.
pub fn apply(file: &str, content: &[u8], edits: &[Edit]) -> Vec<u8> {
    let mut own: Vec<&Edit> = Vec::new();
    for edit in edits.iter().filter(|edit| edit.file == file) {
        own.extend((!own.contains(&edit)).then_some(edit));
    }
    own.sort_by_key(|edit| edit.offset);
    let (mut edited, mut done) = (Vec::new(), 0);
    for edit in own {
        edited.extend([&content[done..edit.offset], edit.replacement.as_bytes()].concat());
        done = edit.offset;
    }
    [&edited, &content[done..]].concat()
}

#[cfg(test)]
mod tests;
