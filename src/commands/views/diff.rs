//! `memcreep diff`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output;
use super::pairing;
use super::show::{Listing, contents};
use crate::analysis::diff;
use crate::commands::{print, print_json};
use crate::report::{dump, html};

/// Show what grew and shrank between two dumps, or between two runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep diff before-the-fix after-the-fix --html diff.html")]
pub struct Arguments {
    /// A dump, or the folder of a run
    before: PathBuf,
    /// Another. Runs are compared at the last iteration that both reached
    after: PathBuf,
    /// Write a page with a flame graph, in one file that works offline. - is standard output
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
    #[command(flatten)]
    listing: Listing,
}

pub fn execute(Arguments { before, after, html, listing }: Arguments) -> Result<ExitCode> {
    let dumps = pairing::dumps([&before, &after])?;
    let (earlier, later) = (contents(&dumps[0])?, contents(&dumps[1])?);
    let sides = [html::Side::of(&before, &earlier), html::Side::of(&after, &later)];
    let mut difference = diff::difference(earlier, later);
    listing.redact(difference.sites.iter_mut().flat_map(|change| &mut change.at));
    match html {
        Some(path) => output::write(&path, html::diff(&difference, &sides)?.as_bytes()).map(|()| ExitCode::SUCCESS),
        None if listing.json => print_json(&difference),
        None => print(&dump::diff(&difference, listing.top, listing.stacks)),
    }
}
