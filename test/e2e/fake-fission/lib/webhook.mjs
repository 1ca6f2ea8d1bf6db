/**
 * An admission webhook that allows everything. A takeover is affected only because writes fail while it is
 * down.
 */

import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { jsonOf, serve } from "./http.mjs";

const tls = { cert: readFileSync("/certs/tls.crt"), key: readFileSync("/certs/tls.key") };

serve(
  9443,
  (incoming) => {
    const { apiVersion, kind, request } = jsonOf(incoming);
    const body = { apiVersion, kind, response: { uid: request.uid, allowed: true } };
    return { status: 200, headers: { "content-type": "application/json" }, body };
  },
  createServer(tls),
);
