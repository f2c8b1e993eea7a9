//! Finds the distribution that installed a file, from the installer's own records.

use serde::{Deserialize, Serialize};

use crate::store::list;
use memcreep_format::split_installed;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    pub name: String,
    pub version: String,
}

pub fn of(file: &str) -> Option<Distribution> {
    let (folder, inside) = split_installed(file)?;
    list(folder.as_ref()).ok()?.iter().find_map(|record| {
        let (name, version) = record.file_name()?.to_str()?.strip_suffix(".dist-info")?.split_once('-')?;
        let files = std::fs::read_to_string(record.join("RECORD")).ok()?;
        let has_it = files.lines().any(|line| line.strip_prefix(inside).is_some_and(|rest| rest.starts_with(',')));
        has_it.then(|| Distribution { name: name.replace('_', "-"), version: version.into() })
    })
}
