//! The functions of `_memcreep.native` with which the agent's Python half steers the walk, and asks what it has found.
//! `shim/agent/_memcreep/native.pyi` gives their meanings. Outside a search they do nothing.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;
use std::sync::OnceLock;

use memcreep_format::{Memory, Origin, Root};

use super::object::{Class, Object};
use super::{Walk, tracked, with};
use crate::agent::api::{self, Api, function};
use crate::recorder;
use crate::search::paths::{HolderId, NOBODY, Step};
use crate::sys::Map;

/// By their numbers in `steps.py`.
const ROOTS: [Root; 4] = [Root::User, Root::Library, Root::Garbage, Root::Native];

pub const ALL: [(&CStr, *const ()); 32] = [
    (c"add_probe", add_probe as _),
    (c"find_modules", find_modules as _),
    (c"offer_variables", offer_variables as _),
    (c"offer_libraries", offer_libraries as _),
    (c"offer_unreachable", offer_unreachable as _),
    (c"offer_root", offer_root as _),
    (c"offer", offer as _),
    (c"offer_attributes", offer_attributes as _),
    (c"child", child as _),
    (c"meet", meet as _),
    (c"hide", hide as _),
    (c"visit", visit as _),
    (c"variables_of", variables_of as _),
    (c"read_stack", read_stack as _),
    (c"claim_buffer", claim_buffer as _),
    (c"claim_behind", claim_behind as _),
    (c"claim_sized", claim_sized as _),
    (c"mark_purpose", mark_purpose as _),
    (c"mark_shared", mark_shared as _),
    (c"current_node", current_node as _),
    (c"moment", moment as _),
    (c"take_stock", take_stock as _),
    (c"note_fault", note_fault as _),
    (c"scan_if_needed", scan_if_needed as _),
    (c"leaked_sites", leaked_sites as _),
    (c"add_counts", add_counts as _),
    (c"choose", choose as _),
    (c"describe", describe as _),
    (c"first_object", first_object as _),
    (c"stack_of", stack_of as _),
    (c"lines_run", lines_run as _),
    (c"attributes", attributes as _),
];

/// Runs a probe, and returns whether it has offered all that the object refers to.
pub fn ask(probe: Object, object: Object, holder: HolderId) -> bool {
    let api = Api::get();
    // SAFETY: the GIL is held, and the number is released after its last use.
    unsafe {
        let number = (api.Py_BuildValue)(c"I".as_ptr(), holder);
        let result = probe.call(object, Object::at(number as usize));
        (api.Py_DecRef)(number);
        (api.PyErr_Clear)();
        result.is_some_and(|result| result.pointer() != api.none)
    }
}

/// Gives the number that `work` does, or `None`.
///
/// # Safety
/// The GIL is held.
unsafe fn asking(work: impl FnOnce(&mut Walk) -> Option<u32>) -> api::Object {
    let api = Api::get();
    // SAFETY: the caller's promise.
    unsafe {
        match with(work).flatten() {
            Some(number) => (api.Py_BuildValue)(c"I".as_ptr(), number),
            None => api.share(api.none),
        }
    }
}

/// An argument, which is kept from now on: a probe may have made it.
///
/// # Safety
/// The GIL is held, this is the copy, and the object is alive.
unsafe fn kept(object: api::Object) -> Object {
    // SAFETY: the caller's promise.
    unsafe { Object::at(Api::get().share(object) as usize).expect("an argument is never null") }
}

/// # Safety
/// The GIL is held.
unsafe fn doing(work: impl FnOnce(&mut Walk)) -> api::Object {
    with(work);
    // SAFETY: the caller's promise.
    unsafe { Api::get().share(Api::get().none) }
}

