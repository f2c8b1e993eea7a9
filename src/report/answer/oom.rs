//! The sentences of a device's post-mortem.

use memcreep_format::{Memory, Place, Purpose};
use serde::Serialize;

use super::moments::{self, purpose};
use super::{limits, unit as name};
use crate::analysis::device_usage::{DeviceUsage, Other};
use crate::analysis::oom::{Growing, IdlePool, LiveLine, Need, Obstacle, OomCause, Origin, Pin, PostMortem, Victim};
use crate::analysis::phases::Unit;
use crate::knowledge::pytorch;
use crate::symbols::{SourceLine, file_name};
use crate::units::{Bytes, counted};

const MOST_ROWS: usize = 4;
const LONGEST_SOURCE: usize = 56;

/// A label, and its text. An empty label continues the one before.
pub type Row = (String, String);

#[derive(Clone, Debug, Serialize)]
pub struct Oom {
    /// `leak`, `retained`, `peak`, `fragmentation`, `other-process`, `preallocation` or `driver`.
    pub cause: &'static str,
    pub memory: Memory,
    pub rank: Option<u32>,
    /// Zero after a kill, and for a context.
    pub requested: u64,
    /// For `retained`, the largest holder that was no longer needed.
    pub held_by: Option<String>,
    #[serde(flatten)]
    pub story: Story,
}

/// What is told of a job that ran out of memory or was cut short. It leads the report.
#[derive(Clone, Debug, Serialize)]
pub struct Story {
    pub headline: String,
    pub explanation: String,
    /// What backs the explanation.
    pub evidence: Vec<Row>,
    pub fix: String,
}

impl Oom {
    pub(super) fn of(found: &PostMortem) -> Self {
        let (explanation, own_rows, fix) = diagnosis(found);
        let asked = found.failed_at.as_ref().map(|origin| ("failed at".to_owned(), quote(origin)));
        let card = found.usage.index.filter(|index| Memory::Cuda(*index as u8) != found.memory());
        let card = card.map_or("the card".into(), |index| format!("card {index}"));
        // Nothing is known of a card that the process has yet to use.
        let usage = Some((card, summary(&found.usage))).filter(|(_, summary)| !summary.is_empty());
        let limit =
            found.refused_by.map(|it| ("refused by".into(), format!("{}'s own limit, and not by the card", it.name)));
        let rank = found.rank.map(|rank| format!(" on rank {rank}")).unwrap_or_default();
        let asking =
            found.requested.map_or("making its context".into(), |size| format!("asking for {}", Bytes::of(size)));
        let headline = format!("{} ran out of memory{rank}, {asking}.", found.memory());
        let evidence = asked.into_iter().chain(usage).chain(limit).chain(own_rows).collect();
        Self {
            cause: found.cause.name(),
            memory: found.memory(),
            rank: found.rank,
            requested: found.requested.unwrap_or(0),
            held_by: retained(found).and_then(|(holder, ..)| holder),
            story: Story { headline, explanation, evidence, fix },
        }
    }
}

fn retained(found: &PostMortem) -> Option<(Option<String>, String, String)> {
    let holders = found.holders.as_ref().filter(|_| matches!(found.cause, OomCause::Retained))?;
    Some(moments::retained(holders, found.requested.unwrap_or(0)))
}

/// The explanation, its rows and the fix.
fn diagnosis(found: &PostMortem) -> (String, Vec<Row>, String) {
    match &found.cause {
        OomCause::Preallocation(pool, victim) => {
            let (facts, fix) = idle_pool(pool);
            let victim = match victim {
                Victim::BesideProcess(pid) => {
                    format!("That is in process {pid} of this job, and left this one too little.")
                }
                Victim::Library(library) => format!("This request came from {library}, which cannot use that reserve."),
                Victim::Unknown => "This request was made outside that reserve.".into(),
            };
            (format!("{facts} {victim}"), Vec::new(), fix)
        }
        OomCause::Driver(Some(space)) => (
            "The card had room, but the process had too few addresses left, and device memory needs those too.".into(),
            vec![("limit".into(), limits::describe(*space))],
            format!("Remove that limit, or {}.", limits::how_to_raise(space.limited_by)),
        ),
        OomCause::Driver(None) => (
            "The driver refused the request, although the card had room for it a moment later.".into(),
            Vec::new(),
            "Look for another process that comes and goes, a quota from a layer that shares the card, or an earlier \
             error of the card's in dmesg."
                .into(),
        ),
        OomCause::Leak(growing, live) => {
            let (explanation, history, fix) = leak(growing, "the card");
            let live = history.as_ref().map(|_| live_rows(live)).unwrap_or_default();
            (explanation, history.into_iter().chain(live).collect(), fix)
        }
        OomCause::OtherProcesses { are_named, own } => {
            let (facts, fix) = other_processes(&found.usage, *are_named);
            let held = rows("held by", found.usage.others.iter().map(tenant));
            (format!("{facts} This process had {}.", Bytes::of(*own)), held, fix)
        }
        OomCause::Fragmentation { reserved, obstacle, pins, cure } => {
            let pin = |Pin { line, own, pinned }: &Pin| {
                format!("{} pins {}: {}", Bytes::of(*own), Bytes::of(*pinned), any_line(line))
            };
            (fragmentation(&found.usage, *reserved, *obstacle), rows("segments", pins.iter().map(pin)), (*cure).into())
        }
        OomCause::Retained => {
            let (_, explanation, fix) = retained(found).unwrap_or_default();
            (explanation, found.holders.iter().flat_map(|it| moments::evidence(it, true)).collect(), fix)
        }
        OomCause::Peak { need, live_bytes, parts, live } => {
            let split: Vec<_> =
                parts.iter().map(|(it, bytes)| format!("{} {}", Bytes::of(*bytes), purpose(*it))).collect();
            let split = parts.iter().any(|(it, _)| *it != Purpose::Other).then(|| ("made of".into(), split.join(", ")));
            let (explanation, fix) = peak(*need, *live_bytes, found.requested.unwrap_or(0));
            let holders = found.holders.iter().flat_map(|it| moments::evidence(it, false));
            (explanation, split.into_iter().chain(holders).chain(live_rows(live)).collect(), fix.into())
        }
    }
}

