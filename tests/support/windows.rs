//! Real desktops with real terminal windows: openbox on X11, and sway nested in X11 for its pointer.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::home::{Home, Output};
use super::screen::xvfb;
use super::{Process, wait_for, wait_until};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Sway,
    X11,
}

pub struct Desktop<'a> {
    home: &'a Home,
    kind: Kind,
    display: String,
    env: Vec<(&'static str, String)>,
    _processes: [Process; 2],
}

pub struct Window {
    /// Of the program that runs in it.
    pub pid: u32,
    _terminal: Process,
}

impl<'a> Desktop<'a> {
    pub fn start(home: &'a Home, kind: Kind) -> Self {
        let (x, display) = xvfb(home);
        let (manager, env) = match kind {
            Kind::Sway => sway(home, &display),
            Kind::X11 => {
                let mut openbox = home.command("openbox");
                openbox.env("DISPLAY", &display).args(["--startup", "touch managed"]);
                let openbox = Process::spawn(openbox.stdout(Stdio::null()).stderr(Stdio::null()));
                wait_until("openbox", || home.has("proj/managed") || home.has("managed"));
                (openbox, vec![("DISPLAY", display.clone())])
            }
        };
        Self { home, kind, display, env, _processes: [manager, x] }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = self.home.command(program);
        command.envs(self.env.iter().cloned()).stderr(Stdio::null());
        command
    }

    /// Opens a terminal that runs `words`, and waits for it to have the focus.
    pub fn open(&self, title: &str, words: &[&str]) -> Window {
        let mut command = self.command(if self.kind == Kind::Sway { "foot" } else { "xterm" });
        command.args(["-T", title]).args((self.kind == Kind::X11).then_some("-e"));
        let terminal = Process::spawn(
            command.args(["sh", "-c", "echo $$ >\"$0\"; exec \"$@\"", title]).args(words),
        );
        self.has_focus(title);
        let pid = || fs::read_to_string(self.home.project.join(title)).ok()?.trim().parse().ok();
        Window { pid: wait_for("its program", pid), _terminal: terminal }
    }

    #[track_caller]
    pub fn has_focus(&self, title: &str) {
        fn focused(node: &Value) -> Option<&str> {
            let own = node["name"].as_str().filter(|_| node["focused"] == true);
            own.or_else(|| node["nodes"].as_array()?.iter().find_map(focused))
        }
        let said = |program, words: [&str; 2]| Output::of(self.command(program).args(words)).out;
        wait_until(&format!("the focus on {title}"), || match self.kind {
            Kind::Sway => {
                focused(&said("swaymsg", ["-t", "get_tree"]).parse().unwrap()) == Some(title)
            }
            Kind::X11 => said("xdotool", ["getactivewindow", "getwindowname"]).trim() == title,
        });
    }

    /// Where sway first shows this colour.
    pub fn find(&self, colour: [u8; 3]) -> Option<(usize, usize)> {
        let image = self.command("grim").args(["-t", "ppm", "-"]).output().unwrap().stdout;
        let parts: Vec<_> = image.splitn(5, u8::is_ascii_whitespace).collect();
        let width: usize = str::from_utf8(parts[1]).unwrap().parse().unwrap();
        parts[4].chunks(3).position(|pixel| pixel == colour).map(|at| (at % width, at / width))
    }

    pub fn click(&self, (x, y): (usize, usize), button: u8) {
        let words = format!("mousemove {} {} mousemove {x} {y} click {button}", x + 1, y + 1);
        Output::of(
            self.home.command("xdotool").env("DISPLAY", &self.display).args(words.split(' ')),
        )
        .ok();
    }
}

/// It refuses to run as root.
fn sway(home: &Home, display: &str) -> (Process, Vec<(&'static str, String)>) {
    let folder = home.write("../sway/config", "xwayland disable\n").with_file_name("");
    let folder = folder.canonicalize().unwrap();
    fs::set_permissions(home.root.path(), fs::Permissions::from_mode(0o711)).unwrap();
    std::os::unix::fs::chown(&folder, Some(65534), Some(65534)).unwrap();
    let mut command = home.command("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups", "sway", "-c", "config"]);
    command.envs([("WLR_BACKENDS", "x11"), ("WLR_RENDERER", "pixman"), ("DISPLAY", display)]);
    command.envs(["HOME", "XDG_RUNTIME_DIR"].map(|name| (name, &folder))).current_dir(&folder);
    let sway = Process::spawn(command.stderr(Stdio::null()));
    let socket = |name: &str| folder.join(name).display().to_string();
    let ipc = socket(&format!("sway-ipc.65534.{}.sock", sway.pid()));
    wait_until("sway", || Output::of(home.command("swaymsg").args(["-s", &ipc, "nop"])).code == 0);
    (sway, vec![("SWAYSOCK", ipc), ("WAYLAND_DISPLAY", socket("wayland-1"))])
}
