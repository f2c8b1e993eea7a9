//! Turns an inventory into rows that a person would write, and that add up to each memory.
//!
//! The search gives a tree with thousands of holders. Layers with numbers are folded into `[*]`, and a path is cut where
//! what is left under it is a small part of the memory:
//!
//! ```text
//! model.layers[0].mlp.up.weight   ┐
//! model.layers[1].mlp.up.weight   ├─  model.layers[*].mlp
//! model.layers[1].mlp.down.weight ┘
//! ```

use std::collections::{BTreeMap, BTreeSet, HashMap};

use memcreep_format::{
    Census, Holder, Kind, Link, Memory, Moment, Need, Part, Purpose, Root, SiteId, Step, Stop, When,
};

use super::device_state::Held;
use super::holders::Path;
use super::thresholds::{LARGE_SHARE, MIN_GROWTH, MOST_LISTED, NEGLIGIBLE, TRACE};
use crate::store::Recording;
use crate::store::stack::{Stack, Tables};
use crate::symbols::{Line, Names};

/// One memory of one process at one moment.
#[derive(Clone, Debug)]
pub struct Inventory {
    pub when: When,
    pub memory: Memory,
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    /// When the process started, and how long after that this was.
    pub began: f64,
    pub seconds: f64,
    /// The largest first.
    pub rows: Vec<Row>,
    /// What the process has of a device beside its tensors.
    pub beside: Vec<(Beside, u64)>,
    /// Nothing if no model was running.
    pub is_evaluating: Option<bool>,
    /// Why some holders may be missing.
    pub stopped: Option<Stop>,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub holder: Result<Path, Unnamed>,
    pub bytes: u64,
    pub purpose: Purpose,
    pub need: Option<Need>,
    /// The user's lines that allocated it, with their bytes, the largest first.
    pub lines: Vec<(Line, u64)>,
}

/// Why a row has no holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unnamed {
    /// Each is too small to be listed.
    Small,
    NoObject,
    /// The search stopped before it could tell.
    Unsearched,
    /// It was live at the failure, and was freed as the error left the failing call.
    Unwound,
}

#[derive(Clone, Debug)]
pub enum Beside {
    Cache,
    Graphs,
    /// What a library has taken straight from the driver.
    Direct(String),
    /// With any other processes.
    Context,
}

/// What the parts of one row have in common.
type Key = (Result<(Root, Vec<Step>), Unnamed>, Purpose, Option<Need>);

/// Of each memory, the highest peak and the latest of each other moment.
pub fn all_of(recording: &Recording, names: &Names) -> Vec<Inventory> {
    let failed =
        recording.failure.iter().chain(&recording.refusal).max_by(|a, b| a.marker.seconds.total_cmp(&b.marker.seconds));
    let mut chosen: BTreeMap<(When, Memory), Inventory> = BTreeMap::new();
    for census in &recording.inventories {
        let Some(moment) = census.moment.as_ref().filter(|moment| !moment.is_partial) else { continue };
        let failure =
            failed.and_then(|dump| Some((dump, dump.failure.as_ref()?))).filter(|_| moment.when == When::Failure);
        if failure.is_some_and(|(dump, failure)| failure.survived || dump.marker.seconds > census.seconds) {
            continue;
        }
        for mut found in of(census, names) {
            if let Some((dump, failure)) = failure.filter(|(_, failure)| failure.memory == found.memory) {
                let is_counted =
                    |kind: Kind| kind.is_live() && (kind != Kind::Direct || !has_allocator(moment, failure.memory));
                let live = dump.sites.iter().filter(|site| site.memory == failure.memory && is_counted(site.kind));
                found.add_unwound(live.map(|site| site.bytes).fold(0, u64::saturating_add));
            }
            let is_better = |known: &Inventory| found.when != When::Peak || found.bytes() > known.bytes();
            if chosen.get(&(found.when, found.memory)).is_none_or(is_better) {
                chosen.insert((found.when, found.memory), found);
            }
        }
    }
    chosen.into_values().collect()
}

/// One for each memory that has anything.
pub fn of(census: &Census, names: &Names) -> Vec<Inventory> {
    let Some(moment) = &census.moment else { return Vec::new() };
    let tables = Tables::take(&mut moment.dump.clone());
    let live = || moment.dump.sites.iter().filter(|site| site.kind.is_live());
    let stacks: HashMap<SiteId, Stack> = live().map(|site| (site.id, tables.of_site(site))).collect();
    let memories =
        BTreeSet::from_iter(live().map(|site| site.memory).chain(moment.parts.iter().map(|part| part.memory)));
    let reader = Reader { holders: &census.holders, moment, stacks, names };
    memories.into_iter().map(|memory| reader.inventory(memory, census)).filter(|it| it.bytes() > 0).collect()
}

