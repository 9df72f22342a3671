//! MQTT over WebSocket (RFC 6455, and section 6 of MQTT 5).

mod frames;
mod upgrade;

use ringmq_codec::WireBuffer;

use self::{frames::Frames, upgrade::Upgrade};
use crate::{Flow, TransportError};

pub(crate) struct WebSocket {
    /// Present until the HTTP exchange has finished.
    upgrade: Option<Box<Upgrade>>,
    frames: Frames,
}

impl WebSocket {
    pub fn accept() -> Self {
        Self { upgrade: Some(Box::default()), frames: Frames::default() }
    }

    pub fn connect(url: &str, output: &mut Vec<u8>) -> Result<Self, TransportError> {
        let upgrade = Some(Box::new(Upgrade::request(url, output)?));
        Ok(Self { upgrade, frames: Frames::for_client() })
    }

    pub fn is_upgraded(&self) -> bool {
        self.upgrade.is_none()
    }

    pub fn buffered_len(&self) -> usize {
        self.upgrade.as_ref().map_or(0, |upgrade| upgrade.buffered_len())
    }

    pub fn receive(
        &mut self,
        mut input: &[u8],
        plain: &mut Vec<u8>,
        replies: &mut Vec<u8>,
    ) -> Result<Flow, TransportError> {
        if let Some(upgrade) = &mut self.upgrade {
            let Some(rest) = upgrade.receive(input, replies)? else { return Ok(Flow::Open) };
            (input, self.upgrade) = (rest, None);
        }
        self.frames.receive(input, plain, replies)
    }

    pub fn send(&self, plain: &WireBuffer, output: &mut Vec<u8>) {
        self.frames.send(plain, output);
    }

    pub fn close(&mut self, output: &mut Vec<u8>) {
        if self.is_upgraded() {
            self.frames.close(output);
        }
    }
}
