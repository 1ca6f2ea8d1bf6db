/** The `clad function` commands that publish, list and delete versions. */

import { DEV_ANNOTATION, isDevVersion } from "../../../api/code-origin.ts";
import { qualifiedName } from "../../../api/function-target.ts";
import { Functions, FunctionVersions, type FunctionAlias } from "../../../api/kinds.ts";
import { Annotation, DEFAULT_RETAIN } from "../../../api/names.ts";
import { hasLoaded, isRolledBack, type Version } from "../../../api/versions/history.ts";
import { publish as publishVersion, type Publication } from "../../../api/versions/publish.ts";
import { expiredVersions, listVersionUsers } from "../../../api/versions/retention.ts";
import { UserError } from "../../../base/errors.ts";
import { MINUTE, poll } from "../../../base/time.ts";
import { refOf } from "../../../kube/objects.ts";
import type { Connection } from "../../framework/context.ts";
import { action, duration, integer, oneOf, text, toggle } from "../../framework/flags.ts";
import { asManifest, printData, printManifests, table } from "../../output/printers.ts";
import { print, warn, warnOnce } from "../../output/terminal.ts";
import { NAME, NO_WAIT } from "../../resources/common-flags.ts";
import { mustGet, requireTenant } from "../../resources/crud.ts";
import { clearDevMark } from "../../versions/deploy.ts";
import {
  noVersionsMessage,
  readHistory,
  servingVersion,
  unpinnedMessage,
  type History,
} from "../../versions/history.ts";
import { aliasesOf, sharesOf, withShare } from "../../versions/lookup.ts";
import { listTriggers, type ListedTrigger } from "../../versions/triggers.ts";
import { shouldWait } from "../alias.ts";

const OUTPUT = { output: oneOf(["wide", "json", "yaml", "name"], "the output format", "o") };

export const publish = action({
  names: ["publish"],
  summary: "publish a function's present code and settings as a version, unless it already has one",
  flags: {
    ...NAME,
    description: text("a note about the version"),
    wait: toggle("wait for the build (the default)"),
    timeout: duration("how long to wait for the build (default 35m)"),
    ...NO_WAIT,
    ...OUTPUT,
  },
  async run(flags, session) {
    const connection = await session.connect();
    const { kube, namespace } = connection;
    const { name, description, output } = flags;
    await requireTenant(connection);
    await clearDevMark(kube, await mustGet(connection, Functions, name));
    const attempt = () => publishVersion(kube, { namespace, name }, { description });
    const isDecided = async () => {
      const each = await attempt();
      if (each.outcome !== "blocked" || each.condition.status === "False") return each;
      return void warnOnce(each.condition.message);
    };
    const timeoutMs = flags.timeout ?? 35 * MINUTE;
    const result: Publication =
      (shouldWait(flags) && (await poll(isDecided, { timeoutMs, everyMs: 250 }))) || (await attempt());
    if (result.outcome === "blocked")
      throw new UserError(`Nothing was published. ${result.condition.message}`);

    const version =
      result.outcome === "created" ? result.version : await annotate(connection, result.version, description);
    if (version.metadata.annotations?.[Annotation.unpinned]) warn(unpinnedMessage(version));
    if (await printData(asManifest(FunctionVersions, version), output)) return;
    print(output === "name" ? version.metadata.name : `${result.outcome} ${version.metadata.name}`);
  },
});

/** Gives an existing version its description, and keeps it as a release if `clad dev` has made it. */
async function annotate({ kube }: Connection, version: Version, description: string | undefined) {
  if (description === undefined && !isDevVersion(version)) return version;
  const annotations = { [Annotation.description]: description, [DEV_ANNOTATION]: null };
  return kube.patch(FunctionVersions, refOf(version), { metadata: { annotations } });
}

function stateOf(version: Version): string {
  const loaded = hasLoaded(version);
  return [
    loaded === undefined ? "not loaded yet" : loaded ? "loaded" : "failed to load",
    ...(isRolledBack(version) ? ["rolled back"] : []),
    ...(isDevVersion(version) ? ["from clad dev"] : []),
  ].join(", ");
}

