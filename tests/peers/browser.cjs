// Opens a page in headless Chromium and presses its button: browser.cjs URL SCREENSHOT. It prints what it saw as JSON.
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

(async () => {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  // No name is looked up, so the browser can reach nothing but the address that it is given.
  const offline = `--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${new URL(process.argv[2]).hostname}`;
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic", "--no-proxy-server", offline] });
  try {
    const page = await browser.newPage({ viewport: { width: 900, height: 600 } });
    await page.goto(process.argv[2]);
    await page.screenshot({ path: process.argv[3], fullPage: true });
    const [before, injected] = [await page.innerText("body"), await page.locator("b, script").count()];
    await page.getByRole("button", { name: "Close the circuit" }).click();
    await page.getByText("is closing").waitFor();
    console.log(JSON.stringify({ before, injected, after: await page.innerText("body") }));
  } finally {
    await browser.close();
  }
})();
