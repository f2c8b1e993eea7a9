//! The functions with which the agent's walk claims blocks, and asks what the shim has recorded. For the copy only.

use std::ffi::{CString, c_char, c_int};
use std::fmt::Write;
use std::sync::Mutex;

use memcreep_format::{Origin, Reach, Stop};

use super::api::{Api, Object, function};
use crate::recorder;
use crate::search::allowance::Allowance;
use crate::search::graph::HolderId;
use crate::search::scan;
use crate::search::suspects::Suspects;
use crate::stack::python::members::{self, Member, OBJECT_SIZE, OBJECT_TYPE, TYPE_BASIC_SIZE, field};
use crate::sys::pages;

struct Search {
    suspects: Suspects,
    allowance: Allowance,
    stopped: Option<Stop>,
    reaches: Vec<Reach>,
}

static SEARCH: Mutex<Option<Search>> = Mutex::new(None);

pub fn begin(mut suspects: Suspects, allowance: Allowance) {
    suspects.index();
    _ = SEARCH
        .lock()
        .map(|mut search| *search = Some(Search { suspects, allowance, stopped: None, reaches: Vec::new() }));
}

pub fn stopped() -> Option<Stop> {
    with_search(|search| search.stopped)
}

/// Scans for pointers to the unclaimed blocks. `is_extensions` tells the holders of extensions' objects, under Python.
///
/// # Safety
/// This is the copy.
pub unsafe fn scan_pointers(is_extensions: Option<&dyn Fn(HolderId) -> bool>) {
    with_search(|Search { suspects, reaches, allowance, .. }| {
        let met = is_extensions.map(|is_extensions| scan::Met { objects: suspects.graph.objects(), is_extensions });
        // SAFETY: the caller's promise.
        let found =
            unsafe { recorder::in_copy().map(|it| scan::run(&it.ledger, suspects.unclaimed(), met, allowance)) };
        *reaches = found.unwrap_or_default();
    })
}

pub fn reaches() -> Vec<Reach> {
    with_search(|search| search.reaches.clone())
}

fn with_search<R: Default>(work: impl FnOnce(&mut Search) -> R) -> R {
    SEARCH.lock().ok().and_then(|mut search| search.as_mut().map(work)).unwrap_or_default()
}

fn with_suspects<R: Default>(work: impl FnOnce(&mut Suspects) -> R) -> R {
    with_search(|search| work(&mut search.suspects))
}

/// # Safety
/// The GIL is held.
unsafe fn text(api: &Api, text: String) -> Object {
    // SAFETY: the caller's promise, and the string is terminated.
    unsafe { (api.Py_BuildValue)(c"s".as_ptr(), CString::new(text).unwrap_or_default().as_ptr()) }
}

pub unsafe extern "C" fn visit(_: Object, object: Object) -> Object {
    with_suspects(|suspects| suspects.graph.visit(object as usize));
    // SAFETY: the GIL is held.
    unsafe { Api::get().share(Api::get().none) }
}

function!(pub fn refer(api, c"Oi", object: Object, holder: c_int) {
    with_suspects(|suspects| suspects.graph.refer(object as usize, u32::try_from(holder).ok()));
    api.share(api.none)
});

function!(pub fn claim(api, c"IOp", holder: u32, object: Object, owns_small: c_int) {
    const MOST_WORDS: usize = 32;
    let object = object as usize;
    let words = field::<usize>(field(object, OBJECT_TYPE.offset()), TYPE_BASIC_SIZE.offset()) / 8;
    // An object may run on into the next page. But a compact string is shorter than its type says, and there may be none.
    let (words, next_page) = (words.min(MOST_WORDS), pages::round_up(object + 1));
    let in_page = (next_page - object) / 8;
    let words = if words <= in_page || pages::is_readable(next_page) { words } else { in_page };
    with_suspects(|suspects| {
        suspects.claim_object(holder, object);
        for word in OBJECT_SIZE.offset() / 8..words {
            suspects.claim_pointee(holder, field(object, word * 8), owns_small != 0);
        }
    });
    api.share(api.none)
});

