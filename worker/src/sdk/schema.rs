//! A description of a game's prefabs and calls, for clients in other languages and for other builds.

use std::collections::BTreeMap;

use serde::Serialize;

use super::handlers::Route;
use super::state::Sharing;
use super::value::Type;
use super::{Game, PrefabInfo};

/// Its `Display` is JSON.
#[derive(Serialize)]
pub struct Schema {
    prefabs: Vec<PrefabSchema>,
    calls: Vec<CallSchema>,
}

#[derive(Serialize)]
struct PrefabSchema {
    id: u16,
    name: String,
    input: Type,
    fields: Vec<FieldSchema>,
}

#[derive(Serialize)]
struct FieldSchema {
    name: &'static str,
    r#type: Type,
    #[serde(flatten)]
    sent: Sent,
}

/// How clients get a field.
#[derive(Serialize)]
#[serde(tag = "sentAs", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Sent {
    Nothing,
    Variable { index: usize },
    Map { index: usize },
    SyncState { behavior: u8, owner_only: bool, sequenced: bool },
}

#[derive(Serialize)]
struct CallSchema {
    method: &'static str,
    hash: u32,
    behavior: u8,
    routes: Vec<Route>,
    args: Type,
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<Type>,
}

impl Game {
    /// A game's binary prints this when run with `--print-schema`.
    pub fn schema(&self) -> Schema {
        let calls = self.handlers.calls.iter().map(|((_, hash), call)| CallSchema {
            method: call.method,
            hash: *hash,
            behavior: call.behavior,
            routes: call.routes.clone(),
            args: call.args.clone(),
            answer: call.answer.clone(),
        });
        Schema {
            prefabs: self.prefabs.values().map(|prefab| describe(prefab)).collect(),
            calls: calls.collect(),
        }
    }
}

fn describe(prefab: &PrefabInfo) -> PrefabSchema {
    let (mut sample, mut variables, mut maps) = ((prefab.make)(), 0.., 0..);
    let fields = sample.fields().iter().enumerate().map(|(index, info)| {
        let field = sample.field_at(index);
        let sent = match info.sharing {
            Sharing::Workers => Sent::Nothing,
            Sharing::Replicated if field.as_map().is_some() => Sent::Map { index: maps.next().unwrap_or(0) },
            Sharing::Replicated => Sent::Variable { index: variables.next().unwrap_or(0) },
            Sharing::Synced { behavior, owner_only, sequenced } => {
                Sent::SyncState { behavior, owner_only, sequenced }
            }
        };
        FieldSchema { name: info.name, r#type: field.describe(), sent }
    });
    PrefabSchema {
        id: prefab.id,
        name: prefab.name.to_string(),
        input: (prefab.input)(),
        fields: fields.collect(),
    }
}

impl Schema {
    /// Two builds can exchange entities unless one key has a different value in each.
    pub(crate) fn signature(&self) -> BTreeMap<String, String> {
        let mut signature = BTreeMap::new();
        for PrefabSchema { id, name, input, fields } in &self.prefabs {
            signature.insert(format!("prefab id {id}"), name.clone());
            if *input != Type::Plain("()") {
                signature.insert(format!("the input of {name}"), input.to_string());
            }
            for field in fields {
                // A replicated map travels apart from the other fields.
                let kind = if matches!(field.sent, Sent::Map { .. }) { "replicated " } else { "" };
                signature.insert(format!("{name}.{}", field.name), format!("{kind}{}", field.r#type));
            }
        }
        // Those that only pass between a client and its pawn are a matter for the content version,
        // and commands come as JSON.
        let between_entities =
            |route: &Route| !matches!(route, Route::FromClient | Route::ToClients | Route::Command);
        for call in self.calls.iter().filter(|call| call.routes.iter().any(between_entities)) {
            let key = format!("call {} of behaviour {}", call.method, call.behavior);
            signature.extend(
                call.answer.iter().map(|answer| (format!("the answer to {key}"), answer.to_string())),
            );
            signature.insert(key, call.args.to_string());
        }
        signature
    }
}

impl std::fmt::Display for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&serde_json::to_string_pretty(self).map_err(|_| std::fmt::Error)?)
    }
}
