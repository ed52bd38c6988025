//! Handing a runtime container's saved entities to the worker that has opened it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use nebula_api::{SaveBatch, SavedEntity};

use super::{EntityEdits, EntityStore, Filter, Lookup, MOST_CARRIERS_DEEP, find, is_among};

/// Returns the rows for each batch, carriers before their riders, and adds their new holders to `edits`.
///
/// A woken row is held by `nobody > WORKER` until that worker saves it. So a repeat finds just the rows that never
/// arrived, and so does the search for strays after a stream has broken.
pub(super) async fn wake(
    store: &mut impl EntityStore,
    batches: &[(String, SaveBatch)],
    living: &[String],
    edits: &mut EntityEdits,
) -> Result<Vec<Vec<SavedEntity>>> {
    let mut woken = vec![Vec::new(); batches.len()];
    let mut askers: BTreeMap<&String, usize> = BTreeMap::new();
    for (at, (_, batch)) in batches.iter().enumerate() {
        batch.wakes.iter().for_each(|container| _ = askers.entry(container).or_insert(at));
    }
    if askers.is_empty() {
        return Ok(woken);
    }
    let containers: Vec<String> = askers.keys().map(|id| (*id).clone()).collect();
    let mut generation = Vec::new();
    let found = store.select(Filter::Containers(&containers), true).await?;
    let mut asleep = BTreeMap::new();
    for row in found {
        let Some(&at) = row.container.as_ref().and_then(|id| askers.get(id)) else { continue };
        let holder = &batches[at].0;
        // A rider at rest is not saved as its carrier travels, so its own row does not say where it is.
        let follows_carrier = match row.carrier.map(|carrier| (carrier, asleep.get(&carrier))) {
            None => false,
            Some((_, Some(known))) => *known,
            Some((carrier, None)) => {
                let found = find(store, &Lookup::NetId(carrier)).await?;
                *asleep.entry(carrier).or_insert(found.is_some_and(|it| is_asleep(&it, holder, living)))
            }
        };
        generation.extend((!follows_carrier && is_asleep(&row, holder, living)).then_some((at, row)));
    }

    let mut seen = BTreeSet::new();
    for _ in 0..MOST_CARRIERS_DEEP {
        generation.retain(|(_, row)| seen.insert(row.key.clone()));
        if generation.is_empty() {
            break;
        }
        generation.sort_unstable_by_key(|(_, row)| row.net_id);
        let mut carriers = BTreeMap::new();
        for (at, mut row) in generation {
            row.holder = Some(on_its_way_to(&batches[at].0));
            carriers.insert(row.net_id, (at, row.scope.clone(), row.container.clone()));
            edits.put(row.clone());
            woken[at].push(row);
        }
        let riders = store.select(Filter::Aboard(&Vec::from_iter(carriers.keys().copied())), true).await?;
        let follow = |row: SavedEntity| {
            let (at, scope, container) = carriers.get(&row.carrier?)?.clone();
            is_asleep(&row, &batches[at].0, living).then_some((at, SavedEntity { scope, container, ..row }))
        };
        generation = riders.into_iter().filter_map(follow).collect();
    }
    Ok(woken)
}

fn on_its_way_to(holder: &str) -> String {
    format!("{} > {holder}", SavedEntity::NOBODY)
}

/// Every living worker has flushed, so a row that still names a dead one is in play nowhere.
fn is_asleep(row: &SavedEntity, asker: &str, living: &[String]) -> bool {
    let is_entity = !row.deleted && !row.is_player() && !row.state.0.is_empty();
    is_entity
        && match row.holders().collect::<Vec<_>>()[..] {
            [SavedEntity::NOBODY, receiver] => receiver == asker || !is_among(living, receiver),
            ref holders => holders.is_empty() || !holders.iter().all(|holder| is_among(living, holder)),
        }
}
