//! Reads one file of a run. A file is trusted only after this module has checked it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use memcreep_format::{Census, Dump, FORMAT, Frame, StackId, Tallies};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::format1;

/// Far above real dumps, which have a few hundred KiB.
pub const MOST_BYTES: u64 = 128 << 20;
/// The shim records at most 1,000 frames of a stack, and paths of 24 steps.
pub const MOST_DEPTH: u32 = 1024;
/// One PiB. Sums of sizes below it cannot overflow.
const MOST_SIZE: u64 = 1 << 50;
/// Twice what the shim makes for loops.
const MOST_SERIES: usize = 8192;
const DANGLING: &str = "it refers to a stack, frame or module that it lacks";

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ReadError {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("is not a regular file")]
    NotAFile,
    #[error("is larger than the limit of {} MiB", MOST_BYTES >> 20)]
    TooLarge,
    #[error("is cut short")]
    Truncated,
    #[error("is not a memcreep {0}")]
    Foreign(&'static str),
    #[error("has format {0}, and this memcreep reads up to {FORMAT}. Upgrade memcreep")]
    Newer(u64),
    #[error("builds on {0}, which {1}")]
    Base(String, Box<Cause>),
    #[error("with the dumps that it builds on, {0}")]
    WithBases(Box<Cause>),
    #[error("is damaged: {0}")]
    Damaged(String),
}

#[derive(Deserialize)]
struct Header {
    format: u64,
}

/// With all that it takes from earlier ones.
pub fn dump(path: &Path) -> Result<Dump, ReadError> {
    super::dumps::Reader::default().whole(path)
}

/// As it is on the disk, and not yet checked.
pub(super) fn dump_file(path: &Path) -> Result<Dump, ReadError> {
    json(path, "dump")
}

pub fn census(path: &Path) -> Result<Census, ReadError> {
    const WHAT: &str = "holder search";
    let read = |content: Vec<u8>| match parse::<Header>(&content, WHAT)?.format {
        1 => parse(&content, WHAT).map(format1::census),
        _ => parse(&content, WHAT),
    };
    let check = |census: Census| {
        census.moment.iter().try_for_each(|moment| check_dump(&moment.dump))?;
        check_tree(census.holders.iter().map(|holder| holder.parent)).map(|()| census)
    };
    content(path).and_then(read).and_then(check).map_err(|cause| ReadError { path: path.to_owned(), cause })
}

pub fn tallies(path: &Path) -> Result<Tallies, ReadError> {
    checked(path, "table of loops", |tallies: &Tallies| {
        let counts =
            tallies.series.iter().flat_map(|tally| tally.live.iter().map(|(at, _)| *at).chain([tally.iterations]));
        let is_sane = tallies.series.len() <= MOST_SERIES && counts.max().unwrap_or(0) <= MOST_SIZE;
        is_sane.then_some(()).ok_or_else(|| Cause::Damaged("it has more loops or iterations than can be".into()))
    })
}

/// Any other versioned file, which the message calls `what`.
pub fn json<T: DeserializeOwned>(path: &Path, what: &'static str) -> Result<T, ReadError> {
    checked(path, what, |_| Ok(()))
}

fn checked<T: DeserializeOwned>(
    path: &Path,
    what: &'static str,
    check: impl Fn(&T) -> Result<(), Cause>,
) -> Result<T, ReadError> {
    let value = content(path).and_then(|content| parse(&content, what)).and_then(|value| check(&value).map(|()| value));
    value.map_err(|cause| ReadError { path: path.to_owned(), cause })
}

fn content(path: &Path) -> Result<Vec<u8>, Cause> {
    // Opening a named pipe would block.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(Cause::NotAFile);
    }
    if metadata.len() > MOST_BYTES {
        return Err(Cause::TooLarge);
    }
    let mut content = Vec::with_capacity(metadata.len() as usize);
    File::open(path)?.take(MOST_BYTES).read_to_end(&mut content)?;
    Ok(content)
}

fn parse<T: DeserializeOwned>(content: &[u8], what: &'static str) -> Result<T, Cause> {
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    // Files as we write them skip the second pass.
    if !(1..=FORMAT).any(|format| content.starts_with(format!("{{\"format\":{format},").as_bytes())) {
        match serde_json::from_slice(content) {
            Ok(Header { format }) if format > FORMAT.into() => return Err(Cause::Newer(format)),
            Ok(_) => {}
            Err(error) if error.is_eof() => return Err(Cause::Truncated),
            Err(_) => return Err(Cause::Foreign(what)),
        }
    }
    // Checking the encoding once is faster than checking each string.
    str::from_utf8(content)
        .map_or_else(|_| serde_json::from_slice(content), serde_json::from_str)
        .map_err(|error| if error.is_eof() { Cause::Truncated } else { Cause::Damaged(error.to_string()) })
}

pub(super) fn check_dump(dump: &Dump) -> Result<(), Cause> {
    check_tree(dump.stacks.iter().map(|(_, caller)| caller.map(|caller| caller.0)))?;
    let is_module =
        |frame: &Frame| !matches!(frame, Frame::Native { module, .. } if *module as usize >= dump.modules.len());
    if !(dump.stacks.iter().all(|(frame, _)| (*frame as usize) < dump.frames.len())
        && dump.frames.iter().all(is_module))
    {
        return Err(Cause::Damaged(DANGLING.into()));
    }
    check_sites(dump, dump.stacks.len())
}

pub(super) fn check_sites(dump: &Dump, stack_count: usize) -> Result<(), Cause> {
    let is_stack = |stack: Option<StackId>| stack.is_none_or(|stack| (stack.0 as usize) < stack_count);
    if !(dump.sites.iter().all(|site| is_stack(site.python) && is_stack(site.native)) && is_stack(dump.marker.stack)) {
        return Err(Cause::Damaged(DANGLING.into()));
    }
    let sites = dump.sites.iter().flat_map(|site| [site.bytes, site.blocks, site.error]);
    let devices =
        dump.devices.iter().flat_map(|device| [device.allocated, device.reserved, device.direct, device.earlier]);
    if sites.chain(devices).chain([dump.marker.iteration]).fold(0, u64::saturating_add) > MOST_SIZE {
        return Err(Cause::Damaged("its sizes add up to more than a PiB".into()));
    }
    Ok(())
}

/// Each entry's parent comes before it, so there is no cycle, and no path is absurdly long.
fn check_tree(parents: impl Iterator<Item = Option<u32>>) -> Result<(), Cause> {
    let mut depths: Vec<u32> = Vec::new();
    for parent in parents {
        let depth = parent.map_or(Some(0), |parent| depths.get(parent as usize).copied());
        match depth.ok_or_else(|| Cause::Damaged("an entry comes before its parent".into()))? {
            MOST_DEPTH => return Err(Cause::Damaged(format!("it nests deeper than the limit of {MOST_DEPTH}"))),
            depth => depths.push(depth + 1),
        }
    }
    Ok(())
}
