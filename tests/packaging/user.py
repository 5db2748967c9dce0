"""An ordinary user with a scratch home, a user manager and Claude Code."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, TypeVar

import api

T = TypeVar("T")
USER_MANAGER = Path(__file__).resolve().parents[1] / "support/user-manager"
NAME = "tester"
AS_USER = ("setpriv", "--reuid", NAME, "--regid", NAME, "--clear-groups")
LIMIT = 60


def check(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {otherwise}")


def wait_for(what: str, look: Callable[[], T]) -> T:
    deadline = time.monotonic() + LIMIT
    while not (found := look()):
        check(time.monotonic() < deadline, f"waited in vain for {what}")
        time.sleep(0.1)
    return found


class User:
    def __init__(self, root: Path, claude: str, programs: str) -> None:
        self.home, self.journal = root / "home", root / "journal"
        self.project = self.home / "project"
        self.claude, self.programs = claude, self.home / programs
        for folder in (self.project, self.journal, root / "run"):
            folder.mkdir(parents=True, mode=0o700)
        for folder in (root, self.home, self.project, root / "run"):
            shutil.chown(folder, NAME, NAME)
        self.env = {
            "HOME": str(self.home),
            "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
            "TMPDIR": str(root),
            "XDG_RUNTIME_DIR": str(root / "run"),
            "ANTHROPIC_BASE_URL": api.serve(),
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def attempt(self, *command: str | Path, given: str = "") -> subprocess.CompletedProcess[str]:
        words = [*AS_USER, *command]
        return subprocess.run(
            words, env=self.env, cwd=self.project, input=given, capture_output=True, text=True, timeout=LIMIT
        )

    def run(self, *command: str | Path) -> str:
        done = self.attempt(*command)
        check(done.returncode == 0, str(done))
        return done.stdout

    def ccbridge(self, *arguments: str) -> str:
        return self.run(self.programs / "ccbridge", *arguments)

    def json(self, *arguments: str) -> Any:
        return json.loads(self.ccbridge(*arguments, "--json"))

    def manage_programs(self, command: str) -> None:
        """Runs a command that installs or removes them, as root only if they are outside the home."""
        prefix = AS_USER if self.programs.is_relative_to(self.home) else ()
        # With the user's HOME, so that a package which reached for it would find it.
        done = subprocess.run([*prefix, "bash", "-c", command], env=self.env, cwd=self.home, stdin=DEVNULL)
        check(done.returncode == 0, f"this failed: {command}")

    def daemon(self) -> Path:
        """The unit's process, under /proc."""
        return Path("/proc", self.run("systemctl", "--user", "show", "-P", "MainPID", "ccbridge").strip())

    @contextmanager
    def login(self) -> Iterator[None]:
        """A user manager, which ends when the block closes its input."""
        with subprocess.Popen([USER_MANAGER, self.journal, NAME], env=self.env, stdin=PIPE):
            started = ("systemctl", "--user", "is-active", "default.target")
            wait_for("systemd", lambda: self.attempt(*started).returncode == 0)
            yield

    @contextmanager
    def session(self, command: str, *options: str) -> Iterator[None]:
        """Claude Code wants to run the command, and must finish cleanly once the block has."""
        words = [*AS_USER, self.claude, "-p", api.MARK + command, "--permission-mode", "manual", *options]
        words += ["--output-format", "stream-json", "--verbose", "--include-hook-events"]
        with subprocess.Popen(words, env=self.env, cwd=self.project, stdin=DEVNULL, stdout=PIPE) as claude:
            try:
                yield
                events = [json.loads(line) for line in claude.communicate(timeout=LIMIT)[0].splitlines()]
            finally:
                claude.kill()
        check(claude.returncode == 0 and events[-1].get("result") == "done", f"the session broke: {events}")
        hooks = [event for event in events if event.get("subtype") == "hook_response"]
        check(hooks, "the session ran no hook")
        check(all(hook["exit_code"] == 0 and not hook["stderr"] for hook in hooks), f"a hook failed: {hooks}")

    def data(self) -> dict[Path, bytes]:
        folders = (".config", ".local")
        files = [path for folder in folders for path in (self.home / folder).rglob("*") if path.is_file()]
        files = [path for path in files if not path.is_relative_to(self.programs)]
        # Links lead to the programs and the unit.
        return {path: path.read_bytes() for path in [*files, self.settings] if not path.is_symlink()}

    @property
    def settings(self) -> Path:
        return self.home / ".claude/settings.json"
