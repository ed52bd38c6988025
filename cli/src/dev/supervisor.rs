//! Starts the services, keeps them running, and carries out the orchestrator's actions as processes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use nebula_api::backend::{Scope, Token, TokenRequest};
use nebula_api::{
    Client, ControlPlaneUrl, DevManifest, DevProcess, FromLedger, Link, LinkEvent, ToLedger, WorkerState,
};
use nebula_auth::Keyring;
use nebula_operator::prometheus::Pollers;
use nebula_operator::{
    Action, Desired, Instance, Orchestrator, Phase, STEP_INTERVAL, StartFailure, Subject, WorldState,
};
use rustix::process::Signal;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until};

use super::data_dir::DataDir;
use super::launcher::{Launcher, Role, Service};
use super::processes::{Group, Process};
use super::source::Source;
use super::watched::Watched;
use super::{Args, say};

/// While something is happening.
const STEP_EVERY: Duration = Duration::from_millis(50);
const REPORT_EVERY: Duration = Duration::from_secs(3);
/// The least time between two starts of one service.
const RESTART_EVERY: Duration = Duration::from_secs(1);
/// As in a pod: a worker that is told to stop is killed after this long.
const WORKER_GRACE: Duration = Duration::from_secs(30);
/// When everything stops, each tier has this long to save and leave.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

struct Child {
    service: Service,
    process: Process,
    started_at: Instant,
    /// The ledger has listed it.
    registered: bool,
    stopped_at: Option<Instant>,
    /// The game's, when it started.
    build: u32,
}

struct Supervisor {
    /// Before `group`, so that each is reaped before the group is killed.
    children: BTreeMap<String, Child>,
    group: Group,
    data: DataDir,
    launcher: Launcher,
    source: Source,
    desired: Desired,
    orchestrator: Orchestrator,
    /// The file that the game's workers run, once one has shown which, and how often it has been built since.
    game: Option<Watched>,
    build: u32,
    /// The ledger has had this run's world. Until then no worker starts, so any world can replace the last run's.
    world_accepted: bool,
    world_problem: Option<String>,
    /// What dev.json says. `None` until players can join.
    published: Option<Vec<DevProcess>>,
    started_at: Instant,
}

pub async fn run(args: Args) -> Result<()> {
    let (stop, mut stopped) = watch::channel(false);
    nebula_service::on_stop_signal(move |_| stop.send_modify(|stop| *stop = true))?;
    let started_at = Instant::now();
    let (source, desired) = Source::open(args.file.clone())?;
    let mut supervisor = Supervisor {
        children: BTreeMap::new(),
        data: DataDir::open(&args.data_dir)?,
        launcher: Launcher::new(args)?,
        group: Group::new()?,
        source,
        desired,
        orchestrator: Orchestrator::new("dev", rand::random()),
        game: None,
        build: 0,
        world_accepted: false,
        world_problem: None,
        published: None,
        started_at,
    };
    let result = tokio::select! {
        result = supervisor.serve() => result,
        _ = stopped.changed() => Ok(()),
    };
    supervisor.shut_down().await;
    result
}

impl Supervisor {
    async fn serve(&mut self) -> Result<()> {
        let url: ControlPlaneUrl = self.launcher.url().parse().map_err(anyhow::Error::msg)?;
        let client = Client::new(url.clone(), &self.data.token);
        self.start(self.launcher.control_plane.clone())?;
        while client.status().await.is_err() {
            self.restart_services()?;
            sleep(STEP_EVERY / 5).await;
        }
        self.launcher.gateways.clone().into_iter().try_for_each(|gateway| self.start(gateway))?;

        let (_token, token) = watch::channel(Keyring::parse(&self.data.token)?);
        let mut link = Link::open(url, token, || {});
        let no_secrets = |_| Box::pin(async { Err("`dev` has no Secrets to read".to_owned()) }) as _;
        let mut pollers = Pollers::new("dev", Arc::new(no_secrets));
        // Dropping the set ends its task.
        let mut reporter = JoinSet::new();
        let mut next_step = Instant::now();
        loop {
            tokio::select! {
                event = link.next_event() => {
                    if !matches!(event, LinkEvent::Message(FromLedger::Load(_))) {
                        next_step = next_step.min(Instant::now() + STEP_EVERY);
                    }
                    self.orchestrator.handle(now(), event);
                }
                (pool, answer) = pollers.next() => self.orchestrator.handle_prometheus(now(), &pool, answer),
                () = sleep_until(next_step) => {
                    self.step()?.into_iter().for_each(|message| link.send(message));
                    pollers.follow(&self.desired);
                    next_step = Instant::now() + if self.is_in_flux() { STEP_EVERY } else { STEP_INTERVAL };
                    if self.published.is_some() && reporter.is_empty() {
                        reporter.spawn(report(client.clone(), self.launcher.url()));
                    }
                }
            }
        }
    }

