import assert from "node:assert/strict";
import { test } from "node:test";
import { Faces, IDENTITY, Reader, Writer, ZERO } from "nebula-mesh/client";
import { flying } from "../../examples/arena/web/flying.js";
import { walking } from "../../examples/arena/web/walking.js";
import { assertLike, fromHex, toHex, vectors } from "./vectors.js";

for (const [name, movement] of Object.entries({ walking, flying })) {
  test(name, () => {
    vectors[name].forEach(({ before, after, carrier, solid, input, bytes, knock, other }, index) => {
      const writer = new Writer();
      movement.write(writer, input);
      assert.equal(toHex(writer.finish()), bytes);

      const read = ({ position, velocity, state }) =>
        movement.read(new Reader(fromHex(state)), { ...IDENTITY, position, velocity, scope: 0n, carrier: BigInt(carrier) });
      const events = () => (knock ? [new Reader(fromHex(knock))] : []);
      const step = { seconds: Math.fround(1 / 60), solids: [solid], near: other ? [other] : [], events };
      const [pose, state] = movement.step(...read(before), input, step);
      const [, wanted] = read(after);
      assertLike(pose.position, after.position, 1e-4, `${index}.position`);
      assertLike(pose.velocity, after.velocity, 1e-2, `${index}.velocity`);
      assertLike(state, name === "walking" ? { ...wanted, ship: `${wanted.ship}` } : wanted, 1e-3, `${index}.state`);
    });
  });
}

test("portals", () => {
  assert.ok(vectors.portals.filter(({ end }) => end).length > 100);
  vectors.portals.forEach(({ here, there, isReversed, isOpen, from, to, end }, index) => {
    const faces = isReversed ? new Faces(here, there, 1, 1).reversed() : new Faces(here, there, 1, 1);
    const pose = { ...IDENTITY, position: to, velocity: ZERO };
    assert.equal(faces.meets(from, to, isOpen), end !== null);
    if (end) assertLike((isOpen ? faces.across(pose, 1n) : faces.stop(pose)).position, end, 1e-9, index);
  });
});
