//! Checks of ccbridge's own programs, and of the machine.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{Check, SETUP};
use crate::agents::claude::settings::HOOK_PROGRAM;
use crate::client::daemon_pid;
use crate::config::{self, Paths};
use crate::protocol::Status;
use crate::setup::notice::{self, NotShown};
use crate::setup::program;
use crate::setup::service::{UNIT, has_user_manager, runs, systemctl};
use crate::sys::process::version_of;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn programs() -> Check {
    let problem = ["ccbridged", HOOK_PROGRAM, "ccbridge-mcp"].into_iter().find_map(|name| {
        match program(name).ok().and_then(version_of) {
            Some(version) if version == VERSION => None,
            Some(version) => Some(format!("ccbridge is {VERSION}, but {name} is {version}")),
            None => Some(format!("there is no working {name} {VERSION} beside ccbridge")),
        }
    });
    match problem {
        Some(problem) => {
            Check::failing("programs", problem, "install ccbridge again, then run: ccbridge setup")
        }
        None => Check::ok("programs", format!("ccbridge {VERSION} on {}", std::env::consts::ARCH)),
    }
}

pub fn unit(paths: &Paths) -> Check {
    if !has_user_manager(paths) {
        return Check::off(
            "unit",
            "there is no systemd user manager, so start the daemon at login yourself",
        );
    }
    let property = |name: &str| {
        systemctl(paths, &["show", "--value", "--property", name, UNIT]).unwrap_or_default()
    };
    match (property("UnitFileState").as_str(), property("ActiveState").as_str()) {
        ("", _) if daemon_pid(paths).is_some() => {
            Check::off("unit", "not installed; the daemon runs without it")
        }
        ("", _) => Check::failing("unit", "not installed", SETUP),
        ("enabled", "active") => Check::ok("unit", "enabled and active"),
        (enabled, "failed") => Check::failing(
            "unit",
            format!("{enabled} and failed"),
            "see why with `journalctl --user -u ccbridge`, then run: ccbridge setup",
        ),
        (enabled, active) => Check::failing(
            "unit",
            format!("{enabled} and {active}"),
            "systemctl --user enable --now ccbridge",
        ),
    }
}

pub fn daemon(paths: &Paths, status: &anyhow::Result<Status>) -> Check {
    let ctrl_is_off = !config::usable(paths).emit.ctrl.enabled;
    match (status, daemon_pid(paths)) {
        (Ok(status), _) if status.version != VERSION => {
            let version =
                if status.version.is_empty() { "an older version" } else { &status.version };
            Check::failing("daemon", format!("it runs {version}, and this is {VERSION}"), SETUP)
        }
        (Ok(status), _)
            if program("ccbridged").is_ok_and(|installed| !runs(status.pid, &installed)) =>
        {
            Check::failing("daemon", "it runs another build than the one installed here", SETUP)
        }
        (Ok(status), _) => {
            Check::ok("daemon", format!("up {}", crate::text::age(status.started_at)))
        }
        (Err(_), Some(_)) if ctrl_is_off => Check::off(
            "daemon",
            "running, with its control socket off, so its parts were not checked",
        ),
        (Err(_), Some(pid)) => Check::failing(
            "daemon",
            "it does not answer",
            format!("end it with `kill -9 {pid}`, then run: ccbridge setup"),
        ),
        (Err(_), None) => {
            Check::failing("daemon", "not running, so its surfaces were not checked", SETUP)
        }
    }
}

/// Sends a notice without the daemon, to tell a desktop fault from a daemon fault.
pub fn test_notice(paths: &Paths) -> Check {
    if !config::usable(paths).emit.notify.enabled {
        return Check::off("notice", "not turned on");
    }
    match notice::test() {
        Ok(()) => Check::ok("notice", "the notification server took a test notice"),
        Err(why @ NotShown::NoServer(_)) => Check::off("notice", why.to_string()),
        Err(why) => Check::failing(
            "notice",
            format!("{:#}", anyhow::Error::from(why)),
            "restart your notification server",
        ),
    }
}

pub fn inotify() -> Check {
    let (mut instances, mut watches) = (0, 0);
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let own = |process: &fs::DirEntry| {
        let is_pid = process.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok());
        is_pid
            && process
                .metadata()
                .is_ok_and(|meta| meta.uid() == rustix::process::geteuid().as_raw())
    };
    for process in entries("/proc".into()).filter(own) {
        let is_inotify = |fd: &fs::DirEntry| {
            fd.path().read_link().is_ok_and(|to| to.as_os_str() == "anon_inode:inotify")
        };
        for fd in entries(process.path().join("fd")).filter(is_inotify) {
            let info = fs::read_to_string(process.path().join("fdinfo").join(fd.file_name()));
            (instances, watches) =
                (instances + 1, watches + info.unwrap_or_default().matches("inotify wd:").count());
        }
    }
    let limit = |what: &str| {
        fs::read_to_string(format!("/proc/sys/fs/inotify/max_user_{what}"))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    match limit("watches").zip(limit("instances")) {
        Some((max_watches, max_instances)) => {
            room([("watches", watches, max_watches), ("instances", instances, max_instances)])
        }
        None => Check::off("inotify", "its limits cannot be read"),
    }
}

/// Checks each kind's count in use against its limit.
fn room(kinds: [(&str, usize, usize); 2]) -> Check {
    let detail = kinds.map(|(kind, used, limit)| format!("{used} of {limit} {kind}")).join(", ");
    match kinds.into_iter().find(|&(_, used, limit)| used * 10 >= limit * 9) {
        Some((kind, _, limit)) => Check::failing(
            "inotify",
            detail,
            format!("sudo sysctl fs.inotify.max_user_{kind}={}", limit.max(128) * 4),
        ),
        None => Check::ok("inotify", detail),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_that_is_nearly_used_up_gets_its_sysctl() {
        assert_eq!(room([("watches", 9, 8192), ("instances", 100, 128)]).fix, None);
        let fix = room([("watches", 9, 8192), ("instances", 120, 128)]).fix;
        assert_eq!(fix.as_deref(), Some("sudo sysctl fs.inotify.max_user_instances=512"));
    }
}
