// The workload on the official TypeScript SDK.
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";

const say = (value) => ({ content: [{ type: "text", text: String(value) }] });

serveStdio(() => {
  const server = new McpServer({ name: "bench", version: "1" });
  const tool = (name, shape, run) =>
    server.registerTool(name, { description: name, inputSchema: z.object(shape) }, run);
  tool("add", { a: z.number().int(), b: z.number().int() }, ({ a, b }) => say(a + b));
  tool("echo", { text: z.string() }, ({ text }) => say(text));
  tool("nap", { seconds: z.number() }, async ({ seconds }) => {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    return say("rested");
  });
  tool("spin", { seconds: z.number() }, ({ seconds }) => {
    const until = performance.now() + seconds * 1000;
    while (performance.now() < until);
    return say("spun");
  });
  return server;
});
