//! Packing reliable messages together. A link has 64 reliable packets in flight, whatever their size.

use crate::{List, MessageId, Reader};

const HEADER_BYTES: usize = 3;

/// The messages in a payload: those of a `Batch`, or else the payload itself.
pub fn unbatch(payload: &[u8]) -> impl Iterator<Item = &[u8]> {
    let body = payload.strip_prefix(&[MessageId::Batch as u8]);
    let batch = body.and_then(|body| Reader::new(body).get::<List<&[u8], u16>>().ok());
    batch.is_none().then_some(payload).into_iter().chain(batch.unwrap_or_default().iter())
}

#[derive(Clone, Debug, Default)]
pub struct Batcher {
    bytes: Vec<u8>,
    count: u16,
}

impl Batcher {
    /// Adds an encoded message. `send` gets the batch first if the message would take it past `limit`
    /// bytes, and gets the message bare if it is too long for any batch.
    pub fn push(&mut self, message: &[u8], limit: usize, mut send: impl FnMut(&[u8])) {
        if self.bytes.len() + 2 + message.len() > limit {
            self.flush(&mut send);
        }
        let Ok(len) = u16::try_from(message.len()) else { return send(message) };
        if self.count == 0 {
            self.bytes.extend_from_slice(&[MessageId::Batch as u8, 0, 0]);
        }
        self.bytes.extend_from_slice(&len.to_le_bytes());
        self.bytes.extend_from_slice(message);
        self.count += 1;
    }

    /// Passes the batch to `send` unless it is empty.
    pub fn flush(&mut self, send: impl FnOnce(&[u8])) {
        if self.count > 0 {
            self.bytes[1..HEADER_BYTES].copy_from_slice(&self.count.to_le_bytes());
            send(&self.bytes);
            self.bytes.clear();
            // One large spawn must not cost every connection its size for good.
            self.bytes.shrink_to(4096);
            self.count = 0;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}
