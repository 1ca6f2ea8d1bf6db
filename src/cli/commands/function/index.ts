/** The `clad function` group, and its commands that create, update and delete functions. */

import { Functions } from "../../../api/kinds.ts";
import { listVersions } from "../../../api/versions/store.ts";
import { ignoreStatus } from "../../../kube/client.ts";
import { waitAction } from "../../resources/generic-commands.ts";
import { action, type Group } from "../../framework/flags.ts";
import { deleteObject, mustGet, namesOf, specWriterFor, SPEC, TO_SPEC } from "../../resources/crud.ts";
import { runContainer, runLocal, updateContainer } from "./container.ts";
import { log } from "./log.ts";
import { describe, get, getmeta, list, pods, tools } from "./inspect.ts";
import { FORCE, SETTINGS } from "./flags.ts";
import { createFunction, createInSpecs, updateFunction, updateInSpecs } from "./save.ts";
import { test } from "./test.ts";
import { PATH } from "../route.ts";
import { warn } from "../../output/terminal.ts";
import { DELETION } from "../../resources/common-flags.ts";
import { aliasesOf } from "../../versions/lookup.ts";
import { rollback } from "./rollback.ts";
import { gcVersions, publish, versions } from "./versions.ts";
import { AUTH } from "../route-auth.ts";
import { state } from "../unsupported.ts";
import { invocationGroups } from "./invocations.ts";

const create = action({
  names: ["create"],
  summary: "create a function; with --url or --prefix, also create a route to it",
  flags: { ...SETTINGS, ...PATH, ...AUTH, ...SPEC },
  async run(flags, session) {
    const writer = await specWriterFor(flags, session);
    return writer ? createInSpecs(writer, flags) : createFunction(await session.connect(), flags);
  },
});

const update = action({
  names: ["update"],
  summary: "change a function; its pods are replaced without a failed request",
  flags: { ...SETTINGS, ...FORCE, ...TO_SPEC },
  async run(flags, session) {
    const writer = await specWriterFor(flags, session);
    if (writer) return updateInSpecs(writer, flags);
    const connection = await session.connect();
    return updateFunction(connection, await mustGet(connection, Functions, flags.name), flags);
  },
});

const remove = action({
  names: ["delete"],
  summary: "delete a function with its versions and aliases, but keep its package and routes",
  flags: DELETION,
  async run(flags, session) {
    const connection = await session.connect();
    const { kube, namespace } = connection;
    const [published = [], aliases = []] = await Promise.all([
      listVersions(kube, { namespace, name: flags.name }).catch(ignoreStatus(403, 404)),
      aliasesOf(connection, flags.name).catch(ignoreStatus(403, 404)),
    ]);
    await deleteObject(connection, Functions, flags);
    if (published.length > 0) warn(`Its versions are deleted with it: ${namesOf(published.toReversed())}.`);
    if (aliases.length > 0) warn(`Its aliases are deleted with it: ${namesOf(aliases)}.`);
  },
});

export const functionCommands: Group = {
  names: ["function", "fn"],
  summary: "deploy, call and inspect functions",
  namespaceAliases: ["fnNamespace", "fns"],
  actions: [
    create,
    update,
    runContainer,
    updateContainer,
    rollback,
    versions,
    publish,
    gcVersions,
    remove,
    list,
    get,
    getmeta,
    describe,
    waitAction(Functions),
    test,
    log,
    pods,
    tools,
    runLocal,
    state,
  ],
  groups: invocationGroups,
};
