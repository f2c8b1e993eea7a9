//! Reads the attributes of an instance that has no dictionary.
//!
//! From 3.11 most instances keep only an array of values, and their class keeps the names. Asking one for its `__dict__`
//! makes a dictionary and writes to the instance. So one instance of each class is asked, which shows where the names
//! are, and the others are read in place.

use std::sync::OnceLock;

use super::object::{Class, Object};
use crate::agent::api::Api;
use crate::stack::python::members::{self, Member, field};

const HAS_INLINE_VALUES: usize = 1 << 2;
const HAS_MANAGED_DICTIONARY: usize = 1 << 4;
/// Where a dictionary points at its keys, and at any values that it keeps apart.
const KEYS: Member = Member(32);
const VALUES: Member = Member(40);

#[derive(Clone)]
pub struct InlineValues {
    minor: u32,
    /// Nothing if the dictionary that was made does not share its class's names.
    names: OnceLock<Option<Vec<Object>>>,
}

pub fn may_have_attributes(class: Class) -> bool {
    // SAFETY: every class has this member.
    is_managed(class) || unsafe { class.0.read::<isize>(members::TYPE_DICTIONARY_OFFSET) } != 0
}

fn is_managed(class: Class) -> bool {
    Api::get().minor >= 11 && class.flags() & HAS_MANAGED_DICTIONARY != 0
}

impl InlineValues {
    /// Nothing if the instances of this class have none, or this Python is newer than we know.
    pub fn of(class: Class) -> Option<Self> {
        let minor = Api::get().layout?.minor;
        (is_managed(class) && (minor < 13 || class.flags() & HAS_INLINE_VALUES != 0))
            .then(|| Self { minor, names: OnceLock::new() })
    }

    /// The address of an instance's values, and each with its name. Nothing if its dictionary must be read.
    #[inline]
    pub fn read(&self, object: Object) -> Option<(usize, impl Iterator<Item = (Object, Object)>)> {
        self.array(object)?;
        let names = self.names.get_or_init(|| shared_names(object.dictionary()?)).as_ref()?;
        let (values, capacity) = self.array(object)?;
        // SAFETY: the array has a reference or a null for each name, up to its capacity.
        let value = move |index: usize| unsafe { Object::at(field(values, 8 * index)) };
        Some((values, names.iter().take(capacity).enumerate().filter_map(move |(at, name)| Some((*name, value(at)?)))))
    }

    /// Its address and capacity.
    #[inline]
    fn array(&self, object: Object) -> Option<(usize, usize)> {
        let start = object.address();
        // SAFETY: these are where each version has it, for a class with the flags that `of` has checked.
        unsafe {
            match self.minor {
                11 => Some((field(start - 32, 0), usize::MAX)).filter(|(values, _)| *values != 0),
                // An even word there is a dictionary.
                12 => {
                    Some(field::<usize>(start - 24, 0)).filter(|word| word % 2 == 1).map(|word| (word + 1, usize::MAX))
                }
                _ => {
                    let header = start + object.class().size();
                    let [capacity, _, _, is_valid] = field::<[u8; 4]>(header, 0);
                    // The values stay where they are when a dictionary is made. That must be met too, or it would seem lost.
                    let dictionary: usize = field(start - if members::is_free_threaded() { 8 } else { 24 }, 0);
                    (is_valid != 0 && dictionary == 0).then_some((header + 8, capacity.into()))
                }
            }
        }
    }
}

fn shared_names(dictionary: Object) -> Option<Vec<Object>> {
    /// In `PyDictKeysObject`. After its index come the entries, of a key and an unused word each.
    const LOG_OF_INDEX_BYTES: usize = 9;
    const COUNT: usize = 24;
    const INDEX: usize = 32;
    // SAFETY: it is a dictionary. One that keeps its values apart has only strings for keys, and none is ever removed.
    unsafe {
        let keys = Some(dictionary.read::<usize>(KEYS)).filter(|_| dictionary.read::<usize>(VALUES) != 0)?;
        let entries = keys + INDEX + (1 << field::<u8>(keys, LOG_OF_INDEX_BYTES));
        (0..field(keys, COUNT)).map(|index: usize| Object::at(field(entries, 16 * index))).collect()
    }
}