/// The explanation, the sizes if those are all that shows the leak, and the fix.
pub(super) fn leak(growing: &Growing, memory: &str) -> (String, Option<Row>, String) {
    match growing {
        Growing::Leak { added, rate, unit: Unit::Second } => (
            format!(
                "Steady growth had taken at least {} of {memory}, at {} per second. No loop was found, so it is either a \
                 leak or data that is still being loaded.",
                Bytes(*added),
                Bytes(*rate)
            ),
            None,
            "Release what these lines make, or load it in pieces. More memory helps only if the data has an end."
                .into(),
        ),
        Growing::Leak { added, rate, unit } => (
            format!(
                "A leak had taken at least {} of {memory}, at {} per {}. Whatever failed was only the next to ask.",
                Bytes(*added),
                Bytes(*rate),
                name(unit)
            ),
            None,
            "Fix the leak. A smaller batch, more memory or emptying a cache would only put the failure off.".into(),
        ),
        Growing::Probably { unit, iterations, sizes } => {
            let (unit, sizes) = (name(unit), Vec::from_iter(sizes.iter().map(|size| Bytes::of(*size).to_string())));
            let seen = counted(*iterations, &unit);
            (
                format!(
                    "Probably a leak: every {unit} began with more than the one before, but {seen} are too few to be sure."
                ),
                Some((format!("each {unit}"), format!("began with {}", sizes.join(", ")))),
                format!(
                    "Look for what keeps these lines' results from one {unit} to the next. With a smaller batch the job \
                     lasts longer, and memcreep can name the holder."
                ),
            )
        }
    }
}

/// The facts, and the setting that stops it.
pub(super) fn idle_pool(pool: &IdlePool) -> (String, String) {
    let (name, [reserved, capacity, peak]) =
        (pool.framework.name, [pool.reserved, pool.capacity, pool.peak].map(Bytes::of));
    (
        format!("{name} reserved {reserved} of {}'s {capacity} and has used at most {peak}.", pool.memory),
        format!("Set {}, so that {name} takes memory as it needs it.", pool.setting),
    )
}

fn other_processes(usage: &DeviceUsage, are_named: bool) -> (String, String) {
    let Some(first) = usage.others.first().filter(|_| are_named) else {
        let overhead = usage.overhead.map_or("nearly all".into(), |overhead| Bytes::of(overhead).to_string());
        return (
            format!("Probably another process: {overhead} of the card was in use outside this one's allocations."),
            "Run nvidia-smi, outside any container, to see who holds the card, or choose another with CUDA_VISIBLE_DEVICES.".into(),
        );
    };
    let who = if usage.others.len() == 1 { "Another process holds" } else { "Other processes hold" };
    let [held, capacity] = [usage.others_bytes(), usage.capacity.unwrap_or(0)].map(Bytes::of);
    let fix = match first.in_job {
        true => pytorch::ONE_CARD_EACH.into(),
        false => format!(
            "Wait for process {}, end it if it is yours, or choose another card with CUDA_VISIBLE_DEVICES.",
            first.tenant.pid
        ),
    };
    (format!("{who} {held} of the card's {capacity}."), fix)
}

fn tenant(Other { tenant, in_job }: &Other) -> String {
    let command = tenant.command.as_deref().unwrap_or("(not visible from here; the id may be the host's)");
    let whose = if *in_job { " of this job" } else { "" };
    format!("{:<8} process {}{whose}   {command}", Bytes::of(tenant.bytes), tenant.pid)
}

