//! The checks that turn a spec into containers.

pub(crate) mod level;
pub(crate) mod scopes;

use std::collections::BTreeMap;

use glam::{DQuat, DVec3, EulerRot};

use crate::{
    Container, ContainerIndex, ContainerSpec, Frame, MAX_CONTAINERS, MAX_DEPTH, MAX_ID_LENGTH,
    MAX_TEXT_LENGTH, MadeSpec, Problem, Seam, WorldError, WorldSpec,
};

/// Beyond this, `f64` no longer resolves a millimetre.
const MAX_COORDINATE: f64 = 1e12;

pub(crate) type Ids = BTreeMap<String, ContainerIndex>;

impl WorldSpec {
    /// Checks that this spec can replace `live` during play: every container keeps its wire index, and
    /// every placed entity that stays keeps its prefab, and every landscape the size of its chunks.
    pub fn check_follows(&self, live: &WorldSpec) -> Result<(), WorldError> {
        let kept = |index: usize, id: &str| self.containers.get(index).is_some_and(|new| new.id == id);
        if let Some((index, old)) =
            live.containers.iter().enumerate().find(|(index, old)| !kept(*index, &old.id))
        {
            return Err(Problem::ShiftedIndex { id: old.id.clone(), index }.at(format!("containers.{index}")));
        }
        self.check_keeps_saves(live)?;
        let live_templates: BTreeMap<_, _> = live.scope_templates.iter().map(|it| (&it.id, it)).collect();
        for (index, template) in self.scope_templates.iter().enumerate() {
            let Some(old) = live_templates.get(&template.id) else { continue };
            template.as_world().check_keeps_saves(&old.as_world()).map_err(|error| {
                error
                    .problem
                    .at(format!("scopeTemplates.{index}.{}", error.path.replacen("containers", "parts", 1)))
            })?;
        }
        Ok(())
    }

    fn check_keeps_saves(&self, live: &WorldSpec) -> Result<(), WorldError> {
        if let Some((new, old)) = self.landscape.as_ref().zip(live.landscape.as_ref())
            && new.chunk_size != old.chunk_size
        {
            return Err(Problem::ChangedChunkSize(old.chunk_size).at("landscape.chunkSize"));
        }
        let entities = live.containers.iter().flat_map(|container| &container.entities);
        let prefabs: BTreeMap<u32, &String> =
            entities.map(|entity| (entity.scene_id, &entity.prefab)).collect();
        for (index, container) in self.containers.iter().enumerate() {
            for (item, entity) in container.entities.iter().enumerate() {
                if let Some(&prefab) = prefabs.get(&entity.scene_id).filter(|old| ***old != entity.prefab) {
                    let problem =
                        Problem::ChangedPrefab { scene_id: entity.scene_id, prefab: prefab.clone() };
                    return Err(problem.at(format!("containers.{index}.entities.{item}.prefab")));
                }
            }
        }
        Ok(())
    }
}

/// Returns the containers without their neighbours.
pub(crate) fn resolve(spec: &WorldSpec) -> Result<(Vec<Container>, Ids), WorldError> {
    let specs = spec.containers.as_slice();
    let ids = check_containers(specs)?;

    let parents = find_parents(specs, &ids)?;

    let containers = specs.iter().enumerate().map(|(index, container)| {
        let lineage = lineage(index, specs, &parents)?;
        let frame = lineage
            .iter()
            .rev()
            .fold(Frame::IDENTITY, |frame, &at| place(&frame, specs[at].center, specs[at].rotation));
        Ok(Container {
            parent: parents[index],
            depth: (lineage.len() - 1) as u8,
            spawn: container.spawn,
            seam: find_seam(container, &ids)
                .map_err(|problem| problem.at(format!("containers.{index}.seam.between")))?,
            content: container.content.clone(),
            ..Container::bare(container.id.clone(), frame, container.size.into())
        })
    });
    Ok((containers.collect::<Result<_, _>>()?, ids))
}

fn place(within: &Frame, center: [f64; 3], rotation: Option<[f64; 3]>) -> Frame {
    within.child(center.into(), rotation.map_or(DQuat::IDENTITY, from_degrees))
}

fn from_degrees(angles: [f64; 3]) -> DQuat {
    let [x, y, z] = angles.map(f64::to_radians);
    DQuat::from_euler(EulerRot::YXZ, y, x, z)
}

