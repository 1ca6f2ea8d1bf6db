/** Runs a real PostgreSQL on loopback. POSTGRES_BIN_DIR names the folder with `initdb` and `postgres`. */

import { execFileSync, spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { chmodSync } from "node:fs";
import { createServer, type AddressInfo } from "node:net";
import { join } from "node:path";
import pg from "pg";
import { scratch } from "./commands.ts";
import { eventually } from "./eventually.ts";

export const { POSTGRES_BIN_DIR } = process.env;

/** PostgreSQL refuses to run as root. */
const AS_USER = process.getuid?.() === 0 ? { uid: 65534, gid: 65534, cwd: "/" } : {};

export async function startPostgres() {
  const files = scratch();
  chmodSync(files.dir, 0o777);
  const data = join(files.dir, "data");
  const program = (name: string) => join(POSTGRES_BIN_DIR!, name);
  execFileSync(
    program("initdb"),
    ["-D", data, "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync"],
    AS_USER,
  );
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");

  const dsnOf = (database: string) => `postgres://test@127.0.0.1:${port}/${database}`;
  const run = async (sql: string) => {
    const client = new pg.Client(dsnOf("postgres"));
    await client.connect();
    await client.query(sql).finally(() => client.end());
  };
  let server: ChildProcess;
  const start = async () => {
    server = spawn(program("postgres"), ["-D", data, "-h", "127.0.0.1", "-p", `${port}`, "-k", ""], {
      ...AS_USER,
      stdio: "ignore",
    });
    await eventually(() => run("select 1"));
  };
  /** SIGQUIT ends it with no checkpoint, so its next start recovers as after a crash. */
  const crash = async () => {
    server.kill("SIGQUIT");
    await once(server, "exit");
  };
  await start();
  let databases = 0;
  return {
    start,
    crash,
    /** Returns the address of a new, empty database. */
    async newDatabase() {
      const name = `store${++databases}`;
      await run(`create database ${name}`);
      return dsnOf(name);
    },
    async stop() {
      await crash();
      files.remove();
    },
  };
}
