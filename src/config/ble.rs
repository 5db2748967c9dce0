//! What the keys under `emit.ble` mean.

use uuid::Uuid;

use super::{Ble, Device};

impl Ble {
    pub fn service(&self) -> Result<Uuid, String> {
        let example = Self::default().service_uuid;
        let wrong = |_| format!("emit.ble.service_uuid is not a UUID such as {example}");
        self.service_uuid.parse().map_err(wrong)
    }

    pub fn entry(&self, address: &str) -> Option<&Device> {
        self.device.iter().find(|device| device.address.eq_ignore_ascii_case(address))
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let is_byte = |part: &str| part.len() == 2 && part.bytes().all(|c| c.is_ascii_hexdigit());
        let is_address = move |text: &str| text.len() == 17 && text.split(':').all(is_byte);
        let wrong = (1..).zip(&self.device).filter(move |(_, device)| !is_address(&device.address));
        self.service().err().into_iter().chain(wrong.map(|(number, _)| {
            format!("emit.ble.device {number} matches nothing: write it as AA:BB:CC:DD:EE:FF")
        }))
    }
}
