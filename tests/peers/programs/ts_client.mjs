// Lists and calls tools with the TypeScript SDK. Arguments: a mode, then a URL or a command.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [mode, server, ...args] = process.argv.slice(2);
const client = new Client({ name: "peer", version: "1" }, { versionNegotiation: { mode } });
await client.connect(
  server.includes("://")
    ? new StreamableHTTPClientTransport(new URL(server))
    : new StdioClientTransport({ command: server, args }),
);
const report = {
  version: client.getNegotiatedProtocolVersion(),
  tool: (await client.listTools()).tools[0].name,
  sum: (await client.callTool({ name: "add", arguments: { a: 2, b: 3 } })).content[0].text,
  object: (await client.callTool({ name: "point", arguments: { x: 1 } })).structuredContent,
};
await client.close();
console.log(JSON.stringify(report));
