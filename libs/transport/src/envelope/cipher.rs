//! Data frames: ChaCha20-Poly1305, with a counter and a replay window for each delivery class.

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};

use super::{RELIABLE_DATA, SEQUENCED_DATA};
use crate::Delivery;

const HEADER: usize = 5;
const TAG: usize = 16;
pub const OVERHEAD: usize = HEADER + TAG;
const COUNTER_LIMIT: u32 = u32::MAX - 16;

/// The key and nonce prefix of one direction.
pub struct Direction {
    key: LessSafeKey,
    prefix: [u8; 4],
}

impl Direction {
    pub fn new(key: &[u8], prefix: &[u8]) -> Self {
        let key = UnboundKey::new(&CHACHA20_POLY1305, key).expect("keys are 32 bytes");
        Self { key: LessSafeKey::new(key), prefix: prefix.try_into().expect("prefixes are 4 bytes") }
    }

    fn nonce(&self, class: usize, counter: u32) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..4].copy_from_slice(&self.prefix);
        nonce[4] = class as u8;
        nonce[8..].copy_from_slice(&counter.to_le_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}

#[derive(Clone, Copy, Default)]
struct ReplayWindow {
    highest: u32,
    /// Bit `n` stands for counter `highest - n`.
    seen: u64,
}

impl ReplayWindow {
    fn is_fresh(self, counter: u32) -> bool {
        self.highest.checked_sub(counter).is_none_or(|behind| behind < 64 && self.seen >> behind & 1 == 0)
    }

    fn record(&mut self, counter: u32) {
        if counter > self.highest {
            self.seen = self.seen.unbounded_shl(counter - self.highest);
            self.highest = counter;
        }
        self.seen |= 1 << (self.highest - counter);
    }
}

pub struct Cipher {
    sending: Direction,
    receiving: Direction,
    counters: [u32; 2],
    windows: [ReplayWindow; 2],
}

impl Cipher {
    pub fn new(sending: Direction, receiving: Direction) -> Self {
        Self { sending, receiving, counters: [0; 2], windows: Default::default() }
    }

    /// There is no rekeying: a link that runs out of nonces must close.
    pub fn is_exhausted(&self) -> bool {
        self.counters.contains(&COUNTER_LIMIT)
    }

    pub fn seal(&mut self, delivery: Delivery, plaintext: &[u8], out: &mut Vec<u8>) {
        let (class, tag) = match delivery {
            Delivery::Sequenced => (0, SEQUENCED_DATA),
            Delivery::Reliable => (1, RELIABLE_DATA),
        };
        let counter = self.counters[class];
        assert!(counter < COUNTER_LIMIT, "a nonce must never be used twice");
        self.counters[class] += 1;
        let [a, b, c, d] = counter.to_le_bytes();
        let header = [tag, a, b, c, d];
        out.extend_from_slice(&header);
        self.sending
            .key
            .seal_out_of_place_append(
                self.sending.nonce(class, counter),
                Aad::from(header),
                plaintext,
                &[],
                out,
            )
            .expect("messages are far below the cipher's limit");
    }

    /// Appends the plaintext of a genuine, fresh frame. Otherwise returns false, and may have appended junk.
    pub fn open(&mut self, frame: &[u8], out: &mut Vec<u8>) -> bool {
        let Some((header @ &[kind @ (SEQUENCED_DATA | RELIABLE_DATA), a, b, c, d], rest)) =
            frame.split_first_chunk()
        else {
            return false;
        };
        let Some((ciphertext, tag)) = rest.split_last_chunk::<TAG>() else { return false };
        let (class, counter) = (usize::from(kind - SEQUENCED_DATA), u32::from_le_bytes([a, b, c, d]));
        if !self.windows[class].is_fresh(counter) {
            return false;
        }
        let start = out.len();
        out.extend_from_slice(ciphertext);
        let nonce = self.receiving.nonce(class, counter);
        let genuine = self
            .receiving
            .key
            .open_in_place_separate_tag(nonce, Aad::from(header), tag, &mut out[start..])
            .is_ok();
        if genuine {
            self.windows[class].record(counter);
        }
        genuine
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cipher() -> Cipher {
        Cipher::new(Direction::new(&[7; 32], &[1; 4]), Direction::new(&[7; 32], &[1; 4]))
    }

    fn frames(count: usize) -> Vec<Vec<u8>> {
        let mut sender = cipher();
        let seal = |_| {
            let mut frame = Vec::new();
            sender.seal(Delivery::Sequenced, b"state", &mut frame);
            frame
        };
        (0..count).map(seal).collect()
    }

    #[test]
    fn a_frame_opens_once_and_at_most_63_behind_the_newest() {
        let (frames, mut receiver) = (frames(200), cipher());
        let opened =
            [100, 100, 37, 37, 36, 101, 37, 38, 199, 101].map(|n| receiver.open(&frames[n], &mut vec![]));
        assert_eq!(opened, [true, false, true, false, false, true, false, true, true, false]);
    }

    #[test]
    fn an_altered_frame_neither_opens_nor_uses_up_its_counter() {
        let (frame, mut receiver) = (frames(1).remove(0), cipher());
        for index in 0..frame.len() {
            let mut altered = frame.clone();
            altered[index] ^= 7;
            assert!(!receiver.open(&altered, &mut vec![]));
            assert!(!receiver.open(&frame[..index], &mut vec![]));
        }
        assert!(receiver.open(&frame, &mut vec![]));
    }

    #[test]
    fn the_last_counter_used_is_18_below_the_wrap() {
        let mut sender = cipher();
        sender.counters[1] = u32::MAX - 17;
        assert!(!sender.is_exhausted());
        sender.seal(Delivery::Reliable, b"", &mut vec![]);
        assert!(sender.is_exhausted());
    }
}
