//! The checks of what a level puts in its containers.

use std::collections::{BTreeMap, BTreeSet};

use glam::DVec3;

use super::{FieldCheck, Ids, check_box, check_name, check_range, check_text, place};
use crate::{
    Container, ContainerSpec, Form, Frame, Link, MAX_LEVEL_ITEMS, Placed, Problem, Solid, SolidSpec, Trigger,
    World, WorldError, WorldSpec,
};

/// Fills the containers, and returns all the geometry.
pub(crate) fn resolve(
    spec: &WorldSpec,
    ids: &Ids,
    containers: &mut [Container],
) -> Result<Vec<Solid>, WorldError> {
    let count = |it: &ContainerSpec| {
        it.geometry.len() + it.entities.len() + it.triggers.len() + it.links.len() + it.portals.len()
    };
    let items = spec.geometry.len() + spec.joints.len() + spec.containers.iter().map(count).sum::<usize>();
    if items > MAX_LEVEL_ITEMS {
        return Err(Problem::TooManyItems(items).at("containers"));
    }
    let mut solids = Vec::new();
    add_solids(&spec.geometry, &Frame::IDENTITY, "geometry", &mut solids)?;
    let (mut scene_ids, mut names) = (BTreeMap::new(), BTreeSet::new());
    for (index, (written, container)) in spec.containers.iter().zip(&mut *containers).enumerate() {
        let frame = container.frame;
        add_solids(&written.geometry, &frame, &format!("containers.{index}.geometry"), &mut solids)?;
        let at = |list: &'static str, item: usize| {
            move |(field, problem): (&str, Problem)| {
                problem.at(format!("containers.{index}.{list}.{item}.{field}"))
            }
        };
        for (item, entity) in written.entities.iter().enumerate() {
            let (name, scene_id) = (&entity.name, entity.scene_id);
            check_name("name", name, names.insert(name))
                .and_then(|()| check_name("prefab", &entity.prefab, true))
                .and_then(|()| {
                    entity
                        .properties
                        .iter()
                        .flat_map(|(key, value)| [key, value])
                        .try_for_each(|text| check_text("properties", text))
                })
                .and_then(|()| check_range(name, "position", entity.position))
                .and_then(|()| check_range(name, "rotation", entity.rotation.unwrap_or_default()))
                .and_then(|()| match scene_ids.insert(scene_id, name) {
                    _ if scene_id == 0 => Err(("sceneId", Problem::ZeroSceneId(name.clone()))),
                    Some(first) => Err(("sceneId", Problem::DuplicateSceneId(scene_id, first.clone()))),
                    None => Ok(()),
                })
                .map_err(at("entities", item))?;
            container.placed.push(Placed {
                scene_id,
                name: name.clone(),
                prefab: entity.prefab.clone(),
                frame: place(&frame, entity.position, entity.rotation),
                group: 0,
                properties: entity.properties.clone(),
            });
        }
        let mut taken = BTreeSet::new();
        for (item, trigger) in written.triggers.iter().enumerate() {
            let name = &trigger.name;
            check_name("name", name, taken.insert(name))
                .and_then(|()| check_box(name, trigger.center, trigger.size))
                .and_then(|()| check_range(name, "rotation", trigger.rotation.unwrap_or_default()))
                .and_then(|()| check_crosses(name, &trigger.crosses, ids))
                .map_err(at("triggers", item))?;
            let form = Form::Box { size: DVec3::from(trigger.size).as_vec3() };
            let volume = Solid { form, frame: place(&frame, trigger.center, trigger.rotation) };
            container.triggers.push(Trigger { name: name.clone(), volume });
        }
        let mut taken = BTreeSet::new();
        for (item, link) in written.links.iter().enumerate() {
            let name = &link.name;
            check_name("name", name, taken.insert(name))
                .and_then(|()| check_range(name, "from", link.from))
                .and_then(|()| check_range(name, "to", link.to))
                .and_then(|()| check_crosses(name, &link.crosses, ids))
                .map_err(at("links", item))?;
            let [from, to] = [link.from, link.to].map(|point| frame.to_world_exact(point.into()));
            container.links.push(Link { name: name.clone(), from, to });
        }
    }
    join(spec, containers)?;
    Ok(solids)
}

