//! Offers what an object of the language's own sorts refers to: its items, slots, attributes and captured variables.

use memcreep_format::Kind;

use super::Walk;
use super::object::{Class, Object};
use super::plan::{self, Plan, Shape};
use crate::agent::api::{self, Api};
use crate::search::paths::{HolderId, Step};
use crate::stack::python::members::{self, Member, OBJECT_SIZE, field};
use crate::sys::pages;

/// A dictionary with more keys is a collection, and with fewer a record whose keys are worth naming.
const MOST_NAMED_KEYS: usize = 24;
const MOST_STORAGE_SITES: usize = 16;
/// How much of an object is searched for pointers to blocks.
const MOST_WORDS: usize = 32;
const CELL_CONTENT: Member = Member(16);

impl Walk {
    pub(super) fn expand(&mut self, object: Object, holder: HolderId, plan: &Plan) {
        plan.storage.into_iter().for_each(|member| self.note_storage(object, holder, member));
        match plan.shape {
            Shape::Sequence(traverse) => {
                let mut count = 0;
                // SAFETY: the function is that of one of its bases.
                unsafe {
                    object.traverse(traverse, |item| {
                        self.offer(item, holder, Step::Item);
                        count += 1;
                    })
                };
                self.count_items(holder, count);
            }
            Shape::Dictionary => self.offer_entries(object, holder),
            Shape::Function => self.offer_captured(object, holder),
            Shape::Class => {
                return Class(object).namespace().into_iter().for_each(|it| self.offer_namespace(it, holder));
            }
            Shape::Atom | Shape::Module | Shape::Other => {}
        }
        for &(name, offset) in &plan.slots {
            // SAFETY: a slot has a reference, or null.
            unsafe { Object::at(field(object.address(), offset)) }
                .map(|it| self.offer(it, holder, Step::Attribute(name)));
        }
        self.offer_attributes(object, holder, plan);
    }

    pub(super) fn offer_attributes(&mut self, object: Object, holder: HolderId, plan: &Plan) {
        if let Some((array, attributes)) = plan.inline_values.as_ref().and_then(|values| values.read(object)) {
            if Api::get().minor < 13 {
                // The array is a block of its own.
                self.suspects.claim_buffer(holder, array);
            }
            attributes.for_each(|(name, value)| self.offer_attribute(name, value, holder));
        } else if let Some(dictionary) = plan.has_attributes.then(|| object.dictionary()).flatten() {
            self.offer_namespace(dictionary, holder);
        }
    }

    /// A dictionary of attributes counts as a part of its object.
    fn offer_namespace(&mut self, dictionary: Object, holder: HolderId) {
        if !self.suspects.graph.met.insert(dictionary.address()) {
            return self.suspects.graph.refer(dictionary.address());
        }
        if dictionary.references() > 1 {
            self.suspects.graph.add_part(dictionary.address());
        }
        self.claim_with_pointees(dictionary, holder, true);
        dictionary.entries().for_each(|(name, value)| self.offer_attribute(name, value, holder));
    }

    fn offer_attribute(&mut self, name: Object, value: Object, holder: HolderId) {
        let step = self.names.of(name).map_or(Step::Item, Step::Attribute);
        self.offer(value, holder, step);
    }

    fn offer_entries(&mut self, dictionary: Object, holder: HolderId) {
        // SAFETY: a dictionary has its length there.
        let length: usize = unsafe { dictionary.read(OBJECT_SIZE) };
        self.count_items(holder, length);
        let mut fields = [None; MOST_NAMED_KEYS];
        let is_record = length <= MOST_NAMED_KEYS
            && dictionary.entries().zip(&mut fields).all(|((key, value), field)| {
                *field = self.names.of_field(key).map(|name| (key, name, value));
                field.is_some()
            });
        if is_record {
            for &(key, name, value) in fields.iter().map_while(Option::as_ref) {
                self.suspects.claim_object(holder, key.address());
                self.offer(value, holder, Step::Key(name));
            }
        } else {
            for (key, value) in dictionary.entries() {
                _ = [value, key].map(|object| self.offer(object, holder, Step::Item));
            }
        }
    }

