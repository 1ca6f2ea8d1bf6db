import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { isSigned } from "./signature.ts";

const app = new Hono();

// Anyone can call the route, so the size is limited before the body is read.
app.post("/", bodyLimit({ maxSize: 1024 * 1024 }), async (c) => {
  // The signature covers the exact bytes, so parse the body only after it has been verified.
  const body = Buffer.from(await c.req.arrayBuffer());
  if (!isSigned(body, c.req.header("X-Hub-Signature-256"))) return c.text("The signature is wrong.\n", 401);

  // Handle the event here.
  console.log(`Accepted an event of ${body.length} bytes.`);
  return c.text("Accepted.\n");
});

export default app;
