//! `memcreep diff`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::show::{Listing, contents};
use crate::analysis::{diff, pairing};
use crate::commands::{print, print_json};
use crate::report::dump;

/// Show what grew and shrank between two dumps, or between two runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep diff before-the-fix after-the-fix")]
pub struct Arguments {
    /// A dump, or the folder of a run
    before: PathBuf,
    /// Another. Runs are compared at the last iteration that both reached
    after: PathBuf,
    #[command(flatten)]
    listing: Listing,
}

pub fn execute(Arguments { before, after, listing }: Arguments) -> Result<ExitCode> {
    let [before, after] = pairing::dumps([&before, &after])?;
    let difference = diff::difference(contents(&before)?, contents(&after)?);
    if listing.json { print_json(&difference) } else { print(&dump::diff(&difference, listing.top, listing.stacks)) }
}
