/** Finds the buckets that may match a request, without looking at the others. */

import { getOrCreate } from "../../base/data.ts";
import { comparePrecedence } from "./precedence.ts";
import type { RouteKey } from "./route.ts";
import type { RouteBucket } from "./route-bucket.ts";

/**
 * The maximum length of the n-gram, a substring of a template's fixed text, under which the template is
 * indexed.
 */
const NGRAM_LENGTH = 4;

/**
 * Up to this many n-grams, searching the path for each is faster than looking up every substring of the path.
 */
const MAX_NGRAMS_TO_SCAN = 16;

export class BucketIndex {
  /** The buckets of exact paths and prefixes, by kind, host and path. */
  readonly #literals = new Map<string, RouteBucket[]>();
  /** The buckets of templates, by host and by the segments before the first variable. */
  readonly #templates = new Map<string, TemplateIndex>();
  /**
   * How many prefixes and templates have leading segments of each length. Only these lengths need a lookup.
   */
  readonly #prefixLengths = new Map<number, number>();

  add(bucket: RouteBucket): void {
    const key = indexKeyOf(bucket.key);
    if (bucket.key.template) getOrCreate(this.#templates, key, () => new TemplateIndex()).add(bucket);
    else this.#literals.set(key, [...(this.#literals.get(key) ?? []), bucket]);
    this.#countPrefixLength(bucket.key, 1);
  }

  delete(bucket: RouteBucket): void {
    const key = indexKeyOf(bucket.key);
    const others = this.#literals.get(key)?.filter((each) => each !== bucket);
    if (others?.length) this.#literals.set(key, others);
    else this.#literals.delete(key);
    if (this.#templates.get(key)?.delete(bucket).isEmpty) this.#templates.delete(key);
    this.#countPrefixLength(bucket.key, -1);
  }

  /**
   * Returns lists that each have one tenant's buckets, oldest first. A bucket without a template is certain
   * to match.
   */
  candidates(host: string, path: string): RouteBucket[][] {
    const lists: RouteBucket[][] = [];
    const addLiterals = (key: string) => this.#literals.get(key)?.forEach((bucket) => lists.push([bucket]));
    for (const scope of host ? [host, ""] : [""]) {
      addLiterals(`exact ${scope} ${path}`);
      for (let end = 0; end <= path.length && this.#prefixLengths.size > 0; end++) {
        const isBoundary = end === path.length || path[end] === "/" || path[end - 1] === "/";
        if (!isBoundary || !this.#prefixLengths.has(end)) continue;
        addLiterals(`prefix ${scope} ${path.slice(0, end)}`);
        this.#templates.get(`template ${scope} ${path.slice(0, end)}`)?.collect(path.slice(end), lists);
      }
    }
    return lists;
  }

  #countPrefixLength(routeKey: RouteKey, change: number): void {
    if (routeKey.kind === "exact" && !routeKey.template) return;
    const { length } = leadingSegments(routeKey);
    const count = (this.#prefixLengths.get(length) ?? 0) + change;
    if (count > 0) this.#prefixLengths.set(length, count);
    else this.#prefixLengths.delete(length);
  }
}

/**
 * Indexes the templates that have the same leading segments. A path can match a template only if it contains
 * all of the template's fixed text. So each template is indexed under one n-gram of that text: the one that
 * the fewest other templates use.
 */
class TemplateIndex {
  readonly #byNgram = new Map<string, { size: number; byTenant: Map<string, RouteBucket[]> }>();
  readonly #ngramOf = new Map<RouteBucket, string>();

  get isEmpty(): boolean {
    return this.#ngramOf.size === 0;
  }

  add(bucket: RouteBucket): void {
    const ngram = this.#rarestNgram(bucket.key);
    const entry = getOrCreate(this.#byNgram, ngram, () => ({
      size: 0,
      byTenant: new Map<string, RouteBucket[]>(),
    }));
    const list = getOrCreate(entry.byTenant, bucket.tenant, () => []);
    const lastOlder = list.findLastIndex(({ first }) => comparePrecedence(first, bucket.first) <= 0);
    list.splice(lastOlder + 1, 0, bucket);
    entry.size++;
    this.#ngramOf.set(bucket, ngram);
  }

  delete(bucket: RouteBucket): this {
    const ngram = this.#ngramOf.get(bucket) ?? "";
    const entry = this.#ngramOf.delete(bucket) ? this.#byNgram.get(ngram) : undefined;
    const list = entry?.byTenant.get(bucket.tenant);
    if (!entry || !list) return this;
    list.splice(list.indexOf(bucket), 1);
    if (list.length === 0) entry.byTenant.delete(bucket.tenant);
    if (--entry.size === 0) this.#byNgram.delete(ngram);
    return this;
  }

  /** Adds the buckets that may match to `lists`. `rest` is the path after the leading segments. */
  collect(rest: string, lists: RouteBucket[][]): void {
    for (const ngram of this.#ngramsIn(rest))
      for (const list of this.#byNgram.get(ngram)?.byTenant.values() ?? []) lists.push(list);
  }

  #ngramsIn(rest: string): Iterable<string> {
    if (this.#byNgram.size <= MAX_NGRAMS_TO_SCAN)
      return [...this.#byNgram.keys()].filter((ngram) => rest.includes(ngram));
    const found = new Set([""]);
    for (let start = 0; start < rest.length; start++)
      for (let end = start + 1; end <= start + NGRAM_LENGTH && end <= rest.length; end++)
        if (this.#byNgram.has(rest.slice(start, end))) found.add(rest.slice(start, end));
    return found;
  }

  #rarestNgram(routeKey: RouteKey): string {
    const [stem = "", ...texts] = routeKey.template?.fixed ?? [];
    let [rarest, fewest] = ["", Infinity];
    for (const text of [stem.slice(leadingSegments(routeKey).length), ...texts].filter(Boolean))
      for (let start = 0; start === 0 || start + NGRAM_LENGTH <= text.length; start++) {
        const ngram = text.slice(start, start + NGRAM_LENGTH);
        const size = this.#byNgram.get(ngram)?.size ?? 0;
        if (size <= fewest) [rarest, fewest] = [ngram, size];
      }
    return rarest;
  }
}

function indexKeyOf(routeKey: RouteKey): string {
  return `${routeKey.template ? "template" : routeKey.kind} ${routeKey.host} ${leadingSegments(routeKey)}`;
}

function leadingSegments({ path, template }: RouteKey): string {
  return template ? path.slice(0, path.lastIndexOf("/", path.indexOf("{")) + 1) : path;
}