    fn offer_captured(&mut self, function: Object, holder: HolderId) {
        let ([cells, defaults, keywords], class) = (captured(function), self.owner);
        // SAFETY: it is a function, whose cells and defaults are in tuples.
        unsafe {
            let code = ((Api::get().PyFunction_GetCode)(function.pointer()) as usize / 16) as u32;
            self.owner = function.address();
            for (position, cell) in (0..).zip(cells.into_iter().flat_map(|cells| cells.items())) {
                self.suspects.graph.met.insert(cell.address());
                self.suspects.claim_object(holder, cell.address());
                cell.follow(CELL_CONTENT).map(|content| self.offer(content, holder, Step::Closure(code, position)));
            }
            for (position, default) in (0..).zip(defaults.into_iter().flat_map(|defaults| defaults.items())) {
                self.offer(default, holder, Step::Default(code, position));
            }
        }
        for (name, default) in keywords.into_iter().flat_map(Object::entries) {
            self.names.of(name).map(|name| self.offer(default, holder, Step::KeywordDefault(name)));
        }
        [cells, defaults, keywords]
            .into_iter()
            .flatten()
            .for_each(|it| _ = self.suspects.graph.met.insert(it.address()));
        self.owner = class;
    }

    fn count_items(&mut self, holder: HolderId, count: usize) {
        let holder = &mut self.paths[holder];
        (holder.is_container, holder.items) = (true, holder.items.saturating_add(count as u32));
    }

    fn note_storage(&mut self, container: Object, holder: HolderId, member: Member) {
        // SAFETY: the plan has this member from the container's class.
        let storage: usize = unsafe { container.read(member) };
        // In a free-threaded build a list's array comes after its length.
        let with_length = members::is_free_threaded().then(|| storage.wrapping_sub(8));
        with_length.into_iter().for_each(|block| self.suspects.claim_pointee(holder, block, |_| true));
        if let Some(site) = self.suspects.site_at(storage).or_else(|| self.suspects.site_at(with_length?)) {
            let sites = self.storage.entry(holder).or_default();
            sites.extend((sites.len() < MOST_STORAGE_SITES && !sites.contains(&site.0)).then_some(site.0));
        }
    }

    /// Gives a holder the recorded blocks that an object lives in or points at.
    #[inline]
    pub(super) fn claim_with_pointees(&mut self, object: Object, holder: HolderId, owns_small: bool) {
        let address = object.address();
        // An object may run on into the next page. But a compact string is shorter than its class says, and there may be none.
        let (words, next_page) = ((object.class().size() / 8).min(MOST_WORDS), pages::round_up(address + 1));
        let in_page = (next_page - address) / 8;
        let words =
            if words <= in_page || !object.is_text() || pages::is_readable(next_page) { words } else { in_page };
        self.suspects.claim_object(holder, address);
        let may_own = |kind| match kind {
            Kind::Object => owns_small,
            // The padding of Python's own objects is not cleared, and can spell a mapping's round address.
            Kind::Mapping => plan::has_native_side(object.class()),
            _ => true,
        };
        for word in OBJECT_SIZE.offset() / 8..words {
            // SAFETY: that word is in the object, or at least readable.
            self.suspects.claim_pointee(holder, unsafe { field(address, word * 8) }, may_own);
        }
    }
}

/// A function's cells, and the defaults of its positional and its keyword parameters.
fn captured(function: Object) -> [Option<Object>; 3] {
    let api = Api::get();
    // SAFETY: the callers pass functions, for which these give a borrowed reference or null.
    let ask =
        |get: unsafe extern "C" fn(api::Object) -> api::Object| unsafe { Object::at(get(function.pointer()) as usize) };
    [api.PyFunction_GetClosure, api.PyFunction_GetDefaults, api.PyFunction_GetKwDefaults].map(ask)
}

pub fn holds_nothing(function: Object) -> bool {
    captured(function) == [None; 3] && function.dictionary().is_none_or(|it| it.entries().next().is_none())
}
