"""Runs the program, and passes on its messages."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
import sysconfig
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

BAD_INPUT, NOT_CONVERGED = 2, 3
# A bar for a shorter command would only flicker.
PROGRESS_AFTER = 0.5


class SimnutsError(RuntimeError):
    """The program could not do its work."""


class InputError(SimnutsError, ValueError):
    """The data, the config or an argument must be corrected."""


class SimnutsWarning(UserWarning):
    """Something to look at, such as a fit that has not converged."""


@functools.cache
def installed_program() -> str | None:
    # pip's folders for an environment, for `--user` and for `--target`. They need not be on the path.
    user = sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user"))
    folders = [str(Path(__file__).parents[1] / "bin"), sysconfig.get_path("scripts"), user]
    return shutil.which("simnuts", path=os.pathsep.join(folders))


def program() -> str:
    if "SIMNUTS_WORKER" in os.environ:
        raise SimnutsError('simnuts cannot be called from a study; put the call under `if __name__ == "__main__":`')
    found = os.environ.get("SIMNUTS") or installed_program() or shutil.which("simnuts")
    if not found:
        raise SimnutsError("cannot find the simnuts program; set SIMNUTS to its path")
    return found


def flags(options: Mapping[str, Any]) -> Iterator[str]:
    """A flag for each value of each option. A dict gives KEY=VALUE."""
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, Mapping):
            yield from (f"{flag}={name}={item}" for name, item in value.items())
        elif isinstance(value, Iterable) and not isinstance(value, str):
            yield from (f"{flag}={item}" for item in value)
        elif value is not None and value is not False:
            yield f"{flag}={value}"


def caller_depth() -> int:
    """The level of the first call outside this package, which a warning should point at."""
    depth = 1
    while sys._getframe(depth).f_globals.get("__package__") == __package__:
        depth += 1
    return depth


class Progress:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.bar: Any = None

    def show(self, done: int, total: int) -> None:
        if self.bar is None and done < total and time.monotonic() - self.began > PROGRESS_AFTER:
            from tqdm import tqdm

            self.bar = tqdm(total=total, initial=done, unit=" fits", leave=False)
        if self.bar is not None:
            self.bar.total = total
            self.bar.update(done - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def run(arguments: Iterable[str], quiet: bool, aliases: Mapping[str, str]) -> str:
    """Returns the tables that the command prints. In its messages, each of `aliases` stands for a temporary path."""
    heard: dict[str, list[str]] = {"table": [], "error": []}
    progress = Progress()
    process = subprocess.Popen(
        [program(), "--for-package", *["--quiet"] * quiet, *arguments],
        env={"SIMNUTS_PYTHON": sys.executable, **os.environ},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        # A second signal would stop it before it has saved, so it must hear only ours.
        start_new_session=True,
    )
    with process:
        try:
            for line in process.stdout or ():
                for path, alias in aliases.items():
                    line = line.replace(path, alias)
                kind, _, text = line.rstrip("\n").replace("\x1e", "\n").partition(" ")
                if kind == "progress":
                    if not quiet:
                        progress.show(*map(int, text.split()))
                elif kind == "note":
                    progress.close()
                    print(text, file=sys.stderr)
                elif kind == "warning":
                    warnings.warn(text, SimnutsWarning, stacklevel=caller_depth())
                elif kind in heard:
                    heard[kind].append(text)
                else:
                    heard["error"].append(line.rstrip().removeprefix("error: "))
        except BaseException:
            process.terminate()
            process.wait()
            raise
        finally:
            progress.close()
    if process.returncode not in (0, NOT_CONVERGED):
        message = "\n".join(heard["error"]).strip() or f"simnuts ended with the status {process.returncode}"
        raise (InputError if process.returncode == BAD_INPUT else SimnutsError)(message)
    return "\n".join(heard["table"]).rstrip()
