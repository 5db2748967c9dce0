"""Usage: use.py CLAUDE PROGRAMS INSTALL_LAST INSTALL REMOVE

PROGRAMS is the folder that the shell command INSTALL puts ccbridge in, absolute or under the home.
A new user approves a prompt with it, and loses nothing when REMOVE takes the programs away.
Another user upgrades the release of INSTALL_LAST while it is at work, and then uninstalls.
"""

import json
import sys
import tempfile
from pathlib import Path

import api
from user import NAME, User, check, wait_for

UNIT = ".config/systemd/user/ccbridge.service"


def set_up(user: User, install: str) -> None:
    user.manage_programs(install)
    user.ccbridge("config", "set", "approvals.unattended", "true")
    if not install.endswith("/install.sh"):
        user.ccbridge("setup")
    user.run("systemd-analyze", "verify", "--user", "--recursive-errors=no", user.home / UNIT)
    user.run("systemctl", "--user", "is-enabled", "ccbridge")
    daemon = user.daemon()
    # The link to a program that was replaced ends in "(deleted)".
    program = (daemon / "exe").readlink()
    check(program == user.programs / "ccbridged", f"the unit runs {program}")
    check(daemon.owner() == NAME, f"the daemon runs as {daemon.owner()}")


def pending_request(user: User) -> str:
    (request,) = wait_for("the request", lambda: user.json("ls")["requests"])
    return request["id"]


def approve(user: User) -> None:
    made = user.project / "approved"
    with user.session("touch approved"):
        request = pending_request(user)
        check(not made.exists(), "the command ran unasked")
        user.ccbridge("ok", request)
    check(made.exists(), "the approved command did not run")


def remove(user: User, command: str) -> None:
    before = user.data()
    check({"config.toml", "ccbridge.db"} <= {path.name for path in before}, f"too little data: {list(before)}")
    user.manage_programs(command)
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


def start_task(user: User) -> str:
    """It runs until the project has a file named `go`."""
    user.ccbridge("config", "set", "tasks.executable", user.claude)
    user.ccbridge("workspace", "trust")
    command = "echo began >> task; until [ -e go ]; do sleep 0.1; done; echo ended >> task"
    task = user.json("task", "submit", "--mode", "write", "--prompt", api.MARK + command)
    wait_for("the task to begin", (user.project / "task").exists)
    return task["task_id"]


def upgrade_at_work(user: User, install: str) -> None:
    version, task = user.ccbridge("--version"), start_task(user)
    with user.session("touch pending"):
        request = pending_request(user)
        set_up(user, install)
        check(user.ccbridge("--version") != version, f"it is still {version}")
        check(pending_request(user) == request, "the request came back as another")
        check(not (user.project / "pending").exists(), "the upgrade approved the request")
        user.ccbridge("ok", request)
    check((user.project / "pending").exists(), "the request from before the upgrade was lost")
    check(user.json("task", "status", task)["status"] == "RUNNING", "the upgrade ended the task")
    (user.project / "go").touch()
    wait_for("the task to end", lambda: user.json("task", "status", task)["status"] != "RUNNING")
    ended = user.json("task", "status", task)
    check((ended["status"], ended["attempt"]) == ("COMPLETED", 1), f"the task ended as {ended}")
    check((user.project / "task").read_text() == "began\nended\n", "the task did not run exactly once")


def uninstall(user: User, removal: str, settings: bytes) -> None:
    daemon = user.daemon()
    user.ccbridge("uninstall", "--yes")
    user.manage_programs(removal)
    check(not daemon.exists(), "the daemon still runs")
    check(user.settings.read_bytes() == settings, f"the settings are now {user.settings.read_text()}")
    folders = {user.home / ".config/systemd", user.home / ".local/bin", user.programs}
    left = [path for folder in folders for path in folder.rglob("ccb*")]
    check(not left, f"uninstalling left {left}")


def main() -> None:
    claude, programs, install_last, install, removal = sys.argv[1:]
    with tempfile.TemporaryDirectory() as root:
        user = User(Path(root), claude, programs)
        with user.login():
            set_up(user, install)
            approve(user)
        remove(user, removal)
        go_on_without(user)
    print("Approved a prompt; removal kept the data and left the hooks silent", flush=True)
    with tempfile.TemporaryDirectory() as root:
        user = User(Path(root), claude, programs)
        user.run("sh", "-c", """mkdir ~/.claude && echo '{ "theme": "dark" }' >~/.claude/settings.json""")
        settings = user.settings.read_bytes()
        with user.login():
            set_up(user, install_last)
            upgrade_at_work(user, install)
            approve(user)
            uninstall(user, removal, settings)
    print("Upgraded with a pending request and a running task; uninstalling left nothing", flush=True)


if __name__ == "__main__":
    main()
