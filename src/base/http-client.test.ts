import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { connect, type AddressInfo } from "node:net";
import { test, type TestContext } from "vitest";
import { httpClient, isListening, isUnreachable, textOf } from "./http-client.ts";

/** A port on which the kernel drops every new connection, since its listener's queue is full. */
async function silentPort({ onTestFinished }: TestContext): Promise<number> {
  const script = `const server = require("net").createServer().listen({ host: "127.0.0.1", port: 0, backlog: 1 }, () => {
    require("fs").writeSync(1, String(server.address().port));
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 60000);
    process.exit();
  });`;
  const listener = spawn(process.execPath, ["-e", script]);
  const port = Number(String(await once(listener.stdout, "data")));
  const queued = [connect(port, "127.0.0.1"), connect(port, "127.0.0.1")];
  onTestFinished(() => {
    for (const socket of queued) socket.destroy();
    listener.kill();
  });
  await Promise.all(queued.map((socket) => once(socket, "connect")));
  return port;
}

test.concurrent("a host that never accepts the connection counts as unreachable", async (context) => {
  const call = httpClient(`http://127.0.0.1:${await silentPort(context)}`)({ target: "/" });
  await context.expect(call).rejects.toSatisfy(isUnreachable);
});

test.concurrent("an answer may take longer than a connection", async ({ expect, onTestFinished }) => {
  const server = createServer((_, response) => setTimeout(() => response.end("late"), 4500));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const { port } = server.address() as AddressInfo;
  expect(await textOf(await httpClient(`http://localhost:${port}`)({ target: "/" }))).toBe("late");
});

test("a listener is found at an IPv6 address", async ({ expect, onTestFinished, skip }) => {
  const server = createServer().listen(0, "::1");
  await once(server, "listening").catch(() => skip("This machine has no IPv6 loopback."));
  onTestFinished(() => void server.close());
  expect(await isListening(`http://[::1]:${(server.address() as AddressInfo).port}`)).toBe(true);
});
