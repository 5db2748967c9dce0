//! Puts a device's notifications together into lines, and keeps those of the buddy protocol.

use serde_json::Value;

use crate::model::{Answer, DeviceReport, RequestId};

pub const MAX_LINE: usize = 4096;
const MAX_NAME: usize = 64;

#[derive(Debug, PartialEq)]
pub enum DeviceMessage {
    Press(RequestId, Answer),
    /// The ack of `status`.
    Report(DeviceReport),
    Ack {
        command: String,
        ok: bool,
    },
    // A device made for 0.1.3 sends these three commands; the stock firmware receives them.
    Status,
    Name(String),
    Unpair,
}

#[derive(Default)]
pub struct Inbound {
    line: Vec<u8>,
    /// An overlong line is dropped whole, so that its end is not read as a new line.
    too_long: bool,
}

impl Inbound {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<DeviceMessage> {
        let mut message = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.too_long |= self.line.len() + part.len() > MAX_LINE;
            if !self.too_long {
                self.line.extend(part);
            }
            if part.ends_with(b"\n") {
                let Self { line, too_long } = std::mem::take(self);
                message.extend(parse(&line).filter(|_| !too_long));
            }
        }
        message
    }
}

fn parse(line: &[u8]) -> Option<DeviceMessage> {
    // A firmware that cuts by bytes may have split a character of its name.
    let line: Value = serde_json::from_str(&String::from_utf8_lossy(line)).ok()?;
    let name = |of: &Value| {
        of["name"].as_str().map(|name| name[..name.floor_char_boundary(MAX_NAME)].into())
    };
    Some(match (line["cmd"].as_str(), line["ack"].as_str()) {
        (Some("permission"), None) => {
            let answer = match line["decision"].as_str()? {
                "once" => Answer::Once,
                "deny" => Answer::Deny(None),
                _ => return None,
            };
            DeviceMessage::Press(line["id"].as_str()?.parse().ok()?, answer)
        }
        (Some("status"), None) => DeviceMessage::Status,
        (Some("name"), None) => DeviceMessage::Name(name(&line)?),
        (Some("unpair"), None) => DeviceMessage::Unpair,
        (None, Some("status")) => {
            let data = line.get("data")?;
            DeviceMessage::Report(DeviceReport {
                own_name: name(data),
                encrypted: data["sec"].as_bool(),
                battery_pct: data["bat"]["pct"].as_u64().map(|percent| percent.min(100) as u8),
                on_usb: data["bat"]["usb"].as_bool(),
            })
        }
        (None, Some(command)) => {
            DeviceMessage::Ack { command: command.into(), ok: line["ok"] == true }
        }
        _ => return None,
    })
}
