//! A private session bus with real dunst on it, and a record of what is posted there.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use zbus::message::Type;
use zbus::{Connection, Message, MessageStream, OwnedVariant};

use super::home::{Home, Output};
use super::{Process, wait_for, wait_until};

pub const SERVICE: &str = "org.freedesktop.Notifications";
pub const PATH: &str = "/org/freedesktop/Notifications";

pub type NotifyCall =
    (String, u32, String, String, String, Vec<String>, HashMap<String, OwnedVariant>, i32);

#[derive(Clone, Debug)]
pub struct Card {
    pub id: u32,
    pub title: String,
    pub body: String,
    /// The keys alone.
    pub actions: Vec<String>,
    pub urgency: u8,
    pub expire_ms: i32,
    /// The poster's name on the bus.
    pub sender: String,
    pub open: bool,
}

pub struct Bus {
    pub address: String,
    _daemon: Process,
}

impl Bus {
    /// It starts only the services that a test puts in `services` under the scratch root.
    pub fn start(home: &Home) -> Self {
        Self::named(home, "bus")
    }

    pub fn named(home: &Home, name: &str) -> Self {
        let root = home.root.path();
        let address = format!("unix:path={}/run/{name}", root.display());
        let config = format!(
            "<busconfig><type>session</type><listen>{address}</listen><auth>EXTERNAL</auth>\
             <servicedir>{}/services</servicedir><policy context='default'><allow own='*'/>\
             <allow send_destination='*' eavesdrop='true'/><allow eavesdrop='true'/></policy></busconfig>",
            root.display()
        );
        fs::write(root.join("bus.conf"), config).unwrap();
        let mut command = home.command("dbus-daemon");
        command.args(["--nofork", "--print-address", "--config-file"]).arg(root.join("bus.conf"));
        Self { address, _daemon: first_line(&mut command).0 }
    }

    /// Runs `work` on a connection of its own, in a thread that ends with the bus.
    pub fn client<F: Future<Output = ()>>(
        &self,
        work: impl FnOnce(Connection) -> F + Send + 'static,
    ) {
        let address = self.address.clone();
        std::thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                work(zbus::connection::Builder::address(&*address).build().await.unwrap()).await;
            });
        });
    }
}

/// Starts a program that prints a line when it is ready.
fn first_line(command: &mut std::process::Command) -> (Process, String) {
    let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null()));
    let line = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (process, line)
}

/// With its `DISPLAY`.
pub fn xvfb(home: &Home) -> (Process, String) {
    let arguments = "-displayfd 1 -noreset -nolisten tcp -nolisten unix -screen 0 1024x768x24";
    let (x, number) = first_line(home.command("Xvfb").args(arguments.split(' ')));
    (x, format!(":{number}"))
}

pub struct Screen<'a> {
    home: &'a Home,
    pub dunst: Option<Process>,
    pub display: String,
    cards: Arc<Mutex<Vec<Card>>>,
    _bus: Bus,
    _x: Process,
}

impl<'a> Screen<'a> {
    pub fn start(home: &'a Home) -> Self {
        let mut screen = Self::without_server(home);
        screen.start_dunst();
        screen
    }

    pub fn without_server(home: &'a Home) -> Self {
        let (x, display) = xvfb(home);
        let bus = Bus::start(home);
        // dunst offers its actions through a menu; this one picks what the test has named.
        let menu = home.write("menu", "#!/bin/sh\ngrep -F -f \"$HOME/choice\"\n");
        fs::set_permissions(&menu, fs::Permissions::from_mode(0o755)).unwrap();
        home.write(
            ".config/dunst/dunstrc",
            &format!("[global]\nmarkup = full\ndmenu = {}\n", menu.display()),
        );
        let cards = Arc::<Mutex<_>>::default();
        let (ready, started) = std::sync::mpsc::channel();
        let record = Arc::clone(&cards);
        bus.client(move |connection| async move {
            let mut messages = MessageStream::from(&connection);
            let (name, path) = (Some("org.freedesktop.DBus"), "/org/freedesktop/DBus");
            let interface = Some("org.freedesktop.DBus.Monitoring");
            let everything = (Vec::<String>::new(), 0_u32);
            connection
                .call_method(name, path, interface, "BecomeMonitor", &everything)
                .await
                .unwrap();
            ready.send(()).unwrap();
            let mut calls = HashMap::new();
            while let Some(Ok(message)) = messages.next().await {
                observe(&message, &mut calls, &mut record.lock().unwrap());
            }
        });
        started.recv().unwrap();
        Self { home, dunst: None, display, cards, _bus: bus, _x: x }
    }

