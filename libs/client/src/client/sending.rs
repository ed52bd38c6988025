//! What the game says: inputs, calls, focus hints and Goodbye.

use std::time::{Duration, Instant};

use nebula_transport::Delivery;
use nebula_wire::glam::DVec3;
use nebula_wire::{ClientInput, DriveInput, EntityRpc, FocusHint, List, Message, Now, method_hash};

use super::Client;

const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_WAITING_CALLS: usize = 256;
/// A gateway takes five hints a second.
const HINT_SPACING: Duration = Duration::from_millis(220);
/// Hints can be lost, so one that stands is repeated.
const HINT_REPEAT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("the client does not own that entity")]
    NotOwned,
    #[error("the arguments are over 65,535 bytes")]
    TooLarge,
    #[error("too many calls are waiting for a link")]
    Backlog,
}

pub struct Call {
    net_id: u64,
    behavior_index: u8,
    method_hash: u32,
    args: Vec<u8>,
}

#[derive(Default)]
pub struct Focus {
    wanted: Option<DVec3>,
    /// What the gateway was last told.
    sent: Option<DVec3>,
    hinted_at: Option<Instant>,
    generation: u8,
}

impl Focus {
    pub fn begin_link(&mut self) {
        (self.sent, self.hinted_at) = (None, None);
    }

    pub fn due_at(&self, now: Instant) -> Option<Instant> {
        let wait = match (self.wanted, self.wanted == self.sent) {
            (None, true) => return None,
            (None, false) => Duration::ZERO,
            (Some(_), true) => HINT_REPEAT,
            (Some(_), false) => HINT_SPACING,
        };
        Some(self.hinted_at.map_or(now, |at| at + wait))
    }

    fn poll(&mut self, now: Instant) -> Option<(Delivery, FocusHint)> {
        self.due_at(now).filter(|at| *at <= now)?;
        self.sent = self.wanted;
        let delivery = if self.wanted.is_some() {
            self.hinted_at = Some(now);
            Delivery::Sequenced
        } else {
            // A hint that this overtakes is then seen to be older.
            self.generation = self.generation.wrapping_add(1);
            Delivery::Reliable
        };
        Some((delivery, FocusHint { generation: self.generation, point: self.wanted }))
    }
}

impl Client {
    /// Calls `sample` for each tick whose input has become due, to append that input's bytes, and queues them.
    /// Call it every frame. After a long pause it skips to the present.
    pub fn send_inputs(&mut self, now: Now, mut sample: impl FnMut(u32, &mut Vec<u8>)) {
        if self.view.pawn().is_some() {
            self.send_frames(now.mono, None, &mut sample);
        }
    }

    /// As [`Client::send_inputs`], for an entity that names this client as its driver. Otherwise does nothing.
    pub fn send_drive_inputs(&mut self, now: Now, net_id: u64, mut sample: impl FnMut(u32, &mut Vec<u8>)) {
        if self.drives(net_id) {
            if self.drive_inputs.0 != net_id {
                self.drive_inputs = (net_id, Default::default());
            }
            self.send_frames(now.mono, Some(net_id), &mut sample);
        }
    }

    /// Whether the entity names this client as its driver.
    pub fn drives(&self, net_id: u64) -> bool {
        let driver = self.view.replica(net_id).map(|replica| replica.driver_client_id);
        self.welcome.as_ref().is_some_and(|welcome| driver == Some(welcome.client_id))
    }

    /// The time since the input for `tick` fell due, in ticks.
    pub(crate) fn ticks_since_input(&self, now: Now, tick: u32) -> Option<f64> {
        let clock = self.clock.as_ref()?;
        let due = clock.server_tick(now.mono) + clock.lead();
        Some(f64::from((due as u64 as u32).wrapping_sub(tick) as i32) + due.fract())
    }

    fn send_frames(&mut self, now: Instant, driven: Option<u64>, sample: &mut dyn FnMut(u32, &mut Vec<u8>)) {
        let (Some(clock), Some(link)) = (&self.clock, &mut self.route.active) else { return };
        let stream = if driven.is_some() { &mut self.drive_inputs.1 } else { &mut self.inputs };
        let [list, bytes] = &mut self.scratch;
        stream.advance(clock.input_tick(now), sample, |frames| {
            let outcome = List::pack(frames, list).and_then(|frames| match driven {
                Some(net_id) => {
                    Message::DriveInput(DriveInput { client_id: 0, net_id, frames }).encode(bytes)
                }
                None => Message::ClientInput(ClientInput { client_id: 0, frames }).encode(bytes),
            });
            if !outcome.is_ok_and(|message| link.send(Delivery::Sequenced, message).is_ok()) {
                tracing::debug!("inputs were not sent: three frames must fit in one datagram");
            }
        });
    }

