//! The sentences for each cause and each fix.

use super::{path, unit};
use crate::analysis::causes::{Cause, Container, Cycle, Fix, Keeper, Library};
use crate::analysis::growth::Pattern;
use crate::analysis::leak::Leak;
use crate::units::{Bytes, counted};

pub fn explanation(leak: &Leak) -> String {
    let known = leak.known.map(|known| {
        let certainty = if known.reproduced { "a known leak" } else { "a leak that was reported" };
        format!(" This looks like {certainty} in {} ({}). {}", known.package, known.report, known.explanation)
    });
    let is_told = matches!(leak.cause, Cause::GrowingContainer(..)) || leak.known.is_some();
    let library = leak.library.as_ref().filter(|_| leak.is_librarys_fault && !is_told);
    let whose = library.map(|library| format!(" That happens inside {}.", versioned(library)));
    let inside = leak.library.as_ref().filter(|_| whose.is_none() && leak.cause.library().is_none() && !is_told);
    let place = match (leak.feature, inside.map(versioned)) {
        (Some(feature), Some(library)) => format!(" That happens in {library}, under {feature}."),
        (Some(feature), None) => format!(" That happens under {feature}."),
        (None, _) => String::new(),
    };
    of_cause(leak) + &place + &whose.unwrap_or_default() + &known.unwrap_or_default()
}

