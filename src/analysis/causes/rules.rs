//! One rule for each cause. A rule looks at roles, types and libraries' frames, never at a name that the user chose.

use std::collections::BTreeMap;

use memcreep_format::{Kind, Link, Memory, Place, Role, Root, Step};

use super::{Cause, Container, Cycle, Diagnosis, Evidence, Fix, Shape, leads_to, owners};
use crate::analysis::growth::Fate;
use crate::analysis::holders::Anchor;
use crate::analysis::thresholds::{SUBSTANTIAL, TRACE};
use crate::knowledge::{self, FRAMEWORKS, cuda, ipython, matplotlib, pytorch, tensorflow};
use memcreep_format::package_of;

/// The first rule that fits wins, so the specific ones come first.
const RULES: &[fn(&Evidence) -> Option<Diagnosis>] = &[
    beside_live_blocks,
    shared_files,
    threads_pile_up,
    tasks_pile_up,
    notebook_history,
    models_in_loop,
    retracing,
    graph_growth,
    figures_not_closed,
    reference_cycle,
    exception_traceback,
    hook_not_removed,
    unbounded_cache,
    view_pins_base,
    missing_no_grad,
    autograd_graph,
    pinned_cache,
    native_cache,
    leaked_reference,
    library_leak,
    growing_container,
    native_leak,
];

pub fn diagnose(evidence: &Evidence) -> Diagnosis {
    let unknown = || found(Cause::Unknown { was_searched: evidence.search.is_some() }, Fix::FollowTheResult);
    RULES.iter().find_map(|rule| rule(evidence)).unwrap_or_else(unknown)
}

fn found(cause: Cause, fix: Fix) -> Diagnosis {
    Diagnosis { cause, fix, names_holder: true }
}

fn beside_live_blocks(evidence: &Evidence) -> Option<Diagnosis> {
    match evidence.shape {
        Shape::Live => None,
        Shape::Children => Some(found(Cause::ProcessesPileUp, Fix::EndTheProcesses)),
        Shape::Retained => Some(found(Cause::AllocatorRetention { in_arenas: false }, Fix::ReturnFreeSpace)),
        Shape::InArenas => Some(found(Cause::AllocatorRetention { in_arenas: true }, Fix::LimitTheArenas)),
        Shape::InDriver => Some(found(Cause::DriverGrowth, Fix::Cure(cuda::REUSE_GRAPHS_AND_KERNELS))),
        Shape::Fragmented => Some(found(Cause::Fragmentation, Fix::KeepPlainNumbers)),
        Shape::Copied => Some(found(Cause::CopyOnWrite { of_objects: true }, Fix::UseOneArray)),
        Shape::Overwritten => Some(found(Cause::CopyOnWrite { of_objects: false }, Fix::ShareTheBuffer)),
    }
}

fn shared_files(evidence: &Evidence) -> Option<Diagnosis> {
    (evidence.share(|site| site.kind == Kind::File) > 0.5).then(|| found(Cause::SharedFiles, Fix::Unlink))
}

/// Threads pile up, and the memory is in their variables, on their stacks, or in the standard library's list of them.
fn threads_pile_up(evidence: &Evidence) -> Option<Diagnosis> {
    let is_theirs = match (evidence.holder, &evidence.anchor) {
        (Some(holder), _) => match &holder.path[0].step {
            Step::Global { module, .. } => module.as_deref() == Some("threading"),
            step => matches!(step, Step::Local { .. }) && holder.path[0].objects > 1,
        },
        (None, Some(Anchor::Held(path, _))) => path.steps == [Step::Link(Link::Thread)],
        _ => evidence.share(|site| site.stack.calls(&[("/threading.py", "_bootstrap")])) > 0.5,
    };
    (is_theirs && evidence.threads.is_some()).then(|| found(Cause::ThreadsPileUp, Fix::EndTheThreads))
}

fn tasks_pile_up(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.holder?.tasks().map(|_| found(Cause::TasksPileUp, Fix::EndTheTasks))
}

/// A variable that a user gave one of the shell's names has the line that stores into it.
fn notebook_history(evidence: &Evidence) -> Option<Diagnosis> {
    let in_shell = evidence.process.packages.contains_key(ipython::PACKAGE) && !evidence.is_stored_by_user();
    let advice = evidence.holder.filter(|_| in_shell)?.path.iter().rev().find_map(|it| ipython::history(&it.step))?;
    Some(found(Cause::NotebookHistory(advice), Fix::Cure(advice.cure)))
}

