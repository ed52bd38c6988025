//! Runs one workload on bevy_replicon over renet, and prints the server's nanoseconds and bytes for each delivered update.
//!
//! The clients are real, on another thread, in lockstep at up to 60 Hz. Only the server's thread is timed, without the walk.

mod interest;
mod protocol;
mod tap;

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, SystemTime};

use bevy::prelude::*;
use bevy_replicon::prelude::*;
use bevy_replicon_renet::netcode::{
    ClientAuthentication, NetcodeClientTransport, NetcodeServerTransport, ServerAuthentication, ServerConfig,
};
use bevy_replicon_renet::{RenetClient, RenetServer};
use nebula_trace::{
    LAST_TICK, MEASURED_TICKS, TICK_RATE, WARM_UP_TICKS, Walk, Workload, check_final_world, cpu_time,
};
use nebula_wire::Now;

use crate::interest::Interest;
use crate::protocol::{DELIVERED, Motion, Number, Precision, app, connection};
use crate::tap::{BYTES, Tap};

const SETTLING_TICKS: u32 = 40;
const PATIENCE: Duration = Duration::from_secs(60);

pub fn run() -> Result {
    let mut args = std::env::args().skip(1);
    let (workload, seed, precision) = match (args.next(), args.next(), args.next().as_deref()) {
        (Some(workload), Some(seed), Some("exact")) => (workload, seed, Precision::Exact),
        (Some(workload), Some(seed), Some("rounded")) => (workload, seed, Precision::Rounded),
        _ => return Err("it takes spread|crowd|wide SEED exact|rounded".into()),
    };
    let workload = Workload::named(&workload)?;
    let walks = workload.walks(seed.parse()?);
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    // As the gateway's. With the default, the last clients' acknowledgements are lost on every tick.
    socket2::SockRef::from(&socket).set_recv_buffer_size(4 << 20)?;
    let address = socket.local_addr()?;
    let ((turns, their_turns), (their_done, done)) = (sync_channel(0), sync_channel(0));
    std::thread::scope(|scope| {
        let clients = scope.spawn(|| play(workload, precision, &walks, address, their_turns, their_done));
        let served = serve(workload, precision, &walks, socket, move || {
            Ok(turns.send(()).map(|()| done.recv())??)
        });
        clients.join().expect("the clients do not panic")?;
        println!("{:?}", served?);
        Ok(())
    })
}

fn now() -> Result<Duration> {
    Ok(Now::real().wall.duration_since(SystemTime::UNIX_EPOCH)?)
}

fn serve(
    workload: Workload,
    precision: Precision,
    walks: &[Walk],
    socket: UdpSocket,
    clients_turn: impl Fn() -> Result,
) -> Result<[f64; 2]> {
    let mut app = app(precision);
    let config = ServerConfig {
        current_time: now()?,
        max_clients: workload.clients,
        protocol_id: 0,
        public_addresses: vec![socket.local_addr()?],
        // It encrypts all the same.
        authentication: ServerAuthentication::Unsecure,
    };
    let server = RenetServer::new(connection(&app));
    app.insert_resource(server).insert_resource(NetcodeServerTransport::new(config, socket)?);
    let (mut joined, started) = (app.world_mut().query::<&AuthorizedClient>(), Now::real().mono);
    while joined.iter(app.world()).len() < workload.clients {
        if started.elapsed() > PATIENCE {
            return Err("the clients did not all join".into());
        }
        app.update();
        clients_turn()?;
    }

    let spawn = |(number, walk): (usize, &Walk)| (Number(number as u32), Motion(walk.at(0)));
    let entities: Vec<Entity> = app.world_mut().spawn_batch(walks.iter().enumerate().map(spawn)).collect();
    let mut interest = Interest::new(app.world_mut(), entities);
    let (mut moving, mut positions) =
        (app.world_mut().query::<(&Number, &mut Motion)>(), vec![Vec3::ZERO; walks.len()]);
    let (mut spent, mut due, mut delivered, mut bytes) = (Duration::ZERO, 0, 0, 0);
    for tick in 0..LAST_TICK + SETTLING_TICKS {
        let began = Now::real().mono;
        for (Number(number), mut motion) in moving.iter_mut(app.world_mut()) {
            motion.set_if_neq(Motion(walks[*number as usize].at(tick)));
            positions[*number as usize] = motion.0.position.to_array().into();
        }
        let time = cpu_time(|| {
            interest.update(app.world_mut(), &positions, tick);
            app.update();
        });
        clients_turn()?;
        let [count, size] = [&DELIVERED, &BYTES].map(|total| total.swap(0, Ordering::Relaxed));
        if (WARM_UP_TICKS..WARM_UP_TICKS + MEASURED_TICKS).contains(&tick) {
            (spent, due, delivered, bytes) =
                (spent + time, due + interest.pairs(), delivered + count, bytes + size);
        }
        std::thread::sleep((Duration::from_secs(1) / TICK_RATE).saturating_sub(began.elapsed()));
    }
    if delivered * 100 < due * 99 {
        return Err(format!("void: {delivered} of {due} updates were delivered").into());
    }
    Ok([spent.as_nanos() as f64, bytes as f64].map(|total| total / delivered as f64))
}

fn play(
    workload: Workload,
    precision: Precision,
    walks: &[Walk],
    server: SocketAddr,
    turns: Receiver<()>,
    done: SyncSender<()>,
) -> Result {
    let join = |client_id| -> Result<(App, Tap)> {
        let (mut app, socket) = (app(precision), UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?);
        let tap = Tap::new(server, socket.local_addr()?)?;
        let client = RenetClient::new(connection(&app));
        let authentication = ClientAuthentication::Unsecure {
            client_id,
            protocol_id: 0,
            server_addr: tap.address()?,
            user_data: None,
        };
        app.insert_resource(client).insert_resource(NetcodeClientTransport::new(
            now()?,
            authentication,
            socket,
        )?);
        Ok((app, tap))
    };
    let mut clients = (0..workload.clients as u64).map(join).collect::<Result<Vec<_>>>()?;
    for () in turns {
        for (app, tap) in &mut clients {
            tap.pass_on()?;
            app.update();
            tap.pass_on()?;
        }
        done.send(())?;
    }
    for (client, (app, _)) in clients.iter_mut().enumerate() {
        let mut held = app.world_mut().query::<(&Number, &Motion)>();
        let held = held.iter(app.world()).map(|(number, motion)| (number.0 as usize, motion.0.position));
        let tolerance = if precision == Precision::Exact { 0.001 } else { 0.01 };
        check_final_world(walks, client, held, tolerance).map_err(|error| format!("void: {error}"))?;
    }
    Ok(())
}
