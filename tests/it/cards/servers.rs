//! Stand-ins for notification servers that cannot run here. Each draws a card and takes a click as
//! its source does.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use tokio::sync::mpsc;
use zbus::{Connection, Message, MessageStream};

use crate::prelude::*;
use crate::support::screen::{Bus, NotifyCall, PATH, SERVICE};

/// The spec's reasons for closing.
const DISMISSED: u32 = 2;
const ON_REQUEST: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shell {
    Dank,
    Cosmic,
    Noctalia4,
    Noctalia5,
    Omarchy,
    Gnome(&'static str),
    Kde,
    /// One that ccbridge has never heard of, with no markup and no buttons.
    Unknown,
}

use Shell::*;

pub const SHELLS: [Shell; 8] =
    [Dank, Cosmic, Noctalia4, Noctalia5, Omarchy, Gnome("47.2"), Kde, Unknown];

impl Shell {
    fn name(self) -> (&'static str, &'static str) {
        match self {
            Dank | Noctalia4 | Omarchy => ("quickshell", ""),
            Cosmic => ("cosmic-notifications", "1.0.0"),
            Noctalia5 => ("noctalia", "5.0.0"),
            Gnome(version) => ("gnome-shell", version),
            Kde => ("Plasma", "6.4.0"),
            Unknown => ("other", "1"),
        }
    }

    fn capabilities(self) -> Vec<&'static str> {
        let markup = (!matches!(self, Noctalia4 | Noctalia5 | Unknown)).then_some("body-markup");
        let reply = matches!(self, Dank | Noctalia5 | Kde).then_some("inline-reply");
        ["actions", "body"].into_iter().chain(markup).chain(reply).collect()
    }

    pub fn has_buttons(self) -> bool {
        !matches!(self, Cosmic | Omarchy | Unknown)
    }

    fn title(self, sent: &str) -> String {
        if matches!(self, Noctalia4 | Noctalia5) { self.body(sent) } else { sent.into() }
    }

    fn body(self, sent: &str) -> String {
        let drawn = match self {
            Cosmic | Noctalia4 | Unknown => without_tags(sent),
            // With no tag it decodes first, and reads the result as markup or Markdown.
            Dank if !sent.contains('<') => without_tags(&decoded(sent)).replace(['*', '`'], ""),
            _ => decoded(&without_tags(sent)),
        };
        let lines = match self {
            Dank | Omarchy | Noctalia5 => 3,
            Noctalia4 => 5,
            Gnome(_) => 6,
            Cosmic | Kde | Unknown => usize::MAX,
        };
        let wrapped = drawn.lines().flat_map(|line| {
            let characters: Vec<_> = line.chars().collect();
            characters.chunks(50).map(String::from_iter).collect::<Vec<_>>()
        });
        wrapped.take(lines).collect::<Vec<_>>().join("\n")
    }

    /// The action that a click on the body runs.
    fn body_action(self, keys: &[String]) -> Option<&String> {
        let default = keys.iter().find(|key| *key == "default");
        match self {
            Dank => keys.first(),
            Cosmic | Unknown => default.or(keys.first()),
            Noctalia5 => keys.first().filter(|key| *key == "default"),
            Noctalia4 | Omarchy | Gnome(_) | Kde => default,
        }
    }

    /// How many notifications of one app it keeps.
    fn slots(self) -> usize {
        match self {
            Gnome(version) if version < "48" => 3,
            Gnome(_) => 10,
            _ => usize::MAX,
        }
    }
}

fn without_tags(text: &str) -> String {
    let tag =
        text.split_once('<').and_then(|(before, rest)| Some((before, rest.split_once('>')?.1)));
    tag.map_or(text.into(), |(before, after)| before.to_owned() + &without_tags(after))
}

fn decoded(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// A card as a person sees it.
#[derive(Clone, Debug)]
pub struct Popup {
    pub id: u32,
    pub title: String,
    pub body: String,
    pub keys: Vec<String>,
    pub open: bool,
    posted: Instant,
}

#[derive(Default)]
pub struct State {
    pub popups: Vec<Popup>,
    /// It answers with an error to a call with this name, or to a card with this in its body.
    pub refuses: Option<&'static str>,
    pub refusals: usize,
    /// It holds back its reply to a card until [`Server::thaw`].
    pub frozen: bool,
}

enum Gesture {
    Click(u32, Option<String>),
    Thaw,
}

pub struct Server {
    pub shell: Shell,
    state: Arc<Mutex<State>>,
    gestures: mpsc::UnboundedSender<Gesture>,
    _bus: Bus,
}

impl Server {
    pub fn start(home: &Home, shell: Shell) -> Self {
        let (bus, state) = (Bus::start(home), Arc::<Mutex<State>>::default());
        let ((gestures, mut received), (ready, started)) =
            (mpsc::unbounded_channel(), std::sync::mpsc::channel());
        let shared = state.clone();
        bus.client(move |connection| async move {
            let mut messages = MessageStream::from(&connection);
            let (name, path) = (Some("org.freedesktop.DBus"), "/org/freedesktop/DBus");
            connection
                .call_method(name, path, name, "RequestName", &(SERVICE, 0_u32))
                .await
                .unwrap();
            ready.send(()).unwrap();
            let mut service = Service { shell, connection, state: shared, unanswered: None };
            loop {
                let _ = tokio::select! {
                    Some(Ok(message)) = messages.next() => service.on_call(message).await,
                    Some(gesture) = received.recv() => service.on_gesture(gesture).await,
                    else => return,
                };
            }
        });
        started.recv().unwrap();
        Self { shell, state, gestures, _bus: bus }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poison| poison.into_inner())
    }

    /// Whether a card with this in its title or body was ever posted.
    pub fn has_shown(&self, text: &str) -> bool {
        self.state().popups.iter().any(|popup| popup.has(text))
    }

    #[track_caller]
    pub fn popup(&self, text: &str) -> Popup {
        self.popup_after(0, text)
    }

    /// An open card with this in it, posted after the one with this id.
    #[track_caller]
    pub fn popup_after(&self, id: u32, text: &str) -> Popup {
        wait_for(&format!("a card with {text:?}"), || {
            self.state().popups.iter().rfind(|p| p.open && p.id > id && p.has(text)).cloned()
        })
    }

    #[track_caller]
    pub fn closes(&self, popup: &Popup) {
        wait_until("the card to close", || !self.state().popups[popup.id as usize - 1].open);
    }

    pub fn click_body(&self, popup: &Popup) {
        let key = self.shell.body_action(&popup.keys).cloned();
        self.gestures.send(Gesture::Click(popup.id, key)).unwrap();
        self.closes(popup);
    }

    pub fn press(&self, popup: &Popup, key: &str) {
        assert!(popup.keys.iter().any(|own| own == key), "{popup:?}");
        self.gestures.send(Gesture::Click(popup.id, Some(key.into()))).unwrap();
    }

    pub fn dismiss(&self, popup: &Popup) {
        self.gestures.send(Gesture::Click(popup.id, None)).unwrap();
    }

    pub fn thaw(&self) {
        self.state().frozen = false;
        self.gestures.send(Gesture::Thaw).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- on {:?}\n{:#?}", self.shell, self.state().popups);
        }
    }
}

