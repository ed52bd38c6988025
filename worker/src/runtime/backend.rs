//! What the game's back end asks of a worker, by way of the control plane.

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;

use nebula_api::backend::{Address, Answer, Dispatch, Inspection, Order, Question, Report, Whereabouts};
use nebula_api::{SavedEntity, ToLedger};
use nebula_wire::{Blob32, Reader, Tick, Writer};
use serde_json::{Value as Json, json};

use super::Worker;
use super::saves::{Ticket, record};
use crate::sdk::Game;
use crate::sdk::erased::AnyState;
use crate::sdk::handlers::{Occasion, Route};
use crate::sdk::json::written_as_json;
use crate::sdk::value::Type;
use crate::stage::{Body, Vantage, carrier_of};

/// No game can have a field of this name, so it stays among the foreign ones, which go wherever the entity goes.
const MARKS: &[u8] = b"$commands";

/// For each kind of address: the sequence number of the last command, doubled, and plus one if it was rejected.
type Marks = [u64; 3];

struct Receipt {
    report: Report,
    entity: u64,
    tick: Tick,
    save: Option<Ticket>,
}

pub(crate) struct Backend {
    pub settings: Option<Box<dyn Any>>,
    values: Json,
    /// By sequence number, until what the command did would survive a crash.
    receipts: BTreeMap<u64, Receipt>,
    /// By sequence number, until their entity's lazy fields have come.
    waiting: BTreeMap<u64, Dispatch>,
}

impl Backend {
    pub fn new(game: &Game) -> Self {
        let values = Json::Object(game.backend.defaults.clone());
        let settings = game.backend.make_settings.as_ref().and_then(|make| make(&values).ok());
        Self { settings, values, receipts: BTreeMap::new(), waiting: BTreeMap::new() }
    }

    /// The store refused the entity's save, so its commands have yet to take effect.
    pub fn forget_receipts_of(&mut self, entity: u64) {
        self.receipts.retain(|_, receipt| receipt.entity != entity);
    }

    fn with_setting(&self, game: &Game, name: &str, value: &Json) -> Result<(Json, Box<dyn Any>), String> {
        let defaults = &game.backend.defaults;
        let Some(make) = game.backend.make_settings.as_ref().filter(|_| defaults.contains_key(name)) else {
            let known = Vec::from_iter(defaults.keys().map(String::as_str)).join(", ");
            return Err(format!("the game has no setting {name:?}; it has [{known}]"));
        };
        let mut values = self.values.clone();
        values[name] = value.clone();
        make(&values).map(|settings| (values, settings))
    }

    fn set_all(&mut self, game: &Game, set: BTreeMap<String, Json>) {
        let Some(make) = &game.backend.make_settings else { return };
        let known = || set.iter().filter(|(name, _)| game.backend.defaults.contains_key(*name));
        let mut all = game.backend.defaults.clone();
        all.extend(known().map(|(name, value)| (name.clone(), value.clone())));
        if let Ok(settings) = make(&Json::Object(all.clone())) {
            return (self.values, self.settings) = (all.into(), Some(settings));
        }
        // Some were set for another build, so each is tried by itself.
        Self { settings: self.settings, values: self.values, .. } = Self::new(game);
        for (name, value) in known() {
            match self.with_setting(game, name, value) {
                Ok((values, settings)) => (self.values, self.settings) = (values, Some(settings)),
                Err(why) => tracing::warn!(setting = name, "keeping the default: {why}"),
            }
        }
    }
}

impl Worker {
    pub(super) fn on_order(&mut self, order: Order) {
        match order {
            Order::Ask { ticket, question } => {
                let answer = self.answer_backend(question);
                self.to_ledger.push_back(ToLedger::Backend(Report::Answer { ticket, answer }));
            }
            Order::Settings(set) => self.backend.set_all(&self.game, set),
            Order::Deliver(dispatch) => self.deliver_command(dispatch),
            Order::Kick { .. } | Order::Banned { .. } => self.metrics.unexpected.inc(),
        }
    }

