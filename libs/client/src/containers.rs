//! The containers that the gateway has told this client about.

use std::collections::BTreeMap;

use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerOwnership, ContainerRef, InstancePose, OwnershipEntry, Placement};

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerRow {
    pub entry: OwnershipEntry,
    pub placement: Option<Placement>,
    pub pose: Option<InstancePose>,
}

impl ContainerRow {
    /// The id of its scope. The public world's is 0.
    pub fn scope(&self) -> u64 {
        self.entry.instance.as_ref().map_or(0, |instance| instance.instance_id)
    }

    /// What the world names as a runtime container's content.
    pub fn content(&self) -> Option<&str> {
        Some(self.entry.instance.as_ref()?.content_resource.as_str()).filter(|content| !content.is_empty())
    }

    /// A runtime container's centre: in its parent's space, or in the world's if it has none.
    pub fn center(&self) -> Option<DVec3> {
        let narrowed = self.entry.bounds.map(|[center, _]| center.as_dvec3());
        self.placement.as_ref().map(|placement| placement.center).or(narrowed)
    }
}

#[derive(Default)]
pub struct Containers {
    rows: BTreeMap<ContainerRef, ContainerRow>,
    by_id: BTreeMap<String, ContainerRef>,
    scope_keys: BTreeMap<u64, String>,
}

impl Containers {
    pub fn get(&self, container: ContainerRef) -> Option<&ContainerRow> {
        self.rows.get(&container)
    }

    pub fn find(&self, id: &str) -> Option<ContainerRef> {
        self.by_id.get(id).copied()
    }

    pub fn scope_key(&self, scope: u64) -> &str {
        self.scope_keys.get(&scope).map_or("", String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ContainerRef, &ContainerRow)> {
        self.rows.iter().map(|(container, row)| (*container, row))
    }

    pub fn apply(&mut self, message: ContainerOwnership) {
        if message.full {
            *self = Self::default();
        }
        for container in message.removes.iter().filter_map(|id| self.by_id.remove(id)) {
            self.rows.remove(&container);
        }
        for (index, entry) in (0..=u16::MAX).zip(message.entries) {
            let Some(container) = reference_to(&entry) else { continue };
            let placement =
                message.placements.iter().find(|placement| placement.entry_index == index).cloned();
            let pose = message.poses.iter().find(|pose| pose.entry_index == index).cloned();
            self.by_id.insert(entry.container_id.clone(), container);
            self.rows.insert(container, ContainerRow { entry, placement, pose });
        }
        let instances = self.rows.values().filter_map(|row| row.entry.instance.as_ref());
        let keys: BTreeMap<u64, &String> = instances.map(|it| (it.instance_id, &it.scope_key)).collect();
        self.scope_keys = keys.into_iter().map(|(scope, key)| (scope, key.clone())).collect();
    }
}

/// A row has the 64-bit part of a reference only in its id.
fn reference_to(entry: &OwnershipEntry) -> Option<ContainerRef> {
    let id = &entry.container_id;
    match entry.container_index {
        ContainerRef::RUNTIME_INDEX => id.strip_prefix("rt_")?.parse().ok().map(ContainerRef::Runtime),
        ContainerRef::CARRIED_INDEX => id.rsplit_once('#')?.1.parse().ok().map(ContainerRef::Carried),
        u16::MAX => None,
        index => Some(ContainerRef::Static(index)),
    }
}