/// A list of new references.
///
/// # Safety
/// The GIL is held.
unsafe fn list(items: impl IntoIterator<Item = api::Object>) -> api::Object {
    let api = Api::get();
    // SAFETY: the caller's promise. Both functions accept null.
    unsafe {
        let list = (api.Py_BuildValue)(c"[]".as_ptr());
        for item in items {
            (api.PyList_Append)(list, item);
            (api.Py_DecRef)(item);
        }
        list
    }
}

/// # Safety
/// The GIL is held.
unsafe fn numbers(all: impl IntoIterator<Item = u32>) -> api::Object {
    // SAFETY: the caller's promise.
    unsafe { list(all.into_iter().map(|number| (Api::get().Py_BuildValue)(c"I".as_ptr(), number))) }
}

/// # Safety
/// The GIL is held.
unsafe fn text(text: String) -> api::Object {
    // SAFETY: the caller's promise, and the string is terminated.
    unsafe { (Api::get().Py_BuildValue)(c"s".as_ptr(), CString::new(text).unwrap_or_default().as_ptr()) }
}

/// # Safety
/// The string is terminated.
unsafe fn step(walk: &mut Walk, words: *const c_char) -> Step {
    // SAFETY: the caller's promise.
    walk.names.parse(&unsafe { CStr::from_ptr(words) }.to_string_lossy())
}

/// # Safety
/// As above.
unsafe fn kept_text(text: *const c_char) -> &'static str {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned().leak()
}

function!(fn add_probe(_api, c"ssO", package: *const c_char, class: *const c_char, probe: api::Object) {
    doing(|walk| walk.plans.add_probe(kept_text(package), kept_text(class), kept(probe)))
});

function!(fn find_modules(api, c"OO", modules: api::Object, example: api::Object) {
    let users = with(|walk| {
        walk.plans.learn_from(Class(kept(example)));
        walk.find_modules(kept(modules))
    });
    list(users.into_iter().flatten().map(|name| api.share(name.pointer())))
});

function!(fn offer_variables(_api, c"sOO", name: *const c_char, module: api::Object, variables: api::Object) {
    doing(|walk| walk.offer_variables(Root::User, kept_text(name), kept(module), kept(variables)))
});

function!(fn offer_libraries(_api, c"") {
    doing(Walk::offer_libraries)
});

function!(fn offer_unreachable(_api, c"") {
    doing(|walk| walk.unreachable.begin())
});

function!(fn offer_root(_api, c"Ony", object: api::Object, root: usize, words: *const c_char) {
    asking(|walk| {
        let step = step(walk, words);
        walk.owner = 0;
        walk.offer_root(kept(object), ROOTS[root], |_| step)
    })
});

function!(fn offer(_api, c"OIy", object: api::Object, parent: HolderId, words: *const c_char) {
    asking(|walk| {
        let step = step(walk, words);
        walk.offer(kept(object), parent, step)
    })
});

function!(fn offer_attributes(_api, c"OI", object: api::Object, holder: HolderId) {
    doing(|walk| {
        let object = kept(object);
        let plan = walk.plans.of(object, &mut walk.names);
        walk.offer_attributes(object, holder, plan)
    })
});

function!(fn child(_api, c"Iy", parent: HolderId, words: *const c_char) {
    asking(|walk| {
        let step = step(walk, words);
        Some(walk.paths.child(parent, step, |_| false))
    })
});

function!(fn meet(_api, c"OIp", object: api::Object, holder: HolderId, is_expanded: c_int) {
    asking(|walk| walk.meet(kept(object), holder, is_expanded != 0))
});

function!(fn hide(_api, c"O", object: api::Object) {
    asking(|walk| walk.suspects.graph.met.insert(kept(object).address()).then_some(1))
});

function!(fn visit(_api, c"I", node: u32) {
    doing(|walk| {
        walk.suspects.graph.current = if node == 0 { walk.expanded } else { node };
        let met = walk.suspects.graph.get(node).and_then(|(address, holder)| Some((Object::at(address)?, holder)));
        if let Some((object, holder)) = met {
            walk.owner = object.class().0.address();
            walk.claim_with_pointees(object, holder, false);
        }
    })
});

