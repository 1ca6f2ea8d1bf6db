/**
 * Derives keys, and signs and verifies requests. Keys come from the environment, so they never change in a
 * container.
 */

/** @import { HttpRequest } from "./types.js" */
import { Buffer } from "node:buffer";
import { createHash, createHmac, hkdfSync } from "node:crypto";
import { env } from "node:process";

/** @param {Buffer | string} bytes */
export const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");

/** @param {string} master @param {string[]} scope A service and an optional namespace. */
export const derive = (master, ...scope) =>
  Buffer.from(hkdfSync("sha256", master, "", ["fission-internal-v1", ...scope].join(":"), 32));

/** Returns the keys. The first is the current key, which signs. @param {string[]} scope */
export const derivedKeys = (...scope) =>
  withOld("FISSION_INTERNAL_AUTH_SECRET").map((master) => derive(master, ...scope));

/** @param {string} variable */
export const keysFromEnv = (variable) =>
  withOld(variable).map((text) => Buffer.from(text, /^([0-9a-f]{2})+$/i.test(text) ? "hex" : "utf8"));

/** @param {string} variable */
const withOld = (variable) => (env[variable] ? [env[variable], env[`${variable}_OLD`] || []].flat() : []);

/** @param {Buffer} key @param {Omit<HttpRequest, "headers">} request */
export function sign(key, { method, uri, body }, seconds = Math.floor(Date.now() / 1000)) {
  const canonical = [method, uri, sha256(body), seconds - (seconds % 60)].join("\n");
  return {
    "x-fission-auth-timestamp": String(seconds),
    "x-fission-auth-signature": createHmac("sha256", key).update(canonical).digest("hex"),
  };
}

/** @param {Buffer[]} keys @param {HttpRequest} request */
export function isSignedBy(keys, request) {
  const { "x-fission-auth-timestamp": timestamp, "x-fission-auth-signature": signature } = request.headers;
  const seconds = Number(timestamp);
  if (!Number.isInteger(seconds) || Math.abs(Math.floor(Date.now() / 1000) - seconds) > 60) return false;
  return keys.some((key) => sign(key, request, seconds)["x-fission-auth-signature"] === signature);
}