    pub fn start_dunst(&mut self) {
        self.dunst = None;
        self.cards.lock().unwrap().iter_mut().for_each(|card| card.open = false);
        let mut command = self.home.command("dunst");
        self.dunst =
            Some(Process::spawn(command.env("DISPLAY", &self.display).stderr(Stdio::null())));
        wait_until("dunst", || self.dunstctl(&["count"]).code == 0);
    }

    pub fn dunstctl(&self, arguments: &[&str]) -> Output {
        Output::of(self.home.command("dunstctl").args(arguments))
    }

    /// Every notification that has been posted.
    pub fn all(&self) -> Vec<Card> {
        self.cards.lock().unwrap().clone()
    }

    pub fn open(&self) -> Vec<Card> {
        self.all().into_iter().filter(|card| card.open).collect()
    }

    /// An open notification with this in its title or body.
    #[track_caller]
    pub fn card(&self, text: &str) -> Card {
        // A CLI that stalls for a second raises a `terminal` request, whose card quotes the call too.
        self.card_where(text, |card| !card.body.contains("permission prompt is open"))
    }

    /// The same, also for the card of a `terminal` request.
    #[track_caller]
    pub fn any_card(&self, text: &str) -> Card {
        self.card_where(text, |_| true)
    }

    #[track_caller]
    fn card_where(&self, text: &str, is_meant: fn(&Card) -> bool) -> Card {
        wait_for(&format!("a notification with {text:?}"), || {
            let mut cards = self.open().into_iter().filter(is_meant);
            cards.rfind(|card| card.title.contains(text) || card.body.contains(text))
        })
    }

    #[track_caller]
    pub fn closes(&self, card: &Card) {
        wait_until("the notification to close", || {
            self.open().iter().all(|open| open.id != card.id)
        });
    }

    /// Picks the action from dunst's menu.
    #[track_caller]
    pub fn click(&self, card: &Card, action: &str) {
        self.invoke(card, action);
        self.closes(card);
    }

    #[track_caller]
    pub fn invoke(&self, card: &Card, action: &str) {
        self.home.write("choice", &format!("[{},{action}]\n", card.id));
        self.wait_drawn();
        self.dunstctl(&["context"]).ok();
    }

    /// Closes the top notification, as a plain click does.
    pub fn dismiss(&self) {
        self.wait_drawn();
        self.dunstctl(&["close"]).ok();
    }

    #[track_caller]
    pub fn wait_drawn(&self) {
        wait_until("dunst to draw", || {
            self.dunstctl(&["count", "displayed"]).out.trim() == self.open().len().to_string()
        });
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- notifications\n{:#?}", self.all());
        }
    }
}

fn observe(
    message: &Message,
    calls: &mut HashMap<(String, u32), Card>,
    cards: &mut Vec<Card>,
) -> Option<()> {
    let (header, body) = (message.header(), message.body());
    let mut close =
        |id: u32| cards.iter_mut().filter(|card| card.id == id).for_each(|card| card.open = false);
    match (header.message_type(), header.member().map(|member| member.as_str())) {
        (Type::MethodCall, Some("Notify")) => {
            let (_, _, _, title, body, actions, hints, expire_ms): NotifyCall =
                body.deserialize().ok()?;
            let (urgency, sender) =
                (u8::try_from(&hints["urgency"]).ok()?, header.sender()?.to_string());
            let actions = actions.into_iter().step_by(2).collect();
            let key = (sender.clone(), header.primary().serial_num().get());
            calls.insert(
                key,
                Card { id: 0, title, body, actions, urgency, expire_ms, sender, open: true },
            );
        }
        (Type::MethodReturn, _) => {
            let card =
                calls.remove(&(header.destination()?.to_string(), header.reply_serial()?.get()))?;
            let id = body.deserialize().ok()?;
            close(id);
            cards.push(Card { id, ..card });
        }
        (Type::Signal, Some("NotificationClosed")) => {
            close(body.deserialize::<(u32, u32)>().ok()?.0)
        }
        _ => {}
    }
    Some(())
}
