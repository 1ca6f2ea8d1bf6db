import { randomUUID } from "node:crypto";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { afterAll, beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { scratch } from "../../../test/support/commands.ts";
import { eventually } from "../../../test/support/eventually.ts";
import {
  bucketBackend,
  minioProgram,
  sharedMinio,
  storageOn,
} from "../../../test/support/storage/backends.ts";
import { tenant } from "../../../test/support/storage/service.ts";
import { listen, sendJson, sendText, type Handler } from "../../base/http-server.ts";
import { silentLogger } from "../../base/log.ts";
import { MINUTE } from "../../base/time.ts";
import { sdkFor } from "./client.ts";
import type { S3Settings } from "./settings.ts";

vi.setConfig({ testTimeout: 180_000 });
const files = scratch();
afterAll(() => files.remove());

type Keys = NonNullable<S3Settings["keys"]>;

function setVariables(variables: Record<string, string | undefined>) {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
}

let metadataRequests = 0;

// The SDK must find no credentials of this machine, and the metadata service is a server of this test.
beforeEach(async () => {
  const metadata = await serve((_, response) => sendText(response, 404, String(++metadataRequests)));
  const inherited = Object.keys(process.env).filter((name) => /^AWS_|_proxy$/i.test(name));
  setVariables({
    ...Object.fromEntries(inherited.map((name) => [name, undefined])),
    AWS_EC2_METADATA_SERVICE_ENDPOINT: metadata.origin,
    AWS_CONFIG_FILE: `${files.dir}/none`,
    AWS_SHARED_CREDENTIALS_FILE: `${files.dir}/none`,
  });
  return async () => {
    vi.useRealTimers();
    vi.unstubAllEnvs();
    await metadata.close();
  };
});

const withoutKeys = (endpoint: string) => ({ ...bucketBackend(endpoint).settings, keys: undefined });

/** The endpoint for tests that only fetch credentials, and send no request to S3. */
const NO_SERVER = "http://127.0.0.1:1";

function moveClock(minutes: number) {
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + minutes * MINUTE, shouldAdvanceTime: true });
}

async function serve(handler: Handler) {
  const listener = await listen({ host: "127.0.0.1", port: 0 }, handler, silentLogger);
  return { origin: `http://127.0.0.1:${listener.port}`, close: () => listener.close(0) };
}

/** Starts a fake of the EKS Pod Identity agent. */
async function agent(issue: () => Keys | undefined) {
  const name = randomUUID();
  const seen: unknown[] = [];
  const { origin, close } = await serve(({ headers }, response) => {
    seen.push(headers.authorization);
    const keys = issue();
    if (!keys) return sendText(response, 500, "");
    const Expiration = new Date(Date.now() + 60 * MINUTE).toISOString();
    const { accessKeyId: AccessKeyId, secretAccessKey: SecretAccessKey, sessionToken: Token } = keys;
    sendJson(response, 200, { AccessKeyId, SecretAccessKey, Token, Expiration });
  });
  onTestFinished(close);
  setVariables({
    AWS_CONTAINER_CREDENTIALS_FULL_URI: `${origin}/v1/credentials`,
    AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE: files.file(name, "first"),
  });
  return { seen, rotate: (token: string) => files.file(name, token) };
}

test("without credentials, startup fails with what to set, and the node's role is not requested", async () => {
  await expect(storageOn({ settings: withoutKeys(NO_SERVER) })).rejects.toThrow(
    "no credentials for S3. Set persistence.s3.existingSecret",
  );
  expect(metadataRequests).toBe(0);
});

test("temporary keys are renewed before they expire, with the current token, and stay in use after a failed renewal", async () => {
  let [issued, isDown] = [0, false];
  const { seen, rotate } = await agent(() =>
    isDown ? undefined : { accessKeyId: `key-${++issued}`, secretAccessKey: "s", sessionToken: "t" },
  );
  const { config } = sdkFor(withoutKeys(NO_SERVER));
  const key = async () => (await config.credentials()).accessKeyId;

  expect(await Promise.all([key(), key()])).toEqual(["key-1", "key-1"]);
  rotate("second");
  moveClock(57);
  await eventually(async () => expect(await key()).toBe("key-2"));
  expect(seen).toEqual(["first", "second"]);

  isDown = true;
  moveClock(57);
  expect(await key()).toBe("key-2");
  await eventually(() => expect(seen.length).toBeGreaterThan(2));
  expect(await key()).toBe("key-2");
});