fn of_cause(leak: &Leak) -> String {
    let when = match leak.growth.pattern {
        Pattern::Periodic => "again and again".into(),
        Pattern::Doubling => "whenever it is full".into(),
        _ => format!("in every {}", unit(&leak.unit)),
    };
    let library = &leak.library;
    let named = library.as_ref().map(versioned).unwrap_or_default();
    let fixed = match &leak.cause {
        Cause::GrowingContainer(name, container) => {
            let whose = if library.is_some() { format!(" It belongs to {named}.") } else { String::new() };
            return growing(&path::name(name), *container, &when) + &whose;
        }
        Cause::LibraryLeak { keeper: Keeper::Holder, .. } => {
            return format!("The holder is inside {named}, not in your code.");
        }
        Cause::LibraryLeak { keeper: Keeper::Nothing, .. } => {
            let finding = "allocates these blocks, and no pointer to them was found";
            return format!("{named} {finding}, so its native code has probably lost them.");
        }
        Cause::NativeCache(_) => {
            let whose =
                library.as_ref().map_or("Native code".into(), |it| format!("The native code of {}", versioned(it)));
            return format!("{whose} probably keeps these blocks, in a cache or a table: its pointers lead to them.");
        }
        Cause::LeakedReference(_) => {
            let whose = library.as_ref().map_or(String::new(), |it| format!(" The call goes to {}.", versioned(it)));
            let guess = "so an extension has probably taken references to them and never dropped those";
            return format!("These Python objects are alive though nothing points to them, {guess}.{whose}");
        }
        Cause::LibraryLeak { keeper: Keeper::Unknown, .. } => {
            let finding = "allocates these blocks and no Python object was found to own them";
            return format!("{named} {finding}, so its native code probably keeps them.");
        }
        Cause::ProcessesPileUp => {
            return format!("More processes are started {when}, and the earlier ones still run. No one of them grows.");
        }
        Cause::TasksPileUp => {
            return format!("More tasks are started {when}. The earlier ones never end, and each keeps its variables.");
        }
        Cause::ThreadsPileUp => {
            return format!(
                "More threads are started {when}. The earlier ones never end, and each keeps its variables."
            );
        }
        Cause::ModelsInLoop(framework) => {
            let (builder, name) = (framework.models.as_ref().map_or("", |models| models.builder), framework.name);
            return format!("A new {builder} model is built {when}, and {name} keeps parts of the old ones.");
        }
        Cause::SwitchedOn(_, advice)
        | Cause::NotebookHistory(advice)
        | Cause::PinnedCache(advice)
        | Cause::Retracing(advice) => advice.explanation,
        Cause::AllocatorRetention { in_arenas: true } => {
            "The program has freed this memory, but malloc gives threads heaps of their own, and each keeps its peak."
        }
        Cause::DriverGrowth => {
            "The GPU driver's count of this process grows beyond all that it was seen to allocate. CUDA graphs, loaded \
             kernels and the driver's own pools take memory in that way."
        }
        Cause::ReferenceCycle(Cycle::ThroughHook) => {
            "A saved-tensor hook packs an operation's output as it is, so the output and its graph keep each other alive. \
             The garbage collector cannot see that cycle."
        }
        Cause::AllocatorRetention { in_arenas: false } => {
            "The program has freed this memory, but malloc cannot use it again: small blocks that stay alive split it \
             into holes."
        }
        Cause::SharedFiles => {
            "These files in shared memory are closed but never unlinked. They are in no process's resident size, and \
             still count against the machine's or the container's memory."
        }
        Cause::AutogradGraph { is_chain: true } => {
            "Each new value is computed from the last with autograd on, so it holds the graph of every step so far."
        }
        Cause::AutogradGraph { is_chain: false } => {
            "Each kept tensor still has its grad_fn, and with it the graph of its step."
        }
        Cause::CopyOnWrite { of_objects: false } => {
            "A forked worker gets its own copy of each page that it writes to. Few small objects are on these pages, so the \
             workers probably write into a large buffer from before the fork."
        }
        Cause::CopyOnWrite { of_objects: true } => {
            "Reading a Python object writes its reference count, so each forked worker slowly copies the whole collection."
        }
        Cause::ExceptionTraceback => {
            "Each kept exception has a traceback, which holds every local variable of the functions that it passed through."
        }
        Cause::FiguresNotClosed => "pyplot keeps every figure that it makes until the figure is closed.",
        Cause::Fragmentation => {
            "The kept tensors are tiny, but each sits in space that a large one freed, so malloc cannot reuse that space."
        }
        Cause::GraphGrowth => "The loop adds operations to the TensorFlow graph, which never drops any.",
        Cause::HookNotRemoved => {
            "A new hook is registered each time, and every old one stays, with all that it refers to."
        }
        Cause::MissingNoGrad { is_certain: false } => {
            "These results were computed with autograd on, and each holds every activation of its pass. Either backward \
             is not called on them, or it is called with retain_graph=True."
        }
        Cause::RetainedGraph => {
            "Backward is told to retain the graph, so it frees nothing, and each kept result holds every activation of \
             its pass."
        }
        Cause::MissingNoGrad { is_certain: true } => {
            "These results were computed with autograd on and never went through backward, so each holds every \
             activation of its pass."
        }
        Cause::NativeLeak { keeper: Keeper::Nothing, .. } => {
            "No pointer to these blocks was found, so the native code that allocates them has probably lost them."
        }
        Cause::NativeLeak { in_python: true, .. } => {
            "Native code allocates these blocks, and no Python object owns them."
        }
        Cause::NativeLeak { in_python: false, .. } => "These blocks are allocated and not released.",
        Cause::NativeReferences => {
            "No Python variable reaches these objects. Native code holds references to them, or forgot to drop some."
        }
        Cause::ReferenceCycle(Cycle::Hidden) => {
            "A custom autograd Function keeps its outputs on ctx, and they refer back to it. The garbage collector \
             cannot see that cycle."
        }
        Cause::ReferenceCycle(Cycle::ThroughGradient) => {
            "Only native code refers to these tensors. Backward keeps its graph, so each is probably in a cycle with its \
             .grad, which the garbage collector cannot see."
        }
        Cause::ReferenceCycle(Cycle::CollectedTooSeldom) => {
            "These objects refer to each other, and the garbage collector runs too seldom: it counts objects, not bytes."
        }
        Cause::ReferenceCycle(Cycle::CollectorIsOff) => {
            "These objects refer to each other, and the garbage collector is switched off."
        }
        Cause::UnboundedCache => {
            "The cache keeps meeting new arguments, and keeps each with its result. Tensors and most objects are equal \
             only to themselves."
        }
        Cause::ViewPinsBase => {
            "What is kept is a small view, and it holds the whole of the memory that it was cut from."
        }
        Cause::Unknown { was_searched: true } => "No growing variable was found to own these blocks.",
        Cause::Unknown { was_searched: false } => {
            "What keeps these blocks is unknown: no holder search gave a result after the growth showed."
        }
    };
    fixed.into()
}