fn models_in_loop(evidence: &Evidence) -> Option<Diagnosis> {
    let is_kept_by_user = evidence.is_stored_by_user() && evidence.holder.is_some_and(|it| it.root == Root::User);
    FRAMEWORKS.iter().filter(|_| !is_kept_by_user).find_map(|framework| {
        let models = framework.models.as_ref()?;
        (evidence.share(|site| site.stack.calls(models.make_weights)) >= TRACE).then(|| Diagnosis {
            names_holder: evidence.holder_with(Role::Operations).is_some() && (models.share_a_graph)(evidence.process),
            ..found(Cause::ModelsInLoop(framework), Fix::Cure((models.cure)(evidence.process)))
        })
    })
}

fn retracing(evidence: &Evidence) -> Option<Diagnosis> {
    let function = evidence.holder_as(Role::Traces).map(|holder| holder.last());
    let tracings = FRAMEWORKS.iter().filter_map(|framework| framework.tracing.as_ref());
    let tracing = tracings.filter(|_| function.is_some() || !evidence.is_stored_by_user()).find(|tracing| {
        function.is_some_and(|function| function.type_name.contains(tracing.type_name))
            || evidence.share(|site| site.stack.calls(&[tracing.tracer])) > tracing.least_share
    })?;
    let in_control_flow =
        tracing.of_control_flow.as_ref().filter(|(calls, _)| evidence.share(|it| it.stack.calls(calls)) > 0.5);
    let of_many = in_control_flow.map_or(&tracing.of_many, |(_, advice)| advice);
    let advice = if function.is_some() { &tracing.of_one_function } else { of_many };
    Some(Diagnosis { names_holder: function.is_some(), ..found(Cause::Retracing(advice), Fix::Cure(advice.cure)) })
}

fn graph_growth(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.holder_as(Role::Operations).map(|_| found(Cause::GraphGrowth, Fix::Cure(tensorflow::BUILD_ONCE)))
}

fn figures_not_closed(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.holder_with(Role::Figure).filter(|holder| holder.root == Root::Library)?;
    Some(found(Cause::FiguresNotClosed, Fix::Cure(matplotlib::CLOSE_THE_FIGURE)))
}

fn reference_cycle(evidence: &Evidence) -> Option<Diagnosis> {
    let holder = evidence.holder.filter(|holder| matches!(holder.root, Root::Garbage | Root::Native))?;
    // A context also has what was given to `save_for_backward`, which is no mistake of the Function's.
    let is_on_context = holder
        .steps()
        .zip(holder.steps().skip(1))
        .any(|(owner, member)| owner.role == Some(Role::Context) && matches!(member.step, Step::Attribute(_)));
    let (cycle, fix) = match holder.root {
        _ if is_on_context => (Cycle::Hidden, Fix::Cure(pytorch::SAVE_FOR_BACKWARD)),
        Root::Native if holder.last().role == Some(Role::Tensor) && evidence.retaining_call().is_some() => {
            (Cycle::ThroughGradient, Fix::Cure(pytorch::UNTIE_THE_GRADIENT))
        }
        Root::Native if holder.passes(Role::Packed) => (Cycle::ThroughHook, Fix::Cure(pytorch::DETACH_IN_THE_HOOK)),
        Root::Native => return None,
        _ if evidence.search?.collector_enabled => (Cycle::CollectedTooSeldom, Fix::BreakTheCycle),
        _ => (Cycle::CollectorIsOff, Fix::Collect),
    };
    Some(found(Cause::ReferenceCycle(cycle), fix))
}

fn exception_traceback(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.holder_with(Role::Exception).map(|_| found(Cause::ExceptionTraceback, Fix::KeepText))
}

fn hook_not_removed(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.holder_as(Role::Hooks).map(|_| found(Cause::HookNotRemoved, Fix::Cure(pytorch::REMOVE_THE_HOOK)))
}

fn unbounded_cache(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.holder_as(Role::Cache).filter(|_| evidence.is_stored_by_a_line() && evidence.bound.is_none())?;
    Some(found(Cause::UnboundedCache, Fix::BoundTheCache))
}

fn view_pins_base(evidence: &Evidence) -> Option<Diagnosis> {
    let mut views = evidence.holder_with(Role::ViewBase)?.steps().filter(|step| step.sample.is_some());
    let framework = views.find_map(|view| knowledge::of_package(view.package.as_deref()?));
    Some(found(Cause::ViewPinsBase, Fix::CopyTheView(framework.map_or(".copy()", |framework| framework.copy))))
}