    /// Returns what to send to the ledger.
    fn step(&mut self) -> Result<Vec<ToLedger>> {
        self.restart_services()?;
        match self.source.poll() {
            Some(Ok(desired)) => self.desired = desired,
            Some(Err(error)) => say!("{error}; carrying on as before"),
            None => {}
        }
        self.follow_builds();
        let instances = self.instances();
        let world_alone;
        let desired = if self.world_accepted {
            &self.desired
        } else {
            world_alone = Desired { world: self.desired.world.clone(), ..Desired::default() };
            &world_alone
        };

        let mut messages = Vec::new();
        for action in self.orchestrator.step(now(), desired, &instances) {
            match action {
                Action::Send(message) => messages.push(message),
                Action::Start { pool, id } => {
                    if let Err(error) =
                        self.launcher.worker(id.clone(), pool).and_then(|worker| self.start(worker))
                    {
                        let failure = StartFailure { cause: format!("{error:#}"), passing: false };
                        self.orchestrator.handle_start_failure(&id, failure);
                    }
                }
                Action::Stop { id } => self.stop_worker(&id),
                Action::Note(note) => match (&note.subject, &self.published) {
                    (Subject::Pool(pool), Some(_)) => say!("pool {pool}: {}: {}", note.reason, note.message),
                    (Subject::Runtime, Some(_)) => say!("{}: {}", note.reason, note.message),
                    _ => {}
                },
            }
        }
        self.follow_report()?;
        Ok(messages)
    }

    /// A new build is a new revision of every pool, which the orchestrator rolls out as it does an image.
    fn follow_builds(&mut self) {
        if self.game.is_none() && self.launcher.runs_own_game() {
            let mut workers = self
                .children
                .values()
                .filter(|it| it.registered && matches!(it.service.role, Role::Worker { .. }));
            self.game = workers.find_map(|worker| worker.process.program()).map(Watched::new);
        }
        if let Some(game) = &mut self.game
            && game.has_changed()
        {
            say!("{} was built again, and is being swapped in", game.path().display());
            self.build += 1;
        }
        self.desired.pools.values_mut().for_each(|pool| pool.revision = self.build.to_string());
    }

    /// Whether a process is on its way in or out.
    fn is_in_flux(&self) -> bool {
        let is_member = |child: &&Child| matches!(child.service.role, Role::Gateway | Role::Worker { .. });
        self.published.is_none()
            || self
                .children
                .values()
                .filter(is_member)
                .any(|child| !child.registered || child.stopped_at.is_some())
    }

    fn follow_report(&mut self) -> Result<()> {
        let Some(report) = self.orchestrator.report() else { return Ok(()) };
        let mirror = self.orchestrator.mirror();
        for (id, child) in &mut self.children {
            child.registered |= mirror.workers.contains_key(id) || mirror.gateways.contains_key(id);
        }
        let problem = match &report.world {
            WorldState::Incompatible(problem) if self.world_accepted => Some(problem.clone()),
            _ => None,
        };
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.world_problem) {
            say!("the edited world is not applied: {problem}; starting `dev` again also applies it");
        }
        self.world_problem = problem;
        self.world_accepted |= report.world == WorldState::Live && mirror.workers.is_empty();
        if self.published.is_some() {
            return self.publish();
        }