fn growing(name: &str, container: Container, when: &str) -> String {
    match container {
        Container::Plain => format!("`{name}` grows {when} and is never emptied."),
        Container::Table => format!("`{name}` gains entries {when}, and they stay."),
        Container::Backlog => format!("`{name}` is filled faster than it is emptied."),
        Container::Metric => "The metric keeps the inputs of every update until it is reset.".into(),
        Container::Queue => "The queue is filled faster than it is emptied.".into(),
        Container::SharedBatches => {
            growing(name, Container::Plain, when)
                + " Batches from DataLoader workers live in shared memory, and each holds a file descriptor."
        }
        Container::Replay => "itertools.cycle saves every item that it has given, to give them again.".into(),
        Container::ExitFunctions => {
            "atexit keeps each function that it is given, and that function's object, until the process ends.".into()
        }
        Container::TooLarge(bound) => format!(
            "`{name}` is bounded, but its {} will take about {}, and that does not fit.",
            counted(bound.items, "item"),
            Bytes(bound.bytes)
        ),
        Container::Replaced => format!("`{name}` is replaced by a larger one {when}."),
    }
}

fn installed_name(library: &Library) -> &str {
    library.distribution.as_ref().unwrap_or(&library.package)
}

fn versioned(library: &Library) -> String {
    let name = installed_name(library);
    library.version.as_ref().map_or(name.into(), |version| format!("{name} {version}"))
}

pub fn fix(leak: &Leak) -> String {
    let others = Vec::from_iter(leak.also_held_by.iter().map(|other| format!("`{}`", path::name(&other.name()))));
    let too = format!(" The same objects are in {}, which must let go too.", others.join(" and "));
    let library = leak.library.as_ref().filter(|_| leak.is_librarys_fault);
    let general = || match library.map(installed_name) {
        Some(name) if !matches!(leak.fix, Fix::AskTheLibrary) => format!(
            "This needs a change in {name}: try its newest version, or send this report to its maintainers. For them: {}",
            remedy(leak)
        ),
        _ => remedy(leak),
    };
    leak.known.map_or_else(general, |known| known.cure.clone()) + if others.is_empty() { "" } else { &too }
}

