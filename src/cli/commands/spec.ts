/**
 * Defines the `clad spec` commands. Their code in ../spec is imported on demand, because it loads the
 * schemas.
 */

import { action, text, toggle, type Group } from "../framework/flags.ts";
import { SPECDIR } from "../resources/crud.ts";
import { LISTING } from "../output/printers.ts";

const FORCE_NAMESPACE = "put every object into the current namespace, ignoring the namespace in its file";

const LOCATION_FLAGS = {
  ...SPECDIR,
  specignore: text(
    "a file in the spec directory that lists files to skip, in .gitignore format (default .specignore)",
  ),
  "force-namespace": toggle(FORCE_NAMESPACE),
};
export const VALIDATE_FLAGS = {
  ...LOCATION_FLAGS,
  allowconflicts: toggle(
    "take over existing objects that have the same name but do not belong to these specs",
  ),
};
const DRY_RUN = { "dry-run": toggle("show what would change, without changing anything") };

const init = action({
  names: ["init"],
  summary: "create a spec directory",
  flags: {
    ...SPECDIR,
    name: text("the application's name (default: the name of the current directory)"),
    deployid: text("the application's uid (default: a random UUID)", "id"),
  },
  run: async (flags) => (await import("../spec/init.ts")).initSpecs(flags),
});

const validate = action({
  names: ["validate"],
  summary: "validate the specs, with a server-side dry run if a cluster is reachable",
  flags: { ...VALIDATE_FLAGS, offline: toggle("validate only the files, without contacting the cluster") },
  run: async (flags, session) => (await import("../spec/apply.ts")).validate(flags, session),
});

const apply = action({
  names: ["apply"],
  summary: "make the cluster match the specs",
  flags: {
    ...VALIDATE_FLAGS,
    "force-namespace": toggle(FORCE_NAMESPACE, "force"),
    delete: toggle("delete objects that were applied from these specs and have since been removed from them"),
    wait: toggle("show build logs, and wait until functions and routes are ready"),
    watch: toggle("apply again whenever a spec or its code changes"),
    ...DRY_RUN,
    validation: toggle(
      "use --validation=false to report unknown fields and unresolved references as warnings, not errors",
    ),
    commitlabel: toggle("label each object with the Git commit"),
  },
  async run(flags, session) {
    if (flags.watch) return (await import("../spec/watch.ts")).applyOnChange(flags, session);
    return (await import("../spec/apply.ts")).apply(flags, session);
  },
});

const list = action({
  names: ["list"],
  summary: "list the objects in the cluster that were applied from the specs",
  flags: {
    ...LOCATION_FLAGS,
    deployid: text("list the objects with this DeploymentConfig uid, without reading any specs", "id"),
    ...LISTING,
  },
  run: async (flags, session) => (await import("../spec/list-destroy.ts")).list(flags, session),
});

const destroy = action({
  names: ["destroy"],
  summary: "delete the specs' objects from the cluster",
  flags: {
    ...LOCATION_FLAGS,
    force: toggle(
      "also delete objects that were applied from these specs and have since been removed from them",
    ),
    ...DRY_RUN,
  },
  run: async (flags, session) => (await import("../spec/list-destroy.ts")).destroy(flags, session),
});

export const specCommands: Group = {
  names: ["spec", "specs"],
  summary: "define an application in YAML files, and apply them to the cluster",
  actions: [init, validate, apply, list, destroy],
};