impl Inventory {
    pub fn bytes(&self) -> u64 {
        self.rows.iter().map(|row| row.bytes).fold(0, u64::saturating_add)
    }

    /// The rows that are no longer needed.
    pub fn spare(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.need.is_some())
    }

    /// The largest first.
    pub fn by_purpose(&self) -> Vec<(Purpose, u64)> {
        let mut sums: BTreeMap<Purpose, u64> = BTreeMap::new();
        self.rows.iter().for_each(|row| add(sums.entry(row.purpose).or_default(), row.bytes));
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        sums
    }

    /// While a model runs, what the failing call drops is its results so far, with their graph.
    fn add_unwound(&mut self, live_then: u64) {
        let purpose = if self.is_evaluating.is_some() { Purpose::Activations } else { Purpose::Other };
        if let Some(bytes) = live_then.checked_sub(self.bytes()).filter(|bytes| *bytes > 0) {
            self.rows.push(Row { holder: Err(Unnamed::Unwound), bytes, purpose, need: None, lines: Vec::new() });
            self.rows.sort_by_key(|row| std::cmp::Reverse(row.bytes));
        }
    }
}

/// Where a framework's allocator serves the tensors, what others take from the driver is not among those.
fn has_allocator(moment: &Moment, memory: Memory) -> bool {
    moment
        .dump
        .devices
        .iter()
        .any(|device| device.memory == memory && device.reserved + device.allocated + device.earlier > 0)
}

fn add(sum: &mut u64, bytes: u64) {
    *sum = sum.saturating_add(bytes);
}

struct Reader<'a> {
    holders: &'a [Holder],
    moment: &'a Moment,
    stacks: HashMap<SiteId, Stack>,
    names: &'a Names,
}