    fn answer_backend(&mut self, question: Question) -> Answer {
        match question {
            Question::Inspect(address) => {
                Ok(json!(self.resident(&address).and_then(|index| self.inspect(index))))
            }
            Question::Describe(row) => describe_saved(&self.game, &row),
            Question::Settings => Ok(self.game.backend.defaults.clone().into()),
            Question::CheckSetting { name, value } => {
                self.backend.with_setting(&self.game, &name, &value).map(|_| Json::Null)
            }
            Question::CheckCommand { command, args } => {
                self.encode_command(&command, &args).map(|_| Json::Null)
            }
            Question::Players(_) => Err("that is not a question for a worker".into()),
        }
    }

    fn resident(&self, address: &Address) -> Option<usize> {
        let owned = &self.entities.owned;
        let net_id = match address {
            Address::Entity(net_id) => *net_id,
            Address::Name(name) => *self.entities.named.get(name.as_str())?,
            Address::Player(identity) => *self.players.pawns.values().find(|pawn| {
                let session = owned.get(*pawn).and_then(|pawn| pawn.session.as_ref());
                session.is_some_and(|session| session.player.identity == *identity)
            })?,
        };
        owned.get_index_of(&net_id).filter(|index| !owned[*index].despawned)
    }

    fn inspect(&mut self, index: usize) -> Option<Inspection> {
        let (world, body) = (self.topology.atlas()?, &self.entities.owned[index].body);
        let vantage = Vantage { entities: &self.entities, world, tick: self.tick };
        let (position, carrier) = (vantage.in_world(&body.pose()).frame.origin, carrier_of(body.container));
        let whereabouts = Whereabouts {
            entity: body.id.to_string(),
            worker: Some(self.config.id.clone()),
            container: Some(world.lease_id(vantage.container_near(body.container, position)).into()),
            aboard: (carrier != 0).then(|| carrier.to_string()),
            position: position.into(),
        };
        let (prefab, epoch) = (body.prefab.name.to_string(), body.epoch);
        let fields = fields_as_json(self.entities.owned[index].body.state(), false);
        Some(Inspection { whereabouts, prefab, epoch, fields })
    }

    fn encode_command(&self, command: &str, args: &Json) -> Result<((u8, u32), Vec<u8>), String> {
        let mut commands =
            self.game.handlers.calls.iter().filter(|(_, call)| call.routes.contains(&Route::Command));
        let known = Vec::from_iter(commands.clone().map(|(_, call)| call.method)).join(", ");
        let found = commands.find(|(_, call)| call.method == command);
        let (method, call) =
            found.ok_or_else(|| format!("the game has no command {command:?}; it has [{known}]"))?;
        Ok((*method, call.args.encode(args)?))
    }

    /// Called when the store has answered.
    pub(super) fn resume_commands(&mut self) {
        std::mem::take(&mut self.backend.waiting).into_values().for_each(|it| self.deliver_command(it));
    }

    fn deliver_command(&mut self, dispatch: Dispatch) {
        let Some((index, world)) = self.resident(&dispatch.to).zip(self.topology.atlas().cloned()) else {
            return;
        };
        if self.backend.receipts.contains_key(&dispatch.sequence) {
            return;
        }
        if !self.load_all_parts(index) {
            return drop(self.backend.waiting.insert(dispatch.sequence, dispatch));
        }
        let Dispatch { id, to, sequence, command, args } = dispatch;
        let kind = match to {
            Address::Player(_) => 0,
            Address::Name(_) => 1,
            Address::Entity(_) => 2,
        };
        let mut marks = take_marks(&mut self.entities.owned[index].body);
        let rejection = if marks[kind] >> 1 >= sequence {
            (marks[kind] == sequence << 1 | 1).then(|| "the game rejected it".to_owned())
        } else {
            let rejection = self.run_command(index, &command, &args).err();
            marks[kind] = sequence << 1 | u64::from(rejection.is_some());
            rejection.map(|why| why.chars().filter(|it| !it.is_control()).take(500).collect())
        };
        let entity = &mut self.entities.owned[index];
        put_marks(&mut entity.body, &marks);
        entity.touched = true;
        let (tick, is_persistent) = (entity.last_tick + 1, entity.body.prefab.is_persistent);
        let (entity, save) = (entity.body.id, self.save_now(index, &world));
        // One that cannot be saved just now is sent again.
        if save.is_some() || !is_persistent {
            let report = Report::Delivered { id, sequence, rejection };
            self.backend.receipts.insert(sequence, Receipt { report, entity, tick, save });
        }
    }

