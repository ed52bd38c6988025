// One WebRTC connection to a gateway.

/** Beyond this many queued bytes, a sequenced message would be stale before it left. */
const MAX_BACKLOG = 262_144;

/**
 * @typedef {object} Link
 * @property {(payload: Uint8Array<ArrayBuffer>, isReliable: boolean) => void} send Dropped unless the link is open.
 * @property {() => void} close No handler is called after it.
 */
/**
 * @typedef {object} Handlers
 * @property {() => void} opened
 * @property {(payload: Uint8Array) => void} received
 * @property {(reason: string) => void} lost
 */

/** @param {string} gateway its HTTP address @param {Handlers} handlers @returns {Link} */
export function dial(gateway, handlers) {
  // The gateway is reachable and answers checks from anywhere, so no STUN or TURN server is needed.
  const connection = new RTCPeerConnection();
  const reliable = connection.createDataChannel("nebula-reliable", { negotiated: true, id: 0 });
  const unreliable = { negotiated: true, id: 1, ordered: false, maxRetransmits: 0 };
  const sequenced = connection.createDataChannel("nebula-unreliable", unreliable);
  const closing = new AbortController();
  const { signal } = closing;
  let nextNumber = 0;
  /** @type {number | undefined} */
  let lastTaken;

  /** @param {string} reason */
  const lose = (reason) => signal.aborted || handlers.lost(reason);
  reliable.binaryType = sequenced.binaryType = "arraybuffer";
  reliable.addEventListener("open", handlers.opened, { signal, once: true });
  reliable.addEventListener("close", () => lose("the gateway closed the link"));
  reliable.addEventListener("message", ({ data }) => handlers.received(new Uint8Array(data)), { signal });
  sequenced.addEventListener("message", ({ data }) => {
    const bytes = new Uint8Array(data);
    const number = bytes[0] | (bytes[1] << 8);
    if (signal.aborted || (lastTaken !== undefined && ((number - lastTaken) << 16) <= 0)) return;
    lastTaken = number;
    handlers.received(bytes.subarray(2));
  });
  connection.addEventListener("connectionstatechange", () => {
    if (connection.connectionState === "failed") lose("the gateway's UDP port does not answer");
  });
  negotiate(connection, gateway, signal).catch((error) => lose(error.message));

  return {
    send(payload, isReliable) {
      const channel = isReliable ? reliable : sequenced;
      if (channel.readyState !== "open") return;
      if (isReliable) return channel.send(payload);
      if (channel.bufferedAmount > MAX_BACKLOG) return;
      channel.send(Uint8Array.of(nextNumber, nextNumber >> 8, ...payload));
      nextNumber = (nextNumber + 1) & 0xffff;
    },
    close() {
      closing.abort();
      connection.close();
    },
  };
}

/** @param {RTCPeerConnection} connection @param {string} gateway @param {AbortSignal} signal */
async function negotiate(connection, gateway, signal) {
  const offer = await connection.createOffer();
  await connection.setLocalDescription(offer);
  const request = { method: "POST", headers: { "Content-Type": "application/sdp" }, body: offer.sdp, signal };
  const response = await fetch(new URL("/nebula/rtc", gateway), request);
  const text = await response.text();
  if (!response.ok) throw new Error(text.trim());
  await connection.setRemoteDescription({ type: "answer", sdp: text });
}
