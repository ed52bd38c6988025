//! Sorting what gateways and other workers send.

use std::net::SocketAddr;

use nebula_peers::{LinkChange, Peer};
use nebula_wire::mesh::MeshMessage;
use nebula_wire::unbatch;
use nebula_wire::{DecodeError, EntityRedirect, InterestSubscribe, Message, Now, Pong};

use super::Worker;
use super::lateral::Lateral;
use super::steering::Steering;
use super::subscriptions::GatewaySet;

impl Worker {
    pub fn handle_datagram(&mut self, now: Now, from: SocketAddr, data: &[u8]) {
        self.links.handle_datagram(now, from, data, &mut self.inbox);
    }

    pub(super) fn read_inbox(&mut self, now: Now) {
        let mut inbox = std::mem::take(&mut self.inbox);
        for event in inbox.iter() {
            if let Some((from, _, payload)) = self.links.handle(now, event, &self.topology) {
                for bytes in unbatch(payload) {
                    if self.on_message(now, from, bytes).is_err() {
                        self.metrics.malformed.inc();
                    }
                }
            }
            self.handle_link_changes(now);
        }
        inbox.clear();
        self.inbox = inbox;
    }

    pub(super) fn handle_link_changes(&mut self, now: Now) {
        while let Some(change) = self.links.poll_change() {
            self.stir();
            match change {
                LinkChange::Up(Peer::Worker(worker)) => self.courier.resend(&mut self.links, worker),
                LinkChange::Down(Peer::Worker(worker)) => {
                    self.doubt_ghosts(worker);
                    self.entities.owned.values_mut().for_each(|entity| entity.ties.band.remove(worker));
                }
                LinkChange::Up(Peer::Gateway(slot)) => {
                    self.subscriptions.open(slot);
                    self.announce_links_to(slot);
                    self.relink_sessions(now);
                }
                LinkChange::Down(Peer::Gateway(slot)) => {
                    self.subscriptions.close(slot);
                    let others = !GatewaySet::of(Some(slot));
                    for entity in self.entities.owned.values_mut() {
                        let watchers = &mut entity.ties.watchers;
                        (watchers.holding, watchers.far) = (watchers.holding & others, watchers.far & others);
                        // The slot may already be up again, and must then count as a new link.
                        entity
                            .session
                            .iter_mut()
                            .for_each(|session| _ = session.gateway_slot.take_if(|held| *held == slot));
                    }
                    self.relink_sessions(now);
                }
            }
        }
    }

