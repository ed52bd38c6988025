//! From `Hello` to `Welcome`, or to a refusal.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use nebula_api::{PresentedSession, ToLedger};
use nebula_transport::{Delivery, PeerId};
use nebula_wire::{
    ContainerOwnership, Hello, HelloFlags, HoldReason, JoinRejected, MIN_CLIENT_VERSION, Message, Now,
    PROTOCOL_VERSION, Reader, RejectCode, Role, TICK_RATE, Welcome, f16,
};

use super::Gateway;
use super::client::{ClientSlot, Session, Stage};
use super::identity::{MAX_NAME_BYTES, Unauthenticated};
use super::scopes::Leftover;

pub const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const KEY_TIMEOUT: Duration = Duration::from_secs(8);
/// A little more than the ledger waits for a session's previous holder.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(11);
const MAX_HELLO_BYTES: usize = 20 * 1024;
/// Checking a signature can take a millisecond, so a crowd is let in a few at a time between ticks.
const HELLOS_PER_TURN: usize = 4;
const TURN: Duration = Duration::from_millis(1);

pub struct Claiming {
    request: ToLedger,
    claim: u64,
    issued_token: String,
}

#[derive(Default)]
pub struct Door {
    queue: VecDeque<PeerId>,
    next_turn: Option<Instant>,
    awaiting_keys: Vec<PeerId>,
    pub wants_keys: bool,
    claims: BTreeMap<u64, PeerId>,
    /// Numbers both claims and fresh sessions.
    sequence: u32,
}

impl Door {
    pub fn next_turn(&self) -> Option<Instant> {
        self.next_turn.filter(|_| !self.queue.is_empty())
    }

    pub fn keys_arrived(&mut self) {
        self.queue.extend(self.awaiting_keys.drain(..));
    }
}

/// Why a client is turned away.
pub struct Refusal {
    /// The metric's label.
    pub cause: &'static str,
    pub code: RejectCode,
    pub retry: bool,
    pub saturation: f16,
    pub reason: String,
}

impl Refusal {
    /// About the client, which should not try again by itself.
    pub fn firm(cause: &'static str, code: RejectCode, reason: impl Into<String>) -> Self {
        Self { cause, code, retry: false, saturation: f16::ZERO, reason: reason.into() }
    }

    /// About this gateway, or this moment.
    pub fn passing(cause: &'static str, reason: &str) -> Self {
        Self { retry: true, ..Self::firm(cause, RejectCode::NONE, reason) }
    }

    pub fn draining() -> Self {
        Self::passing("draining", "This gateway is shutting down.")
    }
}

impl Gateway {
    /// `body` follows the id byte. Other versions may lay it out otherwise, so only the version is read first.
    pub(super) fn on_hello(&mut self, now: Now, slot: ClientSlot, body: &[u8]) {
        let (client, options) = (&mut self.clients[slot], &self.config.options);
        let version = Reader::new(body).get::<u16>().unwrap_or_default();
        let mut reader = Reader::new(body);
        let hello = reader.get::<Hello>().ok().filter(|hello| hello.role == Role::CLIENT);
        let bad = |reason| Refusal::firm("bad_hello", RejectCode::NONE, reason);
        let refusal = match hello {
            _ if options.require_encryption && !self.out.endpoint.is_encrypted(client.peer) => Refusal::firm(
                "encryption",
                RejectCode::ENCRYPTION_REQUIRED,
                "This server accepts only encrypted connections.",
            ),
            _ if !(MIN_CLIENT_VERSION..=PROTOCOL_VERSION).contains(&version) => {
                let reason = format!(
                    "This server speaks protocols {MIN_CLIENT_VERSION} to {PROTOCOL_VERSION}, and your game speaks {version}."
                );
                Refusal::firm("protocol", RejectCode::PROTOCOL_UNSUPPORTED, reason)
            }
            None => bad("This port is for clients, and that was not a client's Hello."),
            Some(_) if body.len() > MAX_HELLO_BYTES => bad("The Hello is over 20 KiB."),
            Some(hello) if hello.id.len().max(hello.scope_key.len()) > MAX_NAME_BYTES => {
                bad("A name or scope key may take 256 bytes.")
            }
            Some(hello) if ![0, hello.game_content_version].contains(&options.content_version) => {
                let reason = format!(
                    "This server runs content version {}, and your game has {}.",
                    options.content_version, hello.game_content_version
                );
                Refusal::firm("content", RejectCode::CONTENT_MISMATCH, reason)
            }
            Some(hello) => {
                (client.version, client.stage, client.deadline) =
                    (version, Stage::Greeted(Box::new(hello)), now.mono + KEY_TIMEOUT);
                let is_compact =
                    version == PROTOCOL_VERSION && reader.remaining() == nebula_wire::compact::REQUEST;
                client.handles = is_compact.then(Default::default);
                return self.door.queue.push_back(client.peer);
            }
        };
        self.refuse(now, slot, refusal);
    }

