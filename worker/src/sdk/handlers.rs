//! What a game does with each kind of call.

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;

use nebula_wire::{DecodeError, Reader, Writer, method_hash};
use serde::Serialize;

use super::erased::AnyState;
use super::value::Type;
use super::{Answers, Call, Context, Game, Hit, Outcome, Prefab, Scene, Value};

/// Which way a call goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Route {
    FromClient,
    ToClients,
    Message,
    Hit,
    Reply,
    Notice,
    Query,
    Command,
    Request,
}

/// What comes with a call besides its arguments.
#[derive(Clone, Copy)]
pub(crate) enum Occasion<'a> {
    FromClient,
    Message,
    Hit(Hit),
    Reply(Outcome),
    Answers { answers: &'a [Vec<u8>], complete: bool },
    Command(&'a Cell<Option<Result<(), String>>>),
}

impl Occasion<'_> {
    fn route(&self) -> Route {
        match self {
            Self::FromClient => Route::FromClient,
            Self::Message => Route::Message,
            Self::Hit(_) => Route::Hit,
            Self::Reply(_) => Route::Reply,
            Self::Answers { .. } => Route::Query,
            Self::Command(_) => Route::Command,
        }
    }
}

pub(crate) struct CallInfo {
    pub method: &'static str,
    pub behavior: u8,
    pub args: Type,
    pub answer: Option<Type>,
    pub routes: Vec<Route>,
}

