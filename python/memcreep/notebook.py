"""The IPython extension: a marker for each cell, and the `%memcreep` magic."""

from __future__ import annotations

import os
import shlex
from typing import Any

from memcreep import _cli, _shell_holders
from memcreep._holders import holders
from memcreep._watcher import native, run_folder


class _Notebook:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        # The name of each cell's file, with the number of its last run.
        self._cells: dict[str, int] = {}
        self._has_just_reported = False

    def before_cell(self, cell: Any) -> None:
        # Reports in a row, such as one to read and one to export, are of the same work.
        reports = cell.raw_cell.split()[:1] == ["%memcreep"] and "\n" not in cell.raw_cell.strip()
        if not (reports and self._has_just_reported):
            native.mark_cell(b"cell")
        self._has_just_reported = reports
        try:
            self._save(cell.raw_cell)
        except (OSError, ValueError):
            pass  # The report then has line numbers without their text.

    def after_cell(self, result: Any) -> None:
        """Releases of IPython disagree on the count before a cell, but not on its result's."""
        if result is not None and result.execution_count is not None:
            file = self._file(result.info.raw_cell)
            if file:
                self._cells[file] = result.execution_count

    def _file(self, source: str) -> str | None:
        file: str = self._shell.compile.get_code_name(source, source, 0)
        return file if os.path.basename(os.path.dirname(file)).startswith("ipykernel_") else None

    def _save(self, source: str) -> None:
        """Puts the cell where the kernel says that its code comes from, as the kernel's debugger does."""
        file = self._file(source)
        if file is None:
            return
        folder = os.path.dirname(file)
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if os.lstat(folder).st_uid == os.getuid() and not os.path.exists(file):
            with open(file, "x", encoding="utf-8") as stream:
                stream.write(source)
            # The report distrusts a file that is newer than the process. This one is named by its content.
            os.utime(file, (0, 0))

    def report(self, line: str) -> None:
        """Shows whether this notebook leaks, and what IPython itself keeps. Takes the flags of `memcreep report`.

        `%memcreep holders` shows what holds the memory now.
        """
        run = run_folder()
        if line.split() == ["holders"]:
            print(self._with_cell_numbers(str(holders())))
            return
        if run is None:
            print("memcreep is not watching this kernel. Run `memcreep install-kernel`, and choose that kernel.")
            return
        native.prepare_report()
        try:
            result = _cli.run("report", run, *shlex.split(line))
        except (ValueError, RuntimeError) as error:
            print(error)
            return
        text = self._with_cell_numbers(result.stdout or result.stderr)
        print(text if "--json" in line or not result.stdout else text + _shell_holders.describe(self._shell), end="")

    def _with_cell_numbers(self, text: str) -> str:
        for file, number in self._cells.items():
            text = text.replace(file, f"In[{number}]").replace(os.path.relpath(file), f"In[{number}]")
        return text


def load_ipython_extension(shell: Any) -> None:
    notebook = _Notebook(shell)
    shell.register_magic_function(notebook.report, magic_name="memcreep")
    if native:
        shell.events.register("pre_run_cell", notebook.before_cell)
        shell.events.register("post_run_cell", notebook.after_cell)
