/** Finds the slots that may match a request, without looking at the others. */
import { getOrCreate } from "../../base/data.ts";
import type { Place } from "./route.ts";
import type { Slot } from "./route-bucket.ts";

/** The longest piece of fixed text by which a template is found. */
const PIECE_LENGTH = 4;

/** Up to this many pieces, it is quicker to search a path for each than to look up each piece of the path. */
const FEW_PIECES = 16;

export class SlotIndex {
  /** Exact paths and prefixes, by kind, host and path. */
  readonly #literals = new Map<string, Slot[]>();
  /** By host and the segments before the first variable. */
  readonly #templates = new Map<string, Templates>();
  /** How many prefixes and templates have leading segments of each length: only these lengths need a look-up. */
  readonly #lengths = new Map<number, number>();

  add(slot: Slot): void {
    const { place } = slot;
    if (place.template) getOrCreate(this.#templates, keyOf(place), () => new Templates()).add(slot);
    else this.#literals.set(keyOf(place), [...(this.#literals.get(keyOf(place)) ?? []), slot]);
    this.#count(place, 1);
  }

  delete(slot: Slot): void {
    const key = keyOf(slot.place);
    const others = this.#literals.get(key)?.filter((each) => each !== slot);
    if (others?.length) this.#literals.set(key, others);
    else this.#literals.delete(key);
    if (this.#templates.get(key)?.delete(slot).isEmpty) this.#templates.delete(key);
    this.#count(slot.place, -1);
  }

  /** Each list is of one tenant, with the earliest first. Those without a template do match. */
  candidates(host: string, path: string): Slot[][] {
    const lists: Slot[][] = [];
    const addLiterals = (key: string) => this.#literals.get(key)?.forEach((slot) => lists.push([slot]));
    for (const scope of host ? [host, ""] : [""]) {
      addLiterals(`exact ${scope} ${path}`);
      for (let end = 0; end <= path.length && this.#lengths.size > 0; end++) {
        const isBoundary = end === path.length || path[end] === "/" || path[end - 1] === "/";
        if (!isBoundary || !this.#lengths.has(end)) continue;
        addLiterals(`prefix ${scope} ${path.slice(0, end)}`);
        this.#templates.get(`template ${scope} ${path.slice(0, end)}`)?.collect(path.slice(end), lists);
      }
    }
    return lists;
  }

  #count(place: Place, change: number): void {
    if (place.kind === "exact" && !place.template) return;
    const { length } = leadingSegments(place);
    const count = (this.#lengths.get(length) ?? 0) + change;
    if (count > 0) this.#lengths.set(length, count);
    else this.#lengths.delete(length);
  }
}

/**
 * Templates with the same leading segments. A path can match one only if it has all of its fixed text, so each is filed
 * under a short piece of that text: the one that the fewest others are filed under.
 */
class Templates {
  readonly #pieces = new Map<string, { size: number; byTenant: Map<string, Slot[]> }>();
  readonly #pieceOf = new Map<Slot, string>();

  get isEmpty(): boolean {
    return this.#pieceOf.size === 0;
  }

  add(slot: Slot): void {
    const piece = this.#rarestPiece(slot.place);
    const filed = getOrCreate(this.#pieces, piece, () => ({ size: 0, byTenant: new Map<string, Slot[]>() }));
    const list = getOrCreate(filed.byTenant, slot.tenant, () => []);
    list.splice(list.findLastIndex(({ first }) => first <= slot.first) + 1, 0, slot);
    filed.size++;
    this.#pieceOf.set(slot, piece);
  }

  delete(slot: Slot): this {
    const piece = this.#pieceOf.get(slot) ?? "";
    const filed = this.#pieceOf.delete(slot) ? this.#pieces.get(piece) : undefined;
    const list = filed?.byTenant.get(slot.tenant);
    if (!filed || !list) return this;
    list.splice(list.indexOf(slot), 1);
    if (list.length === 0) filed.byTenant.delete(slot.tenant);
    if (--filed.size === 0) this.#pieces.delete(piece);
    return this;
  }

  /** Adds to `lists` those that may match this rest of a path. */
  collect(rest: string, lists: Slot[][]): void {
    for (const piece of this.#piecesIn(rest))
      for (const list of this.#pieces.get(piece)?.byTenant.values() ?? []) lists.push(list);
  }

  #piecesIn(rest: string): Iterable<string> {
    if (this.#pieces.size <= FEW_PIECES)
      return [...this.#pieces.keys()].filter((piece) => rest.includes(piece));
    const found = new Set([""]);
    for (let start = 0; start < rest.length; start++)
      for (let end = start + 1; end <= start + PIECE_LENGTH && end <= rest.length; end++)
        if (this.#pieces.has(rest.slice(start, end))) found.add(rest.slice(start, end));
    return found;
  }

  #rarestPiece(place: Place): string {
    const [stem = "", ...texts] = place.template?.fixed ?? [];
    let [rarest, fewest] = ["", Infinity];
    for (const text of [stem.slice(leadingSegments(place).length), ...texts].filter(Boolean))
      for (let start = 0; start === 0 || start + PIECE_LENGTH <= text.length; start++) {
        const piece = text.slice(start, start + PIECE_LENGTH);
        const size = this.#pieces.get(piece)?.size ?? 0;
        if (size <= fewest) [rarest, fewest] = [piece, size];
      }
    return rarest;
  }
}

function keyOf(place: Place): string {
  return `${place.template ? "template" : place.kind} ${place.host} ${leadingSegments(place)}`;
}

function leadingSegments({ path, template }: Place): string {
  return template ? path.slice(0, path.lastIndexOf("/", path.indexOf("{")) + 1) : path;
}
