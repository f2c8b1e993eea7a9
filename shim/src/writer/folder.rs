//! This process's folder in the run: made at the first write, never shared, and kept to a bounded size.

use std::io::{ErrorKind, Result};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use memcreep_format::{Dump, Process, SeriesId, files};

use super::differences::Bases;
use super::export::Rows;
use crate::sys::{MIB, fs, switch, symbols};

const MOST_DUMPS: usize = 256;
const MOST_BYTES: u64 = 64 * MIB;
/// Thinning spares the start of a series, which shows the warm-up, and its end, which shows the present.
const KEPT_AT_EACH_END: usize = 16;

static WRITER: AtomicU32 = AtomicU32::new(0);

/// Whether this very process has a folder. Takes no lock, so a child of `vfork` may ask.
pub fn is_writer() -> bool {
    WRITER.load(Relaxed) == std::process::id()
}

/// Which dump a file is.
#[derive(Clone, Copy)]
pub struct Numbered {
    pub number: u32,
    pub series: SeriesId,
    pub iteration: u64,
}

pub struct Folder {
    run: PathBuf,
    name: String,
    pid: u32,
    folder: Option<PathBuf>,
    written: Vec<Numbered>,
    /// The size and the base of each.
    files: Vec<(u64, Option<u32>)>,
    bases: Bases,
}

impl Folder {
    pub fn new(run: &Path, Process { host, pid, .. }: &Process) -> Self {
        let name = files::process_folder(host, *pid);
        let (folder, written, files, bases) = Default::default();
        Self { run: run.to_owned(), name, pid: *pid, folder, written, files, bases }
    }

    pub fn write_dump(&mut self, name: Numbered, dump: Dump, rows: &Rows) {
        let (json, written) = self.bases.render(name.number, dump, rows);
        if self.write(&files::dump(name.number), &json).is_some() {
            self.written.push(name);
            self.files.push((json.len() as u64, written.base));
            self.bases.remember(written);
            self.thin();
        }
    }

    /// A lasting failure stops the recording.
    pub fn write(&mut self, name: &str, content: &[u8]) -> Option<()> {
        let path = self.path(name)?;
        check(fs::write_atomically(&path, content), &path)
    }

    pub fn path(&mut self, name: &str) -> Option<PathBuf> {
        // A child made by a bare `clone` got no fork handler, and would write into its parent's folder.
        if std::process::id() != self.pid {
            switch::turn_off();
            return None;
        }
        if self.folder.is_none() {
            self.folder = check(self.make_folder(), &self.run);
            WRITER.store(self.pid, Relaxed);
            switch::on_stop_create(self.folder.as_ref()?.join(files::STOPPED));
        }
        Some(self.folder.as_ref()?.join(name))
    }

    /// Removes a folder that has only these files.
    pub fn discard(&mut self, names: &[String]) {
        if let Some(folder) = self.folder.take_if(|_| std::process::id() == self.pid) {
            names.iter().for_each(|name| fs::remove(&folder.join(name)));
            fs::remove_folder(&folder);
        }
    }

    fn make_folder(&self) -> Result<PathBuf> {
        for ancestor in self.run.ancestors().collect::<Vec<_>>().into_iter().rev() {
            _ = fs::make_folder(ancestor);
        }
        // An id comes back after `exec`, and in other containers with the same host name.
        let mut attempt = 1;
        loop {
            let folder =
                self.run.join(if attempt == 1 { self.name.clone() } else { format!("{}-{attempt}", self.name) });
            match fs::make_folder(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
                result => return result.map(|()| folder),
            }
        }
    }

    fn thin(&mut self) {
        while self.written.len() > MOST_DUMPS || self.files.iter().map(|(size, _)| size).sum::<u64>() > MOST_BYTES {
            let is_base =
                |number| self.bases.includes(number) || self.files.iter().any(|(_, base)| *base == Some(number));
            let Some((index, folder)) = most_dispensable(&self.written, is_base).zip(self.folder.as_ref()) else {
                return;
            };
            self.files.remove(index);
            fs::remove(&folder.join(files::dump(self.written.remove(index).number)));
        }
    }
}

/// In the series with the most dumps, the one whose neighbours are closest, and which no other needs.
fn most_dispensable(written: &[Numbered], is_base: impl Fn(u32) -> bool) -> Option<usize> {
    let members = |series| (0..written.len()).filter(move |index| written[*index].series == series);
    let fullest = written.iter().map(|dump| dump.series).max_by_key(|series| members(*series).count())?;
    let members: Vec<_> = members(fullest).collect();
    let spared = KEPT_AT_EACH_END.min(members.len() / 4).max(1);
    let gap = |at: &usize| written[members[at + 1]].iteration.saturating_sub(written[members[at - 1]].iteration);
    let middle = spared..members.len().saturating_sub(spared);
    middle.filter(|at| !is_base(written[members[*at]].number)).min_by_key(gap).map(|at| members[at])
}

fn check<T>(result: Result<T>, path: &Path) -> Option<T> {
    result
        .inspect_err(|error| {
            // Descriptors run out for a moment; that costs one dump. The kind is named, as strerror may call malloc.
            if symbols::is_late() && error.kind() == ErrorKind::NotFound {
                // `memcreep attach` has left, and taken its folder along.
                switch::pause();
            } else if !matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
                switch::stop(&format!("it cannot write {} ({})", path.display(), error.kind()));
            }
        })
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_both_ends_and_an_even_middle() {
        let mut written = Vec::new();
        for iteration in 0..3000 {
            written.push(Numbered { number: iteration as u32, series: SeriesId(0), iteration });
            if written.len() > 100 {
                written.remove(most_dispensable(&written, |number| number == 777).unwrap());
            }
        }
        let kept: Vec<_> = written.iter().map(|dump| dump.iteration).collect();
        assert!(kept.starts_with(&Vec::from_iter(0..16)) && kept.ends_with(&Vec::from_iter(2984..3000)));
        assert!(kept.contains(&777), "a base");
        assert!(kept.windows(2).all(|pair| pair[1] - pair[0] <= 128), "{kept:?}");
    }
}
