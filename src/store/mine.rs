//! Counts installed code as the user's in a run that was recorded without that, as `report --mine` asks.
//!
//! The search has read that code as a library's, so its lines only have to change sides.

use memcreep_format::{Census, Dump, Owner, Place, Python};

pub fn claim_frames(dump: &mut Dump, mine: &[String]) {
    dump.process.python.iter_mut().for_each(|python| python.mine.extend_from_slice(mine));
}

pub fn claim_lines(census: &mut Census, mine: &[String]) {
    let python = Python { mine: mine.to_vec(), ..Python::default() };
    let is_mine = |place: &mut Place| python.owner_of(&place.file) == Owner::User;
    for holder in census.holders.iter_mut().filter(|_| !mine.is_empty()) {
        let stored_at = Vec::from_iter(holder.stored_inside.extract_if(.., is_mine));
        if !stored_at.is_empty() {
            holder.seen_at = holder.seen_inside.extract_if(.., is_mine).collect();
            (holder.stored_at, holder.mine) = (stored_at, true);
            holder.stored_by = holder.seen_inside.first().map(|place| place.file.clone());
        }
    }
}