function!(fn variables_of(api, c"O", frame: api::Object) {
    let earlier = with(|_| tracked::earlier_locals(Object::at(frame as usize)?)).flatten();
    earlier.into_iter().flat_map(Object::entries).for_each(|(_, value)| (api.Py_IncRef)(value.pointer()));
    (api.PyObject_GetAttrString)(frame, c"f_locals".as_ptr())
});

function!(fn read_stack(
    api, c"Onnny", frame: api::Object, variables: usize, depth: usize, root: usize, words: *const c_char
) {
    let iterators = with(|walk| {
        let (step, all) = (step(walk, words), Vec::from_iter(tracked::stack_words(kept(frame), variables, depth)));
        walk.unreachable.on_stacks.extend(all.iter().map(|word| (*word, (ROOTS[root], step))));
        let found = Vec::from_iter(all.into_iter().filter(|_| ROOTS[root] == Root::User).filter_map(tracked::iterator_at));
        walk.iterators.extend(found.iter().map(|iterator| iterator.address()));
        found
    });
    list(iterators.into_iter().flatten().map(|iterator| api.share(iterator.pointer())))
});

function!(fn claim_buffer(_api, c"IK", holder: HolderId, address: u64) {
    doing(|walk| walk.suspects.claim_buffer(holder, address as usize))
});

function!(fn claim_behind(_api, c"IOKK", holder: HolderId, object: api::Object, elements: u64, size: u64) {
    doing(|walk| walk.suspects.claim_behind(holder, object as usize, elements as usize, size))
});

function!(fn claim_sized(_api, c"IKKs", holder: HolderId, address: u64, size: u64, device: *const c_char) {
    let memory = CStr::from_ptr(device).to_str().ok().and_then(|name| name.parse().ok()).unwrap_or(Memory::Host);
    doing(|walk| walk.claim_sized(holder, address as usize, memory, size))
});

function!(fn mark_purpose(_api, c"Ks", address: u64, purpose: *const c_char) {
    let purpose = serde_json::from_value(CStr::from_ptr(purpose).to_string_lossy().into()).unwrap_or_default();
    doing(|walk| walk.stock.mark(address as usize, purpose))
});

function!(fn mark_shared(_api, c"K", address: u64) {
    doing(|walk| walk.stock.mark_shared(address as usize))
});

function!(fn current_node(_api, c"") {
    asking(|walk| Some(walk.suspects.graph.current))
});

function!(fn moment(_api, c"") {
    let when = with(|walk| walk.when).flatten().and_then(|when| serde_json::to_value(when).ok());
    text(when.as_ref().and_then(|when| when.as_str()).unwrap_or_default().to_owned())
});

function!(fn take_stock(api, c"s", spare: *const c_char) {
    let spare = Vec::from_iter(kept_text(spare).split(' ').filter_map(|id| id.parse().ok()));
    let chosen = with(|walk| walk.take_stock(&spare)).unwrap_or_default();
    list(chosen.into_iter().map(|(id, sharers, is_missed)| (api.Py_BuildValue)(c"INI".as_ptr(), id, numbers(sharers), u32::from(is_missed))))
});

function!(fn note_fault(_api, c"y", fault: *const c_char) {
    doing(|walk| walk.note_fault(CStr::from_ptr(fault).to_string_lossy().into_owned()))
});

function!(fn scan_if_needed(_api, c"K", native_bytes: u64) {
    asking(|walk| (walk.stopped.is_none() && walk.lacks_holders(native_bytes)).then(|| walk.scan()).and(Some(1)))
});

function!(fn leaked_sites(_api, c"") {
    let found = with(|walk| (walk.findings.reaches.clone(), walk.findings.natives_sites.clone()));
    let (reaches, tensors) = found.unwrap_or_default();
    let leaked = reaches.into_iter().filter(|reach| reach.from == Origin::LeakedObjects);
    numbers(leaked.flat_map(|reach| reach.blocks).map(|(site, _)| site).chain(tensors).map(|site| site.0))
});

