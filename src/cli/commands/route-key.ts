/** The `clad route key` commands, which manage the keys of a route that has `--auth key`. */

import { randomBytes } from "node:crypto";
import { HttpTriggerKeys, HttpTriggers, type HttpTriggerKey } from "../../api/kinds.ts";
import { sha256 } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { controlledBy, refOf } from "../../kube/objects.ts";
import type { Connection } from "../framework/context.ts";
import { action, required, text, toggle, type Group } from "../framework/flags.ts";
import { OUTPUT, printObjects, type Listing } from "../output/printers.ts";
import { print, warn } from "../output/terminal.ts";
import { listObjects, mustGet } from "../resources/crud.ts";
import { notReady, waitForCondition } from "../resources/wait.ts";

const ROUTE = { name: required(text("the name of the route")) };

/** Lets people and secret scanners recognize a key. */
const KEY_PREFIX = "clad_";

const KEYS: Listing<HttpTriggerKey> = {
  kind: HttpTriggerKeys,
  columns: {
    ROUTE: ({ spec }) => spec.trigger,
    CREATED: ({ metadata }) => metadata.creationTimestamp,
    DESCRIPTION: ({ spec }) => spec.description,
  },
};

/** Returns the keys of one route, or of all routes. It throws if the route has no keys and does not exist. */
async function keysOf(connection: Connection, route: string | undefined) {
  const all = await listObjects(connection, HttpTriggerKeys);
  const keys = all.filter(({ spec }) => route === undefined || spec.trigger === route);
  if (route !== undefined && keys.length === 0) await mustGet(connection, HttpTriggers, route);
  return keys;
}

const create = action({
  names: ["create"],
  summary: "create a key and print it; only its hash is stored, so it cannot be shown again",
  flags: { ...ROUTE, description: text("who gets the key") },
  async run({ name, description }, session) {
    const connection = await session.connect();
    const { kube, namespace } = connection;
    const trigger = await mustGet(connection, HttpTriggers, name);
    if (trigger.spec.auth?.type !== "key")
      throw new UserError(
        `HTTPTrigger "${name}" does not ask for a key. Run "clad route update -n ${namespace} --name ${name} --auth key" first.`,
      );
    const key = KEY_PREFIX + randomBytes(32).toString("hex");
    const ownerReferences = controlledBy(HttpTriggers, trigger);
    const created = await kube.create(HttpTriggerKeys, {
      metadata: { name: `key-${randomBytes(5).toString("hex")}`, namespace, ownerReferences },
      spec: { trigger: name, sha256: sha256(key), description },
    });
    const condition = await waitForCondition(connection, HttpTriggerKeys, created);
    // The key is stored in any case, and this is the only time that it can be shown.
    print(key);
    if (condition?.status !== "True") throw notReady(HttpTriggerKeys, created, condition);
    if (process.stdout.isTTY)
      warn(
        `This is ${created.metadata.name}. It is not shown again. Send it as "Authorization: Bearer KEY".`,
      );
  },
});

const listKeys = action({
  names: ["list"],
  summary: "list the keys of a route",
  flags: { name: text("the name of the route (default: all routes)"), ...OUTPUT },
  run: async (flags, session) => printObjects(KEYS, await keysOf(await session.connect(), flags.name), flags),
});

const revoke = action({
  names: ["revoke", "delete"],
  summary: "revoke one key of a route, or all of them",
  arguments: ["key"],
  flags: {
    ...ROUTE,
    key: text('the name that "list" shows, or the key itself', "id"),
    all: toggle("revoke every key of the route"),
  },
  async run({ name, key, all }, session) {
    const connection = await session.connect();
    const seeList = `See "clad route key list -n ${connection.namespace} --name ${name}".`;
    if (!key === !all) throw new UserError(`Give either --key or --all. ${seeList}`);
    const chosen = (await keysOf(connection, name)).filter(
      ({ metadata, spec }) => !key || metadata.name === key || spec.sha256 === sha256(key.trim()),
    );
    // The message does not repeat `key`, because that can be a secret.
    if (chosen.length === 0 && key) throw new UserError(`HTTPTrigger "${name}" has no such key. ${seeList}`);
    if (chosen.length === 0) warn(`HTTPTrigger "${name}" has no keys.`);
    for (const each of chosen) {
      await connection.kube.delete(HttpTriggerKeys, refOf(each));
      print(`${HttpTriggerKeys.kind} "${each.metadata.name}" revoked`);
    }
  },
});

export const routeKeyCommands: Group = {
  names: ["key", "keys"],
  summary: "manage the keys of a route that has --auth key",
  actions: [create, listKeys, revoke],
};
