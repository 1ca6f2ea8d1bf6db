/** Settings are only read here: nothing is connected to. */
import { afterEach, expect, test, vi } from "vitest";
import { storageSettings } from "./storage-settings.ts";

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
    place: { volume: "/fission" },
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
])("%j gives %s", (variables, url) => {
  expect(settings({ ...KEYS, ...variables }).place).toMatchObject({ bucket: { url } });
});

test.each([
  ["", ""],
  ["a/b", "a/b/"],
  ["/a//b/", "a/b/"],
])("the folder %j gives the prefix %j", (STORAGE_S3_SUB_DIR, prefix) => {
  expect(settings({ ...KEYS, STORAGE_S3_SUB_DIR }).place).toMatchObject({ prefix });
});

const WEB = {
  AWS_WEB_IDENTITY_TOKEN_FILE: "/token",
  AWS_ROLE_ARN: "role",
  AWS_ENDPOINT_URL_STS: "https://sts.example",
};
const AGENT = { AWS_CONTAINER_CREDENTIALS_FULL_URI: "http://127.0.0.1/v1/credentials" };

test.each([
  [
    { ...KEYS, ...WEB, ...AGENT },
    { kind: "keys", secretAccessKey: "secret" },
  ],
  [
    { ...S3, STORAGE_S3_ACCESS_KEY_ID: "", ...WEB, ...AGENT },
    { kind: "web-identity", roleArn: "role" },
  ],
  [{ ...S3, ...AGENT }, { kind: "container" }],
])("the first identity that is set counts: %#", (variables, identity) => {
  expect(settings(variables).place).toMatchObject({ identity });
});

test.each([
  [S3, "no credentials for S3"],
  [{ ...S3, STORAGE_S3_ACCESS_KEY_ID: "id" }, "STORAGE_S3_SECRET_ACCESS_KEY"],
  [{ ...KEYS, STORAGE_S3_BUCKET_NAME: "s3://code" }, "Give the name alone"],
  [
    { ...KEYS, STORAGE_S3_ENDPOINT: "https://me:password@minio.example" },
    /^STORAGE_S3_ENDPOINT (?!.*password)/,
  ],
  [{ ...KEYS, STORAGE_S3_SUB_DIR: "a/_tenant_" }, "Choose a folder"],
  [{ ...S3, AWS_CONTAINER_CREDENTIALS_FULL_URI: "http://127.0.0.1.example/" }, "in the clear"],
  [{ PRUNE_INTERVAL: "0" }, "minutes above 0"],
  [{ CLADDING_STORAGE_TYPE: "gcs" }, "local, s3"],
])("%j is refused", (variables, message) => {
  expect(() => settings(variables)).toThrow(message);
});
