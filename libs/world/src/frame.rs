use glam::{DQuat, DVec3, Vec3};

/// Where a container's own space lies in the world. Local positions are small, so they fit `f32` however far
/// from the world's origin the container is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame {
    pub origin: DVec3,
    pub rotation: DQuat,
}

impl Frame {
    pub const IDENTITY: Self = Self { origin: DVec3::ZERO, rotation: DQuat::IDENTITY };

    #[inline]
    pub fn is_rotated(&self) -> bool {
        self.rotation != DQuat::IDENTITY
    }

    #[inline]
    pub fn to_world(&self, local: Vec3) -> DVec3 {
        let local = local.as_dvec3();
        self.origin + if self.is_rotated() { self.rotation * local } else { local }
    }

    #[inline]
    pub fn to_local(&self, point: DVec3) -> Vec3 {
        self.to_local_exact(point).as_vec3()
    }

    #[inline]
    pub(crate) fn to_local_exact(self, point: DVec3) -> DVec3 {
        let offset = point - self.origin;
        if self.is_rotated() { self.rotation.conjugate() * offset } else { offset }
    }

    /// The absolute frame of something placed at `center` and `rotation` in this one.
    pub(crate) fn child(&self, center: DVec3, rotation: DQuat) -> Self {
        Self { origin: self.origin + self.rotation * center, rotation: self.rotation * rotation }
    }
}