function!(fn add_counts(_api, c"IKK", id: HolderId, objects: u64, items: u64) {
    let sum = |count: u32, more: u64| count.saturating_add(more.try_into().unwrap_or(u32::MAX));
    doing(|walk| {
        let holder = &mut walk.paths[id];
        (holder.objects, holder.items) = (sum(holder.objects, objects), sum(holder.items, items));
    })
});

function!(fn choose(api, c"sp", special: *const c_char, with_libraries: c_int) {
    let special = Vec::from_iter(kept_text(special).split(' ').filter_map(|id| id.parse().ok()));
    let chosen = with(|walk| walk.choose(&special, with_libraries != 0)).unwrap_or_default();
    list(chosen.into_iter().map(|choice| {
        let replaced = choice.replaced.map_or(-1, |site| i64::from(site.0));
        let (bytes, site) = choice.heaviest.map_or((0, 0), |(bytes, site)| (bytes, site.0));
        (api.Py_BuildValue)(c"IiLKI".as_ptr(), choice.id, c_int::from(choice.is_suspect), replaced, bytes, site)
    }))
});

function!(fn describe(api, c"I", id: HolderId) {
    let described = with(|walk| {
        let holder = walk.paths[id];
        let or_none = |object: Option<Object>| object.map_or(api.none, Object::pointer);
        let closed_by = match walk.unreachable.closed_by.get(&id) {
            Some((from, step)) => (api.Py_BuildValue)(c"IN".as_ptr(), *from, text(walk.names.spell(*step))),
            None => api.share(api.none),
        };
        (api.Py_BuildValue)(
            c"LiNOOIIiNN".as_ptr(),
            if holder.parent == NOBODY { -1 } else { i64::from(holder.parent) },
            ROOTS.iter().position(|root| *root == holder.root).unwrap_or(0) as c_int,
            text(walk.names.spell(holder.step)),
            or_none(Object::at(holder.first).map(|first| first.class().0)),
            or_none(Object::at(holder.owner)),
            holder.objects,
            holder.items,
            c_int::from(holder.is_container),
            numbers(walk.storage.get(&id).cloned().unwrap_or_default()),
            closed_by,
        )
    });
    described.unwrap_or_else(|| api.share(api.none))
});

function!(fn first_object(api, c"I", id: HolderId) {
    api.share(with(|walk| Object::at(walk.paths[id].first)).flatten().map_or(api.none, Object::pointer))
});

function!(fn stack_of(_api, c"I", site: u32) {
    let lines = recorder::in_copy().map(|recorder| {
        let (stacks, site) = (&recorder.stacks, recorder.ledger.sites.get(memcreep_format::SiteId(site)));
        let frames = stacks.python.lines(&stacks.tree, site.python.filter(|_| !site.driven));
        frames.map(|(function, line)| format!("{line} {}\n", function.file)).collect()
    });
    text(lines.unwrap_or_default())
});

function!(fn lines_run(_api, c"s", file: *const c_char) {
    static ALL: OnceLock<Map<&str, BTreeSet<u32>>> = OnceLock::new();
    let all = recorder::in_copy().map(|recorder| ALL.get_or_init(|| recorder.stacks.lines_run()));
    numbers(all.and_then(|all| all.get(&*CStr::from_ptr(file).to_string_lossy())).into_iter().flatten().copied())
});

// This one serves the job's own process too. Unlike `object.__dict__`, it runs no code of the object's class.
function!(fn attributes(api, c"O", object: api::Object) {
    let found = (api.PyObject_GenericGetDict)(object, null_mut());
    if found.is_null() {
        (api.PyErr_Clear)();
        return api.share(api.none);
    }
    found
});