        if let Some(trouble) = report.pools.values().find_map(|pool| pool.trouble.as_ref()) {
            bail!("a worker cannot start: {trouble}");
        }
        let mut members = self.children.values().filter(|child| child.service.role != Role::ControlPlane);
        let placed = !report.pools.is_empty() && report.pools.values().all(|pool| pool.settled);
        if placed && members.all(|child| child.registered) {
            self.publish()?;
            let gateways: Vec<_> =
                self.launcher.gateways.iter().map(|gateway| gateway.address.to_string()).collect();
            say!(
                "ready in {:.1} s; players join at {} (UDP)",
                self.started_at.elapsed().as_secs_f64(),
                gateways.join(", ")
            );
            if let Some(gateway) = gateways.first() {
                say!("play in a browser at http://{gateway}/");
            }
            say!("logs are in {}; Ctrl-C stops everything", self.data.path("logs").display());
            self.launcher.bots().into_iter().try_for_each(|bots| self.start(bots))?;
        }
        Ok(())
    }

    /// Writes dev.json, if the processes are not those that it lists.
    fn publish(&mut self) -> Result<()> {
        let processes: Vec<DevProcess> = self.children.values_mut().filter_map(Child::describe).collect();
        if self.published.as_ref() != Some(&processes) {
            let (control_plane, token) = (self.launcher.url(), self.data.token.clone());
            self.data.publish(&DevManifest { control_plane, token, processes: processes.clone() })?;
            self.published = Some(processes);
        }
        Ok(())
    }

    fn start(&mut self, service: Service) -> Result<()> {
        let process =
            self.group.spawn(self.launcher.command(&service, &self.data), self.data.log(&service.id))?;
        let child = Child {
            service,
            process,
            started_at: Instant::now(),
            registered: false,
            stopped_at: None,
            build: self.build,
        };
        self.children.insert(child.service.id.clone(), child);
        Ok(())
    }

    /// Starts again whatever has exited, except workers, which the orchestrator replaces.
    fn restart_services(&mut self) -> Result<()> {
        let mut exited = Vec::new();
        for child in
            self.children.values_mut().filter(|child| !matches!(child.service.role, Role::Worker { .. }))
        {
            if !child.process.has_exited() {
                continue;
            }
            let (id, cause) = (&child.service.id, child.process.epitaph());
            if self.published.is_none() {
                return Err(anyhow!(cause).context(format!("{id} cannot start")));
            }
            if child.started_at.elapsed() >= RESTART_EVERY {
                say!("starting {id} again: {cause}");
                exited.push(child.service.clone());
            }
        }
        let restarted = !exited.is_empty();
        exited.into_iter().try_for_each(|service| self.start(service))?;
        if restarted { self.publish() } else { Ok(()) }
    }

    fn instances(&mut self) -> Vec<Instance> {
        let (mut instances, mut gone) = (Vec::new(), Vec::new());
        for (id, child) in &mut self.children {
            let Role::Worker { pool } = &child.service.role else { continue };
            if child.stopped_at.is_some_and(|at| at.elapsed() >= WORKER_GRACE) {
                child.process.kill();
            }
            let (phase, problem) = match (child.process.has_exited(), child.stopped_at) {
                (true, Some(_)) => {
                    gone.push(id.clone());
                    continue;
                }
                (true, None) => (Phase::Exited, Some(child.process.epitaph())),
                (false, Some(_)) => (Phase::Stopping, None),
                // A game's command may compile it first, for any length of time.
                (false, None) => (Phase::Pending, None),
            };
            instances.push(Instance {
                id: id.clone(),
                pool: pool.clone(),
                revision: child.build.to_string(),
                phase,
                problem,
            });
        }
        for child in gone.iter().filter_map(|id| self.children.remove(id)) {
            self.launcher.release(&child.service);
        }
        instances
    }

    fn stop_worker(&mut self, id: &str) {
        if let Some(child) = self.children.get_mut(id).filter(|child| child.stopped_at.is_none()) {
            child.stopped_at = Some(Instant::now());
            child.process.signal(Signal::TERM);
        }
    }

    /// The control plane goes last, so that the others can save and leave.
    async fn shut_down(&mut self) {
        self.data.withdraw();
        let tier = |role: &Role| match role {
            Role::Bots { .. } => 0,
            Role::Gateway | Role::Worker { .. } => 1,
            Role::ControlPlane => 2,
        };
        for turn in 0..=2 {
            let mut leaving: Vec<_> =
                self.children.extract_if(.., |_, child| tier(&child.service.role) == turn).collect();
            leaving.iter_mut().for_each(|(_, child)| child.process.signal(Signal::INT));
            let deadline = Instant::now() + SHUTDOWN_GRACE;
            while !leaving.is_empty() && Instant::now() < deadline {
                sleep(STEP_EVERY / 5).await;
                leaving.retain_mut(|(_, child)| !child.process.has_exited());
            }
        }
    }
}

impl Child {
    fn describe(&mut self) -> Option<DevProcess> {
        let Service { id, role, address, metrics } = &self.service;
        let (role, udp, http) = match role {
            Role::ControlPlane => ("controlplane", false, true),
            Role::Gateway if self.registered => ("gateway", true, true),
            Role::Worker { .. } if self.registered => ("worker", true, false),
            _ => return None,
        };
        (!self.process.has_exited()).then_some(DevProcess {
            role: role.into(),
            id: id.clone(),
            pid: self.process.pid(),
            udp: udp.then_some(*address),
            http: http.then(|| format!("http://{address}")),
            metrics: format!("http://{}/metrics", (*metrics)?),
        })
    }
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}

/// The link has a token of its own, which can do only what the dashboard does and ends with the next run.
async fn dashboard_link(client: &Client, url: &str) -> Result<String> {
    const NAME: &str = "dev-dashboard";
    client.delete(&["tokens", NAME]).await.ok();
    let request =
        TokenRequest { name: NAME.into(), scopes: vec![Scope::Read, Scope::Operate], seconds: None };
    let token: Token = client.post(&["tokens"], &request).await?;
    Ok(format!("{url}/#token={}", token.secret.unwrap_or_default()))
}

async fn report(client: Client, url: String) {
    match dashboard_link(&client, &url).await {
        Ok(link) => say!("watch it at {link}"),
        Err(error) => say!("there is no link to the dashboard: {error}"),
    }
    let mut reports = interval_at(Instant::now() + REPORT_EVERY, REPORT_EVERY);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        reports.tick().await;
        match client.status().await {
            Ok(status) => {
                let count = |state| status.workers.iter().filter(|worker| worker.state == state).count();
                let (active, warm, totals) =
                    (count(WorkerState::Active), count(WorkerState::Warm), &status.totals);
                say!(
                    "workers {active} (+{warm} warm)  p99 tick {:.2} ms  players {}  entities {}  handovers {}",
                    totals.tick_p99_ms,
                    totals.players,
                    totals.entities,
                    totals.handovers
                );
            }
            Err(error) => say!("{error}"),
        }
    }
}
