//! Offers the variables of modules, and knows which modules are the user's.

use memcreep_format::{Owner, Root};
use rustc_hash::FxHashSet as Set;

use super::Walk;
use super::object::{Class, Object};
use crate::recorder;
use crate::search::paths::Step;
use crate::sys::Map;

#[derive(Default)]
pub struct Modules {
    /// Each with its name. The main script comes first.
    all: Vec<(&'static str, Object)>,
    users: Set<&'static str>,
    users_classes: Map<Class, bool>,
    /// Until the libraries have their turn, their classes are not followed: an object's class leads to all the rest.
    in_libraries: bool,
}

impl Modules {
    #[inline]
    pub fn follows(&mut self, class: Class) -> bool {
        self.in_libraries || self.is_users(class)
    }

    pub fn is_users(&mut self, class: Class) -> bool {
        *self.users_classes.entry(class).or_insert_with(|| self.users.contains(class.module()))
    }
}

impl Walk {
    /// Reads `sys.modules`, and gives the names of the user's.
    pub(super) fn find_modules(&mut self, table: Object) -> Vec<Object> {
        // SAFETY: this is the copy.
        let python = unsafe { recorder::in_copy() }.and_then(|recorder| recorder.writer.process.python.as_ref());
        let is_users = |file: &str| python.is_some_and(|it| matches!(it.owner_of(file), Owner::User | Owner::Typed));
        let mut users = Vec::new();
        self.suspects.graph.met.insert(table.address());
        for (key, module) in table.entries() {
            let Some((name, variables)) = key.text().zip(module.dictionary()) else { continue };
            // A module's dictionary is a root, however it is reached.
            self.suspects.graph.met.insert(variables.address());
            let file = variables.get(c"__file__").and_then(Object::text).filter(|file| !file.is_empty());
            let (is_main, Modules { all, users: names, .. }) = (name == "__main__", &mut self.modules);
            if is_main || name == "__mp_main__" || file.is_some_and(is_users) {
                names.insert(name);
                users.insert(if is_main { 0 } else { users.len() }, key);
            }
            if !name.starts_with("_memcreep") {
                all.insert(if is_main { 0 } else { all.len() }, (name, module));
            }
        }
        users
    }

    /// They are if the module is in `sys.modules`. Then the module itself is never walked.
    pub(super) fn are_variables_roots(&self, module: Object) -> bool {
        module.dictionary().is_none_or(|it| self.suspects.graph.met.contains(it.address()))
    }

    pub(super) fn offer_libraries(&mut self) {
        self.modules.in_libraries = true;
        // The user's have been offered, except for variables that are to wait.
        let is_library = |(name, _): &(&str, Object)| self.when.is_none() || !self.modules.users.contains(name);
        for (name, module) in Vec::from_iter(self.modules.all.iter().copied().filter(is_library)) {
            module.dictionary().into_iter().for_each(|it| self.offer_variables(Root::Library, name, module, it));
        }
    }

    pub(super) fn offer_variables(&mut self, root: Root, name: &'static str, module: Object, variables: Object) {
        let module_name = self.names.add(name);
        self.owner = module.address();
        for (key, value) in variables.entries() {
            if let Some(name) = key.text().filter(|name| !(name.starts_with("__") && name.ends_with("__"))) {
                self.offer_root(value, root, |names| Step::Global(module_name, names.add(name)));
            }
        }
    }
}
