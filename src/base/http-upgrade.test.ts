import { once } from "node:events";
import { Duplex } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { splice } from "./http-upgrade.ts";

/** A connection whose peer takes nothing that is written to it. */
const deaf = () => new Duplex({ read: () => undefined, write: () => undefined });

test.each(["caller", "upstream"])(
  "a side that does not read is cut soon after the %s has gone",
  async (side) => {
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    const [gone, left] = [deaf(), deaf()];
    if (side === "caller") splice(gone, left);
    else splice(left, gone);
    left.write("unread");
    await once(gone.destroy(), "close");
    expect(left.destroyed).toBe(false);
    vi.advanceTimersByTime(30_000);
    expect(left.destroyed).toBe(true);
  },
);
