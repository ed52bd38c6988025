//! The encryption envelope, which lies between LiteNetLib and the messages of a client link.

mod cipher;
mod handshake;
mod identity;

use std::time::{Duration, Instant};

use cipher::Cipher;
use handshake::{ClientHandshake, ClientHello, FinishedFrame};
pub use handshake::{HandshakeDone, HandshakeJob};
pub use identity::{Fingerprint, FingerprintError, IdentityError, ServerIdentity};

use crate::{Delivery, DisconnectReason, Inbox, PeerId};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

const CLIENT_HELLO: u8 = 0xe0;
const SERVER_HELLO: u8 = 0xe1;
const FINISHED: u8 = 0xe2;
const SEQUENCED_DATA: u8 = 0xe3;
const RELIABLE_DATA: u8 = 0xe4;

pub(crate) enum Envelope {
    Plain {
        offered: bool,
    },
    /// A client that has sent its hello.
    Asking {
        handshake: Box<ClientHandshake>,
        deadline: Instant,
    },
    /// A server whose answer is waiting to be signed.
    Answering {
        hello: ClientHello,
        deadline: Instant,
    },
    Keyed {
        cipher: Box<Cipher>,
        expected: Option<FinishedFrame>,
    },
}

/// What a received payload turned out to be.
pub(crate) enum Opened {
    /// A message, now in the inbox, or a frame that needs nothing more.
    Done,
    Dropped,
    HandshakeRequested,
    /// The server is verified. The frame must be the next reliable payload.
    Established(FinishedFrame),
    Failed(DisconnectReason),
}

impl Envelope {
    /// Begins a client's handshake, and returns the frame that it sends first.
    pub fn ask(now: Instant, pin: Option<Fingerprint>) -> (Self, Vec<u8>) {
        let handshake = Box::new(ClientHandshake::new(pin));
        let frame = handshake.hello_frame();
        (Self::Asking { handshake, deadline: now + HANDSHAKE_TIMEOUT }, frame)
    }

    /// When an unfinished handshake is given up.
    pub fn deadline(&self) -> Option<Instant> {
        match self {
            Self::Asking { deadline, .. } | Self::Answering { deadline, .. } => Some(*deadline),
            Self::Plain { .. } | Self::Keyed { .. } => None,
        }
    }

    pub fn is_keyed(&self) -> bool {
        matches!(self, Self::Keyed { .. })
    }

    pub fn is_exhausted(&self) -> bool {
        matches!(self, Self::Keyed { cipher, .. } if cipher.is_exhausted())
    }

    pub fn overhead(&self) -> usize {
        if self.is_keyed() { cipher::OVERHEAD } else { 0 }
    }

    pub fn seal(&mut self, delivery: Delivery, payload: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Keyed { cipher, .. } => cipher.seal(delivery, payload, out),
            _ => out.extend_from_slice(payload),
        }
    }

    pub fn open(
        &mut self,
        now: Instant,
        peer: PeerId,
        delivery: Delivery,
        frame: &[u8],
        inbox: &mut Inbox,
    ) -> Opened {
        match (&mut *self, frame.first().copied()) {
            (Self::Plain { offered: true }, Some(CLIENT_HELLO)) => match ClientHello::parse(frame) {
                Some(hello) => {
                    *self = Self::Answering { hello, deadline: now + HANDSHAKE_TIMEOUT };
                    Opened::HandshakeRequested
                }
                None => Opened::Failed(DisconnectReason::HandshakeFailed),
            },
            (Self::Plain { .. }, _) => {
                inbox.push_message(peer, delivery, |out| {
                    out.extend_from_slice(frame);
                    true
                });
                Opened::Done
            }
            (Self::Asking { handshake, .. }, Some(SERVER_HELLO)) => match handshake.finish(frame) {
                Ok((cipher, finished)) => {
                    *self = Self::Keyed { cipher: Box::new(cipher), expected: None };
                    Opened::Established(finished)
                }
                Err(reason) => Opened::Failed(reason),
            },
            (Self::Keyed { expected, .. }, Some(FINISHED)) => match expected.take() {
                Some(finished)
                    if aws_lc_rs::constant_time::verify_slices_are_equal(&finished, frame).is_ok() =>
                {
                    Opened::Done
                }
                Some(_) => Opened::Failed(DisconnectReason::HandshakeFailed),
                None => Opened::Dropped,
            },
            (Self::Keyed { cipher, .. }, _) => {
                let genuine = inbox.push_message(peer, delivery, |out| cipher.open(frame, out));
                if genuine { Opened::Done } else { Opened::Dropped }
            }
            (Self::Asking { .. } | Self::Answering { .. }, _) => Opened::Dropped,
        }
    }
}