    fn run_command(&mut self, index: usize, command: &str, args: &Json) -> Result<(), String> {
        let ((method, args), outcome) = (self.encode_command(command, args)?, Cell::new(None));
        if !self.run_handler(index, method, &args, Occasion::Command(&outcome)) {
            return Err(format!("a {} does not take {command}", self.entities.owned[index].body.prefab.name));
        }
        outcome.take().unwrap_or_else(|| Err("its handler panicked".into()))
    }

    /// Reports the commands whose effect both the store and the shadow have.
    pub(super) fn send_receipts(&mut self) {
        if self.backend.receipts.is_empty() {
            return;
        }
        let (mut receipts, shadowed) = (std::mem::take(&mut self.backend.receipts), self.shadowed_tick());
        let is_safe = |receipt: &Receipt| {
            receipt.save.is_none_or(|save| self.is_saved(save))
                && shadowed.is_none_or(|tick| tick >= receipt.tick)
        };
        let safe: Vec<_> = receipts.extract_if(.., |_, receipt| is_safe(receipt)).collect();
        // If the stream is down, the command comes again.
        let reports = safe.into_iter().filter(|_| self.is_registered);
        self.to_ledger.extend(reports.map(|(_, receipt)| ToLedger::Backend(receipt.report)));
        self.backend.receipts = receipts;
    }
}

fn take_marks(body: &mut Body) -> Marks {
    let Some(foreign) = &mut body.foreign else { return Marks::default() };
    let (mut r, length) = (Reader::new(&foreign.fields), foreign.fields.len());
    loop {
        let start = length - r.remaining().len();
        let (Ok(name), Ok(Blob32(value))) = (r.get::<&[u8]>(), r.get()) else { return Marks::default() };
        if name == MARKS {
            let (marks, end) = (Reader::new(value).get().unwrap_or_default(), length - r.remaining().len());
            foreign.fields.drain(start..end);
            return marks;
        }
    }
}

fn put_marks(body: &mut Body, marks: &Marks) {
    let write = |w: &mut Writer<'_>| _ = w.put(&MARKS).prefixed::<i32>(|w| _ = w.put(marks));
    Writer::append(&mut body.foreign.get_or_insert_default().fields, write).expect("it is short");
}

fn describe_saved(game: &Game, row: &SavedEntity) -> Answer {
    let (mut body, _) = record::read(game, row).map_err(|why| why.to_string())?;
    Ok(fields_as_json(body.state(), true))
}

fn fields_as_json(state: &mut dyn AnyState, only_persistent: bool) -> Json {
    let chosen = state.fields().iter().enumerate().filter(|(_, info)| info.persistent || !only_persistent);
    let members = chosen.map(|(index, info)| {
        let field = state.field_at(index);
        let json = match (field.describe(), field.as_lazy()) {
            (Type::Lazy(value), Some(lazy)) if lazy.is_at_hand() => {
                written_as_json(&value, |w| lazy.write_value(w))
            }
            (layout, _) => written_as_json(&layout, |w| field.save(w)),
        };
        (info.name, json)
    });
    members.collect()
}
