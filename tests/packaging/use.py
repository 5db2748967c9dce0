"""Usage: use.py CLAUDE PROGRAMS REMOVE...

A new user sets up the ccbridge in the folder PROGRAMS and approves a prompt with it.
Then the command REMOVE takes the programs away, and the user must lose nothing else.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import TypeVar

import api

T = TypeVar("T")
USER_MANAGER = Path(__file__).resolve().parents[1] / "support/user-manager"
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
    def __init__(self, root: Path, claude: str, programs: Path) -> None:
        self.home, self.journal = root / "home", root / "journal"
        self.project = self.home / "project"
        self.claude, self.programs = claude, programs
        for folder in (self.project, self.journal, root / "run"):
            folder.mkdir(parents=True, mode=0o700)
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
        return subprocess.run(
            command, env=self.env, cwd=self.project, input=given, capture_output=True, text=True, timeout=LIMIT
        )

    def run(self, *command: str | Path) -> str:
        done = self.attempt(*command)
        check(done.returncode == 0, str(done))
        return done.stdout

    def ccbridge(self, *arguments: str) -> str:
        return self.run(self.programs / "ccbridge", *arguments)

    @contextmanager
    def login(self) -> Iterator[None]:
        """A user manager, which ends when the block closes its input."""
        with subprocess.Popen([USER_MANAGER, self.journal], env=self.env, stdin=PIPE):
            started = ("systemctl", "--user", "is-active", "default.target")
            wait_for("systemd", lambda: self.attempt(*started).returncode == 0)
            yield

    @contextmanager
    def session(self, command: str, *options: str) -> Iterator[None]:
        """Claude Code wants to run the command, and must finish cleanly once the block has."""
        words = [self.claude, "-p", api.MARK + command, "--permission-mode", "manual", *options]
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
        # Links lead to the programs and the unit.
        return {path: path.read_bytes() for path in [*files, self.settings] if not path.is_symlink()}

    @property
    def settings(self) -> Path:
        return self.home / ".claude/settings.json"


def set_up(user: User) -> None:
    user.ccbridge("config", "set", "approvals.unattended", "true")
    user.ccbridge("setup")
    unit = user.home / ".config/systemd/user/ccbridge.service"
    user.run("systemd-analyze", "verify", "--user", "--recursive-errors=no", unit)
    user.run("systemctl", "--user", "is-enabled", "ccbridge")
    pid = user.run("systemctl", "--user", "show", "--property=MainPID", "--value", "ccbridge").strip()
    daemon = Path(f"/proc/{pid}/exe").resolve()
    check(daemon == user.programs / "ccbridged", f"the unit runs {daemon}")


def approve(user: User) -> None:
    made = user.project / "approved"
    with user.session("touch approved"):
        requests = wait_for("the request", lambda: json.loads(user.ccbridge("ls", "--json"))["requests"])
        check(not made.exists(), "the command ran unasked")
        user.ccbridge("ok", requests[0]["id"])
    check(made.exists(), "the approved command did not run")


def remove(user: User, command: list[str]) -> None:
    before = user.data()
    check({"config.toml", "ccbridge.db"} <= {path.name for path in before}, f"too little data: {list(before)}")
    # With the user's HOME, so that a removal which reached for it would find it.
    user.run(*command)
    check(not (user.programs / "ccbridge-hook").exists(), "the hook is still installed")
    after = user.data()
    changed = [path for path, content in before.items() if after.get(path) != content]
    check(not changed, f"removal changed {changed}")


def go_on_without(user: User) -> None:
    groups = json.loads(user.settings.read_text())["hooks"]
    check("PermissionRequest" in groups, "no hook is registered")
    for event, (group,) in groups.items():
        (hook,) = group["hooks"]
        done = user.attempt("sh", "-c", hook["command"], given=json.dumps({"hook_event_name": event}))
        check((done.returncode, done.stdout, done.stderr) == (0, "", ""), f"{event} is not silent: {done}")
    with user.session("touch unapproved"):
        pass
    check(not (user.project / "unapproved").exists(), "a command ran that nobody approved")
    with user.session("touch allowed", "--allowedTools", "Bash"):
        pass
    check((user.project / "allowed").exists(), "an allowed command did not run")


def main() -> None:
    claude, programs, *removal = sys.argv[1:]
    with tempfile.TemporaryDirectory() as root:
        user = User(Path(root), claude, Path(programs))
        with user.login():
            set_up(user)
            approve(user)
        remove(user, removal)
        go_on_without(user)
    print(f"Approved a prompt with {programs}; removal kept the data and left the hooks silent")


if __name__ == "__main__":
    main()
