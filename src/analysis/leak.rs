//! One leak: where, how fast, what holds it and what to do.

use memcreep_format::{Memory, Root, Sample, Step, package_of};

use super::causes::{self, Bound, Cause, Container, Diagnosis, Evidence, Fix, Library, Shape};
use super::growth::Growth;
use super::holders::{GrowingHolder, Items, Path};
use super::lines::Lines;
use super::phases::Unit;
use crate::knowledge::{self, leaks::KnownLeak};
use crate::symbols::{Line, Names};

#[derive(Clone, Debug)]
pub struct Leak {
    pub memory: Memory,
    pub growth: Growth,
    pub unit: Unit,
    pub since_iteration: u64,
    pub lines: Lines,
    pub holder: Option<Path>,
    /// The other holders that must let go too, and the share of the growth that the holder alone retains.
    pub also_held_by: Vec<Path>,
    pub retained: Option<f64>,
    pub bound: Option<Bound>,
    pub cause: Cause,
    pub fix: Fix,
    pub known: Option<&'static KnownLeak>,
    /// The package that the leak is in, if it is not in the user's code.
    pub library: Option<Library>,
    /// The part of a framework that most of it was allocated under, for such a leak.
    pub feature: Option<&'static str>,
    /// Whether that package's own code has to change, as no line of the user's feeds the holder.
    pub is_librarys_fault: bool,
    /// See [`GrowingHolder::is_result`].
    pub is_result: bool,
    pub items: Items,
    /// What the holder had before memcreep attached, if its items were then as large as they are now.
    pub bytes_before: Option<f64>,
    pub tensor: Option<Sample>,
    /// See [`GrowingHolder::kept`].
    pub kept: Option<Sample>,
    /// How many workers it is in; zero if it is only in the main process.
    pub workers: u32,
    /// When its process started.
    pub began: f64,
}

/// What makes a leak the same one in another process or phase.
#[derive(Clone, Debug)]
pub struct Identity {
    memory: Memory,
    holder: Option<Path>,
    line: Option<(String, Option<u32>)>,
    kept_at: Option<(String, Option<u32>)>,
}

impl Identity {
    /// Each rank has a device of its own, so all devices are alike.
    pub fn is_same(&self, other: &Self) -> bool {
        let on_device = |leak: &Self| matches!(leak.memory, Memory::Cuda(_));
        let is_kept_alike = self.kept_at.is_some() && self.kept_at == other.kept_at && self.line == other.line;
        let same_place = match (&self.holder, &other.holder) {
            (Some(ours), Some(theirs)) if ours.function() == theirs.function() => {
                // How far down a chain the path goes depends on the chain's length.
                let is_one_chain = is_kept_alike && ours.up_to_name() == theirs.up_to_name();
                ours.root == theirs.root && (ours.steps == theirs.steps || is_one_chain)
            }
            // A search starts from whichever function is running, so it may reach one holder by another way.
            (Some(ours), Some(theirs)) => is_kept_alike && ours.name() == theirs.name(),
            _ => self.line == other.line,
        };
        (self.memory == other.memory || on_device(self) && on_device(other)) && same_place
    }
}

