// npm's oidc-provider on loopback. Arguments: its environment's folder, and a client's public JWK.
// Under /test/, a test can set the tokens' lifetime, rotate the keys, and count the grants.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { pathToFileURL } from "node:url";

const [folder, clientKey] = process.argv.slice(2);
const { Provider } = await import(pathToFileURL(`${folder}/node_modules/oidc-provider/lib/index.js`));

const program = { grant_types: ["client_credentials"], response_types: [], redirect_uris: [] };
const clients = [
  { ...program, client_id: "by-secret", client_secret: "a secret: with/odd+signs%" },
  {
    ...program,
    client_id: "by-key",
    token_endpoint_auth_method: "private_key_jwt",
    jwks: { keys: [JSON.parse(clientKey)] },
  },
];

// It outlives a Provider, which has to be made anew to change its keys.
const records = new Map();
class Adapter {
  constructor(model) { this.model = model; }
  async upsert(id, payload) { records.set(`${this.model} ${id}`, payload); }
  async find(id) { return records.get(`${this.model} ${id}`); }
  async destroy(id) { records.delete(`${this.model} ${id}`); }
  async consume(id) { (await this.find(id)).consumed = Math.floor(Date.now() / 1000); }
  async findByUid(uid) { return this.all().find(([, record]) => record.uid === uid)?.[1]; }
  async revokeByGrantId(id) {
    for (const [key, record] of this.all()) if (record.grantId === id) records.delete(key);
  }
  all() { return [...records].filter(([key]) => key.startsWith(`${this.model} `)); }
}

let lifetime = 3600, delay = 0, grants = [], handle;

function rotate() {
  const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
  const provider = new Provider(issuer, {
    adapter: Adapter,
    clients,
    jwks: { keys: [{ ...key.export({ format: "jwk" }), kid: randomUUID() }] },
    cookies: { keys: ["only for tests"] },
    ttl: { AccessToken: () => lifetime, ClientCredentials: () => lifetime },
    features: {
      clientCredentials: { enabled: true },
      registration: { enabled: true },
      revocation: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: (ctx, audience) => ({
          audience, scope: "notes:read notes:write", accessTokenFormat: "jwt",
        }),
      },
    },
  });
  provider.on("grant.success", (ctx) => grants.push(ctx.oidc.params.grant_type));
  provider.on("grant.error", (ctx, error) => grants.push(error.error));
  handle = provider.callback();
}

const server = createServer((request, response) => {
  const { pathname, searchParams } = new URL(request.url, issuer);
  if (!pathname.startsWith("/test/")) {
    setTimeout(() => handle(request, response), pathname === "/token" ? delay : 0);
    return;
  }
  if (pathname === "/test/rotate") rotate();
  if (pathname === "/test/reset") [lifetime, delay, grants] = [3600, 0, []];
  lifetime = Number(searchParams.get("lifetime") ?? lifetime);
  delay = Number(searchParams.get("delay") ?? delay);
  response.end(JSON.stringify(grants));
});
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const issuer = `http://127.0.0.1:${server.address().port}`;
rotate();
console.error(`Listening at ${issuer}`);
