//! `memcreep_attach`, which `memcreep attach` has one of the job's threads call.
//!
//! That thread only starts another, and goes back to its work. The new one, the *keeper*, hooks the process, starts the
//! agent and waits. Once the lease is unlocked it undoes all that and ends, so nothing depends on how `memcreep attach`
//! does. The library stays loaded, as other threads may be inside a hook, and serves the next visit too.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use memcreep_format::attach::{Answer, Request};

use super::{cuda, linking};
use crate::agent::{self, late};
use crate::recorder::{self, access};
use crate::schedule::family::Family;
use crate::search::Searches;
use crate::settings::Settings;
use crate::sys::fs::{self, File};
use crate::sys::shared_markers::SharedMarkers;
use crate::sys::{signals, switch, symbols};

const PAUSE: Duration = Duration::from_millis(50);
/// The agent looks for new loops and threads this often.
const PAUSES_PER_LOOK: u32 = 20;
/// The last keeper may be waiting for the GIL, in order to leave.
const PAUSES_FOR_LAST_KEEPER: u32 = 100;

const ONLY_TENSORS: &str = "After attaching, memcreep sees the GPU tensors of PyTorch and TensorFlow. JAX's and CuPy's \
    arrays, and what CUDA's runtime takes for other libraries, are seen only under `memcreep run`.";

/// The process that has a keeper. A forked child has none.
static KEPT: AtomicU32 = AtomicU32::new(0);

/// # Safety
/// `request` is a terminated string.
#[unsafe(no_mangle)]
unsafe extern "C" fn memcreep_attach(request: *const c_char) {
    unsafe extern "C" {
        fn pthread_create(
            thread: *mut libc::pthread_t,
            attributes: *const c_void,
            start: unsafe extern "C-unwind" fn(*mut c_void) -> usize,
            argument: *mut c_void,
        ) -> libc::c_int;
    }
    // SAFETY: the caller's promise.
    let Ok(request) = serde_json::from_slice::<Request>(unsafe { CStr::from_ptr(request) }.to_bytes()) else { return };
    // The keeper inherits this mask, and so takes none of the job's signals.
    let (_signals, mut thread) = (signals::Deferred::begin(), 0);
    // SAFETY: the new thread owns the box, and nobody joins it.
    unsafe {
        if pthread_create(&mut thread, std::ptr::null(), keep, Box::into_raw(Box::new(request.clone())).cast()) == 0 {
            libc::pthread_detach(thread);
        } else {
            answer(&request, &Answer::Refused("it cannot start another thread".into()));
        }
    }
}

/// An interpreter that is shutting down ends any thread that asks for the GIL, by unwinding it.
unsafe extern "C-unwind" fn keep(request: *mut c_void) -> usize {
    // SAFETY: `memcreep_attach` gave up the box. The name is a terminated string.
    let request =
        unsafe { (libc::prctl(libc::PR_SET_NAME, c"memcreep".as_ptr()), Box::from_raw(request.cast::<Request>())).1 };
    signals::admit_glibcs_own();
    // A process that `memcreep run` has started goes on with its own recording.
    if request.inventory && !symbols::is_late() {
        answer(&request, &Answer::Attached { shared_markers: None });
        take_inventory();
        while File::is_locked(&request.lease) {
            std::thread::sleep(PAUSE);
        }
        answer(&request, &Answer::Left);
        return 0;
    }
    let own = std::process::id();
    if !(0..PAUSES_FOR_LAST_KEEPER).any(|_| KEPT.swap(own, SeqCst) != own || (std::thread::sleep(PAUSE), false).1) {
        answer(&request, &Answer::Refused("another `memcreep attach` is watching it".into()));
        return 0;
    }
    let (outcome, earlier) = begin(&request);
    answer(&request, &outcome);
    let is_attached = matches!(outcome, Answer::Attached { .. });
    for pauses in (0..).take_while(|_| switch::is_on() && File::is_locked(&request.lease)) {
        if pauses % PAUSES_PER_LOOK == 0 {
            late::look(&request);
            cuda::describe_cards();
        }
        if pauses == 0 && request.inventory {
            take_inventory();
        }
        // A job that waits, or allocates little, has no hook in which to notice a marker.
        if recorder::with(|recorder, _| recorder.poll() || recorder.wanted_search.is_some()) == Some(true) {
            late::follow_up();
        }
        std::thread::sleep(PAUSE);
    }
    let searches = leave();
    KEPT.store(0, SeqCst);
    if is_attached {
        answer(&request, &Answer::Left);
    }
    [earlier, searches].into_iter().for_each(Searches::wait);
    0
}

fn take_inventory() {
    recorder::with(|recorder, _| recorder.searches.inventories.wanted = Some(memcreep_format::When::Now));
    late::follow_up();
}

/// Also gives the searches of an earlier visit, if this is a forked child that has been left with one.
fn begin(request: &Request) -> (Answer, Searches) {
    let lease = recorder::with(|recorder, _| Some(recorder.settings.request.as_ref()?.lease == request.lease));
    if lease == Some(Some(true)) {
        return (Answer::Attached { shared_markers: None }, Searches::default());
    }
    let earlier = leave();
    if switch::is_off() {
        return (Answer::Refused("an earlier recording in it had to stop for good".into()), earlier);
    }
    let shared_markers = match &request.shared_markers {
        Some(address) => SharedMarkers::attach(address).map(|shared_markers| (shared_markers, address.clone())),
        None => SharedMarkers::create(),
    };
    signals::note_earlier_handlers();
    let family = Family::new(
        shared_markers.as_ref().map(|(shared_markers, _)| *shared_markers),
        request.shared_markers.is_none(),
    );
    // SAFETY: `leave` has uninstalled any earlier recording, and this is the only keeper.
    unsafe { access::install(Settings::from_request(request), family) };
    agent::load();
    linking::hook_new_libraries();
    if cuda::has_driver() {
        recorder::with(|recorder, _| recorder.writer.note(ONLY_TENSORS));
    }
    (Answer::Attached { shared_markers: shared_markers.map(|(_, address)| address) }, earlier)
}

fn leave() -> Searches {
    late::leave();
    let left = recorder::with(|recorder, _| {
        recorder.finish();
        (std::mem::take(&mut recorder.searches), recorder.schedule.family.shared_markers)
    });
    access::uninstall();
    linking::unhook_all();
    let (searches, shared_markers) = left.unwrap_or_default();
    // SAFETY: only the recorder used the shared markers, and it is gone unless recording had to stop.
    shared_markers
        .into_iter()
        .filter(|_| !switch::is_off())
        .for_each(|shared_markers| unsafe { shared_markers.detach() });
    searches
}

fn answer(request: &Request, answer: &Answer) {
    _ = fs::write_atomically(&request.answer, &serde_json::to_vec(answer).unwrap_or_default());
}