    fn on_message(&mut self, now: Now, from: Peer, bytes: &[u8]) -> Result<(), DecodeError> {
        match (from, Message::decode(bytes)?) {
            (Peer::Gateway(_), Message::ClientInput(input))
            | (Peer::Worker(_), Message::ForwardInput(input)) => {
                self.on_inputs(
                    from,
                    Steering { client_id: input.client_id, net_id: 0 },
                    &input.frames,
                    false,
                );
            }
            (_, Message::DriveInput(input)) if input.net_id != 0 => {
                self.on_inputs(
                    from,
                    Steering { client_id: input.client_id, net_id: input.net_id },
                    &input.frames,
                    false,
                );
            }
            (_, Message::DespawnPlayer(end)) => self.on_despawn_player(now, end),
            (_, Message::Ping(ping)) => {
                let pong =
                    Message::Pong(Pong { client_time: ping.client_time, server_tick: self.tick.wire() });
                self.links.send_to_all([from], nebula_transport::Delivery::Sequenced, &pong);
            }
            (_, Message::WorkerMessage(message)) => match MeshMessage::parse(&message)? {
                Some(message) => self.on_mesh_message(now, from, message)?,
                None => match Lateral::parse(&message)?.filter(|_| matches!(from, Peer::Worker(_))) {
                    Some(Lateral::Kept(number)) => {
                        if let Peer::Worker(worker) = from {
                            self.courier.on_kept(worker, number);
                        }
                    }
                    Some(Lateral::Knock(knock)) if let Peer::Worker(worker) = from => {
                        self.on_knock(worker, knock)
                    }
                    Some(Lateral::Adjacency(news)) if let Peer::Worker(worker) = from => {
                        self.on_adjacency(worker, news)
                    }
                    Some(Lateral::Travellers(travellers)) => self.on_travellers(travellers),
                    Some(Lateral::Strike(strike)) => self.on_strike(now, strike),
                    Some(Lateral::Notice(notice)) => self.on_notice(now, &notice),
                    Some(Lateral::Summons(summons)) if let Peer::Worker(worker) = from => {
                        self.on_summons(worker, summons)
                    }
                    _ => self.metrics.unexpected.inc(),
                },
            },
            (Peer::Gateway(slot), Message::SpawnPlayer(claim)) => {
                if let Some(gateway) = self.links.gateway_key(slot).cloned() {
                    self.on_claim(now, gateway, claim);
                }
            }
            (Peer::Gateway(slot), Message::InterestSubscribe(update)) => self.on_subscribe(slot, update),
            (Peer::Worker(worker), Message::AuthorityTransfer(transfer)) => {
                self.adopt(now, worker, &transfer, bytes)?
            }
            (Peer::Gateway(_), Message::PortalWarm(warm)) => self.portals.on_warm(&warm),
            (Peer::Worker(_), Message::PortalHandoff(handoff)) => self.on_link_handoff(handoff),
            (Peer::Worker(worker), Message::InstanceReady(ready)) if ready.link_id != 0 => {
                self.portals.on_far_ready(worker, &ready)
            }
            (Peer::Worker(_), Message::InstancePrepare(request)) => self.on_prepare(request),
            (_, Message::InstanceReady(ready)) => self.journeys.on_ready(from, &ready),
            (Peer::Worker(_), Message::AuthorityRpc(call)) => self.on_authority_call(now, &call)?,
            (Peer::Worker(_), Message::AuthorityRpcReply(reply)) => self.on_reply(now, &reply),
            (Peer::Worker(worker), message) => self.on_ghost_message(now, worker, message)?,
            _ => self.metrics.unexpected.inc(),
        }
        Ok(())
    }

    fn on_mesh_message(&mut self, now: Now, from: Peer, message: MeshMessage<'_>) -> Result<(), DecodeError> {
        match (from, message) {
            (_, MeshMessage::Call(call)) => self.on_call(from, call),
            (Peer::Gateway(_), MeshMessage::InputCopy(input)) => {
                self.on_inputs(
                    from,
                    Steering { client_id: input.client_id, net_id: input.net_id },
                    &input.frames,
                    true,
                );
            }
            (Peer::Gateway(slot), MeshMessage::Paces(paces)) => {
                for pace in paces {
                    if let Some(entity) = self.entities.owned.get_mut(&pace.net_id) {
                        entity.ties.watchers.set_pace(slot, pace.is_sparse);
                    }
                }
            }
            (Peer::Worker(worker), MeshMessage::Numbered(numbered)) => {
                if self.courier.take(worker, numbered.number, self.tick) && !numbered.message.0.is_empty() {
                    self.on_message(now, from, numbered.message.0)?;
                }
            }
            (Peer::Worker(worker), MeshMessage::Received(number)) => self.courier.on_receipt(worker, number),
            (Peer::Worker(_), MeshMessage::Claim(forwarded)) => {
                self.on_claim(now, forwarded.gateway, forwarded.claim)
            }
            _ => self.metrics.unexpected.inc(),
        }
        Ok(())
    }

    fn on_subscribe(&mut self, slot: u8, update: InterestSubscribe) {
        let gateway = Peer::Gateway(slot);
        match self.subscriptions.apply(slot, update) {
            Ok(named) => {
                for (net_id, departure) in
                    named.into_iter().filter_map(|id| Some((id, self.departed.get(&id)?)))
                {
                    self.links.send(
                        gateway,
                        &Message::EntityRedirect(EntityRedirect {
                            net_id,
                            new_worker_index: departure.worker,
                        }),
                    );
                }
            }
            Err(resync) => self.links.send(gateway, &Message::InterestResync(resync)),
        }
    }
}
