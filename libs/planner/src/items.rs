//! The things that move as one: single containers, and cohesion groups.

use std::collections::BTreeMap;

use glam::DVec3;
use nebula_world::ContainerIndex;

use crate::{Map, Owner, Placement, Problem};

/// Gives an idle world a cost, so that it is divided by count.
const LEAST_COST_MS: f64 = 0.001;

#[derive(Debug)]
pub(crate) struct Item {
    /// The costliest member, which stands for the item in explanations.
    pub container: ContainerIndex,
    pub members: usize,
    pub centre: DVec3,
    pub cost: f64,
    pub owner: Owner,
    pub dedicated: bool,
    /// Held on a worker that is staying.
    pub fixed: bool,
    /// Other items, and the cost of parting from them. An item may be listed more than once.
    pub edges: Vec<(u32, f32)>,
}

/// Returns the items, and for each of the problem's containers the item that it is in.
pub(crate) fn gather(map: &Map, problem: &Problem) -> (Vec<Item>, Vec<usize>) {
    let stays = |owner| matches!(owner, Owner::Worker(worker) if !problem.workers[worker].leaving);
    let mut groups: BTreeMap<u32, Vec<&Placement>> = BTreeMap::new();
    let mut items = Vec::with_capacity(problem.containers.len());
    let mut item_of: Vec<Option<u32>> = vec![None; map.centres.len() + problem.sites.len()];
    let site = |container: ContainerIndex| {
        Some(&problem.sites[usize::from(container).checked_sub(map.centres.len())?])
    };
    let borders = |container| {
        site(container).map_or_else(|| &map.borders[usize::from(container)], |site| &site.borders)
    };

    let mut add = |members: &[&Placement]| {
        let costliest = |a: &&&Placement, b: &&&Placement| a.cost_ms.total_cmp(&b.cost_ms);
        let rank = |member: &Placement| (stays(member.owner), member.hold);
        let never_empty = "a group is made with its first member";
        let leader =
            members.iter().max_by(|a, b| rank(a).cmp(&rank(b)).then(costliest(a, b))).expect(never_empty);
        let container = members.iter().max_by(costliest).expect(never_empty).container;
        for member in members {
            item_of[usize::from(member.container)] = Some(items.len() as u32);
        }
        items.push(Item {
            container,
            members: members.len(),
            centre: site(container).map_or_else(|| map.centres[usize::from(container)], |site| site.centre),
            cost: members.iter().map(|member| member.cost_ms.max(LEAST_COST_MS)).sum(),
            owner: leader.owner,
            dedicated: members.iter().any(|member| member.dedicated),
            fixed: leader.hold && stays(leader.owner),
            edges: Vec::with_capacity(borders(container).len()),
        });
    };
    for placement in &problem.containers {
        match placement.group {
            Some(group) => groups.entry(group).or_default().push(placement),
            None => add(&[placement]),
        }
    }
    groups.values().for_each(|members| add(members));

    let mut join = |from: ContainerIndex, to: ContainerIndex, weight: f32| {
        if let (Some(from), Some(to)) = (item_of[usize::from(from)], item_of[usize::from(to)])
            && from != to
        {
            items[from as usize].edges.push((to, weight));
        }
    };
    for placement in &problem.containers {
        for &(other, weight) in borders(placement.container) {
            join(placement.container, other, weight);
            site(placement.container).inspect(|_| join(other, placement.container, weight));
        }
    }
    for crossing in &problem.crossings {
        join(crossing.from, crossing.to, crossing.per_second);
        join(crossing.to, crossing.from, crossing.per_second);
    }

    let item_of = problem.containers.iter().filter_map(|placement| item_of[usize::from(placement.container)]);
    (items, item_of.map(|item| item as usize).collect())
}
