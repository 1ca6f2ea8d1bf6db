// Admits everything. What matters to a takeover is that no write succeeds while it is away.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { jsonOf, serve } from "./http.mjs";

const tls = { cert: readFileSync("/certs/tls.crt"), key: readFileSync("/certs/tls.key") };

serve(
  9443,
  (call) => {
    const { apiVersion, kind, request } = jsonOf(call);
    const body = { apiVersion, kind, response: { uid: request.uid, allowed: true } };
    return { status: 200, headers: { "content-type": "application/json" }, body };
  },
  createServer(tls),
);