fn remedy(leak: &Leak) -> String {
    match &leak.fix {
        Fix::Cure(cure) => (*cure).into(),
        Fix::AskTheLibrary => format!(
            "Look for a method of {} that resets or releases this state, and try its newest version. If neither helps, \
             send this report to its maintainers.",
            leak.library.as_ref().map_or("the library", installed_name)
        ),
        Fix::CallTheOwner(owner, method) => {
            format!("Drop what you no longer need with the owner's own method: {method}() of `{}`.", path::short(owner))
        }
        Fix::DrainFaster(name) => format!(
            "Remove items from `{}` as fast as they come, or bound its length and have the producer wait.",
            path::name(name)
        ),
        Fix::BoundTheCache => {
            "Remove the cache, give it a small maxsize, or key it on plain values that repeat.".into()
        }
        Fix::BoundTheNativeTable => "Bound that table, or free its entries once they are no longer needed.".into(),
        Fix::DropTheReference => "Find the extension that makes these objects or is passed them, and try its newest \
            version. If it is your own, it lacks a Py_DECREF."
            .into(),
        Fix::BoundTheQueue => {
            "Bound the queue with maxsize, so that the producer waits, or drop what nobody reads.".into()
        }
        Fix::BoundTheTasks => "Limit the tasks that wait: take a Semaphore before each submit and release it when the \
            task is done, or call result() on an earlier future first."
            .into(),
        Fix::RemoveEachEntry(name) => format!(
            "Remove each entry of `{}` once it is no longer needed, with pop or del, or bound its size.",
            path::name(name)
        ),
        Fix::ResetTheObject(name) => {
            format!("Reset `{}` with a method of its own once you have used it, or make a new one.", path::name(name))
        }
        Fix::EndTheTasks => "Cancel each task once its work is over, or give what it waits for a timeout, with \
            asyncio.wait_for."
            .into(),
        Fix::BreakTheCycle => {
            "Break the cycle, with a weakref for the reference back, or call gc.collect() every so often.".into()
        }
        Fix::Clear(name) => format!(
            "Clear `{}` once you have used it, bound its length, or keep only a summary of each item.",
            path::name(name)
        ),
        Fix::Collect => {
            "Call gc.collect() every so often, or break the cycle with a weakref for the reference back.".into()
        }
        Fix::CopyTheView(method) => format!("Keep a copy of the part that you need, with {method} or .tolist()."),
        Fix::EndTheProcesses => {
            "Start them once and reuse them, or stop them when their work is done: with the close() \
            of their pool or owner, or with terminate() and join()."
                .into()
        }
        Fix::EndTheThreads => {
            "Start the thread once and reuse it, or tell it to stop and join() it. One that waits on \
            a full queue never ends by itself."
                .into()
        }
        Fix::ReturnFreeSpace => {
            "Keep a copy of the small part that you need, and let the large block go. Or have malloc \
            return the holes: call ctypes.CDLL(None).malloc_trim(0) now and then, or set MALLOC_MMAP_THRESHOLD_=32768."
                .into()
        }
        Fix::Unlink => "Call unlink() on each segment, or remove its file, once no process needs it.".into(),
        Fix::FindTheExtension => {
            "Look for the extension that these objects are passed to, and for the call that frees what it keeps.".into()
        }
        Fix::FollowTheResult => {
            "Follow the result of the allocating line to where it is stored, and see that it is released.".into()
        }
        Fix::Free(function) => {
            format!(
                "Free each block once it is no longer needed, with {function} or the library's own function for it."
            )
        }
        Fix::KeepNumbersOfBatches(name) => format!(
            "Keep only the numbers that you need from each batch, or clear `{}` once you have used it.",
            path::name(name)
        ),
        Fix::KeepPlainNumbers => "Keep plain numbers (.item() or .tolist()) in place of small tensors, or write them \
            into one tensor made before the loop."
            .into(),
        Fix::KeepText => {
            "Keep text, such as str(error) or traceback.format_exc(), in place of the exception or its traceback."
                .into()
        }
        Fix::LimitTheArenas => "Set MALLOC_ARENA_MAX=2 in the job's environment, or use fewer threads.".into(),
        Fix::LoopAgain => "Remove itertools.cycle, and start the loader again when it ends: \
            `while True: yield from loader`."
            .into(),
        Fix::Unregister => "Call atexit.unregister() with the same function when you are done with the object.".into(),
        Fix::LowerTheBound(name) => {
            format!("Lower the bound on `{}`, or keep less of each item.", path::name(name))
        }
        Fix::ShareTheBuffer => {
            "Have the workers write to a copy of the part that they need. If the writes are to last, \
            put the buffer in shared memory before the fork, with multiprocessing.shared_memory or share_memory_()."
                .into()
        }
        Fix::Shorten(name) => {
            format!(
                "Reset `{}` once you have used it, limit it to its latest part, or write it to disk.",
                path::name(name)
            )
        }
        Fix::UseOneArray => "Hold the records in one numpy array (not of dtype object), one tensor or an Arrow table, \
            in place of many Python objects."
            .into(),
    }
}
