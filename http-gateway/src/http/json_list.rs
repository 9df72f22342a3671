//! A JSON array of any length. It is written over as many turns as it needs, and in pieces, so that
//! it is never copied.

use std::mem;

use bytes::Bytes;
use ringmq_runtime::Local;
use serde::Serialize;

use super::{Answer, Exchange, Reply, json_work};
use crate::ApiError;
use crate::memory::{Charge, Purpose};

const PIECE_SIZE: usize = 32 << 10;

pub struct JsonList {
    local: Local,
    pieces: Vec<Bytes>,
    pieces_size: usize,
    /// The piece that is being written.
    open: Vec<u8>,
    is_empty: bool,
    charge: Charge,
}

impl JsonList {
    pub fn new(exchange: &Exchange) -> Self {
        let (local, charge) = (exchange.worker.local.clone(), exchange.account.charge(0));
        Self {
            local,
            pieces: Vec::new(),
            pieces_size: 0,
            open: b"[".into(),
            is_empty: true,
            charge,
        }
    }

    pub fn size(&self) -> usize {
        self.pieces_size + self.open.len()
    }

    /// Fails if the caller has no memory left for the list.
    pub async fn push(&mut self, item: &impl Serialize) -> Result<(), ApiError> {
        self.push_claimed(item).await;
        self.charge.set(0);
        Ok(self.charge.grow(self.pieces_size + self.open.capacity(), Purpose::Request)?)
    }

    /// For an item whose memory has been claimed beforehand.
    pub async fn push_claimed(&mut self, item: &impl Serialize) {
        let start = self.open.len();
        if !mem::take(&mut self.is_empty) {
            self.open.push(b',');
        }
        serde_json::to_writer(&mut self.open, item).expect("a row has only text for keys");
        let work = json_work(self.open.len() - start);
        if self.open.len() >= PIECE_SIZE {
            self.close_piece();
        }
        self.local.spend(work).await;
    }

    pub fn into_reply(mut self) -> Reply {
        self.open.push(b']');
        self.close_piece();
        Reply::json_in_pieces(self.pieces, self.pieces_size)
    }

    /// Gives `object` with this list in place of its empty list `field`.
    pub fn into_field(mut self, object: &impl Serialize, field: &str) -> Answer {
        let text = serde_json::to_string(object).map_err(ApiError::internal)?;
        // Within a string, the quotes would be escaped.
        let key = format!("\"{field}\":");
        let at = text.find(&format!("{key}[]")).expect("the object has the field") + key.len();
        self.pieces.insert(0, Bytes::copy_from_slice(&text.as_bytes()[..at]));
        self.pieces_size += at;
        self.open.extend_from_slice(&text.as_bytes()[at + 1..]);
        self.close_piece();
        Ok(Reply::json_in_pieces(self.pieces, self.pieces_size))
    }

    /// The copy leaves the buffer's spare room behind.
    fn close_piece(&mut self) {
        self.pieces_size += self.open.len();
        self.pieces.push(Bytes::copy_from_slice(&self.open));
        self.open.clear();
    }
}
