//! What an owned entity and a ghost have in common.

use std::rc::Rc;

use nebula_wire::glam::DVec3;
use nebula_wire::{ContainerRef, Tick, Transform};
use nebula_world::Atlas;

use super::grid::Cell;
use super::{History, Kinematics, Pose};
use crate::sdk::PrefabInfo;
use crate::sdk::erased::AnyState;

pub(crate) struct Body {
    pub id: u64,
    pub epoch: u32,
    pub prefab: Rc<PrefabInfo>,
    /// Any but `None`.
    pub container: ContainerRef,
    pub transform: Transform,
    /// Client ids; 0 for none.
    pub owner: u64,
    pub driver: u64,
    /// 0 for none.
    pub group: u32,
    pub scene_id: u32,
    pub name: Option<Box<str>>,
    /// Absent only while the game's code has it.
    pub state: Option<Box<dyn AnyState>>,
    pub foreign: Option<Box<Foreign>>,
    pub history: History,
    pub(super) cell: Option<Cell>,
}

/// State that another build of the game wrote and this one has no field for. It is handed on as it came, so that
/// a rollback finds it.
#[derive(Default, PartialEq)]
pub(crate) struct Foreign {
    pub fields: Vec<u8>,
    pub maps: Vec<u8>,
}

impl Body {
    pub fn new(id: u64, prefab: Rc<PrefabInfo>, state: Box<dyn AnyState>) -> Self {
        Self {
            id,
            epoch: 1,
            prefab,
            container: ContainerRef::Static(0),
            transform: Transform::default(),
            owner: 0,
            driver: 0,
            group: 0,
            scene_id: 0,
            name: None,
            state: Some(state),
            foreign: None,
            history: History::default(),
            cell: None,
        }
    }

    #[inline]
    pub fn state(&mut self) -> &mut dyn AnyState {
        self.state.as_deref_mut().expect("the game's code is not running")
    }

    #[inline]
    pub fn pose(&self) -> Pose {
        let Transform { position, rotation, velocity, angular_velocity: spin, .. } = self.transform;
        Pose { container: self.container, position, rotation, velocity, spin }
    }

    /// Puts it in a container. `motion` is in that container's space: the world's, or its carrier's.
    pub fn place(&mut self, container: ContainerRef, motion: &Kinematics, world: &Atlas) {
        let frame = world.frame(container);
        let local = motion.frame.relative_to(frame);
        self.container = container;
        self.transform = Transform {
            position: local.origin.as_vec3(),
            rotation: local.rotation.as_quat(),
            velocity: motion.velocity,
            angular_velocity: frame.rotation.as_quat().inverse() * motion.spin,
            ..self.transform
        };
    }

    /// Its name in its scope, and the key of the scope that it was named in.
    pub fn split_name(&self) -> Option<(&str, &str)> {
        self.name.as_deref().map(|name| name.split_once('@').unwrap_or((name, "")))
    }

    /// The key of the scope whose level placed it.
    pub fn home(&self) -> &str {
        self.split_name().map_or("", |(_, scope)| scope)
    }

    /// The corners of the column that it is filed in, and the speed up to which that one will do.
    pub fn filing(&self) -> (DVec3, DVec3, f32) {
        self.cell.expect("it is in play").limits(self.prefab.reach)
    }

    /// Records its pose as the one that it ended `tick` with.
    #[inline]
    pub fn record(&mut self, tick: Tick, world: &Atlas) {
        self.history.record(tick, self.pose(), self.prefab.reach > 0.0, world);
    }
}
