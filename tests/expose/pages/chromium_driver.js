// Acts on pages in headless Chromium, as a person would. Its arguments are the folder of
// playwright-core and the browser's program. Each line of stdin is {url, scripts, steps}, whose last
// step sends a form. Each is answered with a line that has an error's text, or null.
const readline = require("readline");
const { chromium } = require(process.argv[2]);

const actions = {
  fill: (element, text) => element.fill(text, { force: true }),
  type: (element, text) => element.pressSequentially(text),
  // These work on a list that a widget has hidden, too.
  select: (element, values) => element.selectOption(values, { force: true }),
  click: (element) => element.click({ force: true }),
  enter: (element) => element.press("Enter"),
  upload: (element, files) =>
    element.setInputFiles(
      files.map(([name, mimeType, base64]) => ({
        name,
        mimeType,
        buffer: Buffer.from(base64, "base64"),
      })),
    ),
};

async function act(page, { url, steps }) {
  await page.goto(url);
  for (const [action, selector, argument] of steps) {
    await actions[action](page.locator(selector).first(), argument);
  }
  await page.waitForSelector("#recorded", { state: "attached" });
}

async function main() {
  const browser = await chromium.launch({
    executablePath: process.argv[3],
    args: ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  const pages = new Map();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const job = JSON.parse(line);
    if (!pages.has(job.scripts)) {
      const page = await browser.newPage({ javaScriptEnabled: job.scripts, locale: "en-US" });
      page.setDefaultTimeout(20000);
      page.on("dialog", (dialog) => dialog.accept());
      pages.set(job.scripts, page);
    }
    const error = await act(pages.get(job.scripts), job).catch((error) => error.message);
    console.log(JSON.stringify(error ?? null));
  }
  await browser.close();
}

main();
