import { pipeline } from "node:stream/promises";
import { limitsOf } from "../../api/defaults.ts";
import { Functions } from "../../api/kinds.ts";
import { HTTP_METHODS } from "../../api/names.ts";
import { COMPONENT_HEADER, internalFunctionPath, type RouterError } from "../../api/protocol.ts";
import { signed } from "../../auth/sign.ts";
import { parseJson } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { textOf } from "../../base/http-client.ts";
import { MIB, readAll } from "../../base/streams.ts";
import { DeadlineError, SECOND, withDeadline } from "../../base/time.ts";
import { refOf } from "../../kube/objects.ts";
import { action, duration, oneOf, pair, repeated, text, unlisted } from "../support/flags.ts";
import { findControlPlane, proxyRefusal, reachInternalRouter, routerSigner } from "../support/install.ts";
import { mustGet, NAME, requireTenant } from "../support/objects.ts";
import { DBTYPE, requirePodLogs } from "./function-log.ts";

export const test = action({
  names: ["test"],
  summary: "call a function, with or without a route, and print its answer",
  flags: {
    ...NAME,
    method: oneOf(HTTP_METHODS, "the method (default GET)"),
    header: repeated(pair(":", "a request header", "H")),
    body: text("the request's body", "b"),
    query: repeated(pair("=", "a query parameter", "q")),
    subpath: text("the path that the function sees"),
    timeout: duration("how long to wait (default: as long as the function may take)", "t"),
    dbtype: unlisted(DBTYPE),
  },
  async run(flags, session) {
    requirePodLogs(flags);
    const connection = await session.connect();
    const { kube, namespace } = connection;
    await requireTenant(connection);
    const fn = await mustGet(connection, Functions, flags.name);
    const controlPlane = await findControlPlane(kube, namespace);
    const [router, signer] = await Promise.all([
      reachInternalRouter(kube, controlPlane),
      routerSigner(connection, controlPlane),
    ]);

    // Parsed as a URL so that it is escaped once, in the way that every hop leaves alone: the signature covers it.
    const url = new URL(`http://router/${flags.subpath?.replace(/^\/+/, "") ?? ""}`);
    for (const [key, value] of flags.query ?? []) url.searchParams.append(key, value);
    const call = {
      method: flags.method,
      target: internalFunctionPath(refOf(fn)) + url.pathname + url.search,
      headers: {
        ...Object.fromEntries(flags.header?.map(([name, value]) => [name.toLowerCase(), value.trim()]) ?? []),
        ...(flags.body !== undefined && { "content-length": String(Buffer.byteLength(flags.body)) }),
      },
      body: flags.body,
    };
    const { startTimeoutMs, requestTimeoutMs } = limitsOf(fn);

    await withDeadline(
      flags.timeout || startTimeoutMs + requestTimeoutMs + 15 * SECOND,
      undefined,
      async (signal) => {
        const answer = await router(signed(signer, { ...call, signal }));
        if (answer.headers[COMPONENT_HEADER]) {
          const error = parseJson(await textOf(answer)) as Partial<RouterError> | undefined;
          throw new UserError(
            (error?.component === "executor" && error.message) ||
              [error?.message, error?.hint].filter(Boolean).join(" "),
          );
        }
        if (answer.status === 403) {
          const body = await readAll(answer.body, 64 * MIB);
          const refusal = proxyRefusal("the router", answer.status, body.toString(), controlPlane);
          if (refusal) throw refusal;
          process.stdout.write(body);
        } else await pipeline(answer.body, process.stdout, { end: false });
        if (answer.status < 400) return;
        throw new UserError(
          `The function answered ${answer.status}. See "clad fn log -n ${namespace} --name ${flags.name}".`,
        );
      },
    ).catch((error: unknown) => {
      throw error instanceof DeadlineError
        ? new UserError(`There was ${error.message}. Raise --timeout.`)
        : error;
    });
  },
});