impl Leak {
    pub fn new(evidence: &Evidence, unit: Unit, since_iteration: u64, names: &Names) -> Self {
        let diagnosis = causes::switches::find(evidence, names).map_or_else(
            || causes::diagnose(evidence),
            |(place, advice)| Diagnosis {
                cause: Cause::SwitchedOn(place.clone(), advice),
                fix: Fix::Cure(advice.cure),
                names_holder: true,
            },
        );
        let holder = evidence.holder.filter(|_| diagnosis.names_holder);
        let lines = Lines::of(evidence, &diagnosis.cause, holder, names);
        let path = holder.map(GrowingHolder::outline).or_else(|| unnamed_holder(evidence, &diagnosis.cause));
        let storing = lines.stored_at.as_ref().map(|line| line.file.as_str());
        let is_fed = holder.is_some_and(|holder| !holder.stored_at().is_empty());
        let blamed = storing.and_then(package_of).filter(|_| !is_fed);
        let known = causes::known::find(evidence, &diagnosis.cause, blamed.is_some(), path.as_ref());
        let is_plain = matches!(diagnosis.cause, Cause::GrowingContainer(_, Container::Plain | Container::Table));
        let owner = blamed.or(evidence.owning_package().filter(|_| is_plain)).or(known.map(|it| it.package.as_str()));
        // The package that the command runs counts as the user's code. If it came from an installer, it is named all the same.
        let running = lines.kept_at.as_ref().filter(|line| names.distribution(&line.file).is_some());
        let owner = owner.or(running.and_then(|line| package_of(&line.file)));
        // A library may also recompile, or make cycles, with no part of the user's in it.
        let is_inside = holder.is_none_or(|it| it.stored_at().is_empty() && !it.is_mine())
            && matches!(diagnosis.cause, Cause::Retracing(_) | Cause::ReferenceCycle(_) | Cause::SwitchedOn(..));
        let making = lines.made_at.as_ref().and_then(|line| package_of(&line.file));
        let owner = owner.or_else(|| making.or_else(|| causes::allocating_package(evidence)).filter(|_| is_inside));
        // A library that keeps things until its caller lets go of them is doing what it promises.
        let is_callers = matches!(diagnosis.fix, Fix::CallTheOwner(..)) || diagnosis.cause == Cause::FiguresNotClosed;
        let is_librarys_fault = blamed.is_some() && diagnosis.cause.library().is_none() && !is_callers;
        let mut library = diagnosis.cause.library().cloned().or_else(|| Some(evidence.library(owner?)));
        if let Some(library) = &mut library
            && let Some(installed) = evidence.file_in(&library.package).and_then(|file| names.distribution(file))
        {
            library.distribution = Some(installed.name);
            library.version.get_or_insert(installed.version);
        }
        // A shell has many names for each result, and its cure drops them all.
        let sharing = holder.filter(|_| !matches!(diagnosis.cause, Cause::NotebookHistory(_)));
        Self {
            memory: evidence.memory,
            growth: evidence.growth,
            unit,
            since_iteration,
            lines,
            holder: path,
            also_held_by: sharing.map(|holder| holder.also.clone()).unwrap_or_default(),
            retained: sharing.filter(|_| evidence.shape == Shape::Live).and_then(|it| it.retained).map(f64::from),
            bound: evidence.bound,
            cause: diagnosis.cause,
            fix: diagnosis.fix,
            known,
            feature: library.as_ref().and_then(|_| feature(evidence)),
            library,
            is_librarys_fault,
            is_result: holder.is_some_and(GrowingHolder::is_result)
                || evidence.search.is_some_and(|search| search.scan.is_result(evidence.anchor.as_ref())),
            items: holder.and_then(|holder| holder.items),
            bytes_before: holder.filter(|_| evidence.process.running_since.is_some()).and_then(|holder| {
                let (items, gain) = holder.items?;
                let each = evidence.growth.rate / gain.filter(|gain| *gain > 0.0)?;
                Some((items as f64 * each - holder.bytes() as f64).max(0.0))
            }),
            tensor: holder.and_then(GrowingHolder::sample).cloned(),
            kept: holder.and_then(GrowingHolder::kept).cloned(),
            workers: 0,
            began: evidence.process.began(),
        }
    }

    pub fn identity(&self) -> Identity {
        let [line, kept_at] = [self.lines.made_at.as_ref(), self.lines.stored_at.as_ref()]
            .map(|line| line.map(|line| (line.file.clone(), line.line)));
        Identity { memory: self.memory, holder: self.holder.clone(), line, kept_at }
    }

