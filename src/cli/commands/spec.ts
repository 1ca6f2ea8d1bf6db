/**
 * Defines the `clad spec` commands. Their code in ../spec is imported on demand, because it loads the
 * schemas.
 */

import { action, text, toggle, type Group } from "../framework/flags.ts";
import { SPECDIR } from "../resources/crud.ts";
import { LISTING } from "../output/printers.ts";

const FORCE_NAMESPACE = "put every object into the current namespace, whatever its file says";

const WHERE = {
  ...SPECDIR,
  specignore: text("the file there that names files to skip, as .gitignore does (default .specignore)"),
  "force-namespace": toggle(FORCE_NAMESPACE),
};
const CHECKING = {
  ...WHERE,
  allowconflicts: toggle("take over objects of the same name that these specs do not own"),
};
const DRY_RUN = { "dry-run": toggle("say what would change, and change nothing") };

const init = action({
  names: ["init"],
  summary: "start a spec directory",
  flags: {
    ...SPECDIR,
    name: text("the application's name (default: the current folder's)"),
    deployid: text("its uid (default: a new one)", "id"),
  },
  run: async (flags) => (await import("../spec/init.ts")).initSpecs(flags),
});

const validate = action({
  names: ["validate"],
  summary: "check the specs, and have the cluster check them if there is one",
  flags: { ...CHECKING, offline: toggle("check the files alone") },
  run: async (flags, session) => (await import("../spec/apply.ts")).validate(flags, session),
});

const apply = action({
  names: ["apply"],
  summary: "make the cluster match the specs",
  flags: {
    ...CHECKING,
    "force-namespace": toggle(FORCE_NAMESPACE, "force"),
    delete: toggle("delete what these specs have applied and no longer hold"),
    wait: toggle("show the builds' logs, and wait until functions and routes work"),
    watch: toggle("apply again whenever a spec or its code changes"),
    ...DRY_RUN,
    validation: toggle("with =false, unknown fields and loose references are only warnings"),
    commitlabel: toggle("label each object with the Git commit"),
  },
  async run(flags, session) {
    if (flags.watch) return (await import("../spec/watch.ts")).applyOnChange(flags, session);
    return (await import("../spec/apply.ts")).apply(flags, session);
  },
});

const list = action({
  names: ["list"],
  summary: "list what the specs have in the cluster",
  flags: { ...WHERE, deployid: text("list by this uid, without reading any specs", "id"), ...LISTING },
  run: async (flags, session) => (await import("../spec/list-destroy.ts")).list(flags, session),
});

const destroy = action({
  names: ["destroy"],
  summary: "delete the objects of the specs from the cluster",
  flags: { ...WHERE, force: toggle("also what they have applied and no longer hold"), ...DRY_RUN },
  run: async (flags, session) => (await import("../spec/list-destroy.ts")).destroy(flags, session),
});

export const specCommands: Group = {
  names: ["spec", "specs"],
  summary: "keep an application in files, and apply them",
  actions: [init, validate, apply, list, destroy],
};
