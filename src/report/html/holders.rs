//! Inventories on the page: a bar by purpose, and a tree of the holders.

use memcreep_format::Purpose;

use super::markup::{Html, bar, element, leaf, prose};
use crate::report::answer::{Holding, Moment, Report, moments};
use crate::units::Bytes;

/// Of a job's ranks, the fullest stand for the rest.
const MOST_MOMENTS: usize = 6;
const PURPOSES: [(Purpose, &str); 7] = [
    (Purpose::Parameters, "for-parameters"),
    (Purpose::Buffers, "for-buffers"),
    (Purpose::Gradients, "for-gradients"),
    (Purpose::Optimizer, "for-optimizer"),
    (Purpose::Activations, "for-activations"),
    (Purpose::KvCache, "for-kv-cache"),
    (Purpose::Other, "for-other"),
];

pub fn render(report: &Report) -> Html {
    if report.moments.is_empty() {
        return Html::default();
    }
    element(
        "section id=holders",
        [leaf("h2", "Holders")].into_iter().chain(report.moments.iter().take(MOST_MOMENTS).map(moment)),
    )
}

fn moment(moment: &Moment) -> Html {
    let rows = Vec::from_iter(&moment.holders);
    let key = PURPOSES.iter().filter_map(|(purpose, class)| {
        let bytes = Some(sum(&rows, Some(*purpose))).filter(|bytes| *bytes > 0)?;
        Some(element(
            "li",
            [bar(class, 0.0), leaf("span", format!("{} {}", Bytes::of(bytes), moments::purpose(*purpose)))],
        ))
    });
    let beside =
        moment.beside.iter().map(|rest| leaf("li class=quiet", format!("{} {}", Bytes::of(rest.bytes), rest.name)));
    let parts =
        [leaf("h3", moment.headline()), element("ul class=key", key.chain(beside)), branches(&rows, 0, moment.bytes)];
    parts.into_iter().chain(moment.note.as_deref().map(|note| leaf("p class=quiet", note))).collect()
}

/// The rows that share their first `depth` steps, by their next one.
fn branches(rows: &[&Holding], depth: usize, total: u64) -> Html {
    let mut groups: Vec<Vec<&Holding>> = Vec::new();
    for row in rows.iter().filter(|row| row.steps.len() > depth) {
        match groups.iter_mut().find(|group| group[0].steps[depth] == row.steps[depth]) {
            Some(group) => group.push(row),
            None => groups.push(vec![row]),
        }
    }
    groups.sort_by_key(|group| std::cmp::Reverse(sum(group, None)));
    let branch = |group: Vec<&Holding>| {
        let bars = PURPOSES
            .iter()
            .map(|(purpose, class)| (*class, sum(&group, Some(*purpose))))
            .filter(|(_, bytes)| *bytes > 0);
        let bars = bars.map(|(class, bytes)| bar(class, bytes as f64 / total as f64));
        let is_spare = group.iter().all(|row| row.need.is_some());
        let mark = is_spare.then(|| {
            leaf("mark", group[0].need.map_or("", |it| if it == "forgotten" { "probably forgotten" } else { it }))
        });
        let name = element("span class=name", [leaf("code", &group[0].steps[depth])].into_iter().chain(mark));
        let line = element(
            "div class=branch",
            [name, leaf("span class=number", Bytes::of(sum(&group, None))), element("span class=bars", bars)],
        );
        let fixes = group.iter().filter(|row| row.steps.len() == depth + 1).filter_map(|row| row.fix.as_deref());
        let fixes = Html::from_iter(fixes.map(|fix| element("p class=advice", [prose(fix)])));
        element("li", [line, fixes, branches(&group, depth + 1, total)])
    };
    if groups.is_empty() { Html::default() } else { element("ul class=holders", groups.into_iter().map(branch)) }
}

fn sum(rows: &[&Holding], purpose: Option<Purpose>) -> u64 {
    rows.iter()
        .filter(|row| purpose.is_none_or(|it| it == row.purpose))
        .map(|row| row.bytes)
        .fold(0, u64::saturating_add)
}
