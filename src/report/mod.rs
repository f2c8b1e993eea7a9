//! Presents what the analysis found. Text from the job is data: it never reaches a terminal as control characters.

pub mod answer;
pub mod comparison;
pub mod dump;
pub mod export;
mod file;
pub mod holders;
pub mod html;
mod kinds;
pub mod notice;
mod oom;
mod overview;
pub mod patch;
pub mod progress;
pub mod publisher;
pub mod quoting;
pub mod text;
pub mod tracks;
pub mod watch;
pub mod wording;

use std::borrow::Cow;
use std::io::IsTerminal;
use std::path::Path;

pub use file::replace_file;

use crate::symbols::Line;

/// Replaces whatever a terminal would act on, or that would reorder the text around it, by its escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A path as short as it can be and still be found: from here, from its package or from the standard library.
pub fn short_path(file: &str) -> &str {
    let here = std::env::current_dir().unwrap_or_default();
    let in_package = file.rsplit_once("-packages/").map(|(_, inside)| inside);
    let in_stdlib = || Some(file.rsplit_once("/lib/python3.")?.1.split_once('/')?.1);
    in_package.or_else(in_stdlib).or_else(|| Path::new(file).strip_prefix(here).ok()?.to_str()).unwrap_or(file)
}

/// `train.py:44`, or `leak() in program` for native code without line numbers.
pub fn place(line: &Line) -> String {
    match (line.line, &line.function) {
        (Some(number), _) => format!("{}:{number}", short_path(&line.file)),
        (None, Some(function)) => format!("{function} in {}", short_path(&line.file)),
        (None, None) => short_path(&line.file).to_owned(),
    }
}

/// The start of a row in the terminal's report.
fn label(name: &str) -> String {
    format!("  {name:<14}")
}

/// Lines of text, each made printable as it is added.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.0 += printable(text.as_ref().trim_end()).as_ref();
        self.0.push('\n');
    }

    /// Prose after `lead`, wrapped to stay under it.
    pub fn wrapped(&mut self, lead: &str, text: &str) {
        self.wrapped_at(width(), lead, text);
    }

    fn wrapped_at(&mut self, width: usize, lead: &str, text: &str) {
        let indent = lead.chars().count();
        let mut line = lead.to_owned();
        let words: Vec<_> = text.split(' ').collect();
        let is_unit = |word: &str| word.trim_end_matches(['.', ',', ')', ':']).ends_with("iB");
        for word in words.chunk_by(|_, next| is_unit(next)).map(|number_and_unit| number_and_unit.join(" ")) {
            if line.chars().count() + word.chars().count() > width && line.chars().count() > indent {
                self.line(std::mem::replace(&mut line, " ".repeat(indent)));
            }
            line = line + &word + " ";
        }
        self.line(line);
    }

    /// `line` with `more` after `gap`, or with `more` indented below it if they do not fit side by side.
    fn beside(&mut self, line: &str, gap: &str, more: &str, indent: usize) {
        let joined = format!("{line}{gap}{more}");
        if more.is_empty() || joined.chars().count() <= width() {
            return self.line(joined);
        }
        self.line(line);
        self.wrapped(&" ".repeat(indent), more);
    }

    pub fn into_text(self) -> String {
        self.0
    }
}

/// The width of the terminal that `stream` writes to, if it is one.
fn columns(stream: &(impl IsTerminal + std::os::fd::AsRawFd)) -> Option<usize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the call writes one `winsize`, to a valid one.
    let known = stream.is_terminal() && unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCGWINSZ, &mut size) } == 0;
    (known && size.ws_col > 0).then_some(size.ws_col.into())
}

fn width() -> usize {
    const WIDEST: usize = 110;
    columns(&std::io::stdout()).or_else(|| columns(&std::io::stderr())).map_or(WIDEST, |width| width.clamp(50, WIDEST))
}
