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
        self.to_world_exact(local.as_dvec3())
    }

    #[inline]
    pub fn to_world_exact(&self, local: DVec3) -> DVec3 {
        self.origin + if self.is_rotated() { self.rotation * local } else { local }
    }

    #[inline]
    pub fn to_local(&self, point: DVec3) -> Vec3 {
        self.to_local_exact(point).as_vec3()
    }

    #[inline]
    pub fn to_local_exact(&self, point: DVec3) -> DVec3 {
        let offset = point - self.origin;
        if self.is_rotated() { self.rotation.conjugate() * offset } else { offset }
    }

    /// The absolute frame of something placed at `center` and `rotation` in this one.
    #[inline]
    pub fn child(&self, center: DVec3, rotation: DQuat) -> Self {
        Self { origin: self.to_world_exact(center), rotation: self.rotation * rotation }
    }

    /// This frame in the space of `outer`: the inverse of [`Frame::child`].
    #[inline]
    pub fn relative_to(&self, outer: &Self) -> Self {
        Self {
            origin: outer.to_local_exact(self.origin),
            rotation: outer.rotation.conjugate() * self.rotation,
        }
    }
}
