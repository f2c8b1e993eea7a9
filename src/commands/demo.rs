//! `memcreep demo`

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use super::judging::Judging;
use super::waiting::analyse;
use crate::launch::{self, Plan};
use crate::report::{text, wording};

const SCRIPT: &str = include_str!("demo.py");
const EPOCHS: usize = 8;

/// Find the leak in a small built-in program
#[derive(clap::Args)]
#[command(after_help = "Example:\n  memcreep demo")]
pub struct Arguments {
    /// Be the leaking program, for a machine without Python
    #[arg(long, hide = true)]
    leak: bool,
}

pub fn execute(arguments: Arguments) -> Result<ExitCode> {
    if arguments.leak {
        train_natively();
        return Ok(ExitCode::SUCCESS);
    }
    let folder =
        tempfile::Builder::new().prefix("memcreep-demo-").tempdir().context("cannot make a temporary folder")?.keep();
    let has_python = Command::new("python3").args(["-c", "import sys; sys.exit(sys.version_info < (3, 7))"]).output();
    let command = if has_python.is_ok_and(|output| output.status.success()) {
        std::fs::write(folder.join("train.py"), SCRIPT)?;
        vec!["python3".into(), "train.py".into()]
    } else {
        vec![std::env::current_exe()?.into_os_string(), "demo".into(), "--leak".into()]
    };
    std::env::set_current_dir(&folder)?;
    super::print(&format!("$ memcreep run -- {}\n", command.join(" ".as_ref()).display()))?;
    let (run, ending) = launch::run(Plan { command, ..Plan::default() }, |_| {}, super::complain)?;
    let run = run.context("the demonstration was not recorded")?;
    ensure!(ending.is_success(), "the demonstration failed. {}", wording::ending(ending).unwrap_or_default());
    super::print(&text::render(&analyse(&run, Judging::default().rule())?, &Path::new(&folder).join(run)))
}

fn train_natively() {
    // SAFETY: the name is terminated, and the preload library gives the function this signature.
    let mark: Option<extern "C" fn(*const libc::c_char)> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"memcreep_mark".as_ptr())) };
    let mut history = Vec::new();
    for _ in 0..EPOCHS {
        mark.inspect(|mark| mark(c"epoch".as_ptr()));
        history.push(predict());
    }
    std::hint::black_box(history);
}

#[inline(never)]
fn predict() -> Vec<f32> {
    std::hint::black_box(vec![0.5; 1 << 20])
}