    /// When the next input of the pawn is due, once [`Client::send_inputs`] has made a first.
    pub fn next_input_at(&self) -> Option<Instant> {
        self.route.active.as_ref().and(self.view.pawn())?;
        Some(self.clock.as_ref()?.input_due_at(self.inputs.next_tick()?))
    }

    /// Calls a method of an entity that this client owns. While the client changes links, calls wait in order.
    /// Those that a failed gateway had not passed on are lost.
    pub fn call(
        &mut self,
        net_id: u64,
        behavior_index: u8,
        method: &str,
        args: &[u8],
    ) -> Result<(), CallError> {
        let owner = self.view.replica(net_id).map(|replica| replica.owner_client_id);
        if self.welcome.as_ref().is_none_or(|welcome| owner != Some(welcome.client_id)) {
            return Err(CallError::NotOwned);
        }
        if args.len() > usize::from(u16::MAX) {
            return Err(CallError::TooLarge);
        }
        if self.calls.len() == MAX_WAITING_CALLS {
            return Err(CallError::Backlog);
        }
        self.calls.push(Call {
            net_id,
            behavior_index,
            method_hash: method_hash(method),
            args: args.to_vec(),
        });
        self.send_calls();
        Ok(())
    }

    pub(super) fn send_calls(&mut self) {
        if self.calls.is_empty() {
            return;
        }
        let is_changing_links = self.route.joining.as_ref().is_some_and(|link| link.connected_at.is_some())
            || self.route.cause() == Some(crate::route::Cause::Stalled);
        if is_changing_links || self.route.active.is_none() {
            return;
        }
        let is_settled =
            |call: &&Call| self.view.is_announced(call.net_id) || self.view.replica(call.net_id).is_none();
        let ready = self.calls.iter().take_while(is_settled).count();
        for Call { net_id, behavior_index, method_hash, args } in
            self.calls.drain(..ready).collect::<Vec<_>>()
        {
            if let Some(epoch) = self.view.replica(net_id).map(|replica| replica.epoch) {
                let call = EntityRpc {
                    net_id,
                    epoch,
                    behavior_index,
                    method_hash,
                    args: &args,
                    ..Default::default()
                };
                self.send(Delivery::Reliable, &Message::ServerRpc(call));
            }
        }
    }

    /// Tells the gateway where the player is looking, in world space. None, or a point that is not finite,
    /// withdraws the hint. It may be called every frame: hints leave at the rate that a gateway accepts.
    pub fn set_focus(&mut self, point: Option<DVec3>) {
        self.focus.wanted = point.filter(|point| point.is_finite());
    }

    pub(super) fn send_focus(&mut self, now: Instant) {
        if let Some((delivery, hint)) = self.focus.poll(now) {
            self.send(delivery, &Message::ClientFocusHint(hint));
        }
    }

    /// Ends the session for good, so that the pawn is removed at once. Keep polling until it has ended.
    pub fn leave(&mut self, now: Now) {
        if self.ending.is_some() || self.leave_by.is_some() {
            return;
        }
        // A link that has said Hello is about to hold the session, so the Goodbye must wait for its Welcome.
        if !self.route.is_taking_over() {
            self.route.stop_searching(now.mono);
            self.send_calls();
            self.send(Delivery::Reliable, &Message::Goodbye(()));
        }
        let has_link = self.route.active.is_some() || self.route.joining.is_some();
        self.leave_by = Some(if has_link { now.mono + GOODBYE_TIMEOUT } else { now.mono });
    }

    /// For messages whose fields are known to fit. A link that cannot take one reports its own end.
    pub(super) fn send(&mut self, delivery: Delivery, message: &Message) {
        if let Some(link) = &mut self.route.active {
            let _ =
                link.send(delivery, message.encode(&mut self.scratch[0]).expect("the fields were checked"));
        }
    }
}
