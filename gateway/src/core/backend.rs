//! What the game's back end asks of a gateway.

use nebula_api::ToLedger;
use nebula_api::backend::{OnlinePlayer, Order, PlayerQuery, Question, Report, Whereabouts};
use nebula_wire::{Kicked, Message, Now, RejectCode};

use super::Gateway;
use super::admission::Refusal;
use super::client::{Client, ReplicaSlot};
use super::sessions::Ending;

/// The `Kicked` code of a player whom the back end has kicked or banned.
const BY_BACKEND: u16 = u16::MAX - 1;

impl Gateway {
    pub(super) fn on_order(&mut self, now: Now, order: Order) {
        match order {
            Order::Ask { ticket, question } => {
                let answer = match question {
                    Question::Players(query) => Ok(serde_json::json!(self.players(&query))),
                    _ => Err("that is not a question for a gateway".into()),
                };
                self.tell_ledger(ToLedger::Backend(Report::Answer { ticket, answer }));
            }
            Order::Kick { identity, generation, reason } => {
                let is_theirs = |client: &&Client| {
                    client.session.generation <= generation && client.session.identity == identity
                };
                let found = self.clients.served().find(is_theirs).map(Client::slot);
                if let Some(slot) = found {
                    self.dismiss(
                        now,
                        slot,
                        &Message::Kicked(Kicked { code: BY_BACKEND, reason }),
                        Ending::ForGood,
                    );
                }
            }
            Order::Banned { claim, reason } => {
                self.refuse_claim(now, claim, Refusal::firm("banned", RejectCode::DENIED, reason))
            }
            Order::Settings(_) | Order::Deliver(_) => self.metrics.unexpected.inc(),
        }
    }

    fn players(&self, query: &PlayerQuery) -> Vec<OnlinePlayer> {
        let part = query.name.as_deref().map(str::to_lowercase);
        let found = self.clients.served().filter(|Client { session, .. }| {
            query.identity.as_ref().is_none_or(|identity| *identity == session.identity)
                && part.as_ref().is_none_or(|part| session.name.to_lowercase().contains(part))
        });
        let describe = |Client { session, peer, .. }: &Client| OnlinePlayer {
            identity: session.identity.clone(),
            name: session.name.clone(),
            client_id: session.client_id.to_string(),
            is_bot: session.is_bot,
            gateway: self.config.id.clone(),
            round_trip_ms: self.out.endpoint.rtt(*peer).unwrap_or_default().as_micros() as f64 / 1000.0,
            pawn: session.pawn.map(|pawn| self.whereabouts(pawn)),
        };
        found.take(query.limit.unwrap_or(usize::MAX)).map(describe).collect()
    }

    fn whereabouts(&self, slot: ReplicaSlot) -> Whereabouts {
        let replica = &self.replicas[slot];
        let container =
            self.topology.world().filter(|_| replica.is_placed).map(|world| {
                world.containers()[usize::from(world.container_at(replica.position))].id.clone()
            });
        Whereabouts {
            entity: replica.net_id.to_string(),
            worker: self.topology.worker(replica.route).map(|row| row.id.clone()),
            container,
            aboard: replica.carrier().map(|carrier| carrier.to_string()),
            position: replica.position.into(),
        }
    }
}
