import { once } from "node:events";
import { connect, createServer, type AddressInfo } from "node:net";
import { afterAll, expect, test } from "vitest";
import { readLimited } from "../../../base/streams.ts";
import { guardSockets, withSockets } from "./sockets.ts";

async function serve(word: string) {
  const server = createServer((socket) =>
    socket.once("data", (data) => socket.end(`${word} ${String(data)}`)),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  afterAll(() => void server.close());
  return (server.address() as AddressInfo).port;
}

const [asked, permitted] = [await serve("asked"), await serve("permitted")];
guardSockets();

async function call(host: string) {
  const socket = connect(asked, host);
  socket.write("early");
  return String(await readLimited(socket));
}

test.each(["127.0.0.1", "localhost"])("a connection to %s goes where it was permitted to", async (host) => {
  const dials: unknown[] = [];
  await withSockets(
    (dial) => (dials.push(dial), Promise.resolve([{ address: "127.0.0.1", port: permitted }])),
    async () => expect(await call(host)).toBe("permitted early"),
  );
  expect(dials).toEqual([{ host, port: asked, addresses: expect.arrayContaining(["127.0.0.1"]) }]);
});

test("no connection is made without permission, or outside a subscription", async () => {
  await withSockets(
    () => Promise.resolve("It is refused."),
    () => expect(call("127.0.0.1")).rejects.toThrow("It is refused."),
  );
  await expect(call("127.0.0.1")).rejects.toThrow("has ended");
});
