//! What goes wrong, each time with requests pending.

use std::any::Any;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use super::{BUDDY, Soak, garbage};
use crate::support::ctrl::Ctrl;
use crate::support::{Process, signal, sshd};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillDaemon,
    FreezeDaemon,
    /// Longer than a hook waits.
    FreezeDaemonLong,
    KillDunst,
    FreezeDunst,
    KillNtfy,
    FreezeNtfy,
    KillBluez,
    FreezeBluez,
    FailTelegram,
    CutLink,
    FreezeFarDaemon,
    StallReaders,
    FillDisk,
    Garbage,
}
use Fault::*;

impl Fault {
    pub const ALL: [Self; 15] = [
        KillDaemon,
        FreezeDaemon,
        FreezeDaemonLong,
        KillDunst,
        FreezeDunst,
        KillNtfy,
        FreezeNtfy,
        KillBluez,
        FreezeBluez,
        FailTelegram,
        CutLink,
        FreezeFarDaemon,
        StallReaders,
        FillDisk,
        Garbage,
    ];

    /// It must end before the waiting hooks give up and leave their prompts to the terminal.
    pub fn is_brief(self) -> bool {
        matches!(self, KillDaemon | FreezeDaemon | FreezeFarDaemon)
    }
}

impl Soak<'_> {
    /// Returns what must stay open for the fault to last.
    pub(super) fn inflict(&mut self, fault: Fault) -> Box<dyn Any> {
        match fault {
            FreezeDaemon | FreezeDaemonLong | FreezeFarDaemon | FreezeDunst | FreezeNtfy => {
                signal(self.victim(fault), Signal::STOP)
            }
            KillDaemon | KillDunst | KillNtfy => signal(self.victim(fault), Signal::KILL),
            CutLink => {
                let links = sshd::processes(self.far, "ccbridge link");
                assert_ne!(links, [0; 0]);
                links.into_iter().for_each(|pid| signal(pid, Signal::KILL));
            }
            KillBluez => self.bluez.kill(),
            FreezeBluez => return Box::new(self.bluez.freeze()),
            FailTelegram => {
                let faults = [
                    ("getUpdates", 409),
                    ("getUpdates", 502),
                    ("sendMessage", 429),
                    ("editMessageText", 502),
                ];
                self.telegram.state().faults = faults.into();
            }
            StallReaders => {
                let stall = |_| {
                    let mut ctrl = Ctrl::subscribe(self.home);
                    ctrl.reader.get_mut().write_all(&b"{\"cmd\":\"ls\"}\n".repeat(50)).unwrap();
                    (
                        ctrl,
                        self.http(),
                        UnixStream::connect(self.home.socket("hooks.sock")).unwrap(),
                    )
                };
                return Box::new((0..40).map(stall).collect::<Vec<_>>());
            }
            FillDisk => {
                let mut filler = File::create(self.home.path.join(".local/state/filler")).unwrap();
                assert_eq!(
                    io::copy(&mut io::repeat(0), &mut filler).unwrap_err().kind(),
                    io::ErrorKind::StorageFull
                );
                self.history.grow_to(&self.home.path.join(".claude"), self.history.bytes + 1);
            }
            Garbage => {
                // A session with no process would be kept for longer than the soak lasts.
                let owner = Process::spawn(self.home.command("sleep").arg("600"));
                self.send_garbage(&format!(
                    "{}pid={}\0CLAUDE_PID={}\0",
                    garbage::HEADER,
                    std::process::id(),
                    owner.pid()
                ));
                return Box::new(owner);
            }
        }
        Box::new(())
    }

    pub(super) fn heal(&mut self, fault: Fault, lasting: Option<Box<dyn Any>>) {
        sleep(Duration::from_millis(self.rng.u64(..if fault.is_brief() { 1500 } else { 6000 })));
        drop(lasting);
        match fault {
            FreezeDaemon | FreezeDaemonLong | FreezeFarDaemon | FreezeDunst | FreezeNtfy => {
                signal(self.victim(fault), Signal::CONT)
            }
            KillDaemon => self.daemon = super::daemon(self.home),
            KillDunst => self.screen.start_dunst(),
            KillNtfy => self.ntfy.restart(),
            KillBluez => self.bluez.start(),
            FillDisk => fs::remove_file(self.home.path.join(".local/state/filler")).unwrap(),
            _ => {}
        }
        // Half a line is all that a link which was cut can leave.
        self.bluez.with(BUDDY, |buddy| {
            buddy.firmware.breaches.retain(|breach| breach != "a line is not JSON")
        });
    }

    fn victim(&self, fault: Fault) -> u32 {
        match fault {
            KillDunst | FreezeDunst => self.screen.dunst.as_ref().unwrap().pid(),
            KillNtfy | FreezeNtfy => self.ntfy.process.as_ref().unwrap().pid(),
            FreezeFarDaemon => self.far_daemon.pid(),
            _ => self.daemon.pid(),
        }
    }

    fn http(&self) -> TcpStream {
        TcpStream::connect(("127.0.0.1", self.http)).unwrap()
    }

    fn send_garbage(&mut self, header: &str) {
        let send = |socket: &str, bytes: &[u8]| {
            let mut stream = UnixStream::connect(self.home.socket(socket)).unwrap();
            let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
        };
        let commands: Vec<_> =
            garbage::COMMANDS.into_iter().filter(|line| !line.contains("task_submit")).collect();
        let request = ["GET /status HTTP/1.1\r\nHost: localhost\r\n\r\n"];
        for _ in 0..100 {
            send("ctrl.sock", &[damage(&mut self.rng, &commands), b"\n".into()].concat());
            send(
                "hooks.sock",
                &garbage::framed(header.as_bytes(), &damage(&mut self.rng, &garbage::PAYLOADS)),
            );
            send("hooks.sock", &damage(&mut self.rng, &["hook 4 2\na=b\0{}"]));
            let _ = self.http().write_all(&damage(&mut self.rng, &request));
        }
        let oversized = vec![b'['; 40 << 20];
        send("ctrl.sock", &oversized);
        send("hooks.sock", &oversized);
        send("hooks.sock", &garbage::framed(b"", &oversized));
        send("hooks.sock", &garbage::framed(b"", &oversized[..30 << 20]));
        let mut http = self.http();
        let _ =
            http.write_all(&[b"GET /", &oversized[..]].concat()).and_then(|()| http.read(&mut [0]));
    }
}

/// One of the samples, with one byte changed.
fn damage(rng: &mut fastrand::Rng, samples: &[&str]) -> Vec<u8> {
    let mut bytes = rng.choice(samples).unwrap().as_bytes().to_vec();
    *rng.choice(&mut bytes).unwrap() = rng.u8(..);
    bytes
}
