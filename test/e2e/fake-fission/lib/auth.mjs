// Keys and signatures. Keys come from the environment, so they stay as they were when the container started.
/** @import { Call } from "./types.js" */
import { Buffer } from "node:buffer";
import { createHash, createHmac, hkdfSync } from "node:crypto";
import { env } from "node:process";

/** @param {Buffer | string} bytes */
export const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");

/** @param {string} master @param {string[]} scope A service, and perhaps a namespace. */
export const derive = (master, ...scope) =>
  Buffer.from(hkdfSync("sha256", master, "", ["fission-internal-v1", ...scope].join(":"), 32));

/** The current key comes first, and is the only one to sign with. @param {string[]} scope */
export const derivedKeys = (...scope) =>
  withOld("FISSION_INTERNAL_AUTH_SECRET").map((master) => derive(master, ...scope));

/** @param {string} variable */
export const givenKeys = (variable) =>
  withOld(variable).map((text) => Buffer.from(text, /^([0-9a-f]{2})+$/i.test(text) ? "hex" : "utf8"));

/** @param {string} variable */
const withOld = (variable) => (env[variable] ? [env[variable], env[`${variable}_OLD`] || []].flat() : []);

/** @param {Buffer} key @param {Omit<Call, "headers">} call */
export function sign(key, { method, uri, body }, seconds = Math.floor(Date.now() / 1000)) {
  const canonical = [method, uri, sha256(body), seconds - (seconds % 60)].join("\n");
  return {
    "x-fission-auth-timestamp": String(seconds),
    "x-fission-auth-signature": createHmac("sha256", key).update(canonical).digest("hex"),
  };
}

/** @param {Buffer[]} keys @param {Call} call */
export function isSignedBy(keys, call) {
  const { "x-fission-auth-timestamp": timestamp, "x-fission-auth-signature": signature } = call.headers;
  const seconds = Number(timestamp);
  if (!Number.isInteger(seconds) || Math.abs(Math.floor(Date.now() / 1000) - seconds) > 60) return false;
  return keys.some((key) => sign(key, call, seconds)["x-fission-auth-signature"] === signature);
}
