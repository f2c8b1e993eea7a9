//! The Python package from the checkout: its API, its pytest plugin and its Jupyter kernel.

mod common;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use common::{MEMCREEP, Scratch, environment, project, pythons, stderr, stdout, succeeded};

/// A command that finds the package and the CLI, as it would once they are installed.
fn installed(here: &Scratch, program: impl AsRef<OsStr>) -> Command {
    let path = format!("{}:{}", Path::new(MEMCREEP).parent().unwrap().display(), std::env::var("PATH").unwrap());
    // memcreep tells a library from the user's code by this folder's name.
    let site = here.path(".venv/site-packages");
    std::fs::create_dir_all(site.parent().unwrap()).unwrap();
    succeeded(here.command("cp").arg("-rT").arg(project("python")).arg(&site).output().unwrap());
    let mut command = here.command(program);
    command.env("PATH", path).env("PYTHONPATH", site).env("TMPDIR", here.path(""));
    command.env("PYTEST_PLUGINS", "memcreep.pytest_plugin").env("IPYTHONDIR", here.path("ipython"));
    command
}

fn pytest(name: &str, line: &str) -> (Scratch, String) {
    let (here, python) = (Scratch::new(), environment(name).join("bin/python"));
    here.write("test_it.py", std::fs::read(project("tests/programs/python/leak_tests.py")).unwrap());
    let output = installed(&here, python).args(line.split(' ')).output().unwrap();
    (here, stdout(&output) + &stderr(&output))
}

#[test]
fn a_block_is_released_unless_anything_keeps_what_it_made() {
    let script = std::fs::read(project("tests/programs/python/released.py")).unwrap();
    for python in [pythons().first(), pythons().last()].into_iter().flatten() {
        let here = Scratch::new();
        here.write("it.py", &script);
        let watched = installed(&here, MEMCREEP).args(["run", "--"]).arg(python).arg("it.py").output();
        assert_eq!(stdout(&succeeded(watched.unwrap())), "in_a_list in_a_library by_native_code\n");
    }
}

#[test]
fn the_released_marker_fails_only_the_test_that_keeps_memory() {
    let (here, python) = (Scratch::new(), environment("tools").join("bin/python"));
    let test = |name, body| format!("@pytest.mark.released\ndef test_{name}():\n    {body}(bytearray(20 << 20))\n");
    here.write(
        "test_it.py",
        format!("import pytest\nkept = []\n{}{}", test("drops", "len"), test("keeps", "kept.append")),
    );
    let printed = stdout(&installed(&here, python).args(["-m", "pytest", "--memcreep"]).output().unwrap());
    for phrase in ["FAILED test_it.py::test_keeps", "test_it.kept[*]", "1 failed, 1 passed"] {
        assert!(printed.contains(phrase), "no {phrase:?} in {printed}");
    }
}

#[test]
fn the_api_works_on_the_oldest_and_newest_python() {
    let script = "import memcreep\nmemcreep.mark('x')\nkept = []\nmemcreep.assert_no_leak(lambda: bytes(1 << 20))\n\
        memcreep.assert_no_leak(lambda: kept.append(b'x' * (len(kept) + 2**20)))\n";
    for python in [pythons().first(), pythons().last()].into_iter().flatten() {
        let here = Scratch::new();
        here.write("it.py", script);
        let alone = stderr(&installed(&here, python).arg("it.py").output().unwrap());
        assert!(alone.contains("line 4") && alone.contains("NotWatchedError"), "{alone}");
        let watched = installed(&here, python).args(["-m", "memcreep", "run", "--"]).arg(python).arg("it.py").output();
        let watched = stderr(&watched.unwrap());
        assert!(watched.contains("LeakError: memcreep: host memory leaks 1.0 MiB"), "{watched}");
        assert!(watched.contains("it.py:5") && watched.contains("held by       kept"), "{watched}");
    }
}

#[test]
fn leak_tests_run_alone_under_xdist_and_under_coverage() {
    for (name, line) in [
        ("tools", "-m pytest --memcreep -n 2 --cov=."),
        ("tools", "-m coverage run -m pytest --memcreep"),
        ("pytest37", "-m pytest --memcreep"),
    ] {
        let (here, text) = pytest(name, line);
        assert!(text.contains("2 failed, 10 passed"), "{line}\n{text}");
        assert!(text.contains("::test_marker_leaks") && text.contains("::test_method_leaks"), "{line}\n{text}");
        assert_eq!(here.path(".coverage").exists(), line.contains("cov"));
    }
}

#[test]
fn unwatched_leak_tests_say_so() {
    let (_here, text) = pytest("tools", "-m pytest");
    assert!(text.contains("1 passed, 11 skipped") && text.contains("11 leak tests were skipped"), "{text}");
}

#[test]
fn a_real_kernel_names_the_holders_of_a_notebook() {
    let tools = environment("tools");
    let (here, python) = (Scratch::new(), tools.join("bin/python"));
    let install = installed(&here, MEMCREEP).args(["install-kernel", "--prefix=.", "--python"]).arg(&python).output();
    succeeded(install.unwrap());
    let run = |cells: &[&str]| {
        let mut driver = installed(&here, &python);
        driver.arg(project("tests/programs/python/drive_kernel.py")).args(cells);
        driver.env("JUPYTER_PATH", here.path("share/jupyter")).env("JUPYTER_RUNTIME_DIR", here.path("runtime"));
        stdout(&succeeded(driver.output().unwrap()))
    };
    let setup = "class Batch:\n def __init__(self): self.data = bytearray(b'x') * (4 << 20)\nkept = []\n\
        def keep():\n kept.append(Batch())\ndef fail():\n batch = Batch()\n raise ValueError";
    let text = run(&[&[setup, "fail()"][..], &["Batch()"; 7], &["%memcreep"]].concat());
    for words in ["4.0 MiB per cell", "Out[*]", "%reset -f out", "Out[9] and _ ", "the last traceback", "In[1]:2"] {
        assert!(text.contains(words), "{words}\n{text}");
    }
    assert!(!text.contains("Also") && !text.contains("0%"), "{text}");
    let text = run(&[&[setup][..], &["Batch();"; 7], &["%memcreep"]].concat());
    assert!(text.contains("no leak"), "a semicolon keeps a result out of the history: {text}");
    let text = run(&[&[setup][..], &["keep()"; 8], &["%memcreep"]].concat());
    assert!(text.contains("In[1]:5   kept.append(Batch())") && !text.contains("IPython"), "{text}");
    let marked = "import memcreep\nfor _ in range(10):\n memcreep.mark()\n keep()";
    let text = run(&[setup, "fail()", marked, "%memcreep", "%memcreep --html page.html", "%memcreep"]);
    assert_eq!(text.matches("held by       kept[*]").count(), 2, "{text}");
    assert!(here.path("page.html").exists() && !text.contains("status"), "{text}");
}
