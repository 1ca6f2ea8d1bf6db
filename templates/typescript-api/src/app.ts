import { Hono } from "hono";
import { validator } from "hono/validator";

// The paths are relative to the route's prefix, /my-project.
const app = new Hono();

const person = validator("json", (body: { name?: unknown } | null, c) =>
  typeof body?.name === "string" ? { name: body.name } : c.json({ error: "Send JSON with a name." }, 400),
);

app.get("/", (c) => c.json({ message: "Hello from my-project." }));

app.post("/greetings", person, (c) => {
  console.log("Sending a greeting.");
  return c.json({ message: `Hello, ${c.req.valid("json").name}.` }, 201);
});

export default app;
