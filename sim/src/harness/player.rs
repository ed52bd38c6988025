//! Players that a test plays by hand.

use std::collections::VecDeque;
use std::marker::PhantomData;

use nebula::{Call, EntityId, PlayerId, Prefab};
use nebula_client::{Client, Event, View};
use nebula_wire::{Now, Reader, method_hash};

use super::Harness;
use crate::game::encode;
use crate::{Brain, Seat};

/// A player whose pawn is a `P`. It stands for that pawn wherever an entity is asked for.
pub struct Tester<P> {
    pub id: PlayerId,
    pub pawn: EntityId,
    seat: Seat<Hands>,
    prefab: PhantomData<fn() -> P>,
}

impl<P> Clone for Tester<P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Tester<P> {}

impl<P> From<Tester<P>> for EntityId {
    fn from(tester: Tester<P>) -> Self {
        tester.pawn
    }
}

#[derive(Default)]
struct Hands {
    held: Vec<u8>,
    taps: VecDeque<Vec<u8>>,
    driving: Option<(EntityId, Vec<u8>)>,
    /// Each call's method hash and arguments.
    told: Vec<(u32, Vec<u8>)>,
    is_playing: bool,
}

impl Brain for Hands {
    fn on_event(&mut self, _: Now, event: Event<'_>) {
        match event {
            Event::Rpc { call, .. } => self.told.push((call.method_hash, call.args.to_vec())),
            Event::OwnerState(_) => self.is_playing = true,
            _ => {}
        }
    }

    fn think(&mut self, now: Now, client: &mut Client) {
        client.send_inputs(now, |_, out| out.extend(self.taps.pop_front().as_ref().unwrap_or(&self.held)));
        if let Some((vehicle, input)) = &self.driving {
            client.send_drive_inputs(now, vehicle.0, |_, out| out.extend(input));
        }
    }
}

impl Harness {
    /// Lets time pass until a new player has its pawn, and its inputs arrive in time.
    #[track_caller]
    pub fn join<P: Prefab>(&mut self, name: &str) -> Tester<P> {
        self.log_in(name, String::new(), "")
    }

    /// As [`Harness::join`], for a player whom a matchmaker sends to the scope `TEMPLATE/KEY`.
    #[track_caller]
    pub fn join_in<P: Prefab>(&mut self, scope: &str, name: &str) -> Tester<P> {
        self.activate(scope);
        self.log_in(name, String::new(), scope)
    }

    /// As [`Harness::come_back`], to the scope `TEMPLATE/KEY`.
    #[track_caller]
    pub fn come_back_in<P: Prefab>(&mut self, scope: &str, player: Tester<P>) -> Tester<P> {
        self.activate(scope);
        let token = self.sim.client(player.seat).token().to_owned();
        self.log_in("a returning player", token, scope)
    }

    /// Lets time pass until a player who has left is back, in a new session.
    #[track_caller]
    pub fn come_back<P: Prefab>(&mut self, player: Tester<P>) -> Tester<P> {
        let token = self.sim.client(player.seat).token().to_owned();
        self.log_in("a returning player", token, "")
    }

    #[track_caller]
    fn log_in<P: Prefab>(&mut self, name: &str, token: String, scope: &str) -> Tester<P> {
        /// For the client to measure its round trip, and lead by it.
        const SETTLING_SECONDS: f32 = 0.5;
        let hands = Hands { held: encode(&P::Input::default()), ..Hands::default() };
        let seat = self.sim.seat(hands, |config| {
            (config.name, config.token, config.scope_key) = (name.into(), token, scope.into())
        });
        self.until(&format!("{name} to join"), |game| {
            if let Some(ending) = game.sim.client(seat).ending() {
                panic!("{name} could not join: {ending}");
            }
            game.sim.brain(seat).is_playing
        });
        self.run(SETTLING_SECONDS);
        let pawn = self.sim.client(seat).view().pawn().expect("the player has a pawn");
        assert!(pawn.prefab_id == P::ID, "the pawn of {name} is prefab {}, not {}", pawn.prefab_id, P::ID);
        Tester { id: PlayerId(pawn.owner_client_id), pawn: EntityId(pawn.net_id), seat, prefab: PhantomData }
    }

    /// The player sends this input on every tick from now on.
    pub fn hold<P: Prefab>(&mut self, player: Tester<P>, input: P::Input) {
        self.sim.brain_mut(player.seat).held = encode(&input);
    }

    /// The player sends this input for one tick, and then what it holds again.
    pub fn tap<P: Prefab>(&mut self, player: Tester<P>, input: P::Input) {
        self.sim.brain_mut(player.seat).taps.push_back(encode(&input));
    }

    /// The player sends this input to a vehicle on every tick that it is the driver.
    pub fn drive<V: Prefab>(&mut self, player: Tester<impl Prefab>, vehicle: EntityId, input: V::Input) {
        self.sim.brain_mut(player.seat).driving = Some((vehicle, encode(&input)));
    }

    /// The player calls its pawn.
    #[track_caller]
    pub fn call<C: Call>(&mut self, player: Tester<impl Prefab>, call: &C) {
        let client = self.sim.client_mut(player.seat);
        // After a crash the player has a new one.
        let pawn = client.view().pawn().map_or(player.pawn.0, |pawn| pawn.net_id);
        let sent = client.call(pawn, C::BEHAVIOR, C::METHOD, &encode(call));
        sent.unwrap_or_else(|error| panic!("{} was not called: {error}", C::METHOD));
    }

    /// The calls of one kind that have reached the player, oldest first.
    #[track_caller]
    pub fn told<C: Call>(&self, player: Tester<impl Prefab>) -> Vec<C> {
        let calls = self.sim.brain(player.seat).told.iter().filter(|call| call.0 == method_hash(C::METHOD));
        calls.map(|(_, args)| Reader::new(args).get().expect("the call was written as this type")).collect()
    }

    /// What the player's client holds.
    pub fn view<P>(&self, player: Tester<P>) -> &View {
        self.sim.client(player.seat).view()
    }

    /// The player says goodbye.
    pub fn leave<P>(&mut self, player: Tester<P>) {
        let now = self.sim.now;
        self.sim.client_mut(player.seat).leave(now);
    }
}