impl Popup {
    fn has(&self, text: &str) -> bool {
        self.title.contains(text) || self.body.contains(text)
    }
}

struct Service {
    shell: Shell,
    connection: Connection,
    state: Arc<Mutex<State>>,
    unanswered: Option<(Message, u32)>,
}

impl Service {
    async fn on_call(&mut self, message: Message) -> zbus::Result<()> {
        let header = message.header();
        let member = header.member().map_or("", |member| member.as_str());
        if self.is_refused(|refused| refused == member) {
            return self.connection.reply_error(&header, FAILED, &"not now").await;
        }
        match member {
            "GetServerInformation" => {
                let (name, version) = self.shell.name();
                self.connection.reply(&header, &(name, "", version, "1.2")).await
            }
            "GetCapabilities" => self.connection.reply(&header, &self.shell.capabilities()).await,
            "CloseNotification" => {
                self.close(message.body().deserialize()?, ON_REQUEST).await?;
                self.connection.reply(&header, &()).await
            }
            "Notify" => match self.post(message.body().deserialize()?) {
                Err(name) => self.connection.reply_error(&header, name, &"refused").await,
                Ok(id) if self.state.lock().unwrap().frozen => {
                    self.unanswered = Some((message.clone(), id));
                    Ok(())
                }
                Ok(id) => self.connection.reply(&header, &id).await,
            },
            _ => Ok(()),
        }
    }

    fn is_refused(&self, matches: impl Fn(&str) -> bool) -> bool {
        let mut state = self.state.lock().unwrap();
        let refused = state.refuses.is_some_and(matches);
        state.refusals += usize::from(refused);
        refused
    }

    fn post(&self, call: NotifyCall) -> Result<u32, &'static str> {
        let (_, replaces, _, title, body, actions, ..) = call;
        let (title, body) = (self.shell.title(&title), self.shell.body(&body));
        if self.is_refused(|refused| body.contains(refused)) {
            return Err(FAILED);
        }
        let popups = &mut self.state.lock().unwrap().popups;
        let repeats = |last: &Popup| {
            last.title == title
                && last.body == body
                && last.posted.elapsed() < Duration::from_secs(1)
        };
        if self.shell == Kde && popups.last().is_some_and(repeats) {
            return Err("org.freedesktop.Notifications.Error.ExcessNotificationGeneration");
        }
        popups.iter_mut().filter(|popup| popup.id == replaces).for_each(|popup| popup.open = false);
        let (id, keys) = (popups.len() as u32 + 1, actions.into_iter().step_by(2).collect());
        popups.push(Popup { id, title, body, keys, open: true, posted: Instant::now() });
        let expired = popups.iter_mut().rev().filter(|popup| popup.open).skip(self.shell.slots());
        expired.for_each(|popup| popup.open = false);
        Ok(id)
    }

    async fn on_gesture(&mut self, gesture: Gesture) -> zbus::Result<()> {
        match gesture {
            Gesture::Click(id, None) => self.close(id, DISMISSED).await,
            Gesture::Click(id, Some(key)) => {
                // COSMIC sends the two from separate tasks, so the closing can come first.
                if self.shell == Cosmic {
                    self.close(id, DISMISSED).await?;
                }
                self.connection
                    .emit_signal(None::<&str>, PATH, SERVICE, "ActionInvoked", &(id, key))
                    .await?;
                self.close(id, if self.shell == Kde { ON_REQUEST } else { DISMISSED }).await
            }
            Gesture::Thaw => match self.unanswered.take() {
                Some((call, id)) => self.connection.reply(&call.header(), &id).await,
                None => Ok(()),
            },
        }
    }

    async fn close(&self, id: u32, reason: u32) -> zbus::Result<()> {
        if !std::mem::take(&mut self.state.lock().unwrap().popups[id as usize - 1].open) {
            return Ok(());
        }
        self.connection
            .emit_signal(None::<&str>, PATH, SERVICE, "NotificationClosed", &(id, reason))
            .await
    }
}

const FAILED: &str = "org.freedesktop.DBus.Error.Failed";