/** Returns the fields that `fn describe` shows for a version. */
export function versionFields(version: Version): Record<string, string | undefined> {
  const { name, annotations = {} } = version.metadata;
  return {
    Version: name,
    Published: version.spec.publishedAt ?? undefined,
    Digest: version.spec.packageDigest,
    Commit: annotations[Annotation.commit],
    Description: annotations[Annotation.description],
    State: stateOf(version),
  };
}

/** Returns what sends requests to a version: the live function, aliases and pinned triggers. */
export function usersOf(
  version: Version,
  history: History,
  aliases: FunctionAlias[],
  triggers: ListedTrigger[],
): string[] {
  const { name } = version.metadata;
  const pin = qualifiedName(history.fn.metadata.name, name);
  const live = version === history.live ? "live" : "live (until newer code loads)";
  return [
    ...(version === servingVersion(history) ? [live] : []),
    ...aliases.flatMap((alias) =>
      sharesOf(alias)
        .filter((share) => share.version === name)
        .map(({ percent }) => withShare(`alias ${refOf(alias).name}`, percent)),
    ),
    ...triggers.flatMap(({ kind, object, targets }) =>
      targets.includes(pin) ? `${kind.kind} ${object.metadata.name}` : [],
    ),
  ];
}

export const versions = action({
  names: ["versions"],
  summary: "list a function's versions, and what sends requests to each",
  flags: { ...NAME, ...OUTPUT },
  async run({ name, output }, session) {
    const connection = await session.connect();
    const history = await readHistory(connection, name);
    const listed = history.versions.toReversed();
    if (await printManifests(FunctionVersions, listed, output)) return;
    if (output === "name") return listed.forEach(({ metadata }) => print(metadata.name));
    if (listed.length === 0) return warn(noVersionsMessage(history.fn));

    const [aliases, triggers] = await Promise.all([aliasesOf(connection, name), listTriggers(connection)]);
    const isWide = output === "wide";
    const hasDescriptions = listed.some((version) => versionFields(version).Description);
    const rows = listed.map((version) => {
      const { Version, Published, Digest, Commit, State, Description } = versionFields(version);
      return [
        Version,
        Published?.replace(/\.\d+Z$/, "Z"),
        isWide ? Digest : Digest?.slice(0, "sha256:".length + 12),
        isWide ? Commit : Commit?.replace(/^([0-9a-f]{7})[0-9a-f]{33,}/, "$1"),
        State,
        usersOf(version, history, aliases, triggers).join(", "),
        ...(hasDescriptions ? [Description] : []),
      ].map((cell) => cell || "-");
    });
    const header = ["VERSION", "PUBLISHED", "DIGEST", "COMMIT", "STATE", "SERVES"];
    print(table([hasDescriptions ? [...header, "DESCRIPTION"] : header, ...rows]));
    if (!history.live) warn(`\nThe present code and settings of "${name}" are not a version.`);
  },
});

export const gcVersions = action({
  names: ["gc-versions"],
  summary: "delete a function's old versions, except those that are in use",
  flags: {
    ...NAME,
    keep: integer("how many of the newest versions to keep (default: --retain-versions, or 10)"),
  },
  async run({ name, keep }, session) {
    if (keep === 0) throw new UserError("--keep must be 1 or more.");
    const connection = await session.connect();
    const { kube, namespace } = connection;
    const { fn, live, versions: all } = await readHistory(connection, name);
    const retain = keep ?? fn.spec.versioning?.retain ?? DEFAULT_RETAIN;
    const expired = expiredVersions(all, { retain, live, users: await listVersionUsers(kube, namespace) });
    for (const version of expired) {
      if (await kube.delete(FunctionVersions, refOf(version), { uid: version.metadata.uid }))
        print(`FunctionVersion "${version.metadata.name}" deleted`);
    }
    const retained = all.length - expired.length;
    print(`deleted ${expired.length}, retained ${retained}`);
    if (retained > retain)
      warn(
        `More than ${retain} are kept, because they are in use or a rollback needs them. See "clad fn versions -n ${namespace} --name ${name}".`,
      );
  },
});