describe.skipIf(!minioProgram)("with MinIO's STS", async () => {
  const AUDIENCE = "sts.example";
  const [signing, stranger] = [await generateKeyPair("RS256"), await generateKeyPair("RS256")];
  const keys = [{ ...(await exportJWK(signing.publicKey)), kid: "1", alg: "RS256", use: "sig" }];
  let issuer: Awaited<ReturnType<typeof serve>> | undefined;
  afterAll(() => issuer?.close());

  const minio = sharedMinio(async () => {
    issuer = await serve(({ url }, response) =>
      sendJson(
        response,
        200,
        url === "/keys" ? { keys } : { issuer: issuer?.origin, jwks_uri: `${issuer?.origin}/keys` },
      ),
    );
    return {
      MINIO_IDENTITY_OPENID_CONFIG_URL: `${issuer.origin}/.well-known/openid-configuration`,
      MINIO_IDENTITY_OPENID_CLIENT_ID: AUDIENCE,
      MINIO_IDENTITY_OPENID_ROLE_POLICY: "readwrite",
    };
  });

  const token = (life: string, key = signing.privateKey) =>
    new SignJWT({
      sub: "system:serviceaccount:cladding:fission-storagesvc",
      aud: AUDIENCE,
      iss: issuer?.origin,
    })
      .setProtectedHeader({ alg: "RS256", kid: "1" })
      .setExpirationTime(life)
      .sign(key);

  async function useWebIdentity(content: string, name = randomUUID()) {
    setVariables({
      AWS_ROLE_ARN: await eventually(() => /arn:minio:iam:\S+/.exec(minio().output())![0]),
      AWS_WEB_IDENTITY_TOKEN_FILE: files.file(name, content),
      AWS_ENDPOINT_URL_STS: minio().url,
    });
  }

  const storage = () => storageOn({ settings: withoutKeys(minio().url) });

  test("a projected token is exchanged for keys that work", async () => {
    await useWebIdentity(await token("10m"));
    const { upload, get } = await storage();
    expect((await get(tenant("a"), await upload(tenant("a")))).text).toBe("code");
  });

  test("the kubelet's next token is exchanged before the previous token's keys expire", async () => {
    const name = randomUUID();
    // MinIO's keys expire with the token that they were issued for.
    await useWebIdentity(await token("20m"), name);
    const sdk = sdkFor(withoutKeys(minio().url));
    const key = async () => (await sdk.config.credentials()).accessKeyId;
    const first = await key();
    files.file(name, await token("60m"));
    moveClock(17);
    await eventually(async () => expect(await key()).not.toBe(first));
    vi.useRealTimers();
    await expect(sdk.createBucket({ Bucket: name })).resolves.toMatchObject({ Location: `/${name}` });
  });

  test("a token of another issuer fails the startup, and is not repeated in the error", async () => {
    const forged = await token("10m", stranger.privateKey);
    await useWebIdentity(forged);
    const error = await storage().catch(String);
    expect(error).toMatch(/no credentials for S3: \w/);
    expect(error).not.toContain(forged);
  });

  test("keys from a container endpoint are used, and replaced at once when S3 refuses them", async () => {
    await useWebIdentity(await token("10m"));
    const good = await sdkFor(withoutKeys(minio().url)).config.credentials();
    setVariables({ AWS_WEB_IDENTITY_TOKEN_FILE: undefined });
    const queue = [{ ...good, accessKeyId: "revoked" }, good];
    const { seen } = await agent(() => queue.shift());
    const { upload, get } = await storage();
    expect((await get(tenant("a"), await upload(tenant("a")))).text).toBe("code");
    expect(seen).toHaveLength(2);
  });
});
