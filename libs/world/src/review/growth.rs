//! Portals that cannot be walked through, and places that pile up because they never retire.

use glam::DVec3;

use super::{Finding, Review, Severity, length};
use crate::world::TOUCH_SLACK;
use crate::{Frame, MAX_RUNTIME_CONTAINERS, MAX_SCOPES, Target, World};

/// How far from a face a traveller stands, just before and just after crossing it.
const STEP: f64 = 0.25;

impl Review<'_> {
    pub(super) fn check_portals(&mut self) {
        for (index, container) in self.world.containers().iter().enumerate() {
            for (item, portal) in container.portals.iter().enumerate() {
                let (name, id, key) = (&portal.id, &container.id, portal.target.key_for("party"));
                let far = self.public.check_scope_key(&key).map_or(self.public, |template| template);
                let (entry, exit) = (beside(&portal.faces.here, -STEP), beside(&portal.faces.there, STEP));
                let at = |field: &str| format!("portals.{item}.{field}");
                let outside = container.distance(portal.faces.here.origin);
                if outside > TOUCH_SLACK {
                    let message = format!(
                        "the portal {name:?} is {} outside {id:?}; list it where it stands, minding that `center` \
                         counts from the container's centre",
                        length(outside)
                    );
                    self.warn("Misplaced", index, &at("center"), message);
                }
                if let (Target::Template(template), 0) = (&portal.target, far.retire_after_seconds()) {
                    let message = format!(
                        "each party at the portal {name:?} gets an instance of {template:?} that never retires, \
                         and a mesh has {MAX_SCOPES} scopes at most; raise the template's `retireAfterSeconds`"
                    );
                    self.warn("NeverRetires", index, &at("to.template"), message);
                }
                let sides = [(self.world, entry, "center", "entered"), (far, exit, "to.center", "left")];
                for (level, point, field, verb) in sides.into_iter().filter(|_| !portal.observe_only) {
                    let Some(obstacle) = obstacle(level, point).filter(|_| outside <= TOUCH_SLACK) else {
                        continue;
                    };
                    let message = format!(
                        "the portal {name:?} is {verb} {obstacle}; move or turn that face, minding that one \
                         travels along its own +Z"
                    );
                    self.warn("PortalBlocked", index, &at(field), message);
                }
            }
        }
    }

    pub(super) fn check_landscape(&mut self) {
        if self.world.landscape().is_some_and(|landscape| landscape.retire_after_seconds == Some(0)) {
            self.findings.push(Finding {
                severity: Severity::Warning,
                reason: "NeverRetires".into(),
                field: format!("{}.landscape.retireAfterSeconds", self.path),
                container: None,
                message: format!(
                    "every chunk that a player has been near stays leased, and a mesh has \
                     {MAX_RUNTIME_CONTAINERS} runtime containers at most; give a time above 0"
                ),
            });
        }
    }
}

fn beside(face: &Frame, along: f64) -> DVec3 {
    face.origin + face.rotation * DVec3::Z * along
}

fn obstacle(level: &World, point: DVec3) -> Option<&'static str> {
    let mut is_walled = false;
    level.solids(point, point, |_, solid| is_walled |= solid.distance(point) <= 0.0);
    let nearest = &level.containers()[usize::from(level.container_at(point))];
    let is_outside = level.landscape().is_none() && nearest.distance(point) > TOUCH_SLACK;
    if is_walled { Some("inside a solid") } else { is_outside.then_some("outside every container") }
}
