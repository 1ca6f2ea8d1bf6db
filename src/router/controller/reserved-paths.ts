import { getOrCreate } from "../../base/data.ts";
import { MAX_TIMER_MS, SECOND } from "../../base/time.ts";
import type { Backlog } from "./task-queue.ts";
import type { RouteTable } from "../routing/route-table.ts";
import { placeOf, type Place } from "../routing/route.ts";
import { PAUSED, type Entry, type Seniority } from "./route-precedence.ts";
import type { Slot, Tenure } from "../routing/route-bucket.ts";

/** The ledger has a place as text, which a tenant chooses. One that is longer is held in memory only. */
const LONGEST_RECORDED = 512;

/** The keys of this file's entries: `FIELD KIND HOST PATH`. The field is `first`, `-paused` or a method. */
const KEY = /^(\S+) (exact|prefix) (\S*) (.*)$/s;
const FIRST = "first";

export interface HoldSettings {
  /** How long a path stays its tenant's after its route has gone. */
  routeHoldMs: number;
  /** As many paths again can be held. */
  maxRoutesPerTenant: number;
}

interface Parts {
  table: RouteTable;
  backlog: Backlog;
  seniority: Pick<Seniority, "recordOf">;
  /** Whether a restore may still bring triggers of the tenant, none of which we can see yet. */
  isAwaited: (tenant: string) => boolean;
  /** Called when a slot has been given up, or has been given another tenure than it had. */
  onChange: (tenant: string, how: "released" | "restored") => void;
}

/** `isSeen` is false for a slot that we know from the ledger alone, whose route went while no router ran or has yet to come. */
interface Hold {
  at: number;
  isSeen: boolean;
}

type Recorded = Tenure & { leftAt?: number };

/** Keeps the slots that routes have left in the table for a while, and every slot in the ledger for the next router. */
export class HeldPaths {
  readonly #parts: Parts;
  readonly #settings: HoldSettings;
  /** By tenant, the oldest first. */
  readonly #holds = new Map<string, Map<Slot, Hold>>();
  /** By tenant: the timer for its oldest hold. */
  readonly #timers = new Map<string, { at: number; timer: NodeJS.Timeout }>();

  constructor(parts: Parts, settings: HoldSettings) {
    this.#parts = parts;
    this.#settings = settings;
  }

  /** Call it when a route has come to the slot, changed in it or left it. */
  note(slot: Slot): void {
    const holds = this.#holds.get(slot.tenant);
    const isWhole = slot.routes.size > 0 && slot.unusedMethods().length === 0;
    if (isWhole || slot.routes.size === 0) holds?.delete(slot);
    if (!isWhole && !holds?.has(slot)) this.#hold(slot, { at: Date.now(), isSeen: true });
  }

  /** Brings the tenant's slots in line with the ledger. */
  *restore(tenant: string): Generator {
    const { table, seniority, onChange } = this.#parts;
    const places = yield* placesIn(seniority.recordOf(tenant));

    const slots = new Map<string, Slot>();
    for (const slot of table.slotsOf(tenant)) {
      yield slots.set(textOf(slot.place), slot);
      if (this.#holds.get(tenant)?.get(slot)?.isSeen === false && !places.has(textOf(slot.place)))
        this.#release(slot);
    }

    for (const [text, { leftAt, ...tenure }] of places) {
      yield;
      // The parts of a record are written one by one, so we may have only some of a place's entries.
      if (tenure.first === Infinity || (leftAt !== undefined && this.#timeLeft(leftAt) <= 0)) continue;
      const place = slots.get(text)?.place ?? placeIn(text);
      if (!place) continue;
      const before = table.slotOf(tenant, place)?.first;
      const slot = table.restore(tenant, place, tenure);
      if (slot.first !== before) onChange(tenant, "restored");
      if (this.#holds.get(tenant)?.has(slot)) continue;
      if (slot.routes.size > 0) this.note(slot);
      else this.#hold(slot, { at: leftAt ?? Date.now(), isSeen: leftAt !== undefined });
    }
  }

  /** Gives up every slot of the tenant that has no route. */
  *releaseAll(tenant: string): Generator {
    for (const slot of [...this.#parts.table.slotsOf(tenant)]) yield this.#release(slot);
  }

  /** What the ledger should have for the tenant's slots. */
  *entries(tenant: string): Generator<Entry> {
    const { table } = this.#parts;
    for (const slot of table.slotsOf(tenant)) {
      const text = textOf(slot.place);
      if (text.length > LONGEST_RECORDED) continue;
      yield [`${FIRST} ${text}`, slot.first];
      for (const [method, since] of slot.since)
        if (since < table.sharedBefore) yield [`${method} ${text}`, since];
      const hold = slot.routes.size === 0 ? this.#holds.get(tenant)?.get(slot) : undefined;
      if (hold?.isSeen) yield [`${PAUSED} ${text}`, hold.at];
    }
  }

  #hold(slot: Slot, hold: Hold): void {
    const { tenant } = slot;
    const holds = getOrCreate(this.#holds, tenant, () => new Map<Slot, Hold>()).set(slot, hold);
    if (holds.size > this.#settings.maxRoutesPerTenant) this.#release(holds.keys().next().value ?? slot);
    this.#wake(tenant, hold.at);
  }

  #wake(tenant: string, at: number): void {
    const earlier = this.#timers.get(tenant);
    if (earlier && earlier.at <= at) return;
    clearTimeout(earlier?.timer);
    const due = () => {
      this.#timers.delete(tenant);
      this.#parts.backlog.add(tenant, "holds", () => this.#expire(tenant));
    };
    // Holds that end within a second end together.
    const ms = Math.min(Math.max(this.#timeLeft(at), SECOND), MAX_TIMER_MS);
    this.#timers.set(tenant, { at, timer: setTimeout(due, ms).unref() });
  }

  *#expire(tenant: string): Generator {
    let next = Infinity;
    for (const [slot, hold] of this.#holds.get(tenant) ?? []) {
      yield;
      if (!hold.isSeen && this.#parts.isAwaited(tenant)) hold.at = Date.now();
      if (this.#timeLeft(hold.at) > 0) next = Math.min(next, hold.at);
      else this.#release(slot);
    }
    if (next === Infinity) this.#holds.delete(tenant);
    else this.#wake(tenant, next);
  }

  #release(slot: Slot): void {
    this.#holds.get(slot.tenant)?.delete(slot);
    this.#parts.table.release(slot);
    this.#parts.onChange(slot.tenant, "released");
  }

  #timeLeft(at: number): number {
    return at + this.#settings.routeHoldMs - Date.now();
  }
}

/** By the text of each place. */
function* placesIn(record: Iterable<Entry>): Generator<undefined, Map<string, Recorded>> {
  const places = new Map<string, Recorded>();
  for (const [key, time] of record) {
    yield;
    const field = KEY.exec(key)?.[1];
    if (!field) continue;
    const noTenure = (): Recorded => ({ first: Infinity, since: new Map() });
    const tenure = getOrCreate(places, key.slice(field.length + 1), noTenure);
    if (field === FIRST) tenure.first = Math.min(tenure.first, time);
    else if (field === PAUSED) tenure.leftAt = time;
    else tenure.since.set(field, time);
  }
  return places;
}

function textOf({ kind, host, path }: Place): string {
  return `${kind} ${host} ${path}`;
}

function placeIn(text: string): Place | undefined {
  const [, , kind, host, path] = KEY.exec(`${FIRST} ${text}`) ?? [];
  const place = placeOf(kind === "prefix" ? { host, prefix: path } : { host, relativeurl: path });
  return "path" in place ? place : undefined;
}
