/** Tests how the settings are read. These tests connect to nothing. */

import { afterEach, expect, test, vi } from "vitest";
import { sdkFor } from "./s3/client.ts";
import type { S3Settings } from "./s3/settings.ts";
import { storageSettings } from "./settings.ts";

afterEach(() => void vi.unstubAllEnvs());

function settings(variables: Record<string, string>) {
  const inherited = Object.keys(process.env).filter((name) => /^(AWS|STORAGE_S3|PRUNE)_/.test(name));
  for (const name of inherited) vi.stubEnv(name, undefined);
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  return storageSettings();
}

const S3 = { CLADDING_STORAGE_TYPE: "s3", STORAGE_S3_BUCKET_NAME: "code" };
const KEYS = { ...S3, STORAGE_S3_ACCESS_KEY_ID: "id", STORAGE_S3_SECRET_ACCESS_KEY: "secret\n" };

test("by default archives are on the volume, and are pruned hourly after a week", () => {
  expect(settings({})).toMatchObject({
    backend: { volume: "/fission" },
    pruning: { enabled: true, intervalMs: 3_600_000, quarantineMs: 604_800_000, seesAllPackages: false },
  });
});

test.each([
  [{ STORAGE_S3_ENDPOINT: "minio.example:9000" }, "http://minio.example:9000/code"],
  [{ STORAGE_S3_ENDPOINT: "https://minio.example/" }, "https://minio.example/code"],
  [{ AWS_REGION: "eu-west-1" }, "https://code.s3.eu-west-1.amazonaws.com"],
  [
    { STORAGE_S3_ENDPOINT: "s3.amazonaws.com", STORAGE_S3_REGION: "us-west-2" },
    "https://code.s3.us-west-2.amazonaws.com",
  ],
  [{ STORAGE_S3_BUCKET_NAME: "a.b" }, "https://s3.us-east-1.amazonaws.com/a.b"],
])("%j gives %s", async (variables, url) => {
  const backend = settings({ ...KEYS, ...variables }).backend as S3Settings;
  const sdk = sdkFor(backend);
  // The handler reports the URL, and sends no request.
  sdk.config.requestHandler = {
    handle: ({ protocol, hostname, port, path }: URL & { path: string }) =>
      Promise.reject(new Error(`${protocol}//${hostname}${port ? `:${port}` : ""}${path}`)),
  };
  await expect(sdk.headObject({ Bucket: backend.bucket.name, Key: "key" })).rejects.toThrow(`${url}/key`);
});

test.each([
  ["", ""],
  ["a/b", "a/b/"],
  ["/a//b/", "a/b/"],
])("the folder %j gives the prefix %j", (STORAGE_S3_SUB_DIR, prefix) => {
  expect(settings({ ...KEYS, STORAGE_S3_SUB_DIR }).backend).toMatchObject({ prefix });
});

test.each([
  [{ ...KEYS, AWS_ACCESS_KEY_ID: "other", AWS_SECRET_ACCESS_KEY: "other" }, "secret"],
  [
    { ...S3, STORAGE_S3_ACCESS_KEY_ID: "", AWS_ACCESS_KEY_ID: "id", AWS_SECRET_ACCESS_KEY: "other\n" },
    "other",
  ],
  [S3, undefined],
])("the first keys that are set count: %#", (variables, secret) => {
  expect((settings(variables).backend as S3Settings).keys?.secretAccessKey).toBe(secret);
});

test.each([
  [{ ...S3, STORAGE_S3_ACCESS_KEY_ID: "id" }, "STORAGE_S3_SECRET_ACCESS_KEY"],
  [{ ...KEYS, STORAGE_S3_BUCKET_NAME: "s3://code" }, "Give the name alone"],
  [
    { ...KEYS, STORAGE_S3_ENDPOINT: "https://me:password@minio.example" },
    /^STORAGE_S3_ENDPOINT (?!.*password)/,
  ],
  [{ ...KEYS, STORAGE_S3_SUB_DIR: "a/_tenant_" }, "Choose a folder"],
  [{ PRUNE_INTERVAL: "0" }, "minutes above 0"],
  [{ CLADDING_STORAGE_TYPE: "gcs" }, "local, s3"],
])("%j is refused", (variables, message) => {
  expect(() => settings(variables)).toThrow(message);
});
