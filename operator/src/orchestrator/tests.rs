mod fleet;
mod groups;
mod mesh;
mod placement;
mod runtime;
mod scaling;
