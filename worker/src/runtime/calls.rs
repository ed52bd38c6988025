//! Running a client's calls once each and in order, whichever way each came.

use std::collections::BTreeMap;

use nebula_peers::{Links, Peer};
use nebula_wire::mesh::{MeshMessage, OrderedCall};
use nebula_wire::{EntityRpc, Reader, Tick, Wire, Writer};

use super::Worker;
use super::courier::Courier;
use crate::sdk::handlers::Occasion;

const MAX_EARLY_CALLS: usize = 256;
/// A call that has not come after this long was lost with a link, and the ones behind it go ahead.
const PATIENCE_TICKS: i64 = 120;

#[derive(Default)]
pub(crate) struct CallOrder {
    pub next: u64,
    /// Calls that overtook an earlier one, with the tick at which they came.
    early: BTreeMap<u64, (Tick, Vec<u8>)>,
}

impl CallOrder {
    const UNKNOWN: u64 = u64::MAX;

    /// Some calls died with a worker, so the count goes on from the next that comes.
    pub fn lose_count(&mut self) {
        self.next = Self::UNKNOWN;
    }
    pub fn forward(&self, courier: &mut Courier, links: &mut Links, worker: u16) {
        for call in self.early.values().filter_map(|(_, bytes)| Reader::new(bytes).get().ok()) {
            courier.send(links, worker, &MeshMessage::Call(call));
        }
    }
}

impl Worker {
    pub(super) fn on_call(&mut self, from: Peer, call: OrderedCall<'_>) {
        let client_id = call.rpc.client_id;
        let Some(index) = self.entities.owned.get_index_of(&call.rpc.net_id) else {
            return match self.players.departed.get(&client_id) {
                Some(pawn) => self.pass_on(pawn.worker, &MeshMessage::Call(call)),
                None => self.metrics.stale.inc(),
            };
        };
        let session = self.entities.owned[index].session.as_mut().filter(|session| {
            let from_holder =
                matches!(from, Peer::Worker(_)) || session.gateway_slot.map(Peer::Gateway) == Some(from);
            from_holder && session.player.id.0 == client_id && session.generation == call.generation
        });
        let Some(order) = session.map(|session| &mut session.calls) else {
            return self.metrics.unauthorized.inc();
        };
        if call.number == order.next || order.next == CallOrder::UNKNOWN {
            order.next = call.number.saturating_add(1);
            self.run_call(index, &call.rpc);
        } else if call.number > order.next && order.early.len() < MAX_EARLY_CALLS {
            let mut bytes = Vec::new();
            Writer::append(&mut bytes, |w| call.write(w)).expect("it was just decoded");
            order.early.insert(call.number, (self.tick, bytes));
        } else {
            self.metrics.stale.inc();
        }
        self.run_waiting_calls(index);
    }

    /// Runs the calls whose turn has come.
    pub(super) fn run_waiting_calls(&mut self, index: usize) {
        while let Some(session) = &mut self.entities.owned[index].session
            && let Some(first) = session.calls.early.first_entry()
            && (*first.key() == session.calls.next || self.tick - first.get().0 > PATIENCE_TICKS)
        {
            let (number, (_, bytes)) = first.remove_entry();
            session.calls.next = number + 1;
            let call: OrderedCall = Reader::new(&bytes).get().expect("it was encoded above");
            self.run_call(index, &call.rpc);
        }
    }

    fn run_call(&mut self, index: usize, rpc: &EntityRpc<'_>) {
        if self.entities.owned[index].despawned {
            self.metrics.stale.inc();
        } else if !self.run_handler(
            index,
            (rpc.behavior_index, rpc.method_hash),
            rpc.args,
            Occasion::FromClient,
        ) {
            self.metrics.bad_call.inc();
        }
    }
}
