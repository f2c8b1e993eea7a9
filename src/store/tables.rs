//! The tables of stacks, frames and modules that end each dump, as text.
//!
//! They are most of a dump, and the shim only adds to them. So an earlier dump's are usually the start of a later one's,
//! and need not be parsed again.

use std::ops::Range;

use memchr::memmem;

/// A quote inside a JSON string is escaped, so these cannot occur in one.
const OPENINGS: [&[u8]; 3] = [br#","stacks":["#, br#"],"frames":["#, br#"],"modules":["#];
const END: &[u8] = b"]}";

/// A dump that is laid out as the shim writes it.
pub struct Text {
    content: Vec<u8>,
    rows: [Range<usize>; 3],
}

impl Text {
    /// Gives the content back if it is laid out in another way.
    pub fn new(content: Vec<u8>) -> Result<Self, Vec<u8>> {
        let find = || {
            let after =
                |from: usize, opening: &[u8]| Some(from + memmem::find(&content[from..], opening)? + opening.len());
            let stacks = after(0, OPENINGS[0])?;
            let frames = after(stacks, OPENINGS[1])?;
            let modules = after(frames, OPENINGS[2])?;
            let end = modules + content[modules..].strip_suffix(END)?.len();
            Some([stacks..frames - OPENINGS[1].len(), frames..modules - OPENINGS[2].len(), modules..end])
        };
        match find() {
            Some(rows) => Ok(Self { content, rows }),
            None => Err(content),
        }
    }

    pub fn content(&self) -> &[u8] {
        &self.content
    }

    /// Whether each of these tables is made of the first rows of `later`'s.
    pub fn is_start_of(&self, later: &Self) -> bool {
        self.rows.iter().zip(&later.rows).all(|(ours, theirs)| {
            let (ours, theirs) = (&self.content[ours.clone()], &later.content[theirs.clone()]);
            let whole_rows = ours.last().is_none_or(|last| b"]}".contains(last));
            whole_rows && theirs.starts_with(ours)
        })
    }

    /// The same dump with no rows in its tables.
    pub fn emptied(&self) -> Vec<u8> {
        [&self.content[..self.rows[0].start], OPENINGS[1], OPENINGS[2], END].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(stacks: &str, frames: &str) -> Text {
        let json = format!(r#"{{"notes":[",\"stacks\":["],"stacks":[{stacks}],"frames":[{frames}],"modules":[]}}"#);
        Text::new(json.into()).ok().unwrap()
    }

    #[test]
    fn only_whole_equal_rows_are_shared() {
        let later = text("[0,null],[1,0]", r#"{"line":1},{"line":2}"#);
        assert!(text("[0,null]", r#"{"line":1}"#).is_start_of(&later));
        assert!(text("", "").is_start_of(&later));
        assert!(!text("[0,null]", r#"{"line":2}"#).is_start_of(&later));
        assert!(!text("[0,null],[1", r#"{"line":1}"#).is_start_of(&later));
        assert_eq!(later.emptied(), text("", "").content());
        assert!(Text::new(br#"{"a":1,"stacks":[],"frames":[],"modules":["#.into()).is_err());
    }
}
