import { randomUUID } from "node:crypto";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { afterAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { scratch } from "../../../test/support/commands.ts";
import { eventually } from "../../../test/support/eventually.ts";
import { bucketPlace, minioProgram, sharedMinio, storageOn } from "../../../test/support/storage/places.ts";
import { tenant } from "../../../test/support/storage/service.ts";
import { listen, sendJson, sendText, type Handler } from "../../base/http-server.ts";
import { jsonLogger, silentLogger } from "../../base/log.ts";
import { MINUTE } from "../../base/time.ts";
import { S3Client } from "./client.ts";
import { Credentials, type Identity, type Keys } from "./credentials.ts";

vi.setConfig({ testTimeout: 180_000 });
const files = scratch();
afterAll(() => files.remove());

async function serve(handler: Handler) {
  const listener = await listen({ host: "127.0.0.1", port: 0 }, handler, silentLogger);
  return { origin: `http://127.0.0.1:${listener.port}`, close: () => listener.close(0) };
}

/** Stands for the agent of EKS Pod Identity. */
async function agent(issue: () => Keys | undefined, now = Date.now) {
  const name = randomUUID();
  const seen: unknown[] = [];
  const { origin, close } = await serve(({ headers }, response) => {
    seen.push(headers.authorization);
    const keys = issue();
    if (!keys) return sendText(response, 500, "");
    const Expiration = new Date(now() + 60 * MINUTE).toISOString();
    const { accessKeyId: AccessKeyId, secretAccessKey: SecretAccessKey, sessionToken: Token } = keys;
    sendJson(response, 200, { AccessKeyId, SecretAccessKey, Token, Expiration });
  });
  onTestFinished(close);
  const url = new URL("/v1/credentials", origin);
  const identity: Identity = { kind: "container", url, tokenFile: files.file(name, "first\n") };
  return { identity, seen, rotate: (token: string) => files.file(name, token) };
}

test("temporary keys are renewed before they end, with the token as it is then, and outlast a failed renewal", async () => {
  let [now, issued, isDown, logged] = [0, 0, false, ""];
  const issue = () =>
    isDown ? undefined : { accessKeyId: `key-${++issued}`, secretAccessKey: "s", sessionToken: "t" };
  const { identity, seen, rotate } = await agent(issue, () => now);
  const credentials = new Credentials(
    identity,
    jsonLogger((line) => (logged += line)),
    () => now,
  );
  const at = async (minutes: number) => {
    now = minutes * MINUTE;
    return (await credentials.get()).accessKeyId;
  };

  expect([...(await Promise.all([at(0), at(0)])), await at(29)]).toEqual(["key-1", "key-1", "key-1"]);
  isDown = true;
  expect(await at(31)).toBe("key-1");
  await eventually(() => expect(logged).toContain("could not renew"));
  isDown = false;
  rotate("second");
  expect(await at(32)).toBe("key-1");
  await eventually(async () => expect(await at(32)).toBe("key-2"));
  expect(seen).toEqual(["first", "first", "second"]);

  isDown = true;
  await expect(at(92)).rejects.toThrow("no credentials for S3");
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

  async function webIdentity(content: string, name = randomUUID()): Promise<Identity> {
    const roleArn = await eventually(() => /arn:minio:iam:\S+/.exec(minio().output())![0]);
    const tokenFile = files.file(name, content);
    return { kind: "web-identity", sts: new URL(minio().url), tokenFile, roleArn, sessionName: "test" };
  }

  const storageAs = (identity: Identity) =>
    storageOn({ settings: { ...bucketPlace(minio().url).settings, identity } });

  test("a projected token is exchanged for keys that work", async () => {
    const { upload, get } = await storageAs(await webIdentity(await token("10m")));
    expect((await get(tenant("a"), await upload(tenant("a")))).text).toBe("code");
  });

  test("the kubelet's next token is exchanged before the keys of the last have ended", async () => {
    const name = randomUUID();
    let ahead = 0;
    const identity = await webIdentity(await token("20m"), name);
    const credentials = new Credentials(identity, silentLogger, () => Date.now() + ahead);
    const first = await credentials.get();
    files.file(name, await token("60m"));
    // MinIO's keys end with the token that they were given for.
    ahead = 11 * MINUTE;
    expect(await credentials.get()).toBe(first);
    await eventually(async () => expect(await credentials.get()).not.toBe(first));
    const second = await credentials.get();
    ahead = 25 * MINUTE;
    expect(await credentials.get()).toBe(second);
    const s3 = new S3Client(bucketPlace(minio().url).settings.bucket, credentials);
    await expect(s3.send({ method: "PUT" })).resolves.toMatchObject({ text: "" });
  });

  test("a token of another issuer stops the start, and is not repeated in the error", async () => {
    const forged = await token("10m", stranger.privateKey);
    const error = await storageAs(await webIdentity(forged)).catch(String);
    expect(error).toMatch(/no credentials for S3: .* answered 4\d\d/);
    expect(error).not.toContain(forged);
  });

  test("keys from a container endpoint are used, and replaced at once when S3 refuses them", async () => {
    const good = await new Credentials(await webIdentity(await token("10m")), silentLogger).get();
    const queue = [{ ...good, accessKeyId: "revoked" }, good];
    const { identity, seen } = await agent(() => queue.shift());
    const { upload, get } = await storageAs(identity);
    expect((await get(tenant("a"), await upload(tenant("a")))).text).toBe("code");
    expect(seen).toHaveLength(2);
  });
});
