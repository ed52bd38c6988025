//! Timers, and flushing what is queued.

use std::time::{Duration, Instant};

use super::table::Record;
use super::{Endpoint, PeerId};
use crate::{DisconnectReason, Inbox, Outbox};

const DISCONNECT_SPACING: Duration = Duration::from_millis(300);
const DISCONNECTS: u32 = 4;

impl Endpoint {
    /// Runs the timers that are due, and writes everything queued. Each link's reliable packets leave before its
    /// sequenced ones. The cost follows the links that have work, not all of them.
    pub fn poll(&mut self, now: Instant, inbox: &mut Inbox, outbox: &mut Outbox) {
        self.now = now;
        self.candidates.expire(now, &mut self.drops);
        for (to, reply) in self.replies.iter() {
            outbox.push(to, reply);
        }
        self.replies.clear();

        let clock = self.clock();
        let mut batch = std::mem::take(&mut self.batch);
        // A link that closes is ready again at once, to send its Disconnect.
        loop {
            self.table.take_ready(now, &mut batch);
            if batch.is_empty() {
                break;
            }
            batch.drain(..).for_each(|peer| self.attend(peer, clock, inbox, outbox));
        }
        self.batch = batch;
        self.staging.clear();
    }

    /// Writes what is queued for one link, ahead of the next [`Endpoint::poll`].
    pub fn flush(&mut self, now: Instant, peer: PeerId, inbox: &mut Inbox, outbox: &mut Outbox) {
        self.now = now;
        if self.table.unmark_ready(peer) {
            self.attend(peer, self.clock(), inbox, outbox);
        }
    }

    /// When to call [`Endpoint::poll`] next, which is at once if anything is queued.
    pub fn next_timeout(&self) -> Option<Instant> {
        if self.table.has_ready() || !self.replies.is_empty() {
            return Some(self.now);
        }
        self.table.next_timer().into_iter().chain(self.candidates.next_expiry()).min()
    }

    fn attend(&mut self, peer: PeerId, clock: i64, inbox: &mut Inbox, outbox: &mut Outbox) {
        if let Some(deadline) = self.poll_record(peer, clock, inbox, outbox) {
            self.table.wake_at(peer, deadline.max(self.now + Duration::from_micros(1)));
        }
    }

    fn poll_record(
        &mut self,
        peer: PeerId,
        clock: i64,
        inbox: &mut Inbox,
        outbox: &mut Outbox,
    ) -> Option<Instant> {
        let now = self.now;
        match self.table.get_mut(peer)? {
            Record::Open(link) => match link.poll(now, clock, &self.config, &self.staging, outbox) {
                Ok(deadline) => return Some(deadline),
                Err(DisconnectReason::Timeout) => self.end(peer, DisconnectReason::Timeout, inbox),
                Err(reason) => self.fail(peer, reason, inbox),
            },
            Record::Bridged(_) => {}
            Record::Leaving(link) => {
                // Whatever else is wrong with the link, it is closing.
                let _ = link.poll(now, clock, &self.config, &self.staging, outbox);
                self.start_closing(peer);
            }
            Record::Dialling(dial) if now >= dial.since + self.config.dial_timeout => {
                self.end(peer, DisconnectReason::DialFailed, inbox);
            }
            Record::Dialling(dial) => {
                if now >= dial.due {
                    outbox.push(dial.addr, &dial.connection.request(dial.addr));
                    (dial.due, dial.sent) = (now + self.config.dial_retry, dial.sent + 1);
                }
                return Some(dial.due.min(dial.since + self.config.dial_timeout));
            }
            Record::Closing(closing) if now < closing.due => return Some(closing.due),
            Record::Closing(closing) if closing.sent == DISCONNECTS => _ = self.remove(peer),
            Record::Closing(closing) => {
                outbox.push(closing.addr, &closing.connection.disconnect());
                (closing.due, closing.sent) = (now + DISCONNECT_SPACING, closing.sent + 1);
                return Some(closing.due);
            }
        }
        None
    }
}
