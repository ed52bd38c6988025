// Plays the arena's page by its keyboard and mouse, and reads what the page knows.

/* global game */
import { until } from "./support.js";

export class Player {
  constructor(page) {
    this.page = page;
  }

  /** Undefined unless it is playing. */
  look() {
    return this.page.evaluate(() => {
      if (!window.game?.me || game.client.status.state !== "playing") return undefined;
      const { client, me, flown } = game;
      const { netId, epoch, container } = me.replica;
      return {
        pawn: netId,
        epoch,
        position: me.pose.position,
        container: client.view.containers.get(container)?.name ?? "aboard",
        scope: client.view.containers.scopeKey(me.pose.scope),
        worker: document.getElementById("worker").textContent,
        gateway: client.gateway,
        isPilot: flown !== undefined,
        ...client.counts,
      };
    });
  }

  until(what, isSo = () => true) {
    return until(what, async () => {
      const seen = await this.look();
      return seen && isSo(seen) && seen;
    });
  }

  async hold(key, what, isSo) {
    await this.page.keyboard.down(key);
    const seen = await this.until(what, isSo);
    await this.page.keyboard.up(key);
    return seen;
  }

  /** Steers in each frame, as a round trip to the test would overshoot on a busy machine. A portal ends a leg. */
  async walkTo(...stops) {
    for (const stop of stops) {
      const scope = await this.page.evaluate(() => `${game.me.pose.scope}`);
      await this.page.waitForFunction(([x, z, scope]) => {
        const { pose } = game.me;
        const [dx, dz] = `${pose.scope}` === scope ? [x - pose.position[0], z - pose.position[2]] : [0, 0];
        const keys = Object.entries({ KeyD: dx, KeyA: -dx, KeyW: dz, KeyS: -dz });
        for (const [code, way] of keys) dispatchEvent(new KeyboardEvent(way > 0.6 ? "keydown" : "keyup", { code }));
        return keys.every(([, way]) => way <= 0.6);
      }, [...stop, scope]);
    }
  }

  /** Fires at the nearest bot until one is hurt. */
  async shootABot() {
    await this.page.mouse.move(320, 100);
    await this.page.mouse.down();
    await this.page.waitForFunction(() => {
      const bots = game.actors.filter(({ replica, pose }) => replica.flags & 1 && pose.scope === game.me.pose.scope);
      const offsets = bots.map(({ pose }) => [0, 2].map((axis) => pose.position[axis] - game.me.pose.position[axis]));
      const [x, z] = offsets.sort((a, b) => Math.hypot(...a) - Math.hypot(...b))[0] ?? [0, 0];
      const aim = { clientX: innerWidth / 2 + 100 * x, clientY: innerHeight / 2 - 100 * z };
      dispatchEvent(new MouseEvent("mousemove", aim));
      return bots.some(({ replica: { vars } }) => new DataView(vars.buffer, vars.byteOffset).getFloat32(0, true) < 100);
    });
    await this.page.mouse.up();
  }

  /** Checks that the worker moves the pawn where the page predicts, so inputs and reports both flow. */
  async provesControl() {
    await this.page.waitForFunction(() => {
      const { walker, me } = game;
      const [isMoving, isEven] = [me?.replica.transform.velocity[2], Math.floor(performance.now() / 700) % 2 === 0];
      const isProved = Boolean(isMoving) && me.replica.report?.lastInputTick === me.replica.report?.tick && walker.error < 0.001;
      for (const [code, isDown] of [["KeyW", isEven], ["KeyS", !isEven]]) {
        dispatchEvent(new KeyboardEvent(isDown && !isProved ? "keydown" : "keyup", { code }));
      }
      return isProved;
    });
    await this.page.waitForFunction(() => !game.me.replica.transform.velocity[2]);
  }
}