fn check_containers(specs: &[ContainerSpec]) -> Result<Ids, WorldError> {
    match specs.len() {
        0 => return Err(Problem::Empty.at("containers")),
        count if count > MAX_CONTAINERS => return Err(Problem::TooMany(count).at("containers")),
        _ => {}
    }
    let mut ids = Ids::new();
    for (container, index) in specs.iter().zip(0..) {
        let at = |(field, problem): (&str, Problem)| problem.at(format!("containers.{index}.{field}"));
        let id = &container.id;
        check_name("id", id, ids.insert(id.clone(), index).is_none()).map_err(at)?;
        if id.starts_with("rt_") || id.contains('#') {
            return Err(at(("id", Problem::ReservedId(id.clone()))));
        }
        check_box(id, container.center, container.size).map_err(at)?;
        check_range(id, "rotation", container.rotation.unwrap_or_default()).map_err(at)?;
        check_text("content", container.content.as_deref().unwrap_or_default()).map_err(at)?;
        if container.seam.as_ref().and_then(|seam| seam.max_speed).is_some_and(|speed| speed <= 0.0) {
            return Err(at(("seam.maxSpeed", Problem::Standstill(id.clone()))));
        }
    }
    Ok(ids)
}

pub(crate) fn check_made(made: &MadeSpec) -> Result<(), Problem> {
    check_name("name", &made.name, true)
        .and_then(|()| check_box(&made.name, made.center, made.size))
        .and_then(|()| check_text("content", made.content.as_deref().unwrap_or_default()))
        .map_err(|(_, problem)| problem)
}

pub(crate) fn is_fit_name(name: &str) -> bool {
    !name.is_empty() && name.len() <= MAX_ID_LENGTH && name.trim() == name && !name.contains(char::is_control)
}

/// The error names the field at fault.
type FieldCheck = Result<(), (&'static str, Problem)>;

fn check_name(field: &'static str, name: &str, unique: bool) -> FieldCheck {
    if !is_fit_name(name) {
        return Err((field, Problem::MalformedName(field)));
    }
    if unique { Ok(()) } else { Err((field, Problem::DuplicateName(field, name.into()))) }
}

/// Postgres cannot store a NUL.
fn check_text(field: &'static str, text: &str) -> FieldCheck {
    if text.len() > MAX_TEXT_LENGTH || text.contains('\0') {
        Err((field, Problem::MalformedText(field)))
    } else {
        Ok(())
    }
}

fn check_box(id: &str, center: [f64; 3], size: [f64; 3]) -> FieldCheck {
    check_range(id, "center", center)?;
    check_range(id, "size", size)?;
    if DVec3::from(size).min_element() > 0.0 { Ok(()) } else { Err(("size", Problem::FlatSize(id.into()))) }
}

fn check_range(id: &str, field: &'static str, vector: [f64; 3]) -> FieldCheck {
    if vector.iter().all(|value| value.abs() <= MAX_COORDINATE) {
        Ok(())
    } else {
        Err((field, Problem::OutOfRange { id: id.into(), field }))
    }
}

fn find_parents(specs: &[ContainerSpec], ids: &Ids) -> Result<Vec<Option<ContainerIndex>>, WorldError> {
    let find = |(index, container): (usize, &ContainerSpec)| {
        let Some(parent) = &container.parent else { return Ok(None) };
        ids.get(parent).copied().map(Some).ok_or_else(|| {
            Problem::UnknownParent { id: container.id.clone(), parent: parent.clone() }
                .at(format!("containers.{index}.parent"))
        })
    };
    specs.iter().enumerate().map(find).collect()
}

/// The container at `index`, then its ancestors from the nearest.
fn lineage(
    index: usize,
    specs: &[ContainerSpec],
    parents: &[Option<ContainerIndex>],
) -> Result<Vec<usize>, WorldError> {
    let mut lineage = vec![index];
    let mut next = parents[index];
    while let Some(parent) = next.map(usize::from) {
        if let Some(start) = lineage.iter().position(|&seen| seen == parent) {
            let cycle = lineage[start..].iter().chain([&parent]).map(|&at| specs[at].id.clone());
            return Err(Problem::Cycle(cycle.collect()).at(format!("containers.{parent}.parent")));
        }
        if lineage.len() > MAX_DEPTH {
            return Err(Problem::TooDeep(specs[index].id.clone()).at(format!("containers.{index}.parent")));
        }
        lineage.push(parent);
        next = parents[parent];
    }
    Ok(lineage)
}

fn find_seam(container: &ContainerSpec, ids: &Ids) -> Result<Option<Seam>, Problem> {
    let Some(seam) = &container.seam else { return Ok(None) };
    let id = &container.id;
    let [first, second] = &seam.between;
    if first == second || seam.between.contains(id) {
        return Err(Problem::DegenerateSeam(id.clone()));
    }
    let find = |side: &String| {
        ids.get(side).copied().ok_or_else(|| Problem::UnknownSeamSide { id: id.clone(), side: side.clone() })
    };
    Ok(Some(Seam { between: [find(first)?, find(second)?], approach_ms: seam.approach_ms }))
}
