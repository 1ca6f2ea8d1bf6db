/** The `clad function` group, and its commands that create, update and delete functions. */

import { Functions } from "../../../api/kinds.ts";
import { deleteAction, waitAction } from "../../resources/generic-commands.ts";
import { action, type Group } from "../../framework/flags.ts";
import { specWriterFor, mustGet, SPEC, TO_SPEC } from "../../resources/crud.ts";
import { runContainer, runLocal, updateContainer } from "./container.ts";
import { log } from "./log.ts";
import { describe, get, getmeta, list, pods, tools } from "./inspect.ts";
import { FORCE, SETTINGS } from "./flags.ts";
import { createFunction, createInSpecs, updateFunction, updateInSpecs } from "./save.ts";
import { test } from "./test.ts";
import { PATH } from "../route.ts";

const create = action({
  names: ["create"],
  summary: "create a function; with --url or --prefix, also create a route to it",
  flags: { ...SETTINGS, ...PATH, ...SPEC },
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

const remove = deleteAction(Functions, "delete a function, but keep its package and routes");

export const functionCommands: Group = {
  names: ["function", "fn"],
  summary: "deploy, call and inspect functions",
  namespaceAliases: ["fnNamespace", "fns"],
  actions: [
    create,
    update,
    runContainer,
    updateContainer,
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
  ],
};