    pub(super) fn admit_some(&mut self, now: Now) {
        if self.door.queue.is_empty() || self.door.next_turn.is_some_and(|turn| now.mono < turn) {
            return;
        }
        // A loop that is busy comes by less often, and makes up for some of that.
        let turns = self.door.next_turn.map_or(1, |turn| 1 + (now.mono - turn).as_millis().min(7) as usize);
        self.door.next_turn = Some(now.mono + TURN);
        for _ in 0..turns * HELLOS_PER_TURN {
            if let Some(slot) = self.door.queue.pop_front().and_then(|peer| self.clients.of_peer(peer))
                && let Err(refusal) = self.claim_session(now, slot)
            {
                self.refuse(now, slot, refusal);
            }
        }
    }

    fn claim_session(&mut self, now: Now, slot: ClientSlot) -> Result<(), Refusal> {
        let is_full =
            self.clients.by_id.len() + self.door.claims.len() >= self.config.options.max_clients.into();
        let client = &self.clients[slot];
        let Stage::Greeted(hello) = &client.stage else { return Ok(()) };
        if self.drain_by.is_some() {
            return Err(Refusal::draining());
        }
        let player = match self.identities.authenticate(hello, &self.config.options, &mut self.random, now) {
            Ok(player) => player,
            Err(Unauthenticated::Refused(reason)) => {
                return Err(Refusal::firm("token", RejectCode::NONE, reason));
            }
            Err(Unauthenticated::UnknownKey) => {
                self.door.awaiting_keys.push(client.peer);
                self.door.wants_keys = true;
                return Ok(());
            }
        };
        // A player who replaces their own connection takes no more room.
        if is_full && self.clients.served().all(|other| other.session.identity != player.identity) {
            return Err(Refusal::passing("gateway_full", "This gateway is full."));
        }

        let resumed = self.identities.keys.verify_session(&hello.session, now.unix_seconds());
        let presented = resumed.filter(|session| session.identity == player.identity);
        let is_resumed = presented.is_some();
        self.door.sequence = self.door.sequence.wrapping_add(1);
        let claim = u64::from(self.door.sequence);
        let request = ToLedger::Claim {
            claim,
            identity: player.identity.clone(),
            fresh_client_id: u64::from(self.links.me.incarnation) << 32 | claim,
            presented: presented.map(|session| PresentedSession {
                client_id: session.client_id,
                generation: session.generation,
            }),
        };
        let session = Session {
            identity: player.identity,
            name: player.name.unwrap_or_else(|| hello.id.clone()),
            is_bot: hello.flags.has(HelloFlags::BOT),
            claims: player.claims,
            scope_key: hello.scope_key.clone(),
            scope: hello.scope_key.is_empty().then_some(0),
            is_resumed,
            ..Session::default()
        };
        self.tell_ledger(request.clone());
        let client = &mut self.clients[slot];
        self.door.claims.insert(claim, client.peer);
        client.stage =
            Stage::Claiming(Box::new(Claiming { request, claim, issued_token: player.issued_token }));
        (client.session, client.deadline) = (session, now.mono + CLAIM_TIMEOUT);
        Ok(())
    }

    /// The requests that a broken stream to the ledger may have lost.
    pub(super) fn open_claims(&self) -> impl Iterator<Item = ToLedger> {
        self.clients.iter().filter_map(|client| match &client.stage {
            Stage::Claiming(claiming) => Some(claiming.request.clone()),
            _ => None,
        })
    }

