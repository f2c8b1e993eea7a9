//! Inventories for a terminal.

use super::answer::Moment;
use super::{Page, place};
use crate::units::{Bytes, counted};

const MOST_ROWS: usize = 12;
/// Names are padded to the longest, up to this.
const WIDEST_NAME: usize = 48;

pub fn render(moments: &[Moment]) -> String {
    let mut page = Page::default();
    let has_others = moments.iter().any(|moment| moment.pid != moments[0].pid);
    for moment in moments {
        let whose = if has_others { format!("process {}: ", moment.pid) } else { String::new() };
        page.wrapped("", &format!("{whose}{}", moment.headline()));
        let shown = moment.holders.iter().take(MOST_ROWS).take_while(|row| row.bytes >= moment.bytes / 500).count();
        let (rows, others) = moment.holders.split_at(shown);
        let width = rows.iter().map(|row| row.name.chars().count()).filter(|it| *it <= WIDEST_NAME).max().unwrap_or(0);
        for row in rows {
            let from = row
                .allocated_at
                .first()
                .filter(|it| 2 * it.bytes > row.bytes)
                .map(|it| format!("from {}", place(&it.line)));
            let remarks = Vec::from_iter(Some(row.remarks()).filter(|it| !it.is_empty()).into_iter().chain(from));
            page.beside(&format!("  {:>8}  {:width$}", Bytes::of(row.bytes), row.name), "   ", &remarks.join(", "), 12);
            row.fix.iter().for_each(|fix| page.wrapped(&" ".repeat(12), fix));
        }
        if !others.is_empty() {
            let bytes = Bytes::of(others.iter().map(|row| row.bytes).fold(0, u64::saturating_add));
            page.line(format!("  {bytes:>8}  ({} in --json)", counted(others.len() as u64, "smaller row")));
        }
        let beside =
            Vec::from_iter(moment.beside.iter().map(|rest| format!("{} {}", Bytes::of(rest.bytes), rest.name)));
        if !beside.is_empty() {
            page.wrapped("  ", &format!("Beside those: {}.", beside.join(", ")));
        }
        moment.note.iter().for_each(|note| page.wrapped("  Note: ", note));
        page.line("");
    }
    page.into_text()
}