fn fragmentation(usage: &DeviceUsage, reserved: u64, obstacle: Obstacle) -> String {
    let [reserved, allocated, unused] = [reserved, usage.tensors, usage.unused].map(Bytes::of);
    let obstacle = match obstacle {
        Obstacle::Bypassed => format!("This request went straight to the driver, and cannot use the other {unused}."),
        Obstacle::OtherPool(gap) => format!(
            "The other {unused} has a piece of {}, but in a pool that this request cannot use, such as another \
             stream's or a CUDA graph's.",
            Bytes::of(gap)
        ),
        Obstacle::TooSmall(gap) => format!(
            "The largest free block in the other {unused} is {}, and a segment cannot be given back while any tensor \
             is in it.",
            Bytes::of(gap)
        ),
    };
    format!("Fragmentation: {reserved} is reserved and only {allocated} is in tensors. {obstacle}")
}

fn peak(need: Need, live: u64, requested: u64) -> (String, &'static str) {
    let sizes = format!("{} was live, and {} more was asked for.", Bytes::of(live), Bytes::of(requested));
    let usual = |fix| (format!("The job needs more at once than the card can give it. {sizes}"), fix);
    match need {
        Need::OneRequest => (
            "This one request is larger than the whole card.".into(),
            "Check the shapes on this line, or do its work in pieces.",
        ),
        Need::Validation(bytes) => (
            format!(
                "What looks like a validation pass runs with autograd on, so its graph keeps {} of activations. {sizes}",
                Bytes::of(bytes)
            ),
            pytorch::VALIDATE_WITHOUT_GRAD,
        ),
        Need::Limit(framework) => (
            format!("The job needs more at once than {} may take. {sizes}", framework.name),
            framework.allocator.as_ref().map_or("", |allocator| allocator.limit_cure),
        ),
        Need::Overhead => usual(
            "Most of the card went to CUDA's context or to a process that has since gone. Check nvidia-smi while the \
             job runs, or use a larger card.",
        ),
        Need::Model => usual(
            "The model's own state takes most of it, so a smaller batch helps little. Use 16-bit weights, an optimizer \
             with less state, or shard the model over several cards.",
        ),
        Need::Activations => {
            usual("Use a smaller batch with gradient accumulation, mixed precision, or activation checkpointing.")
        }
        Need::Other => usual("Use a smaller batch, or release what the largest lines hold before this one runs."),
    }
}

/// `1.0 GiB = 466 MiB tensors + 442 MiB reserved but unused + 116 MiB free`
fn summary(usage: &DeviceUsage) -> String {
    let overhead = if usage.others_listed { "context and overhead" } else { "context and any other processes" };
    let direct = usage.direct.iter().map(|direct| (direct.bytes, format!("direct from {}", direct.library)));
    let outside = [(usage.overhead.unwrap_or(0), overhead.into()), (usage.others_bytes(), "other processes".into())];
    let own = [(usage.tensors, "tensors".into()), (usage.unused, "reserved but unused".into())];
    let parts = own.into_iter().chain(direct).chain(outside).filter(|(bytes, _)| *bytes > 0);
    let parts = parts.chain(usage.free.map(|free| (free, "free".into())));
    let parts: Vec<_> = parts.map(|(bytes, name)| format!("{} {name}", Bytes::of(bytes))).collect();
    match usage.capacity.filter(|_| usage.free.is_some()) {
        Some(capacity) => format!("{} = {}", Bytes::of(capacity), parts.join(" + ")),
        None => parts.join(" + "),
    }
}

fn live_rows(live: &[LiveLine]) -> Vec<Row> {
    rows("live", live.iter().map(|(line, bytes)| format!("{:<8} {}", Bytes::of(*bytes), any_line(line))))
}

/// The first few texts, under one label.
pub(super) fn rows(label: &str, texts: impl Iterator<Item = String>) -> Vec<Row> {
    let labels = std::iter::once(label.to_owned()).chain(std::iter::repeat(String::new()));
    labels.zip(texts).take(MOST_ROWS).collect()
}

fn any_line(origin: &Option<Origin>) -> String {
    origin.as_ref().map_or("(no line of your code)".into(), quote)
}

/// `model.py:31 from train.py:12   hidden = self.encoder(x)`
fn quote(origin: &Origin) -> String {
    let caller = origin.caller.as_ref().map(|caller| format!(" from {}", line(caller))).unwrap_or_default();
    quoted(&(place(origin) + &caller), origin.source.as_ref())
}

pub(super) fn quoted(place: &str, source: Option<&SourceLine>) -> String {
    let source = source.map_or("", SourceLine::shown);
    let mut short: String = source.chars().take(LONGEST_SOURCE).collect();
    short.extend((short.len() < source.len()).then_some('…'));
    format!("{place}   {short}").trim_end().to_owned()
}

pub(super) fn place(origin: &Origin) -> String {
    origin.place.as_ref().map(line).or(origin.function.clone()).unwrap_or_default()
}

fn line(place: &Place) -> String {
    format!("{}:{}", file_name(&place.file), place.line)
}
