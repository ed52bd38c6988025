//! Sequenced messages between `send` and `poll`. All links share one buffer, which each poll empties.

/// Far above a tick's output. Reached only if the owner stops polling.
const MAX_BYTES: usize = 256 << 20;

struct Message {
    start: u32,
    end: u32,
    next: Option<u32>,
}

/// One link's chain of messages.
#[derive(Clone, Copy, Default)]
pub struct Staged {
    first: Option<u32>,
    last: Option<u32>,
}

#[derive(Default)]
pub struct Staging {
    messages: Vec<Message>,
    bytes: Vec<u8>,
}

impl Staging {
    /// Returns false if the buffer is full.
    pub fn push(&mut self, chain: &mut Staged, payload: &[u8]) -> bool {
        if self.bytes.len() + self.messages.len() * size_of::<Message>() > MAX_BYTES {
            return false;
        }
        let (index, start) = (self.messages.len() as u32, self.bytes.len() as u32);
        self.bytes.extend_from_slice(payload);
        self.messages.push(Message { start, end: self.bytes.len() as u32, next: None });
        match chain.last.replace(index) {
            Some(previous) => self.messages[previous as usize].next = Some(index),
            None => chain.first = Some(index),
        }
        true
    }

    pub fn take(&self, chain: &mut Staged) -> impl Iterator<Item = &[u8]> + use<'_> {
        let message = |index: Option<u32>| index.map(|index| &self.messages[index as usize]);
        std::iter::successors(message(std::mem::take(chain).first), move |current| message(current.next))
            .map(|message| &self.bytes[message.start as usize..message.end as usize])
    }

    pub fn clear(&mut self) {
        self.messages.clear();
        self.bytes.clear();
    }
}