/// No solver can span two workers, so this is the one part of the seam contract that is an error.
pub(crate) fn check_joints(spec: &WorldSpec, world: &World) -> Result<(), WorldError> {
    let jointed = world.containers().iter().flat_map(|it| &it.placed).filter(|entity| entity.group != 0);
    let homes: BTreeMap<_, _> =
        jointed.map(|entity| (&entity.name, usize::from(world.container_at(entity.frame.origin)))).collect();
    for (index, joint) in spec.joints.iter().enumerate() {
        let containers = joint.between.each_ref().map(|name| &world.containers()[homes[name]].id);
        if containers[0] != containers[1] {
            let (entities, containers) = (joint.between.clone(), containers.map(String::clone));
            return Err(
                Problem::JointAcrossSeam(Box::new([entities, containers])).at(format!("joints.{index}"))
            );
        }
    }
    Ok(())
}

fn add_solids(
    specs: &[SolidSpec],
    frame: &Frame,
    path: &str,
    all: &mut Vec<Solid>,
) -> Result<(), WorldError> {
    for (item, spec) in specs.iter().enumerate() {
        let form = form_of(spec).map_err(|(field, problem)| problem.at(format!("{path}.{item}.{field}")))?;
        all.push(Solid { form, frame: place(frame, spec.center, spec.rotation) });
    }
    Ok(())
}

fn form_of(spec: &SolidSpec) -> Result<Form, (&'static str, Problem)> {
    let (form, size) = match (spec.size, spec.radius, spec.height) {
        (Some(size), None, None) => (Form::Box { size: DVec3::from(size).as_vec3() }, size),
        (None, Some(radius), None) if radius > 0.0 => (Form::Sphere { radius: radius as f32 }, [radius; 3]),
        (None, Some(radius), Some(height)) if radius > 0.0 && height >= 2.0 * radius => {
            (Form::Capsule { height: height as f32, radius: radius as f32 }, [height; 3])
        }
        _ => return Err(("size", Problem::Formless)),
    };
    check_box("geometry", spec.center, size)?;
    check_range("geometry", "rotation", spec.rotation.unwrap_or_default())?;
    Ok(form)
}

fn check_crosses(name: &str, crosses: &[String], ids: &Ids) -> FieldCheck {
    match crosses.iter().find(|id| !ids.contains_key(*id)) {
        Some(id) => Err(("crosses", Problem::UnknownCrossed { name: name.into(), container: id.clone() })),
        None => Ok(()),
    }
}

/// Gives each island of jointed entities its least scene id as its group, which edits elsewhere leave alone.
fn join(spec: &WorldSpec, containers: &mut [Container]) -> Result<(), WorldError> {
    let placed = containers.iter().flat_map(|container| &container.placed);
    let scene_ids: BTreeMap<&str, u32> =
        placed.map(|entity| (entity.name.as_str(), entity.scene_id)).collect();
    let mut leaders = BTreeMap::new();
    for (index, joint) in spec.joints.iter().enumerate() {
        let at = |problem: Problem| problem.at(format!("joints.{index}.between"));
        if joint.between[0] == joint.between[1] {
            return Err(at(Problem::DegenerateJoint(joint.between[0].clone())));
        }
        let [first, second] = joint.between.each_ref().map(|name| {
            let scene_id =
                scene_ids.get(name.as_str()).ok_or_else(|| at(Problem::UnknownJointed(name.clone())));
            scene_id.map(|scene_id| leader(&mut leaders, *scene_id))
        });
        let (first, second) = (first?, second?);
        leaders.extend([first, second].map(|old| (old, first.min(second))));
    }
    for entity in containers.iter_mut().flat_map(|container| &mut container.placed) {
        if leaders.contains_key(&entity.scene_id) {
            entity.group = leader(&mut leaders, entity.scene_id);
        }
    }
    Ok(())
}

/// The root of a union-find tree, halving the path to it on the way.
fn leader(leaders: &mut BTreeMap<u32, u32>, mut member: u32) -> u32 {
    while let Some(&above) = leaders.get(&member).filter(|above| **above != member) {
        leaders.insert(member, leaders[&above]);
        member = leaders[&above];
    }
    member
}