type EntityHandler = dyn Fn(&mut dyn AnyState, Scene<'_>, &[u8], Occasion<'_>) -> Result<(), DecodeError>;
/// Returns the answer, which is empty for a notice.
type AreaHandler = dyn Fn(&mut Scene<'_>, &[u8]) -> Result<Vec<u8>, DecodeError>;
/// A behaviour index and a method hash.
type Method = (u8, u32);

#[derive(Default)]
pub(crate) struct Handlers {
    of_entities: BTreeMap<(Route, u16, Method), Box<EntityHandler>>,
    of_areas: BTreeMap<(Route, Method), Box<AreaHandler>>,
    pub calls: BTreeMap<Method, CallInfo>,
}

impl Handlers {
    pub fn of_entity(&self, prefab: u16, method: Method, occasion: &Occasion<'_>) -> Option<&EntityHandler> {
        self.of_entities.get(&(occasion.route(), prefab, method)).map(Box::as_ref)
    }

    pub fn of_area(&self, route: Route, method: Method) -> Option<&AreaHandler> {
        self.of_areas.get(&(route, method)).map(Box::as_ref)
    }

    pub(super) fn declare_answered<C: Call, A: Value>(&mut self, route: Route) -> Method {
        let method = self.declare::<C>(route);
        let answer = &mut self.calls.get_mut(&method).expect("it was just declared").answer;
        let is_same = answer.replace(A::describe()).is_none_or(|before| before == A::describe());
        assert!(is_same, "{} is answered with two different types", C::METHOD);
        method
    }

    fn declare<C: Call>(&mut self, route: Route) -> Method {
        let (method, args) = ((C::BEHAVIOR, method_hash(C::METHOD)), C::describe());
        let fresh =
            CallInfo { method: C::METHOD, behavior: C::BEHAVIOR, args, answer: None, routes: Vec::new() };
        let info = self.calls.entry(method).or_insert(fresh);
        let is_same = info.method == C::METHOD && info.args == C::describe();
        assert!(
            is_same,
            "two calls, {} and {}, have one name on the wire: change a METHOD",
            info.method,
            C::METHOD
        );
        if !info.routes.contains(&route) {
            info.routes.push(route);
        }
        method
    }
}

impl Game {
    /// Handles a call from the player whose pawn the entity is. Its arguments are untrusted.
    pub fn on_call<P: Prefab, C: Call>(
        self,
        handle: impl Fn(&mut P, &mut Context<'_, P>, C) + 'static,
    ) -> Self {
        self.handle(Route::FromClient, move |state, cx, call, _| handle(state, cx, call))
    }

    /// Handles a call that another entity [sent](Scene::send) or [asked](Context::ask).
    pub fn on_message<P: Prefab, C: Call>(
        self,
        handle: impl Fn(&mut P, &mut Context<'_, P>, C) + 'static,
    ) -> Self {
        self.handle(Route::Message, move |state, cx, call, _| handle(state, cx, call))
    }

    /// Handles a [shot](Context::shoot) or a [blast](Context::blast), once the entity's own history has borne it out.
    pub fn on_hit<P: Prefab, C: Call>(
        self,
        handle: impl Fn(&mut P, &mut Context<'_, P>, C, Hit) + 'static,
    ) -> Self {
        self.handle(Route::Hit, move |state, cx, call, occasion| {
            if let Occasion::Hit(hit) = occasion {
                handle(state, cx, call, hit);
            }
        })
    }

    /// Tells an entity what became of a call that it [asked](Context::ask).
    pub fn on_reply<P: Prefab, C: Call>(
        self,
        handle: impl Fn(&mut P, &mut Context<'_, P>, C, Outcome) + 'static,
    ) -> Self {
        self.handle(Route::Reply, move |state, cx, call, occasion| {
            if let Occasion::Reply(outcome) = occasion {
                handle(state, cx, call, outcome);
            }
        })
    }

    /// Handles a [notice](Scene::notify). Look at [`Scene::residents`], so that no entity is seen twice.
    pub fn on_notice<C: Call>(self, handle: impl Fn(&mut Scene<'_>, C) + 'static) -> Self {
        self.handle_in_area(Route::Notice, handle)
    }

    /// Handles a [query](Context::query). `answer` runs in each process of the area, and should look at
    /// [`Scene::residents`]. `collect` then runs once, on the entity that asked.
    pub fn on_query<P: Prefab, C: Call, A: Value>(
        self,
        answer: impl Fn(&mut Scene<'_>, C) -> A + 'static,
        collect: impl Fn(&mut P, &mut Context<'_, P>, C, Answers<A>) + 'static,
    ) -> Self {
        let mut game = self.handle_in_area(Route::Query, answer);
        game.handlers.declare_answered::<C, A>(Route::Query);
        game.handle(Route::Query, move |state, cx, call, occasion| {
            if let Occasion::Answers { answers: packed, complete } = occasion {
                let answers: Vec<A> =
                    packed.iter().filter_map(|bytes| Reader::new(bytes).get().ok()).collect();
                let complete = complete && answers.len() == packed.len();
                collect(state, cx, call, Answers { answers, complete });
            }
        })
    }

    /// Lists a call or an event that goes to clients in the [schema](Game::schema).
    pub fn announces<C: Call>(mut self) -> Self {
        self.handlers.declare::<C>(Route::ToClients);
        self
    }

    pub(super) fn handle<P: Prefab, C: Call>(
        mut self,
        route: Route,
        handle: impl Fn(&mut P, &mut Context<'_, P>, C, Occasion<'_>) + 'static,
    ) -> Self {
        self.handlers.declare::<C>(route);
        self.register_handler(route, handle)
    }

    pub(super) fn register_handler<P: Prefab, C: Call>(
        mut self,
        route: Route,
        handle: impl Fn(&mut P, &mut Context<'_, P>, C, Occasion<'_>) + 'static,
    ) -> Self {
        let handler =
            move |state: &mut dyn AnyState, scene: Scene<'_>, args: &[u8], occasion: Occasion<'_>| {
                // An entity of another build's prefab can have the same id.
                let state = (state as &mut dyn Any).downcast_mut().ok_or(DecodeError::Invalid("prefab"))?;
                handle(state, &mut Context::new(scene), Reader::new(args).get()?, occasion);
                Ok(())
            };
        let method = (C::BEHAVIOR, method_hash(C::METHOD));
        let taken = self.handlers.of_entities.insert((route, P::ID, method), Box::new(handler));
        assert!(taken.is_none(), "{} has two handlers for {}", P::NAME, C::METHOD);
        self.prefab::<P>()
    }

    fn handle_in_area<C: Call, A: Value>(
        mut self,
        route: Route,
        handle: impl Fn(&mut Scene<'_>, C) -> A + 'static,
    ) -> Self {
        let handler = move |scene: &mut Scene<'_>, args: &[u8]| {
            let (answer, mut bytes) = (handle(scene, Reader::new(args).get()?), Vec::new());
            Writer::append(&mut bytes, |w| answer.write(w)).map_err(|_| DecodeError::Invalid("answer"))?;
            Ok(bytes)
        };
        let method = self.handlers.declare::<C>(route);
        let taken = self.handlers.of_areas.insert((route, method), Box::new(handler));
        assert!(taken.is_none(), "the game has two handlers for {}", C::METHOD);
        self
    }
}
