//! What the end-to-end tests share: a scratch folder to run memcreep in, interpreters, compilers and the fake GPU.

#![allow(dead_code)] // Each test program uses a part.

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde_json::Value;

pub const MEMCREEP: &str = env!("CARGO_BIN_EXE_memcreep");
pub const MIB: u64 = 1 << 20;
/// Only a test that is going to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// A path in the repository.
pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The tests that need hardware, each with the file that shows it. No other test may pass without running.
const NEEDS_HARDWARE: [(&str, &str); 1] = [("a_real_card_passes_every_check", "/proc/driver/nvidia")];

/// Whether the calling test's hardware is here. If not it says so, past the harness's capture of output.
pub fn has_hardware() -> bool {
    let thread = std::thread::current();
    let listed = NEEDS_HARDWARE.iter().find(|(test, _)| Some(*test) == thread.name());
    let (test, device) = listed.expect("only the tests in NEEDS_HARDWARE may be skipped");
    let is_here = Path::new(device).exists();
    if !is_here {
        _ = writeln!(std::io::stderr(), "SKIPPED {test}: this machine has no {device}");
    }
    is_here
}

/// Whether this is `scripts/test quick`, which downloads nothing.
fn is_quick() -> bool {
    std::env::var_os("QUICK_TIER").is_some()
}

/// The path that a command prints.
fn path_from(command: &mut Command) -> PathBuf {
    stdout(&succeeded(command.output().unwrap())).trim().into()
}

/// The folder of one of `scripts/make-env`'s environments.
pub fn environment(name: &str) -> PathBuf {
    assert!(!is_quick(), "a test that needs the environment {name} does not belong in the quick tier");
    path_from(Command::new(project("scripts/make-env")).arg(name))
}

/// The oldest, a middle and the newest supported CPython.
/// `EVERY_PYTHON` asks for all, and the quick tier has only `python3`.
pub fn pythons() -> &'static [PathBuf] {
    static FOUND: OnceLock<Vec<PathBuf>> = OnceLock::new();
    FOUND.get_or_init(|| {
        if is_quick() {
            return vec![path_from(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]))];
        }
        let find = |minor| path_from(Command::new(project("scripts/find-python")).arg(format!("3.{minor}")));
        (7..=15).step_by(if std::env::var_os("EVERY_PYTHON").is_some() { 1 } else { 4 }).map(find).collect()
    })
}

pub fn free_threaded_python() -> PathBuf {
    path_from(Command::new(project("scripts/find-python")).arg("3.14t"))
}

/// The folder of the fake GPU's libraries, for `-L` and `LD_LIBRARY_PATH`.
pub fn fake_gpu() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(concat!("fake-gpu-", env!("CARGO_CRATE_NAME")));
        succeeded(Command::new(project("tests/fake_gpu/build")).arg(&folder).output().unwrap());
        folder
    })
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn succeeded(output: Output) -> Output {
    assert!(output.status.success(), "{}\n{}{}", output.status, stdout(&output), stderr(&output));
    output
}

/// Waits until what `look` returns holds `wanted`, and returns it.
#[track_caller]
pub fn wait_for(wanted: &str, look: impl Fn() -> String) -> String {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let seen = look();
        if seen.contains(wanted) {
            return seen;
        }
        assert!(Instant::now() < deadline, "{wanted:?} never appeared in:\n{seen}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// An empty working directory that is removed afterwards.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// A command that runs here, with no input.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null()).env("OMP_NUM_THREADS", "1");
        command
    }

    pub fn memcreep(&self, arguments: &[&str]) -> Output {
        self.command(MEMCREEP).args(arguments).output().unwrap()
    }

    /// What a memcreep command prints with `--json`.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_slice(&succeeded(self.memcreep(&[arguments, &["--json"]].concat())).stdout).unwrap()
    }

    /// Runs `memcreep run -o RUN` with the remaining arguments, which must succeed, and returns the report.
    #[track_caller]
    pub fn watch(&self, run: &str, arguments: &[&str]) -> Value {
        succeeded(self.memcreep(&[&["run", "-o", run], arguments].concat()));
        self.json(&["report", run])
    }

    /// A command that records one of `tests/programs/gpu` into the folder `run`.
    pub fn watch_on_fake_gpu(&self, venv: &Path, program: &str) -> Command {
        let mut command = self.command(project("tests/fake_gpu/with-fake-gpu"));
        command.arg(venv).args([MEMCREEP, "run", "-o", "run", "--"]).arg(venv.join("bin/python"));
        command.arg(project("tests/programs/gpu").join(program));
        command
    }

    /// Compiles a C or C++ file of the repository into a program of the same name here.
    pub fn compile(&self, source: &str, flags: &[&str]) -> String {
        let name = Path::new(source).file_stem().unwrap().to_str().unwrap();
        let compiler = if source.ends_with(".cpp") { "c++" } else { "cc" };
        succeeded(
            self.command(compiler)
                .arg(project(source))
                .args(["-g", "-O1", "-pthread", "-o", name])
                .args(flags)
                .output()
                .unwrap(),
        );
        format!("./{name}")
    }

    /// The dumps of the process that has the most, in order.
    pub fn dumps(&self, run: &str) -> Vec<String> {
        let of_process = |folder: std::fs::DirEntry| {
            let files = folder
                .path()
                .read_dir()
                .into_iter()
                .flatten()
                .map(|file| file.unwrap().path().to_str().unwrap().to_owned());
            let mut dumps: Vec<_> = files.filter(|file| file.contains("/dump-") && file.ends_with(".json")).collect();
            dumps.sort();
            dumps
        };
        self.path(run).read_dir().unwrap().flatten().map(of_process).max_by_key(Vec::len).unwrap_or_default()
    }
}
