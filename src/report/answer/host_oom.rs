//! The sentences of a post-mortem of host, shared or pinned memory.

use memcreep_format::{Limit, Memory};

use super::oom::{self, Oom, Row, Story};
use super::{Peak, limits, moments};
use crate::analysis::oom::host::{Death, HostPostMortem, Unexplained, Victim};
use crate::analysis::peaks::Holdings;
use crate::report::place;
use crate::store::timeline::Space;
use crate::symbols::Line;
use crate::units::{Bytes, counted};

pub fn of(found: &HostPostMortem) -> Oom {
    let rank = found.rank.map(|rank| format!(" on rank {rank}")).unwrap_or_default();
    let (headline, requested, first_row) = match &found.death {
        Death::Refused { requested, at } => (
            format!("{} memory ran out{rank}, asking for {}.", found.memory, Bytes::of(*requested)),
            *requested,
            at.as_ref().map(|line| ("failed at", quote(line))),
        ),
        Death::Killed { is_counted_in_cgroup } => {
            let (probably, whose) = if *is_counted_in_cgroup { ("", "cgroup") } else { ("probably ", "machine") };
            let evidence = format!("process {} got SIGKILL as the {whose}'s count of such kills rose", found.pid);
            (
                format!("host memory {probably}ran out{rank}, and the kernel killed the job."),
                0,
                Some(("killed", evidence)),
            )
        }
    };
    let (cause, held_by, (explanation, history, fix)) = match (&found.growing, &found.holders) {
        (Some(growing), _) => ("leak", None, oom::leak(growing, "the memory")),
        (None, Some(holders)) if found.is_retained => {
            let (held_by, explanation, fix) = moments::retained(holders, requested);
            ("retained", held_by, (explanation, None, fix))
        }
        _ => ("peak", None, (too_much(found, requested), None, fix(found, requested))),
    };
    let limit = found.space.map(|space| ("limit", limits::describe(space)));
    let (bytes, count) = found.others;
    let others = (count > 0).then(|| {
        ("others", format!("{} of the job, with {} resident", counted(count as u64, "more process"), Bytes::of(bytes)))
    });
    let holders =
        found.holders.iter().filter(|_| cause != "leak").flat_map(|it| moments::evidence(it, found.is_retained));
    let lines = holders.chain(found.held.iter().filter(|_| cause != "retained").flat_map(held_rows));
    let facts = [first_row, limit, others].into_iter().flatten().map(|(name, text)| -> Row { (name.into(), text) });
    Oom {
        cause,
        held_by,
        memory: found.memory,
        rank: found.rank,
        requested,
        story: Story { headline, explanation, evidence: facts.chain(history).chain(lines).collect(), fix },
    }
}

fn is_one_request(found: &HostPostMortem, requested: u64) -> bool {
    found.space.is_some_and(|space| requested > space.limit)
}

/// Whether the request seems to have fitted.
fn had_room(found: &HostPostMortem, requested: u64) -> bool {
    matches!(found.death, Death::Refused { .. })
        && found.space.is_some_and(|space| space.room / 2 > requested.max(64 << 20))
}

fn too_much(found: &HostPostMortem, requested: u64) -> String {
    let live = Bytes::of(found.held.as_ref().map_or(0, |held| held.bytes));
    match found.death {
        _ if is_one_request(found, requested) => "This one request is larger than the whole limit.".into(),
        _ if had_room(found, requested) => format!(
            "The request was refused while {live} was live, although it fits under every limit that memcreep can read."
        ),
        Death::Refused { .. } => format!(
            "The job needs more at once than it may have. {live} was live, and {} more was asked for.",
            Bytes::of(requested)
        ),
        Death::Killed { .. } => {
            format!(
                "No leak explains it: the job needs more at once than it may have. This process had at least {live} live."
            )
        }
    }
}

fn fix(found: &HostPostMortem, requested: u64) -> String {
    let raise = limits::how_to_raise(found.space.map_or(Limit::Machine, |space| space.limited_by));
    match found.memory {
        _ if is_one_request(found, requested) => {
            format!("Check the sizes on this line, do its work in pieces, or {raise}.")
        }
        Memory::Pinned => {
            "Pin fewer or smaller batches, or set pin_memory=False. Some systems allow only a part of their \
            memory to be pinned."
                .into()
        }
        _ if had_room(found, requested) => {
            "Look at vm.overcommit_memory and vm.max_map_count with sysctl, and make the largest lines hold less."
                .into()
        }
        Memory::Shared => format!("Use fewer workers, a lower prefetch_factor or smaller batches, or {raise}."),
        _ => format!(
            "Make the largest lines hold less at once: read the data in pieces, map it from disk, or use a smaller batch \
             or fewer workers. Or {raise}."
        ),
    }
}

pub fn unexplained(Unexplained { pid, usage, .. }: &Unexplained) -> String {
    let limit = Space::of_host(usage).map(|space| format!(" The limit was {}.", limits::describe(space)));
    format!(
        "Process {pid} was last seen with {} resident, before it got SIGKILL.{} The kernel counted no kill for lack of \
         memory, but a scheduler or a daemon such as earlyoom may have sent it for that reason.",
        Bytes::of(usage.resident),
        limit.unwrap_or_default()
    )
}

/// For a job that was killed as a whole.
pub fn cut_short(Unexplained { victim, pid, host, usage, peak }: &Unexplained) -> Story {
    let (how, explanation, check) = match victim {
        Victim::Everything => (
            "cut short without warning",
            "Neither the job nor memcreep recorded an end, and neither shows any sign of life. Kubernetes kills a whole \
             container like that when it runs out of memory, and a scheduler or a lost machine can too. A job that is \
             suspended on another machine looks the same, and so does a copy of a run that is still going.",
            "Look for OOMKilled in `kubectl describe pod`, or for OUT_OF_MEMORY in `sacct`.",
        ),
        _ => (
            "killed by SIGKILL",
            "The kernel counted no kill for lack of memory, but a scheduler or a daemon such as earlyoom may have sent \
             it for that reason.",
            "Find out who sent the signal.",
        ),
    };
    let size = peak
        .clone()
        .map(Peak::of)
        .map(|it| format!(" Its last peak was {} {} {}.", it.memory, Bytes::of(it.bytes), it.when));
    let seen = ("last seen".into(), format!("process {pid} on {host}, with {} resident", Bytes::of(usage.resident)));
    let space = Space::of_host(usage);
    let limit = space.map(|space| ("limit".into(), limits::describe(space)));
    let raise = limits::how_to_raise(space.map_or(Limit::Machine, |space| space.limited_by));
    Story {
        headline: format!("the job was {how}.{}", size.unwrap_or_default()),
        explanation: explanation.into(),
        evidence: [seen].into_iter().chain(limit).chain(peak.iter().flat_map(|it| held_rows(&it.held))).collect(),
        fix: format!("{check} If it was for memory, make the largest lines hold less, or {raise}."),
    }
}

fn held_rows(held: &Holdings) -> Vec<Row> {
    oom::rows("held", held.lines.iter().map(|(line, bytes)| format!("{:<8} {}", Bytes::of(*bytes), quote(line))))
}

fn quote(line: &Line) -> String {
    oom::quoted(&place(line), line.source.as_ref())
}
