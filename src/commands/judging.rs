//! The arguments of the commands that judge a run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::builder::{PathBufValueParser, TypedValueParser};
use memcreep_format::variables;

use crate::analysis::growth::Rule;
use crate::launch::folder::DEFAULT_NAME;
use crate::store::attempts;
use crate::units::Bytes;

/// Reads an argument that names a run. A folder that was recorded in more than once stands for its newest attempt.
pub fn run_folder() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().map(attempts::resolve)
}

/// The flags that change what counts as a leak.
#[derive(clap::Args, Default)]
pub struct Judging {
    /// Steady growth is a leak once it has added this much [default: 4MiB]
    #[arg(long, value_name = "SIZE", env = "MEMCREEP_MIN_GROWTH")]
    min_growth: Option<Bytes>,
    /// Slower growth per iteration is a leak only once it has taken 5% of the memory [default: 1KiB, for small
    /// objects up to 128MiB]
    #[arg(long, value_name = "SIZE", env = "MEMCREEP_MIN_RATE")]
    min_rate: Option<Bytes>,
}

impl Judging {
    pub fn rule(&self) -> Rule {
        let usual = Rule::default();
        Rule {
            min_growth: self.min_growth.unwrap_or(usual.min_growth),
            min_rate: self.min_rate.unwrap_or(usual.min_rate),
            rate_is_chosen: self.min_rate.is_some(),
        }
    }
}

/// The flag that changes whose code is whose.
#[derive(clap::Args)]
pub struct Mine {
    /// Count this installed folder or file as your own code. May be given again
    #[arg(long, value_name = "PATH", env = variables::MINE, value_delimiter = ':', value_parser = spellings)]
    mine: Vec<[PathBuf; 2]>,
}

impl Mine {
    pub fn paths(self) -> Vec<String> {
        let mut paths = Vec::from_iter(self.mine.iter().flatten().map(|path| path.display().to_string()));
        paths.dedup();
        paths
    }
}

/// Python may know the files by the path as it is given, or by where its links lead.
fn spellings(text: &str) -> Result<[PathBuf; 2], String> {
    let both =
        std::fs::canonicalize(text).and_then(|real| Ok([std::path::absolute(text)?.components().collect(), real]));
    both.map_err(|error| format!("expected a folder or a file: {error}"))
}

/// The run that a command is about.
#[derive(clap::Args)]
pub struct WhichRun {
    /// The folder of the run, which another machine may be writing [default: the newest one here]
    #[arg(value_name = "RUN")]
    run: Option<PathBuf>,
}

impl WhichRun {
    pub fn new(run: Option<PathBuf>) -> Self {
        Self { run }
    }

    /// Says which run that is, where a person could expect another.
    pub fn folder(self) -> Result<PathBuf> {
        let newest = || attempts::newest_run_in(Path::new("."));
        let Some(given) = self.run else {
            let found =
                newest().context("there is no run in this folder. Record one with `memcreep run -- COMMAND`")?;
            super::complain(&anyhow!("reading {}, the newest run here", found.display()));
            return Ok(attempts::resolve(found));
        };
        let is_numbered = |other: &PathBuf| other.to_string_lossy().starts_with(&format!("{DEFAULT_NAME}-"));
        if let Some(newer) = (given == Path::new(DEFAULT_NAME)).then(newest).flatten().filter(is_numbered) {
            super::complain(&anyhow!(
                "{} is newer than {DEFAULT_NAME}. Leave the folder out to read the newest",
                newer.display()
            ));
        }
        Ok(attempts::resolve(given))
    }
}
