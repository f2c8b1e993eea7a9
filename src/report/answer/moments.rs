//! Inventories in words: what `holders --json` prints.

use memcreep_format::{Memory, Need, Place, Purpose, When};
use serde::Serialize;

use super::oom::Row as Evidence;
use super::{Share, oom, path};
use crate::analysis::inventory::{Beside, Inventory, Row, Unnamed};
use crate::analysis::thresholds::{MIN_GROWTH, TRACE};
use crate::edits;
use crate::report::patch::Cure;
use crate::report::short_path;
use crate::symbols::Names;
use crate::units::Bytes;

/// One memory of one process at one moment.
#[derive(Clone, Debug, Serialize)]
pub struct Moment {
    pub when: When,
    pub memory: Memory,
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    pub seconds: f64,
    /// The sum of the holders.
    pub bytes: u64,
    pub holders: Vec<Holding>,
    /// What the process has of a device beside those.
    pub beside: Vec<Rest>,
    /// Why some holders may be missing.
    pub note: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Holding {
    pub held_by: Option<String>,
    /// The holder, or what the row is without one.
    pub name: String,
    pub bytes: u64,
    pub purpose: Purpose,
    /// `unused`, `garbage` or `forgotten`.
    pub need: Option<&'static str>,
    pub allocated_at: Vec<Share>,
    pub fix: Option<String>,
    #[serde(flatten)]
    pub cure: Cure,
    /// The steps of `held_by`.
    #[serde(skip)]
    pub steps: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Rest {
    pub name: String,
    pub bytes: u64,
}

impl Moment {
    pub fn of(found: &Inventory) -> Self {
        let rest = |(what, bytes): &(Beside, u64)| Rest { name: beside(what), bytes: *bytes };
        let mut holders = Vec::from_iter(found.rows.iter().map(holding));
        // One change frees all the rows of its variable or its cache, so the largest of them has the advice.
        for (index, row) in found.rows.iter().enumerate() {
            let is_first = !found.rows[..index].iter().any(|earlier| earlier.need == row.need);
            holders[index].fix = row.need.as_ref().filter(|_| is_first).map(|need| fix(need, freed(found, need)));
        }
        Self {
            when: found.when,
            memory: found.memory,
            host: found.host.clone(),
            pid: found.pid,
            rank: found.rank,
            seconds: found.seconds,
            bytes: found.bytes(),
            holders,
            beside: found.beside.iter().map(rest).collect(),
            note: found
                .stopped
                .map(|stop| super::notes::note(&crate::analysis::notes::Note::SearchStopped(stop, Vec::new()))),
        }
    }

    /// With the edits that free enough to be worth making.
    pub fn with_edits(found: &Inventory, names: &Names) -> Self {
        let (mut moment, least) = (Self::of(found), MIN_GROWTH.max(TRACE * found.bytes() as f64));
        for (holding, row) in moment.holders.iter_mut().zip(&found.rows).filter(|(holding, _)| holding.fix.is_some()) {
            if let Some(need) = row.need.as_ref().filter(|need| freed(found, need).0 >= least) {
                holding.cure = Cure::new(edits::of_need(need, names, found.began), names, found.began);
            }
        }
        moment
    }

    /// `cuda:0 held 970 MiB at the failure`
    pub fn headline(&self) -> String {
        let (verb, when) = match self.when {
            When::Failure => ("held", " at the failure"),
            When::Peak => ("held", " at its highest between two operations"),
            When::End => ("held", " at the end"),
            When::Now => ("holds", ""),
        };
        let rank = self.rank.map(|rank| format!(" on rank {rank}")).unwrap_or_default();
        let spare =
            self.holders.iter().filter(|row| row.need.is_some()).map(|row| row.bytes).fold(0, u64::saturating_add);
        let is_guessed = self.holders.iter().any(|row| row.need == Some("forgotten") && row.bytes > spare / 100);
        let probably = if is_guessed { "probably " } else { "" };
        let spare = (spare > self.bytes / 100)
            .then(|| format!(", of which {} is {probably}no longer needed", Bytes::of(spare)));
        format!("{} {verb} {}{when}{rank}{}.", self.memory, Bytes::of(self.bytes), spare.unwrap_or_default())
    }
}

impl Holding {
    /// Its purpose and its need, as far as there is anything to say.
    pub fn remarks(&self) -> String {
        let need = self.need.map(|need| if need == "forgotten" { "probably forgotten" } else { need });
        let purpose = Some(purpose(self.purpose)).filter(|_| self.purpose != Purpose::Other);
        Vec::from_iter(purpose.into_iter().chain(need)).join(", ")
    }
}

fn holding(row: &Row) -> Holding {
    let name = match &row.holder {
        Ok(holder) => path::whole(holder),
        Err(Unnamed::Small) => "(smaller holders)".into(),
        Err(Unnamed::NoObject) => "(no Python object: libraries' own memory)".into(),
        Err(Unnamed::Unsearched) => "(unknown: the search stopped early)".into(),
        Err(Unnamed::Unwound) => "(freed as the error unwound)".into(),
    };
    Holding {
        held_by: row.holder.is_ok().then(|| name.clone()),
        steps: row.holder.as_ref().map_or_else(|_| vec![name.clone()], |holder| path::parts(holder).0),
        name,
        bytes: row.bytes,
        purpose: row.purpose,
        need: row.need.as_ref().map(|need| match need {
            Need::Unused { .. } | Need::Handled => "unused",
            Need::Garbage { .. } => "garbage",
            Need::Cached { .. } | Need::Registered | Need::AtExit => "forgotten",
        }),
        allocated_at: row.lines.iter().cloned().map(|(line, bytes)| Share { line, bytes }).collect(),
        fix: None,
        cure: Cure::default(),
    }
}

fn freed(found: &Inventory, need: &Need) -> Bytes {
    Bytes::of(
        found.spare().filter(|row| row.need.as_ref() == Some(need)).map(|row| row.bytes).fold(0, u64::saturating_add),
    )
}

fn fix(need: &Need, size: Bytes) -> String {
    let at = |word: &str, place: &Option<Place>| {
        place.as_ref().map(|it| format!(" {word} {}:{}", short_path(&it.file), it.line)).unwrap_or_default()
    };
    match need {
        Need::Unused { names, elsewhere, is_cyclic, after, .. } => {
            let statement = after.as_ref().map_or(format!("del {}", names.join(", ")), |it| it.statement(names));
            let after = after.as_ref().map_or(" after the last use".into(), |it| {
                at(if it.ends_block { "after the block that ends at" } else { "after" }, &Some(it.place.clone()))
            });
            let others = elsewhere.iter().map(|name| format!(" and the same for `{name}`"));
            let rest = String::from_iter(others.chain(is_cyclic.then(|| " and then gc.collect()".into())));
            format!("`{statement}`{after}{rest} frees {size}.")
        }
        Need::Handled => format!(
            "The traceback of a caught error keeps {size} of the failed call's variables. Leave the `except` block before \
             you try again, and keep `str(error)` in place of the error."
        ),
        Need::Garbage { closed_by } => {
            let link = closed_by.as_ref().map(|name| format!(", which closes at `{name}`,")).unwrap_or_default();
            format!(
                "A reference cycle{link} keeps {size} until the collector runs. Call gc.collect() first, or break the cycle."
            )
        }
        Need::Cached { at: place } => format!(
            "Only the cache{} keeps {size}, with the arguments that it was given, `self` included. Call its \
             cache_clear() when you are done, or remove the cache.",
            at("at", place)
        ),
        Need::Registered => {
            format!(
                "Only a library's table keeps {size}. Take the object out with that library's own function, if you are done with it."
            )
        }
        Need::AtExit => {
            format!("Only atexit keeps {size}. Call atexit.unregister() when you are done with the object.")
        }
    }
}

pub fn purpose(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Parameters => "parameters",
        Purpose::Gradients => "gradients",
        Purpose::Buffers => "buffers",
        Purpose::Optimizer => "optimizer state",
        Purpose::KvCache => "KV cache",
        Purpose::Activations => "activations",
        Purpose::Other => "other",
    }
}

fn beside(what: &Beside) -> String {
    match what {
        Beside::Cache => "the allocator's cache".into(),
        Beside::Graphs => "the pools of CUDA graphs".into(),
        Beside::Direct(library) => format!("direct from {library}"),
        Beside::Context => "the context and any other processes".into(),
    }
}

/// For a post-mortem: the largest holders, with those that are no longer needed first if they are the cause.
pub fn evidence(found: &Inventory, spare_first: bool) -> Vec<Evidence> {
    let mut holders = Moment::of(found).holders;
    holders.retain(|row| row.bytes >= found.bytes() / 100);
    holders.sort_by_key(|row| spare_first && row.need.is_none());
    let text =
        |row: &Holding| format!("{:<8} {}   {}", Bytes::of(row.bytes), row.name, row.remarks()).trim_end().to_owned();
    oom::rows("held by", holders.iter().map(text))
}

/// The largest holder that is no longer needed, the explanation and the fix.
pub fn retained(found: &Inventory, requested: u64) -> (Option<String>, String, String) {
    let mut spare = Vec::from_iter(Moment::of(found).holders.into_iter().filter(|row| row.need.is_some()));
    let size = Bytes::of(spare.iter().map(|row| row.bytes).fold(0, u64::saturating_add));
    spare.retain(|row| row.bytes >= found.bytes() / 100);
    let probably = if spare.first().is_some_and(|row| row.need == Some("forgotten")) { "probably " } else { "" };
    let explanation = format!(
        "Of the {} that was live, {size} was {probably}no longer needed. That would have made room for the {} that was asked for.",
        Bytes::of(found.bytes()),
        Bytes::of(requested)
    );
    let fixes = Vec::from_iter(spare.iter().filter_map(|row| row.fix.clone()).take(3));
    (spare.first().and_then(|row| row.held_by.clone()), explanation, fixes.join(" "))
}
