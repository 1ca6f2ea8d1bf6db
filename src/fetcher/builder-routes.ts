/**
 * The routes of the fetcher in a builder pod. They download a source archive and upload the build's output.
 */

import { createWriteStream } from "node:fs";
import { chmod, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { KEYS_PATH } from "../api/key-rotation.ts";
import { Port } from "../api/names.ts";
import {
  FETCH_PATH,
  FETCH_SOURCE,
  storageClient,
  UPLOAD_PATH,
  type FetchResponse,
  type UploadResponse,
} from "../api/protocol.ts";
import { verifiedJson } from "../auth/verify.ts";
import { isRecord } from "../base/data.ts";
import { messageOf, UserError } from "../base/errors.ts";
import { sendOk, clientAbortSignal, HttpError, routes, sendJson, type Handler } from "../base/http-server.ts";
import { prepareBuildCommand } from "./build-command.ts";
import { fetchArchive, type Fetcher } from "./fetch.ts";
import { keyReportHandler, readinessHandler } from "./server.ts";
import { requirePlainName } from "./load.ts";
import { containsProject, type TopFolder } from "./top-folder.ts";
import { upload } from "./upload.ts";
import { isInside, readWithin, zipBuild } from "./zip-build.ts";

/** Returns the handler for those routes. The builder container also mounts `dir`, but not `outbox`. */
export function buildRoutes(fetcher: Fetcher, { dir, outbox }: { dir: string; outbox: string }): Handler {
  const { addresses, keys, namespace, controlPlane } = fetcher;
  return routes({
    "GET /healthz": sendOk,
    [`GET ${KEYS_PATH}`]: keyReportHandler(fetcher),
    "GET /readiness-healthz": readinessHandler(addresses.sibling(Port.builder)),

    [`POST ${FETCH_PATH}`]: async (request, response) => {
      const body = await verifiedJson(request, keys?.("fetcher"));
      const { fetchType, package: pkg, filename } = body;
      if (fetchType !== FETCH_SOURCE || !isRecord(pkg) || typeof pkg.name !== "string")
        throw new HttpError(400, `Send a package, with fetchType ${FETCH_SOURCE}.`);
      const target = join(dir, requirePlainName(filename));
      const command = typeof body.command === "string" ? body.command.trim() : "";
      const isRoot = (folder: TopFolder) => containsProject(folder, command);
      const topFolder = await fetchArchive(
        fetcher,
        { name: pkg.name, which: "source", target, keeparchive: false, isRoot },
        clientAbortSignal(response),
      );
      // The builder installs dependencies into the source folder, and may run as another user.
      await chmod(target, 0o777);
      sendJson(response, 200, {
        command: await prepareBuildCommand(command, target),
        topFolder,
      } satisfies FetchResponse);
    },

    [`POST ${UPLOAD_PATH}`]: async (request, response) => {
      const { filename, archivepackage, topFolder } = await verifiedJson(request, keys?.("fetcher"));
      const artifact = join(dir, requirePlainName(filename));
      if (!isInside(dir, artifact))
        throw new HttpError(
          400,
          'The build made nothing at $DEPLOY_PKG. Change the build command to write its output there, for example with cp -r . "$DEPLOY_PKG".',
        );
      const isFolder = (await stat(artifact)).isDirectory();
      const file = join(outbox, requirePlainName(filename));
      try {
        if (isFolder || archivepackage)
          await zipBuild(
            { artifact, shared: dir, topFolder: typeof topFolder === "string" ? topFolder : "" },
            file,
          );
        else await pipeline(readWithin(dir, artifact), createWriteStream(file));
        const storage = storageClient(fetcher);
        const signer = () => ({ key: keys?.("storagesvc")[0], namespace });
        const { size } = await stat(file);
        const { url, checksum } = await upload({ storage, signer, controlPlane }, file, size);
        sendJson(response, 200, { archiveDownloadUrl: url, checksum } satisfies UploadResponse);
      } catch (error) {
        // Another build would fail in the same way if the output cannot be zipped or is too large to store.
        const isPermanent =
          error instanceof UserError || (error instanceof HttpError && error.status === 413);
        throw new HttpError(isPermanent ? 400 : 502, messageOf(error));
      } finally {
        await rm(file, { force: true });
      }
    },
  });
}