impl Reader<'_> {
    fn inventory(&self, memory: Memory, census: &Census) -> Inventory {
        let dump = &self.moment.dump;
        // A module that a block is the first to import stays, and so does what that made.
        let is_wanted = |site: Option<SiteId>| {
            !(self.moment.is_partial && site.and_then(|site| self.stacks.get(&site)).is_some_and(Stack::is_in_import))
        };
        let parts = Vec::from_iter(self.moment.parts.iter().filter(|it| it.memory == memory && is_wanted(it.site)));
        let mut left: BTreeMap<SiteId, u64> = dump
            .sites
            .iter()
            .filter(|it| it.memory == memory && it.kind.is_live())
            .map(|it| (it.id, it.bytes))
            .collect();
        let mut sums: HashMap<Key, Vec<(Option<SiteId>, u64)>> = HashMap::new();
        for (part, key) in parts.iter().zip(self.keys(&parts)) {
            sums.entry(key).or_default().push((part.site, part.bytes));
            part.site
                .and_then(|site| left.get_mut(&site))
                .into_iter()
                .for_each(|it| *it = it.saturating_sub(part.bytes));
        }
        let device = dump.devices.iter().find(|device| device.memory == memory);
        let mut libraries: BTreeMap<String, u64> = BTreeMap::new();
        let listed = self.moment.unowned.iter().filter(|(site, _)| left.contains_key(site) && is_wanted(Some(*site)));
        let mut unowned = Vec::from_iter(listed.map(|(site, bytes)| (Some(*site), *bytes)));
        for site in dump.sites.iter().filter(|_| !self.moment.is_partial) {
            let Some(&bytes) = left.get(&site.id).filter(|bytes| **bytes > 0) else { continue };
            if site.kind == Kind::Direct && has_allocator(self.moment, memory) {
                let held = Held { site: site.id, kind: site.kind, bytes, stack: self.stacks[&site.id].clone() };
                add(libraries.entry(held.library().to_owned()).or_default(), bytes);
            } else {
                unowned.push((Some(site.id), bytes));
            }
        }
        let unrecorded =
            parts.iter().filter(|part| part.site.is_none()).map(|part| part.bytes).fold(0, u64::saturating_add);
        unowned.extend(device.map(|device| (None, device.earlier.saturating_sub(unrecorded))));
        let why = if census.stopped.is_some() { Unnamed::Unsearched } else { Unnamed::NoObject };
        sums.insert((Err(why), Purpose::Other, None), unowned);

        let mut rows =
            Vec::from_iter(sums.into_iter().map(|(key, sites)| self.row(key, &sites)).filter(|row| row.bytes > 0));
        rows.sort_by_cached_key(|row| (std::cmp::Reverse(row.bytes), format!("{:?}", row.holder)));
        let of_device = device.into_iter().flat_map(|it| {
            let cache = it.reserved.saturating_sub(it.allocated.saturating_add(it.earlier));
            let graphs = it.for_graphs.min(cache);
            [(Beside::Cache, cache - graphs), (Beside::Graphs, graphs), (Beside::Context, it.outside.unwrap_or(0))]
        });
        let direct = libraries.into_iter().map(|(library, bytes)| (Beside::Direct(library), bytes));
        Inventory {
            when: self.moment.when,
            memory,
            host: dump.process.host.clone(),
            pid: dump.process.pid,
            rank: dump.process.rank,
            began: dump.process.began(),
            seconds: census.seconds,
            rows,
            beside: of_device.chain(direct).filter(|(_, bytes)| *bytes > 0 && !self.moment.is_partial).collect(),
            is_evaluating: self.moment.is_evaluating,
            stopped: census.stopped,
        }
    }

    /// The row of each part.
    fn keys(&self, parts: &[&Part]) -> Vec<Key> {
        let chains = Vec::from_iter(parts.iter().map(|part| self.chain(part.holder)));
        let paths = Vec::from_iter(chains.iter().map(|chain| Vec::from_iter(chain.iter().map(|it| folded(&it.step)))));
        let mut under: HashMap<&[Step], f64> = HashMap::new();
        for (part, path) in parts.iter().zip(&paths) {
            (0..=path.len()).for_each(|length| *under.entry(&path[..length]).or_default() += part.bytes as f64);
        }
        let key = |((part, chain), path): ((&&Part, &Vec<&Holder>), &Vec<Step>)| {
            let share = |length: usize| under[&path[..length]] / under[&path[..0]];
            // A library's small caches are its own business.
            let is_slight = |at: usize| chain[0].root == Some(Root::Library) && under[&path[..=at]] < MIN_GROWTH;
            let spare = chain.iter().position(|it| it.need.is_some()).filter(|at| !part.is_shared && !is_slight(*at));
            let has_state = chain.iter().any(|holder| holder.purpose == Purpose::Optimizer);
            let by_class = chain.iter().rev().map(|holder| holder.purpose).find(|it| *it != Purpose::Other);
            let purpose = part.purpose.max(if has_state { Purpose::Optimizer } else { by_class.unwrap_or_default() });
            // Imports leave hundreds of small tables.
            let is_jobs = chain.first().is_some_and(|first| first.root == Some(Root::User))
                || spare.is_some()
                || purpose != Purpose::Other;
            if path.is_empty()
                || share(1) < if is_jobs { TRACE * NEGLIGIBLE } else { LARGE_SHARE } && !self.moment.is_partial
            {
                return (Err(Unnamed::Small), purpose, None);
            }
            // Inside a layer, a graph or a cache, the steps mean little.
            let is_end = |at: &usize| match &path[..*at] {
                [.., Step::Link(Link::Graph | Link::Cache)] => true,
                [.., Step::Item, step] if *step != Step::Item && *step != Step::Hidden => true,
                _ => share(at + 1) < if *at == 1 { 2.0 * TRACE } else { NEGLIGIBLE },
            };
            let length = (1..path.len()).find(is_end).unwrap_or(path.len()).max(spare.map_or(0, |at| at + 1));
            let root = chain[0].root.unwrap_or(Root::Library);
            (Ok((root, path[..length].to_vec())), purpose, spare.and_then(|at| chain[at].need.clone()))
        };
        parts.iter().zip(&chains).zip(&paths).map(key).collect()
    }

    /// From a root down to a holder.
    fn chain(&self, holder: Option<u32>) -> Vec<&Holder> {
        let get = |index: Option<u32>| self.holders.get(index? as usize);
        let mut chain = Vec::from_iter(std::iter::successors(get(holder), |holder| get(holder.parent)));
        chain.reverse();
        chain
    }

    fn row(&self, (holder, purpose, need): Key, sites: &[(Option<SiteId>, u64)]) -> Row {
        let bytes = sites.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
        let stacks = sites.iter().filter_map(|(site, bytes)| Some((self.stacks.get(&(*site)?)?, *bytes as f64)));
        // Naming a native frame reads its module's symbols.
        let lines = Line::weigh(
            stacks.filter(|(stack, _)| stack.user_frame().is_some()),
            self.names,
            &self.moment.dump.process,
        );
        let lines = lines.into_iter().filter(|(_, weight)| *weight >= bytes as f64 * TRACE).take(MOST_LISTED);
        Row {
            holder: holder.map(|(root, steps)| Path { root, steps, below: Vec::new(), role: None, short: None }),
            bytes,
            purpose,
            need,
            lines: lines.map(|(line, weight)| (line, weight as u64)).collect(),
        }
    }
}

fn folded(step: &Step) -> Step {
    if matches!(step, Step::Index(_)) { Step::Item } else { step.clone() }
}
