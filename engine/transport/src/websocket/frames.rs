//! Frames as a stream of bytes. Their bounds mean nothing to MQTT, so no payload is held back.

use std::{io::Cursor, mem};

use ringmq_codec::WireBuffer;
use tungstenite::protocol::frame::{
    FrameHeader,
    coding::{CloseCode, Control, Data, OpCode},
};

use crate::{Flow, TransportError, transport::append};

const HEADER_BYTES_MAX: usize = 14;
const CONTROL_PAYLOAD_MAX: u64 = 125;

#[derive(Default)]
pub(super) struct Frames {
    /// A client masks what it sends, and a server does not.
    is_client: bool,
    /// The start of a header that was cut by the end of the input.
    header: [u8; HEADER_BYTES_MAX],
    header_len: u8,
    current: Option<Frame>,
    /// Whether a fragmented message is under way.
    is_continued: bool,
    control_payload: Vec<u8>,
    has_received_close: bool,
    has_sent_close: bool,
}

#[derive(Clone, Copy)]
struct Frame {
    opcode: OpCode,
    remaining: u64,
    /// Rotated so that its first byte applies to the next byte of the payload.
    mask: Option<[u8; 4]>,
}

impl Frames {
    pub fn for_client() -> Self {
        Self { is_client: true, ..Self::default() }
    }

    pub fn receive(
        &mut self,
        mut input: &[u8],
        plain: &mut Vec<u8>,
        replies: &mut Vec<u8>,
    ) -> Result<Flow, TransportError> {
        while !self.has_received_close {
            let frame = match self.current.take() {
                Some(frame) => Ok(Some(frame)),
                None => self.read_header(&mut input),
            };
            let mut frame = match frame {
                Ok(Some(frame)) => frame,
                Ok(None) => return Ok(Flow::Open),
                Err(cause) => {
                    self.close_with(CloseCode::Protocol, replies);
                    return Err(TransportError::WebSocket(cause));
                }
            };
            let is_data = matches!(frame.opcode, OpCode::Data(_));
            frame.read(&mut input, if is_data { plain } else { &mut self.control_payload });
            if frame.remaining > 0 {
                self.current = Some(frame);
                return Ok(Flow::Open);
            }
            if !is_data {
                let payload = mem::take(&mut self.control_payload).into();
                if frame.opcode == OpCode::Control(Control::Ping) {
                    self.write(OpCode::Control(Control::Pong), &payload, replies);
                }
                self.has_received_close = frame.opcode == OpCode::Control(Control::Close);
            }
        }
        Ok(Flow::Ended)
    }

    pub fn send(&self, plain: &WireBuffer, output: &mut Vec<u8>) {
        self.write(OpCode::Data(Data::Binary), plain, output);
    }

    pub fn close(&mut self, output: &mut Vec<u8>) {
        self.close_with(CloseCode::Normal, output);
    }

    fn close_with(&mut self, code: CloseCode, output: &mut Vec<u8>) {
        let payload = u16::from(code).to_be_bytes().to_vec().into();
        self.write(OpCode::Control(Control::Close), &payload, output);
        self.has_sent_close = true;
    }

    fn write(&self, opcode: OpCode, payload: &WireBuffer, output: &mut Vec<u8>) {
        if self.has_sent_close {
            return;
        }
        let mask = self.is_client.then(|| fastrand::u32(..).to_ne_bytes());
        let header = FrameHeader { opcode, mask, ..FrameHeader::default() };
        output.reserve(HEADER_BYTES_MAX + payload.len());
        header.format(payload.len() as u64, output).expect("writing to memory does not fail");
        let start = output.len();
        append(payload, output);
        if let Some(mask) = mask {
            apply_mask(&mut output[start..], mask);
        }
    }

    fn read_header(&mut self, input: &mut &[u8]) -> Result<Option<Frame>, &'static str> {
        let seen = usize::from(self.header_len);
        let len = (seen + input.len()).min(HEADER_BYTES_MAX);
        self.header[seen..len].copy_from_slice(&input[..len - seen]);
        let mut cursor = Cursor::new(&self.header[..len]);
        let parsed = FrameHeader::parse(&mut cursor).map_err(|_| "a frame's opcode is unknown")?;
        let Some((header, remaining)) = parsed else {
            self.header_len = len as u8;
            return Ok(None);
        };
        *input = &input[cursor.position() as usize - seen..];
        self.header_len = 0;
        self.check(&header, remaining)?;
        Ok(Some(Frame { opcode: header.opcode, remaining, mask: header.mask }))
    }

    fn check(&mut self, header: &FrameHeader, len: u64) -> Result<(), &'static str> {
        if header.rsv1 || header.rsv2 || header.rsv3 {
            return Err("a frame uses an extension that was not agreed");
        }
        if header.mask.is_some() == self.is_client {
            return Err("a client's frames must be masked, and a server's must not");
        }
        match header.opcode {
            OpCode::Control(_) if header.is_final && len <= CONTROL_PAYLOAD_MAX => Ok(()),
            OpCode::Control(_) => Err("a control frame is too long or fragmented"),
            OpCode::Data(Data::Text) => Err("MQTT must be sent in binary frames"), // MQTT-6.0.0-1
            OpCode::Data(data) if (data == Data::Continue) == self.is_continued => {
                self.is_continued = !header.is_final;
                Ok(())
            }
            OpCode::Data(_) => Err("a message's fragments are out of order"),
        }
    }
}

impl Frame {
    /// Moves as much of the payload as there is from `input` to `output`.
    fn read(&mut self, input: &mut &[u8], output: &mut Vec<u8>) {
        let len = self.remaining.min(input.len() as u64) as usize;
        let (payload, rest) = input.split_at(len);
        let start = output.len();
        output.extend_from_slice(payload);
        if let Some(mask) = &mut self.mask {
            apply_mask(&mut output[start..], *mask);
            mask.rotate_left(len % 4);
        }
        self.remaining -= len as u64;
        *input = rest;
    }
}

fn apply_mask(bytes: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
}
