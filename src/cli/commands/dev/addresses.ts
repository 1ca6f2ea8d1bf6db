/** Finds a URL for each function that works from the user's machine, and prints it. */

import { methodsOf } from "../../../api/defaults.ts";
import { Functions, HttpTriggers, type HttpTrigger } from "../../../api/kinds.ts";
import { getOrCreate, groupBy } from "../../../base/data.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { findCondition } from "../../../kube/conditions.ts";
import { keyOf, type Ref } from "../../../kube/objects.ts";
import { openRouterUrl } from "../../client/discovery.ts";
import { formatError } from "../../framework/format-error.ts";
import { table } from "../../output/printers.ts";
import { print, warnOnce } from "../../output/terminal.ts";
import { listObjects } from "../../resources/crud.ts";
import { calls } from "../route.ts";
import { serveLocally } from "./local-server.ts";

export class Addresses {
  readonly #kube: KubeClient;
  readonly #signal: AbortSignal;
  /** The URL of each function's local server, by the function's key. */
  readonly #servers = new Map<string, Promise<string>>();
  /** The port for the next local server, if the user has chosen the ports. */
  #nextPort: number | undefined;
  #router: Promise<string | undefined> | undefined;
  #printed = "";

  constructor(kube: KubeClient, firstPort: number | undefined, signal: AbortSignal) {
    this.#kube = kube;
    this.#nextPort = firstPort;
    this.#signal = signal;
  }

  /** Prints the URLs of those functions that exist, unless they are the same as the last time. */
  async printIfChanged(functions: Ref[]): Promise<void> {
    const rows = [];
    for (const [namespace, refs] of groupBy(functions, (fn) => fn.namespace)) {
      const routes = await listObjects({ kube: this.#kube, namespace }, HttpTriggers);
      for (const fn of refs) rows.push(...(await this.#rowsOf(fn, routes.filter(calls(fn.name)))));
    }
    const text = table(rows).replace(/^/gm, "  ");
    if (rows.length > 0 && text !== this.#printed) print(`\n${(this.#printed = text)}\n`);
  }

  async #rowsOf(fn: Ref, routes: HttpTrigger[]): Promise<string[][]> {
    const router = await (this.#router ??= openRouterUrl({ kube: this.#kube, namespace: fn.namespace }));
    // A route for one host does not match the router's own address.
    const reachable = routes.filter(
      (route) => router && !route.spec.host && findCondition(route, "Ready")?.status === "True",
    );
    const rows = reachable.map((route) => [
      fn.name,
      `${router}${route.spec.prefix || route.spec.relativeurl}`,
      methodsOf(route).join(", "),
    ]);
    const needsServer = rows.length === 0 || this.#nextPort !== undefined;
    if (!needsServer || !(this.#servers.has(keyOf(fn)) || (await this.#kube.get(Functions, fn)))) return rows;
    const url = await getOrCreate(this.#servers, keyOf(fn), () => this.#serve(fn));
    return url ? [...rows, [fn.name, url, "any method, while clad dev runs"]] : rows;
  }

  /** Starts a function's local server. Returns its URL, or "" if it cannot start. The next deploy then tries again. */
  async #serve(fn: Ref): Promise<string> {
    try {
      const url = await serveLocally(this.#kube, fn, this.#nextPort ?? 0, this.#signal);
      if (this.#nextPort !== undefined) this.#nextPort++;
      return url;
    } catch (error) {
      this.#servers.delete(keyOf(fn));
      warnOnce(`Function "${fn.name}" has no URL on this machine. ${formatError(error)}`);
      return "";
    }
  }
}