/// A chain of states is one graph that grows. Here each result has a graph of its own, or is summed into a scalar, and
/// backward has not freed what it saved: it was not called, or was told to retain the graph.
fn missing_no_grad(evidence: &Evidence) -> Option<Diagnosis> {
    // Where only native code has the results, nothing shows that the job meant to keep them.
    let holder = evidence.holder_with(Role::Saved).filter(|holder| holder.root != Root::Native)?;
    let is_scalar = holder.sample().is_some_and(|sample| sample.shape.is_empty());
    let is_chain = evidence.holder_as(Role::Graph).is_some();
    let calls = &evidence.search.filter(|_| !is_chain || is_scalar)?.graphs_retained;
    Some(match calls.is_empty() {
        true => found(Cause::MissingNoGrad { is_certain: true }, Fix::Cure(pytorch::NO_GRAD)),
        false if evidence.share(|site| calls.iter().any(|call| leads_to(site, call))) > 0.5 => {
            found(Cause::RetainedGraph, Fix::Cure(pytorch::RELEASE_THE_GRAPH))
        }
        false => found(Cause::MissingNoGrad { is_certain: false }, Fix::Cure(pytorch::KEEP_WITHOUT_GRAPH)),
    })
}

fn autograd_graph(evidence: &Evidence) -> Option<Diagnosis> {
    let holder = evidence.holder_with(Role::Graph).filter(|holder| holder.root != Root::Native)?;
    let tensor = holder.steps().take_while(|step| step.role != Some(Role::Graph)).last()?;
    let is_chain = evidence.holder_as(Role::Graph).is_some();
    let cure = match tensor.sample.as_ref().is_some_and(|sample| sample.shape.iter().all(|length| *length == 1)) {
        true => pytorch::KEEP_THE_NUMBER,
        false if is_chain => pytorch::DETACH_THE_STATE,
        false => pytorch::DETACH_EACH,
    };
    Some(found(Cause::AutogradGraph { is_chain }, Fix::Cure(cure)))
}

fn pinned_cache(evidence: &Evidence) -> Option<Diagnosis> {
    evidence
        .search
        .filter(|search| search.thorough && evidence.memory == Memory::Pinned && evidence.holder.is_none())?;
    let advice = knowledge::of_package(allocating_package(evidence)?)?.pinned_cache.as_ref()?;
    Some(found(Cause::PinnedCache(advice), Fix::Cure(advice.cure)))
}

fn native_cache(evidence: &Evidence) -> Option<Diagnosis> {
    let Some(Anchor::Held(_, package)) = &evidence.anchor else { return None };
    let library = package.as_deref().or_else(|| allocating_package(evidence)).map(|package| evidence.library(package));
    let fix = if library.is_some() { Fix::AskTheLibrary } else { Fix::BoundTheNativeTable };
    Some(found(Cause::NativeCache(library), fix))
}

fn leaked_reference(evidence: &Evidence) -> Option<Diagnosis> {
    evidence.anchor.as_ref().filter(|anchor| **anchor == Anchor::LeakedObjects)?;
    let library = suspect_call(evidence).and_then(|(_, package)| package).map(|package| evidence.library(package));
    Some(found(Cause::LeakedReference(library), Fix::DropTheReference))
}

/// The call that has probably leaked references, with its package: the one that made the objects, if they are passed to
/// no other, or else the only one that they are passed to.
pub fn suspect_call<'a>(evidence: &Evidence<'a>) -> Option<(Place, Option<&'a str>)> {
    let (heaviest, _) = evidence.sites.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let made_at = heaviest.stack.user_frame()?.place();
    let calls = evidence.search?.passed_on.iter().filter(|call| call.made_at == made_at);
    let (own, later): (Vec<_>, Vec<_>) = calls.partition(|call| call.at == made_at);
    let maker = heaviest.stack.packages().last().or_else(|| own.first()?.package.as_deref());
    // Everyone's arrays come from the frameworks.
    let may_have_leaked = maker.is_some_and(|package| knowledge::of_package(package).is_none());
    match &later[..] {
        [] => maker.map(|package| (made_at, Some(package))),
        [call] if !may_have_leaked => Some((call.at.clone(), call.package.as_deref())),
        _ => None,
    }
}

/// The memory is held inside a framework, or inside a library where the statement that stores it was not found.
fn library_leak(evidence: &Evidence) -> Option<Diagnosis> {
    let package = match evidence.holder {
        Some(holder) if evidence.is_stored_by_a_line() || holder.passes(Role::Metric) => return None,
        Some(holder) if holder.last().stored_by.is_some() => package_of(holder.last().stored_by.as_deref()?)?,
        Some(holder) if holder.is_mine() => return None,
        Some(holder) if holder.root == Root::User => evidence.owning_package()?,
        Some(holder) => {
            let module = if let Step::Global { module, .. } = &holder.path[0].step { module.as_deref() } else { None };
            let top = module.and_then(|module| module.split('.').next());
            top.filter(|package| evidence.process.packages.contains_key(*package))
                .or_else(|| holder.path.iter().find_map(|step| step.package.as_deref()))
                .or_else(|| allocating_package(evidence))?
        }
        None if evidence.is_scattered => return None,
        None => evidence.search.filter(|search| search.thorough).and_then(|_| allocating_package(evidence))?,
    };
    let cause = Cause::LibraryLeak { library: evidence.library(package), keeper: evidence.keeper() };
    Some(found(cause, owners::release(evidence).unwrap_or(Fix::AskTheLibrary)))
}

