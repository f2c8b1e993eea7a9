//! `memcreep install-kernel`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

/// Install a Jupyter kernel that runs under memcreep
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep install-kernel")]
pub struct Arguments {
    /// The interpreter, which needs the memcreep and ipykernel packages [default: that of this environment]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// The kernel's name
    #[arg(long, default_value = "memcreep")]
    name: String,
    /// Install under this prefix [default: for this user]
    #[arg(long, value_name = "FOLDER")]
    prefix: Option<OsString>,
}

pub fn execute(Arguments { python, name, prefix }: Arguments) -> Result<ExitCode> {
    let beside = std::env::current_exe()?.with_file_name("python3");
    let python = python.unwrap_or(if beside.is_file() { beside } else { "python3".into() });
    let status = Command::new(&python).args(["-m", "memcreep.kernel", "install", &name]).args(prefix).status();
    let status =
        status.with_context(|| format!("cannot run {}. Name an interpreter with --python", python.display()))?;
    anyhow::ensure!(
        status.success(),
        "no kernel was installed. {} needs memcreep and ipykernel from pip",
        python.display()
    );
    Ok(ExitCode::SUCCESS)
}
