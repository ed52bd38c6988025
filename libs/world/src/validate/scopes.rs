//! The checks of templates, landscapes and portals.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use glam::DVec2;

use super::{FieldCheck, check_box, check_name, check_range, check_text, place};
use crate::{
    Container, Faces, Frame, LandscapeSpec, MAX_PARTS, PortalPlan, PortalSpec, Problem, Target, World,
    WorldError, WorldSpec,
};

/// Smaller chunks would be leased by the hundred around each player. In larger ones, `f32` is coarser than 1 mm.
pub const CHUNK_SIZES: std::ops::RangeInclusive<f64> = 32.0..=16_384.0;
const RETIRE_AFTER_SECONDS: u32 = 300;

pub(crate) fn compile_templates(spec: &WorldSpec) -> Result<BTreeMap<String, Arc<World>>, WorldError> {
    let mut templates = BTreeMap::new();
    for (index, template) in spec.scope_templates.iter().enumerate() {
        let (id, path) = (&template.id, format!("scopeTemplates.{index}"));
        check_name("id", id, !templates.contains_key(id))
            .and_then(|()| {
                if id.contains('/') { Err(("id", Problem::SlashInTemplate(id.clone()))) } else { Ok(()) }
            })
            .and_then(|()| match template.parts.len() {
                0 => Err(("parts", Problem::EmptyTemplate(id.clone()))),
                1..=MAX_PARTS => Ok(()),
                _ => Err(("parts", Problem::TooManyParts(id.clone()))),
            })
            .map_err(|(field, problem)| problem.at(format!("{path}.{field}")))?;
        if let Some(part) =
            template.parts.iter().position(|part| part.rotation.is_some_and(|it| it != [0.0; 3]))
        {
            return Err(Problem::RotatedPart(template.parts[part].id.clone())
                .at(format!("{path}.parts.{part}.rotation")));
        }
        let retire_after = template.retire_after_seconds.unwrap_or(RETIRE_AFTER_SECONDS);
        let level = World::level(&template.as_world(), retire_after).map_err(|error| {
            error.problem.at(format!("{path}.{}", error.path.replacen("containers", "parts", 1)))
        })?;
        templates.insert(id.clone(), Arc::new(level));
    }
    Ok(templates)
}

pub(crate) fn check_landscape(landscape: &LandscapeSpec) -> Result<(), WorldError> {
    let (center, size) = landscape.extent([0, 0]);
    (if CHUNK_SIZES.contains(&landscape.chunk_size) {
        Ok(())
    } else {
        Err(("chunkSize", Problem::ChunkSize))
    })
    .and_then(|()| check_box("landscape", center.into(), size.into()).map_err(|(_, it)| ("height", it)))
    .and_then(|()| check_text("content", landscape.content.as_deref().unwrap_or_default()))
    .map_err(|(field, problem)| problem.at(format!("landscape.{field}")))
}

pub(crate) fn place_portals(spec: &WorldSpec, containers: &mut [Container]) -> Result<(), WorldError> {
    for (index, (written, container)) in spec.containers.iter().zip(containers).enumerate() {
        let mut taken = BTreeSet::new();
        for (item, portal) in written.portals.iter().enumerate() {
            let plan = check_name("id", &portal.id, taken.insert(&portal.id))
                .and_then(|()| plan(portal, &container.frame))
                .map_err(|(field, problem)| {
                    problem.at(format!("containers.{index}.portals.{item}.{field}"))
                })?;
            container.portals.push(plan);
        }
    }
    Ok(())
}

fn plan(portal: &PortalSpec, frame: &Frame) -> Result<PortalPlan, (&'static str, Problem)> {
    let PortalSpec { id, to, size: [width, height], .. } = portal;
    check_box(id, portal.center, [*width, *height, 1.0])?;
    check_range(id, "rotation", portal.rotation.unwrap_or_default())?;
    check_range(id, "to.center", to.center)?;
    check_range(id, "to.rotation", to.rotation.unwrap_or_default())?;
    let target = match (&to.template, &to.scope) {
        (Some(template), None) => Target::Template(template.clone()),
        (None, Some(key)) => Target::Scope(key.clone()),
        _ => return Err(("to", Problem::Aimless(id.clone()))),
    };
    let faces = Faces {
        here: place(frame, portal.center, portal.rotation),
        there: place(&Frame::IDENTITY, to.center, to.rotation),
        half: DVec2::from(portal.size) / 2.0,
    };
    Ok(PortalPlan { id: id.clone(), faces, target, observe_only: portal.observe_only })
}

/// Every portal, those of templates too, must lead to a scope that can be, of another level than its own.
pub(crate) fn check_targets(spec: &WorldSpec, world: &World) -> Result<(), WorldError> {
    let templates = spec.scope_templates.iter().enumerate().filter_map(|(index, template)| {
        Some((format!("scopeTemplates.{index}.parts"), &**world.template(&template.id)?))
    });
    for (path, level) in [("containers".into(), world)].into_iter().chain(templates) {
        for (index, container) in level.containers().iter().enumerate() {
            for (item, portal) in container.portals.iter().enumerate() {
                check_target(portal, level, world).map_err(|(field, problem)| {
                    problem.at(format!("{path}.{index}.portals.{item}.{field}"))
                })?;
            }
        }
    }
    Ok(())
}

fn check_target(portal: &PortalPlan, level: &World, world: &World) -> FieldCheck {
    let field = if let Target::Template(_) = portal.target { "to.template" } else { "to.scope" };
    let far = match portal.target.key_for("party").as_str() {
        "" => world,
        key => world
            .check_scope_key(key)
            .map_err(|error| (field, Problem::Astray(portal.id.clone(), error.to_string())))?,
    };
    if std::ptr::eq(far, level) { Err((field, Problem::InwardPortal(portal.id.clone()))) } else { Ok(()) }
}
