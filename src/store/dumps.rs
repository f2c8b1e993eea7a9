//! Puts together a dump that has only its differences from an earlier one, its base.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memcreep_format::{Dump, MOST_BASES, Site, SiteId, files};

use super::read::{self, Cause, ReadError};
use super::stack::Tables;

/// Reads one process's dumps, newest first. Those that build on the same whole dump share their tables.
#[derive(Default)]
pub struct Reader {
    /// The bases that have been read, as they are on the disk.
    bases: HashMap<PathBuf, Arc<Dump>>,
    /// The whole dump that the last one built on, and the longest tables that begin with its.
    tables: Option<(PathBuf, Arc<Tables>)>,
    mine: Vec<String>,
}

/// A dump, and those that it builds on.
struct Chain {
    newest: Dump,
    /// The oldest comes first, and is at `root`.
    bases: Vec<Arc<Dump>>,
    root: PathBuf,
}

impl Reader {
    /// One that counts these installed paths as the user's.
    pub fn claiming(mine: &[String]) -> Self {
        Self { mine: mine.to_vec(), ..Self::default() }
    }

    pub fn whole(&mut self, path: &Path) -> Result<Dump, ReadError> {
        let chain = self.chain(path)?;
        let blame = chain.blame(path);
        chain.into_whole().map_err(blame)
    }

    /// The dump without its tables, and those.
    pub fn read(&mut self, path: &Path) -> Result<(Dump, Arc<Tables>), ReadError> {
        let chain = self.chain(path)?;
        let blame = chain.blame(path);
        let stacks = chain.parts().map(|part| part.stacks.len()).sum::<usize>();
        let known = self.tables.as_ref().filter(|(root, tables)| *root == chain.root && stacks <= tables.stack_count());
        let read = match known {
            Some((_, tables)) => {
                let dump = chain.into_tableless();
                read::check_sites(&dump, stacks).map(|()| (dump, tables.clone()))
            }
            None => {
                let root = chain.root.clone();
                chain.into_whole().map(|mut dump| {
                    let tables = self.tables.insert((root, Tables::take(&mut dump))).1.clone();
                    (dump, tables)
                })
            }
        };
        read.map_err(blame)
    }

    fn chain(&mut self, path: &Path) -> Result<Chain, ReadError> {
        // No older dump builds on this one.
        let mut newest =
            self.bases.remove(path).map_or_else(|| read::dump_file(path), |it| Ok(Arc::unwrap_or_clone(it)))?;
        super::mine::claim_frames(&mut newest, &self.mine);
        let (mut next, mut chain) = (newest.base, Chain { newest, bases: Vec::new(), root: path.to_owned() });
        let failure = |cause| ReadError { path: path.to_owned(), cause };
        while let Some(name) = next.map(files::dump) {
            if chain.bases.len() == MOST_BASES {
                return Err(failure(Cause::Damaged(format!("it builds on more than the limit of {MOST_BASES} dumps"))));
            }
            chain.root = path.with_file_name(&name);
            if !self.bases.contains_key(&chain.root) {
                let base = read::dump_file(&chain.root).map_err(|error| match error.cause {
                    // A running job has thinned both out.
                    cause if !path.exists() => failure(cause),
                    cause => failure(Cause::Base(name, cause.into())),
                })?;
                self.bases.insert(chain.root.clone(), base.into());
            }
            chain.bases.insert(0, self.bases[&chain.root].clone());
            next = chain.bases[0].base;
        }
        Ok(chain)
    }
}

impl Chain {
    /// What is wrong with the whole may be the fault of any part.
    fn blame(&self, path: &Path) -> impl FnOnce(Cause) -> ReadError + use<> {
        let (path, is_alone) = (path.to_owned(), self.bases.is_empty());
        move |cause| ReadError { path, cause: if is_alone { cause } else { Cause::WithBases(cause.into()) } }
    }

    fn parts(&self) -> impl Iterator<Item = &Dump> {
        self.bases.iter().map(|base| &**base).chain([&self.newest])
    }

    fn into_whole(self) -> Result<Dump, Cause> {
        let stacks = self.parts().flat_map(|part| &part.stacks).copied().collect();
        let frames = self.parts().flat_map(|part| &part.frames).cloned().collect();
        let modules = self.parts().flat_map(|part| &part.modules).cloned().collect();
        let dump = Dump { stacks, frames, modules, ..self.into_tableless() };
        read::check_dump(&dump).map(|()| dump)
    }

    fn into_tableless(mut self) -> Dump {
        if !self.bases.is_empty() {
            let mut sites: BTreeMap<SiteId, &Site> = BTreeMap::new();
            for part in self.parts() {
                part.gone.iter().for_each(|id| _ = sites.remove(id));
                sites.extend(part.sites.iter().map(|site| (site.id, site)));
            }
            self.newest.sites = sites.into_values().cloned().collect();
        }
        let (base, gone, stacks, frames, modules) = Default::default();
        Dump { base, gone, stacks, frames, modules, ..self.newest }
    }
}
