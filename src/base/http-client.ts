import { once } from "node:events";
import { Agent, request, type IncomingHttpHeaders } from "node:http";
import { connect, isIP, type Socket } from "node:net";
import { pipeline, type Readable } from "node:stream";
import { urlToHttpOptions } from "node:url";
import { codeOf } from "./errors.ts";
import { MIB, readAll } from "./streams.ts";
import { backoff, SECOND, sleep } from "./time.ts";

export interface Call {
  method?: string;
  /** Path and query. Sent exactly as given, since signatures cover it. */
  target: string;
  headers?: Record<string, string>;
  body?: string | Buffer | Readable;
  signal?: AbortSignal;
}

export interface Answer {
  status: number;
  headers: IncomingHttpHeaders;
  body: Readable;
}

/** Something that takes HTTP calls: a server, or a way to reach one. */
export type Endpoint = (call: Call) => Promise<Answer>;

// Shorter than the 5 s after which common servers close an idle connection.
const agent = new Agent({ keepAlive: true, timeout: 4 * SECOND });

/** Time for two lost packets to be sent again. Without a limit, Linux tries a silent host for two minutes. */
const CONNECT_TIMEOUT_MS = 4 * SECOND;

/** A plain HTTP server at `origin`, such as `http://127.0.0.1:8000`. */
export function endpoint(origin: string): Endpoint {
  return ({ method = "GET", target, headers, body, signal }) =>
    new Promise((resolve, reject) => {
      const outgoing = request(origin, { method, path: target, headers, signal, agent }, (incoming) =>
        resolve({ status: incoming.statusCode ?? 0, headers: incoming.headers, body: incoming }),
      );
      outgoing.on("error", reject).once("socket", (socket) => limitConnectTime(socket, outgoing.host));
      if (isStream(body)) pipeline(body, outgoing, () => undefined);
      else outgoing.end(body);
    });
}

/** Fails a new connection with EHOSTUNREACH if the host stays silent. The time to look its name up does not count. */
function limitConnectTime(socket: Socket, host: string): void {
  if (!socket.connecting) return;
  const giveUp = () => {
    if (!socket.connecting) return;
    const message = `${host} has not accepted a connection within ${CONNECT_TIMEOUT_MS / SECOND} s`;
    socket.destroy(Object.assign(new Error(message), { code: "EHOSTUNREACH" }));
  };
  const startTimer = () => {
    // A busy process runs its timers before it hears of the connection, so the check waits one more turn.
    const timer = setTimeout(() => setImmediate(giveUp), CONNECT_TIMEOUT_MS).unref();
    socket.once("connect", () => clearTimeout(timer));
  };
  if (isIP(host)) startTimer();
  else socket.once("lookup", startTimer);
}

export function isStream(body: Call["body"]): body is Readable {
  return typeof body === "object" && !Buffer.isBuffer(body);
}

export async function textOf(answer: Answer, limit = MIB): Promise<string> {
  return (await readAll(answer.body, limit)).toString().trim();
}

export function isSuccess({ status }: { status: number }): boolean {
  return status >= 200 && status < 300;
}

const UNREACHABLE = new Set(["ECONNREFUSED", "EHOSTUNREACH", "ENETUNREACH", "EAI_AGAIN"]);

/** Whether the call failed before anything was delivered, which makes it safe to repeat. */
export function isUnreachable(error: unknown): boolean {
  return UNREACHABLE.has(codeOf(error) ?? "");
}

/** Repeats `attempt` for up to `patienceMs` while it fails in a way that `isPassing` accepts. */
export async function retrying<T>(
  attempt: () => Promise<T>,
  options: { patienceMs: number; isPassing: (error: unknown) => boolean; signal?: AbortSignal },
): Promise<T> {
  const end = performance.now() + options.patienceMs;
  for (let failures = 1; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (options.signal?.aborted || !options.isPassing(error) || performance.now() > end) throw error;
      await sleep(backoff(failures, 20, SECOND), options.signal);
    }
  }
}

export async function isListening(origin: string, signal?: AbortSignal): Promise<boolean> {
  // Unlike a URL's, this host name has no brackets around an IPv6 address. Both leave HTTP's own port out.
  const { hostname, port } = urlToHttpOptions(new URL(origin));
  const socket = connect({ host: hostname ?? "", port: Number(port ?? 80), signal });
  try {
    await once(socket, "connect");
    return true;
  } catch {
    return false;
  } finally {
    socket.destroy();
  }
}
