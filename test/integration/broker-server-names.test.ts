import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { connect, type AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import tls, { type ConnectionOptions } from "node:tls";
import { afterAll, expect, test } from "vitest";
import { readLimited } from "../../src/base/streams.ts";
import { ensurePki } from "../../src/local/pki.ts";
import { correctServerNames } from "../../src/triggers/mq/worker/server-names.ts";
import { guardSockets, withSockets } from "../../src/triggers/mq/worker/sockets.ts";

// The certificate is for localhost and 127.0.0.1.
const dir = mkdtempSync(join(tmpdir(), "server-names-"));
const pki = await ensurePki(join(dir, "pki"));
const [ca, cert, key] = [pki.cert("cluster-ca"), pki.cert("apiserver"), pki.key("apiserver")].map((path) =>
  readFileSync(path),
);
rmSync(dir, { recursive: true });
const server = tls.createServer({ cert, key }, (socket) => socket.end(String(socket.servername)));
await once(server.listen(0, "127.0.0.1"), "listening");
afterAll(() => void server.close());
const { port } = server.address() as AddressInfo;
guardSockets();
correctServerNames();

/** Returns the server name that the server has received. Every host leads to that server. */
async function nameSent(options: () => ConnectionOptions | Promise<ConnectionOptions>) {
  let name = "";
  await withSockets(
    () => Promise.resolve([{ address: "127.0.0.1", port }]),
    async () => void (name = String(await readLimited(tls.connect({ ca, ...(await options()) })))),
  );
  return name;
}

const asKafka = (host: string) => nameSent(() => ({ host, port, servername: host }));
const asNats = (host: string) =>
  nameSent(async () => {
    const socket = connect(port, host);
    await once(socket, "connect");
    return { socket, servername: "" };
  });

test("a host name is sent as the server name", async () => {
  expect(await asKafka("localhost")).toBe("localhost");
});

test.each([asKafka, asNats])("an address is not sent, and the certificate must be for it", async (dial) => {
  expect(await dial("127.0.0.1")).toBe("false");
  await expect(dial("127.0.0.2")).rejects.toThrow("127.0.0.2 is not in the cert's list");
});
