/** One build: the calls to a builder pod. */
import { randomBytes } from "node:crypto";
import type { Pod } from "kubernetes-types/core/v1.js";
import type { Environment, Package } from "../api/kinds.ts";
import { Port } from "../api/names.ts";
import {
  BUILD_PATH,
  CLEAN_PATH,
  FETCH_PATH,
  FETCH_SOURCE,
  UPLOAD_PATH,
  type BuildResponse,
  type UploadResponse,
} from "../api/protocol.ts";
import { signed, signedPost } from "../auth/sign.ts";
import { parseJson } from "../base/data.ts";
import { messageOf } from "../base/errors.ts";
import { endpoint, isSuccess, textOf } from "../base/http-client.ts";
import { MIB } from "../base/streams.ts";
import { MINUTE, withDeadline } from "../base/time.ts";
import { withQuery } from "../kube/client.ts";
import { stalled, type Verdict } from "../kube/conditions.ts";
import { namespaceOf, refOf } from "../kube/objects.ts";
import type { KeyedContext } from "../tenancy/component.ts";

export type Outcome = { log: string } & ({ stored: UploadResponse } | { failure: Verdict; mayPass: boolean });

export interface Order {
  pkg: Package;
  env: Environment;
  pod: Pod;
}

const LONGEST_LOG = 64 * 1024;

/** It never rejects. The pod's scratch space is given back however it ends. */
export async function build(
  { network, keys, tenants }: KeyedContext,
  { pkg, env, pod }: Order,
  signal: AbortSignal,
): Promise<Outcome> {
  const tenant = namespaceOf(pkg);
  const keyOf = (service: "fetcher" | "builder") => keys?.(service, tenant)[0];
  const at = (service: "fetcher" | "builder") => {
    const origin = network.pod(pod, Port[service]);
    if (!origin) throw new Error("it has no address");
    return endpoint(origin);
  };
  const post = async (service: "fetcher" | "builder", target: string, body: object) => {
    const answer = await at(service)(signedPost(keyOf(service), target, body, signal));
    if (answer.status === 401) tenants.health.suspect(tenant);
    return { ok: isSuccess(answer), status: answer.status, text: await textOf(answer, 32 * MIB) };
  };

  const filename = `source-${randomBytes(6).toString("hex")}`;
  const scratch = [filename];
  let log = "";
  const fail = (reason: string, message: string, mayPass: boolean): Outcome => ({
    log,
    failure: stalled(reason, message),
    mayPass,
  });
  try {
    const fetched = await post("fetcher", FETCH_PATH, {
      fetchType: FETCH_SOURCE,
      package: refOf(pkg),
      filename,
    });
    if (!fetched.ok) return fail("SourceUnavailable", fetched.text, true);

    const built = await post("builder", BUILD_PATH, {
      srcPkgFilename: filename,
      command: pkg.spec.buildcmd || env.spec.builder?.command,
    });
    const { artifactFilename, buildLogs } = (parseJson(built.text) ?? {}) as Partial<
      Record<keyof BuildResponse, unknown>
    >;
    log = (typeof buildLogs === "string" ? buildLogs : built.text).slice(-LONGEST_LOG).toWellFormed();
    if (typeof artifactFilename === "string" && artifactFilename) scratch.push(artifactFilename);
    if (built.status === 401)
      return fail("BuilderLost", "The builder has other keys than the tenant's. Delete its pod.", true);
    if (!built.ok)
      return fail(
        "BuildFailed",
        `The build failed. The end of status.buildlog:\n${log.trim().split("\n").slice(-8).join("\n")}`,
        false,
      );

    const uploaded = await post("fetcher", UPLOAD_PATH, {
      filename: artifactFilename,
      archivepackage: !env.spec.keeparchive,
    });
    if (uploaded.status === 400) return fail("BuildFailed", uploaded.text, false);
    if (!uploaded.ok) return fail("UploadFailed", `The result cannot be stored: ${uploaded.text}`, true);
    return { log, stored: JSON.parse(uploaded.text) as UploadResponse };
  } catch (error) {
    return fail(
      "BuilderLost",
      `The builder pod has stopped answering (${messageOf(error)}). It may need more memory.`,
      true,
    );
  } finally {
    for (const name of scratch) {
      const clean = async (signal: AbortSignal) =>
        textOf(
          await at("builder")(
            signed(
              { key: keyOf("builder") },
              { method: "DELETE", target: withQuery(CLEAN_PATH, { name }), signal },
            ),
          ),
        );
      await withDeadline(MINUTE, undefined, clean).catch(() => undefined);
    }
  }
}