/// The package that most of the growth is allocated in.
pub fn allocating_package<'a>(evidence: &Evidence<'a>) -> Option<&'a str> {
    let mut rates: BTreeMap<&str, f64> = BTreeMap::new();
    for (history, rate) in &evidence.sites {
        if let Some(package) = history.stack.packages().next() {
            let known = evidence.process.packages.contains_key(package);
            *rates.entry(if known { package } else { knowledge::family(package) }).or_default() += rate;
        }
    }
    rates.into_iter().find(|(_, rate)| *rate > evidence.growth.rate / 2.0).map(|(package, _)| package)
}

fn growing_container(evidence: &Evidence) -> Option<Diagnosis> {
    let holder = evidence.holder.filter(|holder| holder.root != Root::Native)?;
    let (name, is_in) = (holder.outline().name(), |role| holder.path.iter().any(|step| step.role == Some(role)));
    if let Some(bound) = evidence.bound {
        return Some(found(
            Cause::GrowingContainer(name.clone(), Container::TooLarge(bound)),
            Fix::LowerTheBound(name),
        ));
    }
    // A container that an extension's object has without a name is as far out of the user's reach as a private one.
    let is_private = evidence.owning_package().is_some()
        && (name[0].name().is_some_and(|name| name.starts_with('_')) || holder.last().step == Step::Hidden);
    let is_fed = evidence.is_stored_by_user();
    let is_table = ["dict", "set"].iter().any(|kind| holder.last().type_name.to_lowercase().ends_with(kind));
    let is_backlog = evidence.growth.fate == Fate::Backlog;
    let is_executors = holder.path.iter().any(|step| step.type_name.starts_with("concurrent.futures."));
    let (container, fix) = match evidence.memory {
        _ if is_in(Role::Replay) => (Container::Replay, Fix::LoopAgain),
        _ if is_in(Role::ExitFunctions) => (Container::ExitFunctions, Fix::Unregister),
        _ if is_in(Role::Metric) => (Container::Metric, Fix::Cure(pytorch::RESET_THE_METRIC)),
        _ if is_executors => (Container::Queue, Fix::BoundTheTasks),
        _ if is_in(Role::Queue) => (Container::Queue, Fix::BoundTheQueue),
        Memory::Shared => (Container::SharedBatches, Fix::KeepNumbersOfBatches(name.clone())),
        _ if is_private && is_fed => (Container::Plain, Fix::ResetTheObject(holder.users_name())),
        _ if is_private && !evidence.is_stored_by_a_line() => (Container::Plain, Fix::AskTheLibrary),
        _ if holder.items.is_none() => (Container::Replaced, Fix::Shorten(name.clone())),
        // Some of these items are still in use.
        _ if is_table => {
            (if is_backlog { Container::Backlog } else { Container::Table }, Fix::RemoveEachEntry(name.clone()))
        }
        _ if is_backlog => (Container::Backlog, Fix::DrainFaster(name.clone())),
        _ => (Container::Plain, Fix::Clear(name.clone())),
    };
    let is_plain = matches!(container, Container::Plain | Container::Table | Container::Replaced);
    let fix = owners::release(evidence).filter(|_| is_plain).unwrap_or(fix);
    Some(found(Cause::GrowingContainer(name, container), fix))
}

fn native_leak(evidence: &Evidence) -> Option<Diagnosis> {
    if evidence.holder.is_some_and(|holder| holder.root == Root::Native) {
        return Some(found(Cause::NativeReferences, Fix::FindTheExtension));
    }
    let in_python = evidence.process.python.is_some();
    let searched = !in_python || evidence.search.is_some_and(|search| search.thorough);
    let native = evidence.share(|history| match history.kind {
        // Whether a host tensor comes from a pool or from malloc depends on the processor.
        Kind::Tensor => history.memory == Memory::Host,
        kind => matches!(kind, Kind::Heap | Kind::Mapping | Kind::Direct),
    });
    let release = match evidence.memory {
        Memory::Cuda(_) => "cudaFree",
        Memory::Pinned => "cudaFreeHost",
        _ if evidence.share(|history| history.kind == Kind::Mapping) > 0.5 => "munmap",
        _ => "free or delete",
    };
    (searched && native >= 1.0 - SUBSTANTIAL)
        .then(|| found(Cause::NativeLeak { in_python, keeper: evidence.keeper() }, Fix::Free(release)))
}
