//! `memcreep show`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::analysis::diff::Contents;
use crate::commands::{print, print_json};
use crate::report::dump;
use crate::store::read;
use crate::symbols::{Line, Names};

/// Show one dump: totals, live bytes by line, and block sizes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep show memcreep-run/*/dump-000003.json")]
pub struct Arguments {
    /// A dump-NNNNNN.json in a run
    dump: PathBuf,
    #[command(flatten)]
    listing: Listing,
}

/// The flags of the commands that list sites.
#[derive(clap::Args)]
pub struct Listing {
    /// Print JSON, with every site and its whole stack
    #[arg(long)]
    pub json: bool,
    /// How many lines to list
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub top: usize,
    /// Print each line's largest stack
    #[arg(long)]
    pub stacks: bool,
    /// Leave the text of source lines out
    #[arg(long)]
    no_source: bool,
}

impl Listing {
    pub fn redact<'a>(&self, lines: impl Iterator<Item = &'a mut Line>) {
        lines.filter(|_| self.no_source).for_each(|line| line.source = None);
    }
}

pub fn execute(Arguments { dump, listing }: Arguments) -> Result<ExitCode> {
    ensure!(
        !dump.is_dir(),
        "{} is a folder. Give one of its dump-NNNNNN.json, or use `memcreep report`",
        dump.display()
    );
    let mut contents = contents(&dump)?;
    listing.redact(contents.sites.iter_mut().flat_map(|site| &mut site.at));
    if listing.json { print_json(&contents) } else { print(&dump::show(&contents, listing.top, listing.stacks)) }
}

pub fn contents(path: &Path) -> Result<Contents> {
    let dump = read::dump(path)?;
    let names = Names::of_dump(path);
    let contents = Contents::of(dump, &names);
    names.save();
    Ok(contents)
}
