//! Gives each name in a path a number.

use super::object::Object;
use crate::search::paths::{NameId, Step};
use crate::sys::Map;

/// Between the kind of a step and its fields, as in `steps.py`.
const SEPARATOR: char = '\x1f';
const MOST_KEY_LENGTH: usize = 40;
const REMEMBERED: usize = 4096;

pub struct Names {
    texts: Vec<&'static str>,
    ids: Map<&'static str, NameId>,
    /// Strings that were read lately, by some bits of their addresses. Most names are the same few objects.
    recent: Vec<Option<(Object, NameId, bool)>>,
}

impl Names {
    pub fn new() -> Self {
        Self { texts: Vec::new(), ids: Map::default(), recent: vec![None; REMEMBERED] }
    }

    pub fn add(&mut self, text: &'static str) -> NameId {
        *self.ids.entry(text).or_insert_with(|| {
            self.texts.push(text);
            self.texts.len() as NameId - 1
        })
    }

    /// Nothing unless the object is a string.
    #[inline]
    pub fn of(&mut self, object: Object) -> Option<NameId> {
        self.read(object, false)
    }

    /// The name of a dictionary's key that may be a record's field. One with a digit in it is usually one of a series.
    #[inline]
    pub fn of_field(&mut self, key: Object) -> Option<NameId> {
        self.read(key, true)
    }

    #[inline]
    fn read(&mut self, object: Object, must_be_field: bool) -> Option<NameId> {
        let place = object.address() / 16 % REMEMBERED;
        if let Some((_, id, is_field)) = self.recent[place].filter(|(known, ..)| *known == object) {
            return (is_field || !must_be_field).then_some(id);
        }
        let text = object.text()?;
        let is_field = text.chars().nth(MOST_KEY_LENGTH).is_none() && !text.contains(char::is_numeric);
        let id = (is_field || !must_be_field).then(|| self.add(text))?;
        self.recent[place] = Some((object, id, is_field));
        Some(id)
    }

    /// Reads a step that the agent's Python half has written.
    pub fn parse(&mut self, step: &str) -> Step {
        let mut id = |text: &str| self.ids.get(text).copied().unwrap_or_else(|| self.add(text.to_owned().leak()));
        match step.split_once(SEPARATOR) {
            None if step == "item" => Step::Item,
            None if step == "hidden" => Step::Hidden,
            Some(("attribute", name)) => Step::Attribute(id(name)),
            _ => Step::Given(id(step)),
        }
    }

    /// Writes a step for it. A function's variables have only their positions, whose names it looks up.
    pub fn spell(&self, step: Step) -> String {
        let text = |id: NameId| self.texts[id as usize];
        let (kind, fields) = match step {
            Step::Item => return "item".into(),
            Step::Hidden => return "hidden".into(),
            Step::Given(words) => return text(words).into(),
            Step::Attribute(name) => ("attribute", text(name).into()),
            Step::Key(name) => ("key", text(name).into()),
            Step::Global(module, name) => ("global", format!("{}{SEPARATOR}{}", text(module), text(name))),
            Step::Closure(_, position) => ("closure", position.to_string()),
            Step::Default(_, position) => ("default", position.to_string()),
            Step::KeywordDefault(name) => ("default", text(name).into()),
            Step::Object(name) => ("object", text(name).into()),
        };
        format!("{kind}{SEPARATOR}{fields}")
    }
}
