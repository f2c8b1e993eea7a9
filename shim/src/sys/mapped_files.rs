//! Names the mapped files whose pages raise the resident size.

use super::{KIB, MIB, Map, fs, maps, usage};

/// Asking walks the page tables, so it is done after this much growth, and again whenever that has doubled.
const LEAST_GROWTH: u64 = 32 * MIB;
const MOST_NAMED: usize = 3;

#[derive(Default)]
pub struct MappedFiles {
    /// Their resident size at first, and its growth when they were last listed.
    first: Option<u64>,
    listed: u64,
}

impl MappedFiles {
    pub fn list_if_grown(&mut self, resident: u64) -> Option<Vec<(String, u64)>> {
        let growth = resident.saturating_sub(*self.first.get_or_insert(resident));
        self.listed = Some(growth).filter(|growth| *growth >= LEAST_GROWTH.max(2 * self.listed))?;
        Some(largest(&fs::text("/proc/self/smaps")))
    }
}

/// Libraries are left out, and so is shared memory.
fn largest(smaps: &str) -> Vec<(String, u64)> {
    let (mut files, mut path): (Map<&str, (u64, bool)>, &str) = Default::default();
    for line in smaps.lines() {
        match maps::parse(line) {
            Some(mapping) => {
                path = mapping.path;
                files.entry(path).or_default().1 |= mapping.access.contains('x');
            }
            None => files.entry(path).or_default().0 += usage::field(line, "Rss:").unwrap_or(0) * KIB,
        }
    }
    let is_file =
        |path: &str| path.starts_with('/') && !["/dev/", "/memfd:", "/SYSV"].iter().any(|it| path.starts_with(it));
    let data = files.into_iter().filter(|(path, (bytes, is_code))| is_file(path) && !is_code && *bytes >= MIB);
    let mut data = Vec::from_iter(data.map(|(path, (bytes, _))| (path.to_owned(), bytes)));
    data.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    data.truncate(MOST_NAMED);
    data
}