function!(pub fn claim_buffer(api, c"IK", holder: u32, address: u64) {
    with_suspects(|suspects| suspects.claim_buffer(holder, address as usize));
    api.share(api.none)
});

function!(pub fn claim_behind(api, c"IOK", holder: u32, object: Object, size: u64) {
    with_suspects(|suspects| suspects.claim_behind(holder, object as usize, size));
    api.share(api.none)
});

function!(pub fn claimed(api, c"") {
    let mut lines = String::new();
    for (id, holder) in with_suspects(Suspects::describe) {
        _ = write!(lines, "{id},{},{},", holder.spread, holder.retained.unwrap_or(-1.0));
        holder.shared_with.iter().for_each(|other| _ = write!(lines, "{other} "));
        for ((site, bytes), ages) in holder.blocks.iter().zip(&holder.ages) {
            _ = write!(lines, ",{} {bytes} {ages}", site.0);
        }
        lines.push('\n');
    }
    text(api, lines)
});

function!(pub fn lingering(api, c"") {
    let [claimable, native, claimed] = with_suspects(|suspects| suspects.lingering());
    (api.Py_BuildValue)(c"KKK".as_ptr(), claimable, native, claimed)
});

function!(pub fn shared_bytes(api, c"") {
    // The walk keeps one reference to each object that it has met, and so keeps it alive.
    let count = |object| members::references(object).saturating_sub(1);
    let shared = with_suspects(|suspects| suspects.graph.bytes_with_unknown_referrers(count)) as u64;
    (api.Py_BuildValue)(c"K".as_ptr(), shared)
});

function!(pub fn scan(api, c"y", flags: *const c_char) {
    let flags = std::ffi::CStr::from_ptr(flags).to_bytes();
    scan_pointers(Some(&|holder| flags.get(holder as usize) == Some(&b'1')));
    let ids = reaches().into_iter().filter_map(|it| if let Origin::Object(id) = it.from { Some(format!("{id} ")) } else { None });
    text(api, ids.collect())
});

function!(pub fn leaked_sites(api, c"") {
    let leaked = reaches().into_iter().filter(|reach| reach.from == Origin::LeakedObjects);
    text(api, leaked.flat_map(|reach| reach.blocks).map(|(site, _)| format!("{} ", site.0)).collect())
});

function!(pub fn has_copied_pages(api, c"") {
    (api.Py_BuildValue)(c"i".as_ptr(), c_int::from(with_suspects(|suspects| suspects.has_copied_pages())))
});

function!(pub fn has_room(api, c"") {
    let stopped = with_search(|search| {
        search.stopped = search.stopped.or_else(|| search.allowance.check());
        search.stopped
    });
    (api.Py_BuildValue)(c"i".as_ptr(), c_int::from(stopped.is_none()))
});

function!(pub fn storage_site(api, c"On", container: Object, word: usize) {
    let storage: usize = field(container as usize, Member(word * 8).offset());
    // In a free-threaded build a list's array comes after its length.
    let with_length = members::is_free_threaded().then(|| storage.wrapping_sub(8));
    let site = with_suspects(|suspects| suspects.site_at(storage).or_else(|| suspects.site_at(with_length?)));
    (api.Py_BuildValue)(c"L".as_ptr(), site.map_or(-1, |site| i64::from(site.0)))
});

function!(pub fn stack_of(api, c"I", site: u32) {
    let lines = recorder::in_copy().map(|recorder| {
        let (stacks, site) = (&recorder.stacks, recorder.ledger.sites.get(memcreep_format::SiteId(site)));
        let frames = stacks.python.lines(&stacks.tree, site.python.filter(|_| !site.driven));
        frames.map(|(function, line)| format!("{line} {}\n", function.file)).collect()
    });
    text(api, lines.unwrap_or_default())
});

function!(pub fn lines_run(api, c"s", file: *const c_char) {
    let file = std::ffi::CStr::from_ptr(file).to_string_lossy();
    let lines = recorder::in_copy().map(|recorder| recorder.stacks.lines_run(&file).map(|it| format!("{it} ")).collect());
    text(api, lines.unwrap_or_default())
});
