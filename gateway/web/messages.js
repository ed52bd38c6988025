// The messages of protocol 30 that pass between a client and a gateway.

/** @import { ContainerRef } from "./bytes.js" */
/** @import { Unpacker } from "./compact.js" */
import { RUNTIME_INDEX, Reader, Writer } from "./bytes.js";
import { COMPACT_REQUEST } from "./compact.js";
import { readUpdate } from "./transforms.js";

const PROTOCOL_VERSION = 30;
const CLIENT_ROLE = 1;
const BATCH = 18;
const COMPACT_STATE = 0xc0;

/** @template {string} Type @template Body @param {Type} type @param {(r: Reader) => Body} read */
const kind = (type, read) => (/** @type {Reader} */ r) => ({ type, ...read(r) });

/** @param {Reader} r */
const readEntity = (r) => ({ netId: r.u64(), epoch: r.u32() });
/** @param {Reader} r */
const readFace = (r) => ({ position: r.double3(), rotation: r.quat() });

const KINDS = {
  2: kind("welcome", (r) => ({
    clientId: r.u64(),
    tickRate: r.u8(),
    serverTick: r.u32(),
    identity: r.string(),
    token: r.string(),
    session: r.string(),
    reclaimed: r.bool(),
  })),
  4: kind("pong", (r) => ({ clientTime: r.f64(), serverTick: r.u32() })),
  5: kind("joinStatus", (r) => ({ state: r.u8(), estimatedSeconds: r.u16(), reason: r.hasMore ? r.u8() : 0 })),
  6: kind("joinRejected", (r) => ({ reason: r.string(), retry: r.bool(), code: r.hasMore ? r.u8() : 0 })),
  7: kind("draining", (r) => ({ withinSeconds: r.u16(), isShutdown: r.bool() })),
  8: kind("replaced", (r) => ({ reason: r.string() })),
  9: kind("kicked", (r) => ({ code: r.u16(), reason: r.string() })),
  10: kind("spawn", readSpawn),
  11: kind("despawn", (r) => ({ ...readEntity(r), viewSeq: r.u16() })),
  12: kind("vars", (r) => ({ ...readEntity(r), vars: r.bytes() })),
  13: kind("call", (r) => ({
    ...readEntity(r),
    behavior: r.u8(),
    method: r.u32(),
    clientId: r.u64(),
    radius: r.f32(),
    args: r.bytes(),
  })),
  14: kind("state", (r) => ({ tick: r.u32(), worker: /** @type {number | undefined} */ (r.u16()), updates: r.list(() => readUpdate(r)) })),
  15: kind("ownerState", (r) => ({
    ...readEntity(r),
    tick: r.u32(),
    lastInputTick: r.u32(),
    inputLead: r.i8(),
    owner: r.u64(),
    container: r.container(),
    state: r.bytes(),
    events: r.hasMore ? readEvents(new Reader(r.bytes())) : [],
  })),
  16: kind("containers", readContainers),
  19: kind("prepare", (r) => ({
    requestId: r.u32(),
    netId: r.u64(),
    destination: r.container(),
    sourceWorker: r.u16(),
    leaseEpoch: r.u64(),
  })),
  27: kind("portals", (r) => ({ upserts: r.list(() => readPortal(r)), removes: r.list(() => r.u64()) })),
  28: kind("portalLinks", (r) => ({ upserts: r.list(() => readLink(r)), removes: r.list(() => r.u64()) })),
};

/** @typedef {ReturnType<(typeof KINDS)[keyof typeof KINDS]> | {type: "other", id: number, body: Uint8Array}} Message */
/** @template {Message["type"]} Type @typedef {Extract<Message, {type: Type}>} MessageOf */

/** The messages in one payload. It throws a RangeError if one is cut short.
 * @type {(payload: Uint8Array, unpacker?: Unpacker) => Message[]} Compact state needs the link's unpacker. */
export function decode(payload, unpacker) {
  const r = new Reader(payload);
  const id = r.u8();
  if (id === COMPACT_STATE && unpacker) return [{ type: "state", worker: undefined, ...unpacker.unpack(payload.subarray(1)) }];
  return id === BATCH ? r.list(() => decodeOne(r.bytes())) : [decodeOne(payload)];
}

/** @type {(bytes: Uint8Array) => Message} */
function decodeOne(bytes) {
  const r = new Reader(bytes);
  const id = r.u8();
  return id in KINDS ? KINDS[/** @type {keyof typeof KINDS} */ (id)](r) : { type: "other", id, body: bytes.subarray(1) };
}

/** @param {Reader} r */
function readSpawn(r) {
  const spawn = {
    netId: r.u64(),
    prefab: r.u16(),
    owner: r.u64(),
    container: r.container(),
    epoch: r.u32(),
    worker: r.u16(),
    position: r.vec3(),
    rotation: r.quat(),
    scale: r.vec3(),
    velocity: r.vec3(),
    flags: r.u8(),
    sceneId: r.u32(),
    vars: r.bytes(),
    syncState: r.bytes(),
    identity: r.string(),
  };
  r.bytes(4); // How the gateway scopes it.
  const viewSeq = r.u16();
  if (r.hasMore) r.u32(); // Its cohesion group.
  if (r.hasMore) r.f16(); // Its cost.
  if (r.hasMore) r.u32(); // Its audience, which a gateway empties.
  if (r.hasMore) r.bytes();
  const maps = r.bytes(r.hasMore ? r.u32() : 0);
  if (r.hasMore) r.list(() => [r.string(), r.string()], r.u8());
  return { ...spawn, viewSeq, maps, driver: r.hasMore ? r.u64() : 0n };
}

