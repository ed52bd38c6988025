//! A game's dealings with its back end: settings and commands that come in, and requests that go out.

use std::any::{Any, type_name};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use nebula_wire::{Reader, Writer};
use serde_json::Value as Json;

use super::handlers::{Occasion, Route};
use super::json::{from_json, to_json};
use super::{Call, Context, Game, Prefab, Scene, Value};
use crate::runtime::Mail;

/// A response follows its entity in a letter, and the entity must have room for it.
const MAX_RESPONSE_BYTES: usize = 4000;
/// A worker passes letters on to an entity that has left it for a little longer than this.
const MAX_TIMEOUT_SECONDS: f32 = 30.0;

/// Why a [request](Context::request) has no response.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// The service gave this error, or too many requests were under way for it to be called.
    #[error("{0}")]
    Failed(String),
    /// It may or may not have taken effect.
    #[error("no response came in time")]
    TimedOut,
}

type MakeSettings = dyn Fn(&Json) -> Result<Box<dyn Any>, String>;
/// Gives a response as its letter holds it.
type Service = dyn Fn(Vec<u8>) -> Pin<Box<dyn Future<Output = Vec<u8>> + Send>>;

#[derive(Default)]
pub(crate) struct Backend {
    pub defaults: serde_json::Map<String, Json>,
    pub make_settings: Option<Box<MakeSettings>>,
    /// By behaviour index and method hash, each with its timeout.
    pub services: BTreeMap<(u8, u32), (Duration, Box<Service>)>,
}

pub(crate) fn failed_response(error: impl Display) -> Vec<u8> {
    let (text, mut bytes) = (format!("{error:#}"), Vec::new());
    let text = text[..text.floor_char_boundary(MAX_RESPONSE_BYTES / 4)].to_owned();
    Writer::append(&mut bytes, |w| _ = w.put(&false).put(&text)).expect("it was cut short");
    bytes
}

fn pack_response(response: &impl Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    match Writer::append(&mut bytes, |w| _ = w.put(&true).put(response)) {
        Ok(()) if bytes.len() <= MAX_RESPONSE_BYTES => bytes,
        _ => failed_response(format_args!("the response takes more than {MAX_RESPONSE_BYTES} bytes")),
    }
}

fn unpack_response<R: Value>(bytes: &[u8]) -> Result<R, RequestError> {
    let mut r = Reader::new(bytes);
    let read = r.get().and_then(|is_ok| if is_ok { r.get().map(Ok) } else { r.get().map(Err) });
    read.unwrap_or_else(|error| Err(format!("the response cannot be read: {error}")))
        .map_err(RequestError::Failed)
}

impl Game {
    /// Makes each member of a struct a setting that the back end can change while the game runs. `check` refuses
    /// values that make no sense. [`Scene::settings`] reads them.
    ///
    /// # Panics
    /// If it is not a struct, or the defaults fail the check.
    pub fn settings<S: Value>(
        mut self,
        defaults: S,
        check: impl Fn(&S) -> Result<(), String> + 'static,
    ) -> Self {
        check(&defaults).unwrap_or_else(|why| panic!("the default settings are refused: {why}"));
        let Json::Object(members) = to_json(&defaults) else {
            panic!("{} is not a struct", type_name::<S>())
        };
        self.backend.defaults = members;
        self.backend.make_settings = Some(Box::new(move |json| {
            let settings = from_json(json)?;
            check(&settings).map(|()| Box::new(settings) as Box<dyn Any>)
        }));
        self
    }

    /// Handles a command from the back end, which names it by its `METHOD` and gives its arguments as JSON. Each
    /// takes effect once. An error goes back to the sender, so return it before changing anything.
    pub fn on_command<P: Prefab, C: Call>(
        self,
        handle: impl Fn(&mut P, &mut Context<'_, P>, C) -> Result<(), String> + 'static,
    ) -> Self {
        self.handle(Route::Command, move |state, cx, call, occasion| {
            if let Occasion::Command(outcome) = occasion {
                outcome.set(Some(handle(state, cx, call)));
            }
        })
    }

    /// Says how a [request](Context::request) is carried out. It runs on tokio, off the tick, and is dropped once the
    /// call's `TIMEOUT_SECONDS` are up.
    ///
    /// # Panics
    /// If that timeout is over 30 s.
    pub fn service<C: Call, R: Value, E: Display, F>(
        mut self,
        run: impl Fn(C) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        assert!(
            (0.0..=MAX_TIMEOUT_SECONDS).contains(&C::TIMEOUT_SECONDS),
            "{} may wait 30 s at most",
            C::METHOD
        );
        let (method, run) = (self.handlers.declare_answered::<C, R>(Route::Request), Arc::new(run));
        let service = move |args: Vec<u8>| {
            let run = run.clone();
            Box::pin(async move {
                let call = Reader::new(&args).get().expect("this process wrote it");
                run(call).await.map_or_else(failed_response, |response| pack_response(&response))
            }) as Pin<Box<dyn Future<Output = _> + Send>>
        };
        self.backend
            .services
            .insert(method, (Duration::from_secs_f32(C::TIMEOUT_SECONDS), Box::new(service)));
        self
    }

    /// Gives an entity the result of its [request](Context::request), once, wherever it is by then.
    pub fn on_response<P: Prefab, C: Call, R: Value>(
        mut self,
        handle: impl Fn(&mut P, &mut Context<'_, P>, C, Result<R, RequestError>) + 'static,
    ) -> Self {
        self.handlers.declare_answered::<C, R>(Route::Request);
        // It comes as the one answer to a query.
        self.register_handler(Route::Query, move |state, cx, call, occasion| {
            if let Occasion::Answers { answers, .. } = occasion {
                handle(
                    state,
                    cx,
                    call,
                    answers.first().map_or(Err(RequestError::TimedOut), |it| unpack_response(it)),
                );
            }
        })
    }
}

impl<'a> Scene<'a> {
    /// The game's [settings](Game::settings), as they are now.
    ///
    /// # Panics
    /// If the game has none of that type.
    pub fn settings<S: Any>(&self) -> &'a S {
        let found = self.settings.and_then(<dyn Any>::downcast_ref);
        found.unwrap_or_else(|| panic!("add .settings(..) to the Game, with a {}", type_name::<S>()))
    }
}

impl<P: Prefab> Context<'_, P> {
    /// Has the game's [service](Game::service) for this call run, and its result given to this entity's
    /// [`on_response`](Game::on_response) handler.
    ///
    /// # Panics
    /// If there is no such service, or as [`Context::ask`].
    pub fn request<C: Call>(&mut self, call: &C) {
        let is_known =
            self.game.backend.services.contains_key(&(C::BEHAVIOR, nebula_wire::method_hash(C::METHOD)));
        assert!(is_known, "add .service(..) to the Game, for {}", C::METHOD);
        let ((id, call), from) = (self.await_call(call, true), self.sender());
        self.post.push(Mail::Request { from, id, call });
    }
}