    pub(super) fn on_granted(
        &mut self,
        now: Now,
        claim: u64,
        identity: String,
        client_id: u64,
        generation: u64,
        reclaimed: bool,
    ) {
        let Some(slot) = self.door.claims.remove(&claim).and_then(|peer| self.clients.of_peer(peer)) else {
            if self.clients.holding(client_id, generation).is_none() {
                self.tell_ledger(ToLedger::Release { identity, generation, end: false });
            }
            return;
        };
        // The ledger gave up on the older connection's gateway, which it turns out is this one.
        if let Some(&older) = self.clients.by_id.get(&client_id) {
            self.dismiss_replaced(now, older);
        }
        let client = &mut self.clients[slot];
        let Stage::Claiming(claiming) = std::mem::replace(&mut client.stage, Stage::Welcomed) else {
            unreachable!("a claim is withdrawn when its client leaves that stage");
        };
        let session = &mut client.session;
        (session.client_id, session.generation) = (client_id, generation);
        if reclaimed && !session.is_resumed {
            session.leftover = Leftover::Possible;
        }
        if session.name.is_empty() {
            session.name = format!("player{}", client_id as u32);
        }
        let signed = nebula_auth::Session {
            client_id,
            identity,
            name: session.name.clone(),
            is_bot: session.is_bot,
            generation,
        };
        let welcome = Welcome {
            client_id,
            tick_rate: TICK_RATE,
            server_tick: self.clock.tick().wire(),
            session_token: self.identities.keys.issue_session(&signed, now.unix_seconds()),
            identity: signed.identity,
            token: claiming.issued_token,
            reclaimed,
            negotiated_version: client.version,
        };
        tracing::debug!(player = client_id, generation, reclaimed, "welcomed");
        self.out.send_alone(client, &Message::Welcome(welcome));
        self.clients.by_id.insert(client_id, slot);
        self.begin_placing(now, slot, HoldReason::WORLD_STARTING);
        let nothing_yet = ContainerOwnership { full: true, ..ContainerOwnership::default() };
        self.out.send(&mut self.clients[slot], Delivery::Reliable, &Message::ContainerOwnership(nothing_yet));
    }

    pub(super) fn refuse_claim(&mut self, now: Now, claim: u64, refusal: Refusal) {
        if let Some(slot) = self.door.claims.get(&claim).and_then(|peer| self.clients.of_peer(*peer)) {
            self.refuse(now, slot, refusal);
        }
    }

    /// Forgets a client that is leaving before its welcome.
    pub(super) fn withdraw_from_door(&mut self, slot: ClientSlot) {
        let client = &self.clients[slot];
        match &client.stage {
            Stage::Claiming(claiming) => _ = self.door.claims.remove(&claiming.claim),
            Stage::Greeted(_) => self.door.awaiting_keys.retain(|peer| *peer != client.peer),
            _ => {}
        }
    }

    /// What to say to a client that has waited at the door for too long.
    pub(super) fn timeout_refusal(&self, slot: ClientSlot) -> Refusal {
        if self.door.awaiting_keys.contains(&self.clients[slot].peer) {
            return match self.identities.has_oidc_keys() {
                true => Refusal::firm(
                    "token",
                    RejectCode::NONE,
                    nebula_auth::oidc::OidcError::UnknownKey.to_string(),
                ),
                false => Refusal::passing("unavailable", "The sign-in provider cannot be reached."),
            };
        }
        Refusal::passing("unavailable", "The server cannot take new players just now.")
    }

    pub(super) fn refuse(&mut self, now: Now, slot: ClientSlot, refusal: Refusal) {
        self.metrics.refusals.with_label_values(&[refusal.cause]).inc();
        tracing::debug!(cause = refusal.cause, "refused a client");
        let rejected = JoinRejected {
            reason: refusal.reason,
            retry: refusal.retry,
            code: refusal.code,
            saturation: refusal.saturation,
            supported_min_version: MIN_CLIENT_VERSION,
            supported_max_version: PROTOCOL_VERSION,
            server_content_version: self.config.options.content_version,
        };
        self.dismiss(now, slot, &Message::JoinRejected(rejected), super::sessions::Ending::ForGood);
    }
}
