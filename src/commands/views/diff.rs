//! `memcreep diff`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::pairing;
use super::show::{Listing, contents};
use crate::analysis::diff::{self, Difference};
use crate::commands::judging::{Judging, run_folder};
use crate::commands::waiting::analyse;
use crate::commands::{output, print, print_json};
use crate::report::comparison::{self, Comparison};
use crate::report::export::markdown;
use crate::report::{dump, html};

/// Say what became of each leak between two runs, and what grew and shrank
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep diff before-the-fix after-the-fix --html diff.html")]
pub struct Arguments {
    /// The folder of a run, or one dump
    #[arg(value_parser = run_folder())]
    before: PathBuf,
    /// Another
    #[arg(value_parser = run_folder())]
    after: PathBuf,
    /// Write a page with a flame graph, in one file that works offline. - is standard output
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
    /// Write a table for a pull request. - is standard output
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    markdown: Option<PathBuf>,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    judging: Judging,
}

#[derive(Serialize)]
struct Both<'a> {
    #[serde(flatten)]
    difference: &'a Difference,
    #[serde(flatten)]
    runs: Option<&'a Comparison>,
}

pub fn execute(Arguments { before, after, html, markdown, listing, judging }: Arguments) -> Result<ExitCode> {
    ensure!(html.is_none() || html != markdown, "--html and --markdown need a file each");
    let (dumps, swings) = pairing::dumps([&before, &after])?;
    let (earlier, later) = (contents(&dumps[0])?, contents(&dumps[1])?);
    let sides = [html::Side::of(&before, &earlier), html::Side::of(&after, &later)];
    let mut difference = diff::difference(earlier, later, &swings);
    listing.redact(difference.sites.iter_mut().flat_map(|change| &mut change.at));
    let compare = || anyhow::Ok(Comparison::of(&analyse(&before, judging.rule())?, &analyse(&after, judging.rule())?));
    let mut runs = (before.is_dir() && after.is_dir()).then(compare).transpose()?;
    let leaks = runs.iter_mut().flat_map(|runs| &mut runs.leaks);
    listing.redact(leaks.flat_map(|leak| leak.kept_at.iter_mut().chain(&mut leak.allocated_at)));
    let runs = runs.as_ref();
    if let Some(path) = &html {
        output::write(path, html::diff(runs, &difference, &sides)?.as_bytes())?;
    }
    if let Some(path) = &markdown {
        output::write(path, markdown::diff(runs, &difference).as_bytes())?;
    }
    match html.or(markdown) {
        Some(_) => Ok(ExitCode::SUCCESS),
        None if listing.json => print_json(&Both { difference: &difference, runs }),
        None => {
            let lines = dump::diff(&difference, runs.is_some(), listing.top, listing.stacks);
            print(&(runs.map(comparison::wording::text).unwrap_or_default() + &lines))
        }
    }
}
