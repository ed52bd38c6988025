//! `dev.json`, in which `nebula-mesh dev` tells tools and scripts where its processes are.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DevManifest {
    pub control_plane: String,
    pub token: String,
    pub processes: Vec<DevProcess>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DevProcess {
    /// `controlplane`, `gateway` or `worker`.
    pub role: String,
    pub id: String,
    pub pid: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub udp: Option<SocketAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
    pub metrics: String,
}