/** @param {Reader} r */
function readEvents(r) {
  const readEvent = () => ({ tick: r.u32(), index: r.u8(), method: r.u32(), payload: r.bytes() });
  return r.list(readEvent, r.hasMore ? r.u8() : 0);
}

/** @param {Reader} r */
function readContainers(r) {
  const isFull = (r.u8() & 1) !== 0;
  const rows = r.list(() => readRow(r));
  const removes = r.list(() => r.string());
  /** @param {() => object} read */
  const complete = (read) => r.hasMore && r.list(() => Object.assign(rows[r.u16()] ?? {}, read()));
  complete(() => ({ parent: r.string(), center: r.double3(), authority: r.u8(), placementFlags: r.u8() }));
  complete(() => ({ scopePose: readFace(r) }));
  return { isFull, rows, removes };
}

/** @param {Reader} r */
function readRow(r) {
  const [index, id] = [r.u16(), r.string()];
  const lease = { worker: r.u16(), workerId: r.string(), epoch: r.u64(), state: r.string() };
  const instance = r.bool()
    ? { scope: r.u64(), content: r.string(), scopeKey: r.string(), part: r.string() }
    : { scope: 0n, content: "", scopeKey: "", part: "" };
  const [center, size] = r.u8() & 1 ? [r.vec3(), r.vec3()] : [];
  /** @type {ContainerRef} */
  const container = index < RUNTIME_INDEX ? index : id;
  return { container, id, ...lease, ...instance, parent: "", center, size };
}

/** @param {Reader} r */
function readPortal(r) {
  const near = { portalId: r.u64(), name: r.string(), nearScope: r.u64(), nearId: r.string() };
  const faces = { nearContainer: r.container(), near: readFace(r), isInstanced: r.bool(), farScope: r.u64() };
  const far = { far: readFace(r), template: r.string(), aperture: r.u8(), halfWidth: r.f32(), halfHeight: r.f32() };
  r.bytes(16); // The band and the window, which are the mesh's concern.
  return { ...near, ...faces, ...far, isObserveOnly: (r.u8() & 1) !== 0 };
}

/** @param {Reader} r */
function readLink(r) {
  const link = {
    linkId: r.u64(),
    portalId: r.u64(),
    party: r.u64(),
    farScope: r.u64(),
    farEntryId: r.string(),
    farEntry: r.container(),
    state: r.u8(),
    wait: r.u8(),
    waitClient: r.u64(),
    progress: r.u8(),
    generation: r.u32(),
  };
  const flags = r.u8();
  r.list(() => r.u64()); // Its members and observers, which a gateway empties.
  r.list(() => r.u64());
  const farRows = r.list(() => ({ id: r.string(), container: r.container() }));
  return { ...link, isObserver: (flags & 1) !== 0, isMember: (flags & 2) !== 0, farRows };
}

/** @param {number} id */
const begin = (id) => new Writer().u8(id);

export const encode = {
  /** @param {{name: string, token: string, session: string, scope: string, contentVersion: number, compactState: boolean}} hello */
  hello({ name, token, session, scope, contentVersion, compactState }) {
    const w = begin(1).u16(PROTOCOL_VERSION).u8(CLIENT_ROLE).string(name).u32(0).u8(0);
    w.string(token).string(session).u32(0).string(scope).u32(contentVersion);
    return (compactState ? w.u32(COMPACT_REQUEST) : w).finish();
  },

  /** @param {number} time */
  ping: (time) => begin(3).f64(time).finish(),

  /** @param {{tick: number, payload: Uint8Array}[]} frames @param {bigint} vehicle 0 for the pawn */
  inputs(frames, vehicle) {
    const w = (vehicle ? begin(25).u64(0n).u64(vehicle) : begin(20).u64(0n)).u8(frames.length);
    for (const { tick, payload } of frames) w.u32(tick).bytes(payload);
    return w.finish();
  },

  /** @param {{netId: bigint, epoch: number, behavior: number, method: number, args: Uint8Array}} call */
  call: ({ netId, epoch, behavior, method, args }) =>
    begin(21).u64(netId).u32(epoch).u8(behavior).u32(method).u64(0n).f32(0).bytes(args).finish(),

  /** @param {MessageOf<"prepare">} request @param {boolean} success */
  ready({ requestId, netId, destination, sourceWorker, leaseEpoch }, success) {
    const w = begin(22).u32(requestId).u64(netId).container(destination).u16(sourceWorker);
    return w.u64(leaseEpoch).bool(success).u64(0n).bool(false).finish();
  },

  goodbye: () => begin(24).finish(),

  /** @param {{linkId: bigint, generation: number}} link */
  warm: ({ linkId, generation }) => begin(29).u64(linkId).u32(generation).u64(0n).finish(),
};
