//! What processes have used, as Linux accounts for it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

/// The unit of the times in `/proc`.
const CLOCK_TICKS_A_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    pub processes: u32,
    /// Of all threads, in user code and in the kernel. After [`rates`] it is for each second, and so is in cores.
    pub cpu: f64,
    /// A page that several processes share is divided among them.
    pub proportional_mib: f64,
    /// Such a page counts in each.
    pub resident_mib: f64,
}

pub type ByRole = BTreeMap<String, Spending>;

impl Spending {
    pub fn of(pid: u32) -> Result<Self> {
        let (times, memory) = (stat(pid)?, read(pid, "smaps_rollup")?);
        let mib = |name| {
            let line = memory.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
            Some(line?.trim().parse::<f64>().ok()? / 1024.0)
        };
        Ok(Self {
            processes: 1,
            cpu: (times[11] + times[12]) as f64 / CLOCK_TICKS_A_SECOND,
            proportional_mib: mib("Pss:").context("a process has exited")?,
            resident_mib: mib("Rss:").context("a process has exited")?,
        })
    }

    pub fn plus(self, other: &Self) -> Self {
        Self {
            processes: self.processes + other.processes,
            cpu: self.cpu + other.cpu,
            proportional_mib: self.proportional_mib + other.proportional_mib,
            resident_mib: self.resident_mib + other.resident_mib,
        }
    }
}

pub fn total(roles: &ByRole) -> Spending {
    roles.values().fold(Spending::default(), Spending::plus)
}

/// The memory is that of `after`.
pub fn rates(before: &ByRole, mut after: ByRole, seconds: f64) -> ByRole {
    for (role, spent) in &mut after {
        spent.cpu = (spent.cpu - before.get(role).map_or(0.0, |before| before.cpu)) / seconds;
    }
    after
}

pub fn children_of(parent: u32) -> Result<Vec<u32>> {
    let pids = std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(pids.filter(|pid| stat(*pid).is_ok_and(|fields| fields[1] == u64::from(parent))).collect())
}

pub fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// The fields after the process's name.
fn stat(pid: u32) -> Result<Vec<u64>> {
    let line = read(pid, "stat")?;
    let (_, fields) = line.rsplit_once(") ").context("a process has exited")?;
    Ok(fields.split(' ').map(|field| field.parse().unwrap_or_default()).collect())
}

fn read(pid: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}, which only Linux has"))
}