    /// Whether another leak of the same rank is this one again.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.memory == other.memory && self.identity().is_same(&other.identity())
    }

    /// Whether another leak of the same phase has the same cure, as when a library keeps one thing in several tables.
    pub fn is_same_mistake(&self, other: &Self) -> bool {
        let place = |line: Option<&Line>| line.map(|line| (line.file.clone(), line.line));
        let [ours, theirs] = [self, other].map(|leak| (place(leak.lines.allocated_at.first()), &leak.lines.callers));
        let is_kept_alike = place(self.lines.kept_at.as_ref()) == place(other.lines.kept_at.as_ref());
        let owner = |leak: &Self| leak.holder.as_ref().and_then(|path| Some(path.steps.split_last()?.1.to_vec()));
        let framework = |leak: &Self| knowledge::of_package(&leak.library.as_ref()?.package);
        let is_one = match self.library {
            None => other.library.is_none() && self.cause == other.cause,
            _ if matches!(self.cause, Cause::Retracing(_)) => {
                matches!(other.cause, Cause::Retracing(_)) || framework(other).is_some()
            }
            _ if framework(self).is_some() => framework(self) == framework(other),
            _ => self.cause.name() == other.cause.name() && owner(self).is_some() && owner(self) == owner(other),
        };
        // Each variable of the threads is a holder, with lines of its own.
        let are_threads = self.cause == Cause::ThreadsPileUp && other.cause == Cause::ThreadsPileUp;
        self.memory == other.memory && (are_threads || ours.0.is_some() && ours == theirs && is_kept_alike && is_one)
    }

    /// Whether another leak is the native side of this one's items, and so goes when they do.
    pub fn encloses(&self, other: &Self) -> bool {
        let paths = self.holder.as_ref().zip(other.holder.as_ref());
        self.memory == other.memory && paths.is_some_and(|(ours, theirs)| ours.has_native_side(theirs))
    }

    /// Adds the same leak in another process of the same rank.
    pub fn absorb(&mut self, mut other: Self) {
        if self.holder.is_none() && other.holder.is_some() {
            std::mem::swap(self, &mut other);
        }
        self.add(other);
    }

    /// Adds more of the same mistake.
    pub fn add(&mut self, other: Self) {
        self.growth.rate += other.growth.rate;
        self.growth.added += other.growth.added;
        self.workers += other.workers;
        self.bytes_before = self.bytes_before.map(|ours| ours + other.bytes_before.unwrap_or(0.0));
        let (items, gain) = other.items.unwrap_or_default();
        self.items = self.items.map(|ours| (ours.0.saturating_add(items), ours.1.zip(gain).map(|(a, b)| a + b)));
        self.lines.absorb(other.lines);
    }
}

/// What keeps the blocks, where that is no Python object of the job's.
fn unnamed_holder(evidence: &Evidence, cause: &Cause) -> Option<Path> {
    match cause {
        Cause::NativeCache(_) | Cause::SwitchedOn(..) | Cause::NativeLeak { .. } | Cause::LibraryLeak { .. } => {
            evidence.anchor.as_ref()?.path()
        }
        // They are many tables, and no one of them is the answer.
        Cause::Retracing(_) if evidence.search?.thorough && evidence.holder.is_none_or(|it| it.root != Root::User) => {
            Some(Path::only(Root::Library, Step::Object("the framework's caches of compiled functions".into())))
        }
        _ => None,
    }
}

fn feature(evidence: &Evidence) -> Option<&'static str> {
    let mut features = knowledge::FRAMEWORKS.iter().flat_map(|framework| framework.features);
    features.find(|(_, functions)| evidence.share(|site| site.stack.calls(functions)) > 0.5).map(|(name, _)| *name)
}

#[cfg(test)]
mod tests {
    use memcreep_format::{Root, Step};

    use super::*;

    #[test]
    fn the_native_side_of_a_piles_items_is_part_of_it_and_that_of_a_neighbour_is_not() {
        let field = |name: &str| Step::Attribute(name.into());
        let pile = Path { below: vec![Step::Item], ..Path::only(Root::Library, field("figs")) };
        let native = |steps: &[Step]| Path {
            steps: steps.to_vec(),
            below: vec![Step::Link(memcreep_format::Link::Native)],
            ..pile.clone()
        };
        assert!(pile.has_native_side(&native(&[field("figs"), Step::Item, field("renderer")])));
        assert!(!pile.has_native_side(&native(&[field("fonts"), Step::Item])));
        assert!(!pile.has_native_side(&native(&[field("figs"), field("cache")])));
        assert!(!pile.has_native_side(&pile));
    }

    #[test]
    fn a_chain_is_one_leak_at_any_depth_and_a_neighbour_is_another() {
        let leak = |name: &str, depth: usize| {
            let mut holder = Path::only(Root::User, Step::Attribute(name.into()));
            holder.steps.extend(vec![Step::Item; depth]);
            let line = Some(("train.py".to_owned(), Some(7)));
            Identity { memory: Memory::Host, holder: Some(holder), line: line.clone(), kept_at: line }
        };
        assert_eq!(["chain", "other"].map(|name| leak("chain", 0).is_same(&leak(name, 2))), [true, false]);
    }
}
