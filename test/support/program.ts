/** Runs a server program as a child process of the test. */

import { once } from "node:events";
import { createServer, type AddressInfo } from "node:net";
import { isListening } from "../../src/base/http-client.ts";
import { SECOND } from "../../src/base/time.ts";
import { ManagedProcess } from "../../src/local/child-process.ts";
import { eventually } from "./eventually.ts";

export interface RunningServer {
  /** The address and port. */
  host: string;
  output: () => string;
  stop: () => Promise<void>;
}

/** Runs a server on a free port, or on `fixedPort`, and waits until it listens. */
export async function serveProgram(
  launch: (port: number) => { command: string[]; env?: NodeJS.ProcessEnv },
  address = "127.0.0.1",
  fixedPort = 0,
): Promise<RunningServer> {
  const probe = createServer().listen(fixedPort, address);
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");

  let output = "";
  const { command, env } = launch(port);
  const child = new ManagedProcess({
    command,
    env: { PATH: process.env.PATH, ...env },
    onOutput: (chunk) => (output += chunk.toString()),
  });
  const host = `${address}:${port}`;
  await eventually(async () => {
    if (!(await isListening(`http://${host}`))) throw new Error(`${command[0]} does not listen: ${output}`);
  }, 25 * SECOND);
  return { host, output: () => output, stop: () => child.stop(5 * SECOND) };
}
